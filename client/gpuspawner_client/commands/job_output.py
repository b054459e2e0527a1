"""Follow a job from a terminal or a notebook's cell: its place in line, its output, and its end."""

import os
import sys
import time
from base64 import b64decode
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

import click

from ..hub_api import HubApi, HubError, Unreachable
from ..protocol import FIRST_CURSOR, PAGE_BYTES, gap_notice, rank_log, rank_notice
from ..tables import printable
from .job_words import Job, has_ended, is_sweep, label, standing, usage

_POLL_SECONDS = 1
_RUNS_PER_SECOND = 200  # a large sweep is asked for less often
_PATIENCE_SECONDS = 600  # for a hub that is restarting
# As `timeout` and container engines have them, for a command that gave no code of its own.
_CODES = {"time limit": 124, "cancelled": 130}
_OTHER_CODE = 125
_FAILURE_LINES = 100  # torchrun's own report comes after the traceback


def path_of(job_id: str) -> str:
    return f"gpu/jobs/{quote(job_id, safe='')}"


def say(text: str) -> None:
    """Standard output is the job's alone."""
    click.echo(printable(text), err=True)


def _write(output: bytes) -> None:
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()


class Output:
    def __init__(self, hub: HubApi, job: Job, rank: int = 0) -> None:
        self._hub, self._path, self._log = hub, f"{path_of(job['id'])}/log", rank_log(job["log"], rank)
        self._rank = {"rank": str(rank)} if rank else {}
        self._offset, self._cursor = 0, FIRST_CURSOR  # in the file, and at the hub
        # In the job's own home the file has everything, and at once.
        here = os.environ.get("JUPYTERHUB_USER"), os.environ.get("JUPYTERHUB_SERVER_NAME", "")
        self._file = Path(self._log).expanduser() if here == (job["user"], job["server"]) else None

    def show(self, is_last: bool) -> None:
        """Whatever is new."""
        if self._file:
            while output := self._read(self._file):
                self._offset += len(output)
                _write(output)
            if self._offset or not is_last:
                return
        while self._show_page() == PAGE_BYTES:
            pass

    def _read(self, path: Path) -> bytes:
        try:
            with path.open("rb") as file:
                file.seek(self._offset)
                return file.read(PAGE_BYTES)
        except OSError:
            return b""

    def _show_page(self) -> int:
        page = self._hub.json("GET", self._path, {"after": self._cursor, **self._rank})
        output = b64decode(page["output"])
        if page["gap"]:
            say(gap_notice(self._log))
        elif output and self._cursor == FIRST_CURSOR:
            say(f"The start of a long output may be left out here; all of it is in {self._log}.")
        _write(output)
        self._cursor = page["next"]
        return len(output)


def _has_output(job: Job) -> bool:
    return bool(job["started"] or job["attempt"] > 1)


def _heading(run: Job) -> None:
    click.echo(printable(f"==> {label(run)} <=="))


def _show_failure(hub: HubApi, job: Job) -> None:
    """The first rank of a job on several nodes often says only that it has lost another."""
    if rank := job.get("failed_rank"):
        end = hub.content("GET", f"{path_of(job['id'])}/log", {"rank": str(rank)})
        say(rank_notice(rank))
        _write(b"".join(end.splitlines(keepends=True)[-_FAILURE_LINES:]))


def show_output(hub: HubApi, job: Job, rank: int | None = None) -> None:
    """What there is so far. Raises HubError."""
    for run in filter(_has_output, job["runs"]) if is_sweep(job) else ():
        _heading(run)
        show_output(hub, run, rank)
    if not is_sweep(job):
        Output(hub, job, rank or 0).show(is_last=True)
        if rank is None:
            _show_failure(hub, job)
    if usage(job):
        click.echo(printable(f"gpuspawner: {usage(job)}"))
    say(standing(job))


def follow(hub: HubApi, job: Job, rank: int | None = None) -> int:
    """Show its output until it ends, a sweep's run by run. Returns its exit code. Raises HubError."""
    if is_sweep(job):
        for run in hub.json("GET", path_of(job["id"]))["runs"]:
            _heading(run)
            follow(hub, run, rank)
        return wait_for(hub, job)
    output = Output(hub, job, rank or 0)

    def show(now: Job) -> None:
        if _has_output(now):
            output.show(has_ended(now))
        if rank is None:
            _show_failure(hub, now)

    return wait_for(hub, job, show)


def wait_for(hub: HubApi, job: Job, show: Callable[[Job], None] = lambda job: None) -> int:
    """Say how it stands until it ends, and return its exit code. Raises HubError."""
    job = watch(hub, job, show)
    say(f"{standing(job)} {usage(job)}".strip())
    return next(filter(None, map(_exit_code, job["runs"] if is_sweep(job) else [job])), 0)


def watch(
    hub: HubApi,
    job: Job,
    show: Callable[[Job], None] = lambda job: None,
    until: Callable[[Job], bool] = has_ended,
) -> Job:
    """Say how it stands until it ends, or meets the condition. Raises HubError."""
    said, reached_at = None, time.monotonic()
    while True:
        try:
            job = hub.json("GET", path_of(job["id"]))
            news = job["attempt"], job["state"], job["place"], job["place"] is None and job["message"]
            if (news, job.get("counts")) != said and not has_ended(job):
                say(standing(job))
            said = news, job.get("counts")
            show(job)
            if has_ended(job) or until(job):
                return job
            reached_at = time.monotonic()
        except Unreachable:
            if time.monotonic() - reached_at > _PATIENCE_SECONDS:
                raise HubError(
                    f"The hub does not answer, but {label(job)} goes on; look again later."
                ) from None
        time.sleep(max(_POLL_SECONDS, (job.get("total") or 0) / _RUNS_PER_SECOND))


def _exit_code(job: Job) -> int:
    return int(_CODES.get(job["cause"], _OTHER_CODE) if job["exit_code"] is None else job["exit_code"])

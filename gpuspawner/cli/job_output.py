"""Follow a job from a terminal or a notebook's cell: its place in line, its output, and its end."""

import os
import sys
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from ..keeper.hub_api import HubApi, HubError, Unreachable
from .tables import printable

Job = dict[str, Any]

_POLL_SECONDS = 1
_PATIENCE_SECONDS = 600  # for a hub that is restarting
# As `timeout` and container engines have them, for a command that gave no code of its own.
_CODES = {"time limit": 124, "cancelled": 130}
_OTHER_CODE = 125


def path_of(job_id: str) -> str:
    return f"gpu/jobs/{quote(job_id, safe='')}"


def say(text: str) -> None:
    """Standard output is the job's alone."""
    click.echo(printable(text), err=True)


def standing(job: Job) -> str:
    if job["place"]:
        estimate = "" if job["estimate"] == "unknown" else f" Estimated wait: {job['estimate']}."
        return f"Job {job['id']} is number {job['place']} in line. {job['message']}{estimate}"
    if job["cause"]:
        return f"Job {job['id']} has ended. {job['message']}"
    where = f" on {job['node']}" if job["node"] else ""
    return f"Job {job['id']} is {job['state']}{where}. {job['message'] or ''}".strip()


class Output:
    def __init__(self, hub: HubApi, job: Job) -> None:
        self._hub, self._path, self._offset = hub, f"{path_of(job['id'])}/log", 0
        # In the job's own home the file has everything, and at once.
        here = os.environ.get("JUPYTERHUB_USER"), os.environ.get("JUPYTERHUB_SERVER_NAME", "")
        self._file = Path(job["log"]).expanduser() if here == (job["user"], job["server"]) else None

    def show(self, has_ended: bool) -> None:
        """Whatever is new."""
        while data := self._read(has_ended):
            self._offset += len(data)
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()

    def _read(self, is_last: bool) -> bytes:
        if self._file:
            try:
                with self._file.open("rb") as file:
                    file.seek(self._offset)
                    return file.read(1024 * 1024)
            except OSError:
                if self._offset or not is_last:
                    return b""
                self._file = None
        return self._hub.content("GET", self._path, {"offset": str(self._offset)})


def follow(hub: HubApi, job: Job) -> int:
    """Returns the job's exit code. Raises HubError."""
    output, said, reached_at = Output(hub, job), None, time.monotonic()
    while True:
        try:
            job = hub.json("GET", path_of(job["id"]))
            news = job["state"], job["place"], job["place"] is None and job["message"]
            if news != said and not job["cause"]:
                say(standing(job))
            said = news
            if job["started"]:
                output.show(has_ended=bool(job["cause"]))
            if job["cause"]:
                break
            reached_at = time.monotonic()
        except Unreachable:
            if time.monotonic() - reached_at > _PATIENCE_SECONDS:
                raise HubError(
                    f"The hub does not answer, but job {job['id']} goes on; look again later."
                ) from None
        time.sleep(_POLL_SECONDS)
    say(standing(job))
    return int(_CODES.get(job["cause"], _OTHER_CODE) if job["exit_code"] is None else job["exit_code"])

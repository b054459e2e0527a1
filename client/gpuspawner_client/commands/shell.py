"""`gpuspawner shell`."""

import time
from contextlib import suppress
from typing import Any

import click

from ..hub_api import HubApi, HubError, Unreachable
from ..protocol import USERS_SHELL
from .job_output import path_of, say, watch
from .job_session import NotRun, has_terminal, leave_on_signals, refuse_shell_in_cell, run_in
from .job_words import Job, has_ended, label, request, standing
from .run import request_options, submit


def _attach(hub: HubApi, job: Job) -> int:
    """Wait for its turn, and return the shell's exit code. Raises HubError."""
    while True:
        job = watch(hub, job, until=lambda now: now["state"] == "running")
        if has_ended(job):
            raise HubError(standing(job))
        try:
            return run_in(hub, job["id"], {"attach": True}, has_terminal())
        except HubError as error:
            if error.details.get("code") != "exec_no_answer":  # a slow entrypoint; the job gives up by itself
                raise
        time.sleep(1)


def _cancel(hub: HubApi, job: Job) -> None:
    try:
        ended = hub.json("DELETE", path_of(job["id"]))
        news = standing(ended) if ended["cause"] == "cancelled" else None
    except Unreachable:
        news = f"The {label(job)} ends by itself, within a minute of being without its client."
    with suppress(OSError):  # the terminal may have closed
        if news:
            say(news)


@click.command("shell", context_settings={"allow_interspersed_args": False})
@request_options
@click.argument("words", nargs=-1, metavar="[-- COMMAND [ARGUMENT]...]")
def command(words: tuple[str, ...], env: tuple[str, ...], **options: Any) -> None:
    """Wait in line for a GPU, and open a shell on it. The GPU is given back when the shell exits.

    It is a job, with this server's home, working directory and exported variables. It takes no snapshot.

    \b
      gpuspawner shell --gpus 1
      gpuspawner shell --time 1h -- python -m pdb train.py
    """
    refuse_shell_in_cell(words)
    given = {name: value for name, value in options.items() if value is not None}
    leave_on_signals()
    try:
        hub = HubApi()
        job = submit(hub, {"command": words or USERS_SHELL, "interactive": True, "live": True, **given}, env)
        code = None
        try:
            say(f"Submitted {label(job)} for {request(job)}. {job['choice'] or ''}".strip())
            code = _attach(hub, job)
        finally:
            if code is None:
                _cancel(hub, job)
    except HubError as error:
        raise NotRun(error) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    say(f"The {label(job)} ends with its shell.")
    raise SystemExit(code)

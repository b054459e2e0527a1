"""Print the list of jobs, and one job or sweep in full."""

import os
import shutil
import sys
from collections.abc import Sequence

import click

from ..tables import print_table, printable
from . import job_words
from .job_words import Job

_COMMAND_WIDTH = 60  # where there is no terminal to fit
_LEAST_COMMAND_WIDTH = 32  # which may take two lines


def _since(job: Job) -> str:
    return str((job["ended"] or job["started"] or job["submitted"])[5:16].replace("T", " "))


def _columns(jobs: Sequence[Job]) -> dict[str, list[str]]:
    """Without those that say nothing, since a notebook's cell is only 80 characters wide."""
    users = {job["user"] for job in jobs}
    columns = {
        "ID": [job["id"] for job in jobs],
        "NAME": [job.get("name") or "" for job in jobs],
        "USER": [job["user"] for job in jobs] if users != {os.environ.get("JUPYTERHUB_USER")} else [],
        "STATE": [job_words.state(job) for job in jobs],
        "ATTEMPT": [str(job["attempt"]) for job in jobs] if any(job["attempt"] > 1 for job in jobs) else [],
        "GPUS": [job_words.gpus(job) for job in jobs],
        "GPU USE": [job_words.brief_usage(job) for job in jobs],
        "SINCE (UTC)": [_since(job) for job in jobs],
    }
    return {heading: cells for heading, cells in columns.items() if any(cells)}


def _print(columns: dict[str, list[str]]) -> None:
    print_table(list(columns), zip(*columns.values(), strict=True))


def _print_reasons(jobs: Sequence[Job]) -> None:
    waiting = {job["message"]: job for job in reversed(jobs) if job["state"] == "waiting" and job["message"]}
    for job in reversed(waiting.values()):  # the first for each reason
        click.echo(printable(job_words.standing(job)))


def print_list(jobs: Sequence[Job]) -> None:
    columns, width = _columns(jobs), _COMMAND_WIDTH
    if sys.stdout.isatty():
        taken = sum(max(map(len, [heading, *cells])) + 2 for heading, cells in columns.items())
        width = max(shutil.get_terminal_size().columns - taken, _LEAST_COMMAND_WIDTH)
    _print({**columns, "COMMAND": job_words.distinguished(list(map(job_words.command_words, jobs)), width)})
    _print_reasons(jobs)
    if sweep := next(filter(job_words.is_sweep, reversed(jobs)), None):
        click.echo(
            printable(f"To list a sweep's runs, name it: gpuspawner jobs {sweep['name'] or sweep['id']}")
        )


def print_one(job: Job) -> None:
    facts = {
        "Command": " ".join(job_words.command_words(job)),
        "Folder": job["cwd"],
        "Request": job_words.request(job),
        "GPU": job["gpu_type"],
        "Code": (job.get("source") or {}).get("message"),
        "After": ", ".join([*job.get("after", ()), *job.get("after_any", ())]),
        "Use": (job.get("usage") or {}).get("text"),
        "Output": None
        if job_words.is_sweep(job)
        else " and ".join(filter(None, [job["log"], job["notebook"]])),
    }
    click.echo(printable(job_words.standing(job)))
    for heading, fact in facts.items():
        if fact:
            click.echo(printable(f"{heading + ':':9}{fact}"))
    if runs := job.get("runs"):
        columns = {
            name: cells for name, cells in _columns(runs).items() if name not in ("NAME", "USER", "GPUS")
        }
        values = {f"{{{key}}}": [str(run["values"][key]) for run in runs] for key in job["each"]}
        click.echo()
        _print({"ID": columns["ID"], **values, **columns})
        _print_reasons([run for run in runs if run["place"]])

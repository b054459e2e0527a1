"""`gpuspawner jobs`."""

import json

import click

from ..hub_api import HubApi, HubError
from ..tables import printable
from .job_output import follow, path_of, say, show_output, wait_for
from .job_session import NotRun, has_terminal, leave_on_signals, refuse_shell_in_cell, run_in
from .job_tables import print_list, print_one
from .job_words import has_ended, standing

_JOB = "NAME-OR-ID"


class _Jobs(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """A word that is no subcommand names a job."""
        return super().resolve_command(ctx, args if self.get_command(ctx, args[0]) else ["list", *args])


@click.group(
    "jobs", cls=_Jobs, invoke_without_command=True, subcommand_metavar=f"[{_JOB} | COMMAND [ARGS]...]"
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.pass_context
def command(ctx: click.Context, as_json: bool) -> None:
    """List your jobs, or show one job or sweep. An admin's token lists everyone's.

    A name means your newest job or sweep of that name.
    """
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_jobs)


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.argument("job_id", required=False, metavar=f"[{_JOB}]")
@click.pass_context
def list_jobs(ctx: click.Context, as_json: bool, job_id: str | None) -> None:
    """List them, oldest first, or show one with its runs."""
    hub = HubApi()
    answer = hub.json("GET", path_of(job_id) if job_id else "gpu/jobs")
    if as_json or (ctx.parent and ctx.parent.params["as_json"]):
        click.echo(json.dumps(answer, indent=2))
    elif job_id:
        print_one(answer)
    elif answer["jobs"]:
        print_list(answer["jobs"])
    else:
        click.echo("No jobs yet. Submit one with `gpuspawner run -- python train.py`.")


@command.command()
@click.option("-f", "--follow", "follows", is_flag=True, help="Go on until it ends, and exit with its code.")
@click.option("--rank", type=click.IntRange(0), help="Which node's, for a job on several. By default, 0.")
@click.argument("job_id", metavar=_JOB)
def logs(job_id: str, follows: bool, rank: int | None) -> None:
    """Print a job's output, or that of each run of a sweep."""
    hub = HubApi()
    job = hub.json("GET", path_of(job_id))
    if (rank or 0) >= (nodes := job.get("nodes") or 1):
        raise click.UsageError(f"This job has no such rank; give one from 0 to {nodes - 1}.")
    if follows:
        raise SystemExit(follow(hub, job, rank))
    show_output(hub, job, rank)


@command.command("exec")
@click.option("--rank", type=click.IntRange(0), default=0, help="Which node, for a job on several.")
@click.option("--tty/--no-tty", default=None, help="Give it a terminal. By default, if you are at one.")
@click.argument("job_id", metavar=_JOB)
@click.argument("words", nargs=-1, metavar="[-- COMMAND [ARGUMENT]...]")
def exec_in(job_id: str, words: tuple[str, ...], rank: int, tty: bool | None) -> None:
    """Run a command, or a shell, in your running job.

    It gets the job's folder and variables, and this exits with its code.

    \b
      gpuspawner jobs exec ID -- nvidia-smi
      gpuspawner jobs exec ID
    """
    refuse_shell_in_cell(words)
    leave_on_signals()
    try:
        code = run_in(HubApi(), job_id, {"command": words}, has_terminal() if tty is None else tty, rank)
    except HubError as error:
        raise NotRun(error) from None
    raise SystemExit(code)


@command.command()
@click.argument("ids", nargs=-1, required=True, metavar=f"{_JOB}...")
def wait(ids: tuple[str, ...]) -> None:
    """Wait until they have ended. Exit with the first code that is not 0."""
    hub = HubApi()
    jobs = [hub.json("GET", path_of(job_id)) for job_id in ids]
    codes = [wait_for(hub, job) for job in jobs]
    raise SystemExit(next(filter(None, codes), 0))


@command.command()
@click.option("--wait", "waits", is_flag=True, help="Show its output, and exit with its code.")
@click.argument("job_id", metavar=_JOB)
def retry(job_id: str, waits: bool) -> None:
    """Run again what did not succeed, from the same snapshot."""
    hub = HubApi()
    job = hub.json("POST", f"{path_of(job_id)}/retry")
    if (job.get("source") or {}).get("snapshot"):
        say("It runs the code that was first submitted. To run your edits, submit it again.")
    if waits:
        raise SystemExit(follow(hub, job))
    say(standing(job))
    click.echo(job["id"])


@command.command()
@click.option("--all", "everything", is_flag=True, help="All of your own that have not ended.")
@click.argument("ids", nargs=-1, metavar=f"{_JOB}...")
def cancel(ids: tuple[str, ...], everything: bool) -> None:
    """Take jobs or sweeps out of line, or stop them."""
    if bool(ids) == everything:
        raise click.UsageError("Name the jobs to cancel, or give --all.")
    failed = False
    hub = HubApi()
    if everything:
        own = hub.json("GET", "gpu/jobs", {"user": hub.json("GET", "user")["name"]})["jobs"]
        # Waiting ones first, and the newest of them, or each would start as the one before it stopped.
        own.reverse()
        own.sort(key=lambda job: job["state"] != "waiting")
        ids = tuple(job["id"] for job in own if not has_ended(job))
    for job_id in ids:
        try:
            click.echo(printable(standing(hub.json("DELETE", path_of(job_id)))))
        except HubError as error:
            failed = True
            say(f"Error: {error}")
    raise SystemExit(int(failed))

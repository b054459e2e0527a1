"""`gpuspawner run`."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..hub_api import HubApi, HubError, Slow, Unreachable
from ..protocol import is_notebook
from ..submissions import environment, making
from ..submissions.errors import CannotSubmit
from ..submissions.store import Store
from ..tables import printable
from .job_output import follow, say
from .job_words import Job, is_sweep, label, request, standing

_VALUE = re.compile(r"(?:\\,|\[(?:[^][]|\[[^][]*\])*\]|\([^()]*\)|\{[^{}]*\}|[^,])*,")


class _Run(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Options after the command are the command's, but a notebook has none of its own."""
        words = self.make_parser(ctx).parse_args(list(args))[0].get("words")
        if isinstance(words, tuple) and words and is_notebook(list(words)) and "--" not in args:
            ctx.allow_interspersed_args = True
        return super().parse_args(ctx, args)


def _folder() -> str:
    """By way of the home where possible, and without resolving a link to a group's folder."""
    try:
        here = Path.cwd()
    except OSError:
        raise click.ClickException("This folder no longer exists; change to another.") from None
    named = os.environ.get("PWD", "")
    if os.path.isabs(named) and os.path.isdir(named) and here.samefile(named):
        here = Path(named)
    return str("~" / here.relative_to(Path.home()) if here.is_relative_to(Path.home()) else here)


def _each(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[str]]:
    """A comma in brackets, or after a backslash, is part of its value."""
    each: dict[str, list[str]] = {}
    for text in texts:
        key, _, values = text.partition("=")
        if key in each:
            raise click.BadParameter(printable(f"{key} is given twice; list all of its values at once."))
        each[key] = [value[:-1].strip().replace("\\,", ",") for value in _VALUE.findall(f"{values},")]
        if not (key and each[key] and all(each[key])):
            raise click.BadParameter(f"{text[:60]!r} lacks a key or a value; write one such as lr=0.1,0.01.")
    return each


def _names(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    return [name.strip() for text in texts for name in text.split(",")]


def request_options(command: Callable[..., None]) -> Callable[..., None]:
    """The options that `shell` has too."""
    option = click.option
    options = [
        option("--name", help="A name by which other commands can refer to it."),
        option("--profile", help="Which GPU. By default, the hub prefers a whole card, and says which."),
        option("--gpus", type=int, help="How many, on each node. By default, the profile's first choice."),
        option("--size", help="One of the profile's sizes of CPU and memory, such as large."),
        option("--memory", metavar="SIZE", help="Such as 32G, up to what the profile gives."),
        option("--cpus", type=float, metavar="NUMBER", help="Such as 8, up to what the profile gives."),
        option("--time", help="Stop it after this long, such as 30m or 4h. It may then start sooner."),
        option("--image", help="One that the profile lists or allows. By default, this server's."),
        option("--account", metavar="GROUP", help="The group that pays. By default, your last choice."),
        option("--env", multiple=True, metavar="NAME[=VALUE]", help="Set a variable, besides exported ones."),
    ]
    for add in reversed(options):
        command = add(command)
    return command


def submit(hub: HubApi, order: dict[str, Any], variables: tuple[str, ...] = ()) -> Job:
    """Send an order, with a snapshot and the environment. `variables` are those of --env. Raises HubError."""
    try:
        env = environment.given(variables, os.environ)
        if "JUPYTERHUB_SERVER_NAME" not in os.environ:  # this machine's paths mean nothing to the job
            return dict(hub.json("POST", "gpu/jobs", body={**order, "env": env}))
        env = environment.exported(os.environ, environment.of_the_server()) | env
        cwd = _folder()
        source = making.make(
            list(order["command"]), cwd, env, order.get("each", {}), order.get("live", False)
        )
    except CannotSubmit as error:
        raise HubError(str(error)) from None
    order = {**order, "server": os.environ["JUPYTERHUB_SERVER_NAME"], "cwd": cwd, "source": source}
    try:
        job: Job = hub.json("POST", "gpu/jobs", body=order)
    except HubError as error:
        if not isinstance(error, Unreachable):  # or the job may exist after all
            Store().remove_submission(source["id"])
        raise
    making.tidy()
    return job


def _announce(job: Job) -> None:
    chosen = f" {job['choice']}" if job.get("choice") else ""
    if is_sweep(job):
        say(f"Submitted {label(job)}: {job['total']:,} runs, each for {request(job)}.{chosen}")
        say(f"To list its runs: gpuspawner jobs {job['name'] or job['id']}")
    else:
        say(f"Submitted {label(job)} for {request(job)}.{chosen}")
        say(f"Its output goes to {' and '.join(filter(None, [job['log'], job['notebook']]))}.")
    if job.get("source"):
        say(job["source"]["message"])


@click.command("run", cls=_Run, context_settings={"allow_interspersed_args": False})
@request_options
@click.option("--nodes", type=int, help="How many machines. torchrun needs no flags for them.")
@click.option(
    "--each", multiple=True, callback=_each, metavar="KEY=A,B", help="Run it for each value of {KEY}."
)
@click.option("--max-running", type=int, help="The most runs of the sweep at one time.")
@click.option("--after", multiple=True, callback=_names, metavar="JOB", help="Start once that has succeeded.")
@click.option("--after-any", multiple=True, callback=_names, metavar="JOB", help="Start once that has ended.")
@click.option("--retries", type=int, help="How often to run it again after a lost node or an eviction.")
@click.option("--signal-before", metavar="TIME", help="Send SIGTERM this long before its time limit.")
@click.option("--live", is_flag=True, help="Take no snapshot, and run the files as they are when it starts.")
@click.option("--preemptible", is_flag=True, help="Pass your limit on spare GPUs, and be the first to go.")
@click.option("--no-requeue", is_flag=True, help="Do not run it again if its GPUs are taken back.")
@click.option("--wait", is_flag=True, help="Show its place in line and its output, and exit with its code.")
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND [ARGUMENT]... | NOTEBOOK")
def command(words: tuple[str, ...], env: tuple[str, ...], no_requeue: bool, **options: Any) -> None:
    """Run a command, or a notebook, on a GPU that you hold only while it runs.

    It runs a snapshot of your code as it is now, with this server's home and working directory and the
    variables that you have exported. It goes on if the server stops.
    Without --wait, only the job's id goes to standard output.

    \b
      gpuspawner run --time 4h -- python train.py --epochs 10
      gpuspawner run --wait train.ipynb
      gpuspawner run --name lr --each lr=0.1,0.01 -- python train.py --lr {lr}
      gpuspawner run --after lr -- python evaluate.py
    """
    given = {name: value for name, value in options.items() if value not in (None, [], {})}
    try:
        hub = HubApi()
        job = submit(hub, {"command": words, "requeue": not no_requeue, **given}, env)
    except Slow:
        raise click.ClickException(
            "The hub did not answer; see `gpuspawner jobs` before you try again."
        ) from None
    _announce(job)
    if not options["wait"]:
        say(standing(job))
        click.echo(job["id"])
        return
    try:
        raise SystemExit(follow(hub, job))
    except KeyboardInterrupt:
        say(f"The {label(job)} goes on; to stop it, run `gpuspawner jobs cancel {job['id']}`.")
        raise SystemExit(130) from None

"""The `gpuspawner` command."""

from importlib import import_module
from typing import Any

import click

from . import __version__
from .clock import BadTime
from .hub_api import HubError
from .tables import printable

# Each is the `command` of the module with its name. With the summaries here, `--help` imports none.
COMMANDS = {
    "gpu-check": "Test the GPUs that this notebook can see.",
    "grant": "Raise a user's limit for a time.",
    "jobs": "List, follow, enter, retry or cancel your jobs and sweeps.",
    "keep": "Keep a server that is about to be stopped for being idle.",
    "maintenance": "Clear a node of GPU work for a time.",
    "pause": "Save your notebooks' variables, and stop the server.",
    "reserve": "Reserve GPUs for a time, or list and cancel reservations.",
    "resume": "Start a paused server, with its variables.",
    "run": "Run a command or a notebook on a GPU, as a job.",
    "shell": "Wait in line for a GPU, and open a shell on it.",
    "status": "Show your GPUs, your place in line and your budget.",
    "switch": "Move a server to other GPUs, with its variables.",
    "usage": "Report GPU-hours.",
}


class LazyGroup(click.Group):
    """Subcommands that are imported on use. `packages` has each package's summaries, by subcommand."""

    def __init__(self, packages: dict[str, dict[str, str]]) -> None:
        settings = {"help_option_names": ["-h", "--help"]}
        super().__init__("gpuspawner", help="Share GPUs through JupyterHub.", context_settings=settings)
        click.version_option(__version__)(self)
        self.packages = packages
        self._summaries = dict(sorted(item for commands in packages.values() for item in commands.items()))

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._summaries)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        package = next((name for name, commands in self.packages.items() if cmd_name in commands), None)
        if package is None:
            return None
        try:
            return import_module(f"{package}.{cmd_name.replace('-', '_')}").command
        except ModuleNotFoundError as error:
            raise click.ClickException(
                f"`gpuspawner {cmd_name}` needs the Python package {error.name}, which is missing here; "
                "install gpuspawner with its dependencies."
            ) from error

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BadTime, HubError) as error:
            raise click.ClickException(printable(error)) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(self._summaries.items()))


main = LazyGroup({"gpuspawner_client.commands": COMMANDS})

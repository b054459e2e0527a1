"""The `gpuspawner` command. Each subcommand is the `command` of the module with its name."""

from importlib import import_module

import click

# Summaries live here so that `--help` imports nothing: a notebook image lacks the hub's libraries.
COMMANDS = {
    "check": "Find the mistakes in a policy file.",
    "demo": "Run a hub on a local cluster with simulated GPUs.",
    "doctor": "Name what is wrong with a cluster, and how to fix it.",
    "gpu-check": "Test the GPUs that this notebook can see.",
    "inventory": "List a cluster's GPU types and how many are free.",
    "jobs": "List your jobs, read their output, or cancel them.",
    "keep": "Keep a server that is about to be stopped for being idle.",
    "run": "Run a command or a notebook on a GPU, as a job.",
    "status": "Show your GPUs, your place in line and your budget.",
    "usage": "Report GPU-hours.",
    "volumes": "List homes, and give them back to their owners.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        try:
            module = import_module(f"{__name__}.{cmd_name.replace('-', '_')}")
        except ModuleNotFoundError as error:
            raise click.ClickException(
                f"`gpuspawner {cmd_name}` needs the Python package {error.name}, which is missing here; "
                "install gpuspawner with its dependencies."
            ) from error
        return module.command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="gpuspawner")
def main() -> None:
    """Share GPUs through JupyterHub."""

"""`gpuspawner switch`."""

from typing import Any

import click

from ..servers import Server, is_in_a_cell, place_in_line, server_options


@click.command("switch")
@click.option("--profile", help="The profile to move to. By default, the present one.")
@click.option("--gpus", type=int, help="How many. By default, the profile's first choice.")
@click.option("--size", help="One of the profile's sizes of CPU and memory, such as large.")
@click.option("--image", help="One of the profile's images, or any that it allows.")
@click.option(
    "--account", metavar="GROUP", help="The group that pays. By default, the one that you chose last."
)
@click.option("--force", is_flag=True, help="Switch even if something cannot be saved.")
@click.option("--cancel", is_flag=True, help="Call off a switch, and stay as you are.")
@server_options
def command(force: bool, cancel: bool, server: str | None, user: str | None, **chosen: Any) -> None:
    """Move a server to other GPUs, or to none, with its variables. It returns at once.

    The server stays usable while the request waits, and moves when no cell is running.

    \b
      gpuspawner switch --profile a100 --gpus 2
      gpuspawner switch --cancel
    """
    target = Server.named(server, user)
    options = {key: value for key, value in chosen.items() if value is not None}
    if cancel and (options or force):
        raise click.UsageError("--cancel takes only --server and --user.")
    if cancel:
        target.ask("DELETE", "switch")
        click.echo("The switch is cancelled, and the server runs on.")
        return
    if not options:
        raise click.UsageError("Say what to switch to, with --profile, --gpus, --size, --image or --account.")
    if "profile" not in options:
        options = target.ask("GET", "pause")["options"] | options
    entry = target.ask("POST", "switch", options | {"force": force})
    if entry["waiting"]:
        click.echo(f"{place_in_line(entry['waiting'])} You can go on working meanwhile.")
    else:
        click.echo("There is no wait, so the server moves as soon as no cell is running.")
    if target.is_this_one and is_in_a_cell() and not force:
        click.echo(
            "Your variables are checked after this cell. If some cannot be saved, you are asked first."
        )
    click.echo("`gpuspawner status` shows how far it is, and `gpuspawner switch --cancel` calls it off.")

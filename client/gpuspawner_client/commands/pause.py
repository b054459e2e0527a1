"""`gpuspawner pause`."""

import click

from ..servers import Server, is_in_a_cell, server_options
from ..tables import printable


@click.command("pause")
@click.option("--force", is_flag=True, help="Pause even if something cannot be saved.")
@server_options
def command(force: bool, server: str | None, user: str | None) -> None:
    """Save the variables of every notebook, and stop the server. Its next start brings them back.

    If something cannot be saved, it is listed first. In a cell, `!gpuspawner pause` pauses the server once
    no cell is running.
    """
    target = Server.named(server, user)
    if target.is_this_one and is_in_a_cell():
        target.ask("POST", "pause", {"force": force, "wait": True})
        click.echo("The server will be paused once no cell is running.")
        if not force:
            click.echo("If something cannot be saved, it runs on, and `gpuspawner status` says what.")
        return
    if target.is_this_one:  # now, since this command ends with the server
        click.echo("Saving your variables. The server then stops, and this terminal closes with it.")
    click.echo(printable(target.ask("POST", "pause", {"force": force})["message"]))

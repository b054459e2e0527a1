"""`gpuspawner resume`."""

import click

from ..servers import Server, place_in_line, server_options


@click.command("resume")
@click.option("--fresh", is_flag=True, help="Start without the saved variables.")
@server_options
def command(fresh: bool, server: str | None, user: str | None) -> None:
    """Start a paused server as it last ran, with its variables. It returns at once.

    Outside a notebook, set JUPYTERHUB_API_URL and JUPYTERHUB_API_TOKEN.
    """
    entry = Server.named(server, user).ask("POST", "resume", {"fresh": fresh})
    if entry["state"] == "running":
        click.echo("The server is running.")
        return
    how = "without" if fresh else "with"
    click.echo(f"The server is starting {how} its variables; `gpuspawner status` shows how far it is.")
    if entry["waiting"]:
        click.echo(place_in_line(entry["waiting"]))

"""`gpuspawner keep`."""

import click

from ..servers import Server, server_options
from ..tables import printable


@click.command("keep")
@server_options
def command(server: str | None, user: str | None) -> None:
    """Keep a server that is about to be stopped because its GPU is idle.

    Uses JUPYTERHUB_API_URL and JUPYTERHUB_API_TOKEN, which every notebook has.
    """
    click.echo(printable(Server.named(server, user).ask("POST", "keep")["message"]))

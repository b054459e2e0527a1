"""What the commands about one server share: naming it, asking the hub, and saying how it stands."""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import click

from .hub_api import HubApi, HubError, Slow
from .tables import printable

_SAVE_SECONDS = 900  # the hub answers a pause only when the kernels are saved


def server_options(command: Callable[..., None]) -> Callable[..., None]:
    default = "Default: the one that this runs in, or else the default one."
    command = click.option("--user", help="Someone else's server, with an admin's token.")(command)
    return click.option("--server", help=f"A named server. {default}")(command)


def is_in_a_cell() -> bool:
    """Whether a notebook's cell started this command. Jupyter sets the variable only for kernels."""
    return "JPY_PARENT_PID" in os.environ


@dataclass(frozen=True)
class Server:
    name: str
    user: str | None

    @classmethod
    def named(cls, name: str | None, user: str | None) -> "Server":
        if name is None:
            name = "" if user else os.environ.get("JUPYTERHUB_SERVER_NAME", "")
        return cls(name, user)

    @property
    def is_this_one(self) -> bool:
        """Whether the command runs inside it."""
        is_own = not self.user or self.user == os.environ.get("JUPYTERHUB_USER")
        return is_own and self.name == os.environ.get("JUPYTERHUB_SERVER_NAME")

    def ask(self, method: str, route: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
        """Call one of the server's routes. If the user agrees to the losses, call again with force."""
        query = {"server": self.name, **({"user": self.user} if self.user else {})}
        timeout = _SAVE_SECONDS if method == "POST" and route in ("pause", "switch") else 30
        try:
            return dict(HubApi().json(method, f"gpu/{route}", query, body, timeout=timeout))
        except Slow:
            raise click.ClickException("The hub did not answer; see `gpuspawner status`.") from None
        except HubError as error:
            if error.details.get("code") != "pause_would_lose" or body is None or body.get("force"):
                raise
            _agree_to_lose(error.details["losses"], route)
        return self.ask(method, route, body | {"force": True})


def _agree_to_lose(losses: list[dict[str, Any]], verb: str) -> None:
    click.echo("This cannot be saved, and would be lost:", err=True)
    for line in loss_lines(losses):
        click.echo(line, err=True)
    # After `!` a command has a terminal too, but nobody can type in it.
    if is_in_a_cell() or not sys.stdin.isatty():
        raise click.ClickException(f"The server runs on; to {verb} all the same, add --force.")
    if not click.confirm(f"{verb.capitalize()} all the same?", err=True):
        raise click.ClickException("The server runs on.")


def loss_lines(losses: list[dict[str, Any]]) -> Iterator[str]:
    for loss in losses:
        where = f" in {loss['notebook']}" if loss["notebook"] not in (None, loss["name"]) else ""
        yield printable(f"  {loss['name']}{where}: {loss['why']}")


def place_in_line(row: dict[str, Any]) -> str:
    """Where a request stands, from its row in the hub's queue."""
    if not row["place"]:
        return printable(row["reason"] or "The request is joining the line.")
    wait = f"Estimated wait: {row['estimate']['text']}."
    return printable(f"The request is number {row['place']} in line. {row['reason']} {wait}")

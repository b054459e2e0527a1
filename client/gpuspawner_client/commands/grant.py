"""`gpuspawner grant`."""

import json
from urllib.parse import quote

import click

from ..bookings import allow_only, confirm, period, shared_options
from ..clock import Clock
from ..hub_api import HubApi
from ..tables import print_table, printable


def _list(clock: Clock, as_json: bool) -> None:
    grants = HubApi().json("GET", "gpu/grants")["grants"]
    if as_json:
        click.echo(json.dumps(grants, indent=2))
    elif grants:
        rows = (
            [
                one["user"],
                one["gpus"],
                clock.text(one["until"]),
                "yes" if one["first"] else "no",
                one["by"] or "-",
            ]
            for one in grants
        )
        print_table(("USER", "GPUS", "UNTIL", "FIRST", "BY"), rows)
    else:
        click.echo("There are no grants.")


@click.command("grant")
@click.argument("user", required=False)
@click.option("--gpus", type=int, help="The user's limit while it lasts.")
@shared_options
@click.option("--first", is_flag=True, help="Put the user's requests ahead of others in line.")
@click.option("--end", "ends", is_flag=True, help="End the user's grant now.")
def command(
    user: str | None,
    gpus: int | None,
    length: str | None,
    until: str | None,
    timezone: str | None,
    lists: bool,
    as_json: bool,
    first: bool,
    ends: bool,
) -> None:
    """Raise a user's limit for a time, in place of any earlier grant. This needs an admin's token.

    Uses JUPYTERHUB_API_URL and JUPYTERHUB_API_TOKEN.
    """
    clock = Clock(timezone)
    if lists:
        allow_only("--list")
        return _list(clock, as_json)
    if user and ends:
        allow_only("--end", "user")
        HubApi().content("DELETE", f"gpu/grants/{quote(user, safe='')}")
        return click.echo(printable(f"Ended the grant of {user}."))
    if not user or gpus is None:
        raise click.UsageError("Name a user and a limit, as in `ada --gpus 8 --for 3d`, or use `ada --end`.")
    when = period(clock, "now", length, until)
    body = {"user": user, "gpus": gpus, "first": first, "for": when.get("for"), "until": when.get("end")}
    grant = HubApi().json("POST", "gpu/grants", body=body)
    limit = f"{gpus} GPU{'s' if gpus > 1 else ''}" + (", and first place in line," if first else "")
    confirm(grant, f"Granted {grant['user']} {limit} until {clock.text(grant['until'])}.", as_json)

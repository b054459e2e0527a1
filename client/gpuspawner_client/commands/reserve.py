"""`gpuspawner reserve`."""

from collections.abc import Iterable

import click

from ..bookings import (
    allow_only,
    cancel,
    confirm,
    list_entries,
    period,
    shared_options,
    what,
    whom,
)
from ..clock import Clock
from ..hub_api import HubApi, HubError


def _names(values: Iterable[str]) -> list[str]:
    return [name.strip() for value in values for name in value.split(",")]


def _only_profile(hub: HubApi) -> str:
    answer = hub.json("GET", "gpu/reservations")
    slugs = [profile["slug"] for profile in answer["profiles"]]
    if len(slugs) > 1:
        raise click.UsageError(f"Say which GPUs with --profile, which may be {', '.join(slugs)}.")
    if not slugs:
        raise HubError("There is no profile that you may reserve; ask your administrator to book for you.")
    return str(slugs[0])


@click.command("reserve")
@click.option("--profile", help="The profile whose GPUs to reserve. Default: the only one.")
@click.option("--count", type=int, default=1, show_default=True, help="How many GPUs.")
@click.option(
    "--at", default="now", metavar="TIME", help='When it starts, such as "Fri 09:00". Default: now.'
)
@shared_options
@click.option("--name", help="What the calendar calls it.")
@click.option("--users", multiple=True, metavar="NAMES", help="Whom it is for, with commas. Default: you.")
@click.option("--groups", multiple=True, metavar="NAMES", help="The groups that it is for, with commas.")
@click.option("--force", is_flag=True, help="Book although running work is in the way. None is stopped.")
@click.option("--cancel", "cancelled", metavar="ID", help="Cancel a reservation.")
def command(
    profile: str | None,
    count: int,
    at: str,
    length: str | None,
    until: str | None,
    timezone: str | None,
    lists: bool,
    as_json: bool,
    name: str | None,
    users: tuple[str, ...],
    groups: tuple[str, ...],
    force: bool,
    cancelled: str | None,
) -> None:
    """Reserve GPUs for a time. Booking for others, and --force, need an admin's token.

    Uses JUPYTERHUB_API_URL and JUPYTERHUB_API_TOKEN, which every notebook has.
    """
    clock = Clock(timezone)
    if lists:
        allow_only("--list")
        return list_entries(clock, as_json)
    if cancelled is not None:
        allow_only("--cancel")
        return cancel(cancelled)
    when, hub = period(clock, at, length, until), HubApi()
    body: dict[str, object] = {
        "users": _names(users),
        "groups": _names(groups),
        "name": name,
        "force": force,
        **when,
    }
    body |= {"profile": profile or _only_profile(hub), "count": count}
    try:
        entry = hub.json("POST", "gpu/reservations", body=body)
    except HubError as error:
        if later := error.details.get("next"):
            raise HubError(f'{error} That is {clock.text(later)}: --at "{clock.typed(later)}".') from None
        raise
    times = f"from {clock.text(entry['start'])} to {clock.text(entry['end'])}"
    confirm(
        entry,
        f"Reserved {what(entry)} for {whom(entry) or 'them'} {times}. Its id is {entry['id']}.",
        as_json,
    )

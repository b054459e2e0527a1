"""`gpuspawner maintenance`."""

import click

from ..bookings import allow_only, cancel, confirm, list_entries, period, shared_options
from ..clock import Clock
from ..hub_api import HubApi


@click.command("maintenance")
@click.argument("node", required=False)
@click.option("--at", metavar="TIME", help='When it starts, such as now or "Fri 09:00".')
@shared_options
@click.option("--name", help="What the calendar calls it. Everyone sees this.")
@click.option("--cancel", "cancelled", metavar="ID", help="Cancel maintenance, or end it early.")
def command(
    node: str | None,
    at: str | None,
    length: str | None,
    until: str | None,
    timezone: str | None,
    lists: bool,
    as_json: bool,
    name: str | None,
    cancelled: str | None,
) -> None:
    """Clear a node of the hub's GPU work for a time. This needs an admin's token.

    Uses JUPYTERHUB_API_URL and JUPYTERHUB_API_TOKEN.
    """
    clock = Clock(timezone)
    if lists:
        allow_only("--list")
        return list_entries(clock, as_json, only_maintenance=True)
    if cancelled is not None:
        allow_only("--cancel")
        return cancel(cancelled)
    if node is None or at is None:
        raise click.UsageError('Name a node and a time, as in: gpu-1 --at "Fri 09:00" --for 4h')
    body = {"node": node, "name": name, **period(clock, at, length, until)}
    entry = HubApi().json("POST", "gpu/maintenance", body=body)
    times = f"from {clock.text(entry['start'])} to {clock.text(entry['end'])}"
    confirm(entry, f"Planned maintenance of {node} {times}. Its id is {entry['id']}.", as_json)

"""`gpuspawner status`."""

import json
from typing import Any

import click

from ..bookings import print_entries
from ..clock import Clock
from ..hub_api import HubApi, HubError
from ..servers import loss_lines
from ..tables import print_table, printable

_SOONEST = 5


def _server(row: dict[str, Any]) -> list[str]:
    gpus = f"{row['units']} x {row['gpu_type']}" if row["units"] else "-"
    name = f"job {row['job']}" if row["job"] else row["server"] or "(default)"
    return [row["user"], name, row["profile"] or "-", gpus]


def _use(row: dict[str, Any]) -> str:
    text = "unknown" if row["state"] == "unknown" else f"{row['state']} {row['utilisation']}%"
    if row["memory_total_mib"]:
        text += f", {row['memory_used_mib'] / 1024:.1f}/{row['memory_total_mib'] / 1024:.0f} GiB"
    return text + (", borrowed" if row["borrowed"] else "")


def _print_pausing(entry: dict[str, Any]) -> None:
    """A server's pause, its switch, and why the last of either came to nothing."""
    name = f"Server {entry['server']}" if entry["server"] else "Default server"
    parts = {"paused": "paused", "switch": "switching", "problem": "last problem"}
    for key, label in parts.items():
        if entry[key]:
            click.echo(printable(f"{name}, {label}: {entry[key]['message']}"))
    for line in loss_lines(entry["switch"]["losses"] if entry["switch"] else []):
        click.echo(line)


def _reservations(hub: HubApi) -> list[dict[str, Any]] | None:
    """The caller's reservations, or None if they cannot be read, which must not hide the rest."""
    try:
        return [one for one in hub.json("GET", "gpu/reservations")["reservations"] if one["mine"]]
    except HubError:
        return None


def _homes(hub: HubApi) -> list[dict[str, Any]]:
    """The caller's homes. A service has none."""
    try:
        return list(hub.json("GET", "gpu/mine").get("homes", ()))
    except HubError:
        return []


@click.command("status")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(as_json: bool) -> None:
    """Show your GPUs, paused servers, place in line, budget, home and reservations.

    Uses JUPYTERHUB_API_URL and JUPYTERHUB_API_TOKEN, which every notebook has.
    An admin's token shows everyone's GPUs.
    """
    hub = HubApi()
    status = hub.json("GET", "gpu/queue")
    status["reservations"], status["homes"] = _reservations(hub), _homes(hub)
    if as_json:
        click.echo(json.dumps(status, indent=2))
        return
    for entry in (*status["limits"], *status["budgets"]):
        click.echo(printable(entry["text"]))
    for home in status["homes"]:
        if text := home["warning"] or home["text"]:
            click.echo(printable(f"Server {home['server']}: {text}" if home["server"] else text))
    headings = ("USER", "SERVER", "PROFILE", "GPUS")
    if status["running"]:
        click.echo("\nRunning:")
        rows = (
            [*_server(row), _use(row), row["node"], row["since"], row["stops_at"] or "-"]
            for row in status["running"]
        )
        print_table((*headings, "USE", "NODE", "SINCE", "STOPS AT"), rows)
    for row in status["running"]:
        name = f"job {row['job']}" if row["job"] else row["server"]
        for text in filter(None, [row["terms"], row["warning"]]):
            click.echo(printable(f"{row['user']}/{name}: {text}"))
        if row["can_keep"]:
            click.echo(f"`gpuspawner keep` keeps it too (extensions left: {row['keeps_left']}).")
    if pausing := [one for one in status["servers"] if one["paused"] or one["switch"] or one["problem"]]:
        click.echo()
        for entry in pausing:
            _print_pausing(entry)
    if reservations := status["reservations"]:
        click.echo("\nReserved for you:")
        print_entries(reservations[:_SOONEST], Clock())
        if len(reservations) > _SOONEST:
            click.echo("`gpuspawner reserve --list` shows the later ones.")
    elif reservations is None:
        click.echo("\nYour reservations cannot be read just now.")
    click.echo(f"\nRequests in line: {status['length']}")
    if status["waiting"]:
        rows = (
            [row["place"] or "-", *_server(row), row["estimate"]["text"], row["reason"]]
            for row in status["waiting"]
        )
        print_table(("PLACE", *headings, "ESTIMATE", "WAITS BECAUSE"), rows)

"""`gpuspawner usage`."""

import json
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

import click

from ..hub_api import HubApi
from ..tables import print_table, printable

# The table is wide enough without these on a hub that lends nothing.
_IF_ANY = ("borrowed_hours", "preemptible_hours", "taken_back", "lent_hours")
_IN_OTHER_CELLS = ("user_id", "deleted", "currency")


@click.command("usage")
@click.option(
    "--by",
    multiple=True,
    help="user (the default), group, type, profile, day, week, month, or several; or lease.",
)
@click.option("--month", metavar="MONTH", help="One calendar month on the hub's clock, such as 2026-12.")
@click.option(
    "--since", metavar="DATE", help="From this date or time on the hub's clock, such as 2026-03-01."
)
@click.option("--until", metavar="DATE", help="Up to this time, or to the end of this date.")
@click.option("--user", help="Only this user.")
@click.option("--group", help="Only leases charged to this group.")
@click.option("--type", help="Only this GPU type, named as in the report.")
@click.option("--demand", is_flag=True, help="Set capacity against use and waiting, by week and type.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV that is safe to open in a spreadsheet.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(by: tuple[str, ...], demand: bool, as_csv: bool, as_json: bool, **filters: str | None) -> None:
    """Report GPU-hours and their cost: your own, those of a group that you lead, or an admin's of everyone.

    Uses JUPYTERHUB_API_URL and JUPYTERHUB_API_TOKEN, which every notebook has.
    """
    if as_csv and as_json:
        raise click.UsageError("Choose one of --csv and --json.")
    if filters["month"] == "":  # from a script's unset variable, which must not bill all time
        raise click.UsageError("--month is empty; write one such as 2026-12.")
    asked = {"by": ",".join(by), "report": "demand" if demand else None, **filters}
    query = {key: value for key, value in asked.items() if value}
    if as_csv:
        click.echo(HubApi().text("GET", "gpu/usage", {**query, "format": "csv"}).encode(), nl=False)
        return
    report = HubApi().json("GET", "gpu/usage", query)
    if as_json:
        click.echo(json.dumps(report, indent=2))
    elif report["rows"]:
        hidden = {*_IN_OTHER_CELLS, *(column for column in _IF_ANY if not report.get(column))}
        columns = [column for column in report["columns"] if column not in hidden]
        rows = ([_cell(row, column) for column in columns] for row in report["rows"])
        print_table([column.upper().replace("_", " ") for column in columns], rows)
        _print_totals(report)
    else:
        click.echo("No GPU use was found.")


def _print_totals(report: dict[str, Any]) -> None:
    if "period" in report:
        click.echo(printable(f"Period: {report['period']} ({report['timezone']})"))
    click.echo(f"Total: {report['gpu_hours']:.2f} GPU-hours")
    if report.get("cost") is not None:
        click.echo(printable(f"Cost: {_cell(report, 'cost')}"))
    if report["measured_hours"]:
        click.echo(f"Used: {report['used_hours']:.2f} of the {report['measured_hours']:.2f} measured")
    if report.get("reclaimable_hours"):
        click.echo(f"Stopping idle servers would have saved {report['reclaimable_hours']:.2f}")
    if report.get("borrowed_hours"):
        borrowed, preemptible = report["borrowed_hours"], report["preemptible_hours"]
        click.echo(f"Borrowed: {borrowed:.2f}, of which {preemptible:.2f} by preemptible jobs")
    if report.get("taken_back"):
        click.echo(f"Leases taken back: {report['taken_back']}")


def _cell(row: dict[str, Any], column: str) -> object:
    if (value := row[column]) in (None, ""):
        return "-"
    if column == "cost":
        amount = Decimal(str(value)).quantize(Decimal("0.01"), ROUND_HALF_UP)  # as the page rounds it
        return f"{amount} {row['currency'] or ''}".strip()
    if column == "capacity_share":
        return f"{value:.1%}"
    if column == "user" and row.get("deleted"):
        return f"{value} (deleted)"
    return f"{value:.2f}" if isinstance(value, float) else value

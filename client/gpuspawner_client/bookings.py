"""What the commands for reservations, maintenance and grants share."""

import json
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote

import click

from .clock import Clock
from .hub_api import HubApi
from .tables import print_table, printable

Entry = dict[str, Any]

_SHARED_OPTIONS = [
    click.option("--for", "length", metavar="DURATION", help="How long it lasts, such as 4h or 3d."),
    click.option("--until", metavar="TIME", help="When it ends, in place of --for."),
    click.option("--timezone", metavar="ZONE", help="Such as Europe/Berlin. Default: this machine's."),
    click.option("--list", "lists", is_flag=True, help="List the present and coming ones."),
    click.option("--json", "as_json", is_flag=True, help="Print JSON."),
]


def shared_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_SHARED_OPTIONS):
        command = option(command)
    return command


def allow_only(flag: str, *others: str) -> None:
    """Refuse what `flag` would ignore. `others` are the further parameters that go with it."""
    context = click.get_current_context()
    for parameter in context.command.params:
        is_given = (
            context.get_parameter_source(parameter.name or "") is click.core.ParameterSource.COMMANDLINE
        )
        if is_given and flag not in parameter.opts and parameter.name not in ("timezone", "as_json", *others):
            name = parameter.opts[0] if isinstance(parameter, click.Option) else parameter.human_readable_name
            raise click.UsageError(f"{flag} does not go with {name}; leave one out.")


def period(clock: Clock, at: str, length: str | None, until: str | None) -> dict[str, str]:
    """The fields that say when. The hub reads a duration."""
    if (length is None) == (until is None):
        raise click.UsageError("Say when it ends, with either --for or --until.")
    start = clock.read(at)
    end = {"for": length or ""} if until is None else {"end": clock.read(until, start).isoformat()}
    return {"start": start.isoformat(), **end}


def what(entry: Entry) -> str:
    return f"the node {entry['node']}" if entry["node"] else f"{entry['count']} x {entry['profile']}"


def whom(entry: Entry) -> str:
    return ", ".join([*(f"group {group}" for group in entry["groups"]), *entry["users"]])


def print_entries(entries: Sequence[Entry], clock: Clock) -> None:
    rows = (
        [
            one["id"],
            what(one),
            "maintenance" if one["node"] else whom(one) or "someone else",
            clock.text(one["start"]),
            clock.text(one["end"]),
            one["name"] or "-",
        ]
        for one in entries
    )
    print_table(("ID", "RESERVED", "FOR", "FROM", "TO", "NAME"), rows)


def list_entries(clock: Clock, as_json: bool, only_maintenance: bool = False) -> None:
    entries = HubApi().json("GET", "gpu/reservations")["reservations"]
    entries = [one for one in entries if one["node"] or not only_maintenance]
    if as_json:
        click.echo(json.dumps(entries, indent=2))
    elif entries:
        print_entries(entries, clock)
    else:
        click.echo("No maintenance is planned." if only_maintenance else "Nothing is reserved.")


def cancel(booking_id: str) -> None:
    if not booking_id:
        raise click.UsageError("--cancel needs an id, which --list shows.")
    HubApi().content("DELETE", f"gpu/reservations/{quote(booking_id, safe='')}")
    click.echo(printable(f"Cancelled {booking_id}."))


def confirm(answer: Entry, sentence: str, as_json: bool) -> None:
    click.echo(json.dumps(answer, indent=2) if as_json else printable(sentence))
    if answer.get("note"):
        click.echo(printable(f"Note: {answer['note']}"), err=True)

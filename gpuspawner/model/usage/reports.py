"""What a usage report is asked for, and how it is written out."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..annotations import Owner, parse_time
from ..reasons import Reason, Refused
from ..times import DAY, iso

MAX_ROWS = 100_000
HOURS = ("gpu_hours", "measured_hours", "used_hours", "reclaimable_hours")
LENDING = ("borrowed_hours", "preemptible_hours", "taken_back")
TOTALS = (*HOURS, *LENDING)

_KEYS = {"user": "user", "group": "group", "type": "gpu_type", "gpu_type": "gpu_type", "profile": "profile"}
_LEASE_COLUMNS = (
    "user",
    "server",
    "group",
    "profile",
    "gpu_type",
    "units",
    "cards",
    "node",
    "start",
    "end",
    "reason",
)


@dataclass(frozen=True)
class Query:
    """How a usage report is grouped and filtered."""

    by: tuple[str, ...] = ("user",)
    since: float = 0
    until: float = 1e11
    only: Mapping[str, str] = field(default_factory=dict)
    owners: Sequence[Owner] | None = None  # None for everyone

    @property
    def keys(self) -> tuple[str, ...]:
        return _LEASE_COLUMNS if self.by == ("lease",) else self.by

    @property
    def columns(self) -> tuple[str, ...]:
        if self.by == ("lease",):
            return (*self.keys, *HOURS, *LENDING, "job")
        return (*self.keys, *HOURS, "leases", *LENDING)


def read_query(arguments: Mapping[str, str]) -> Query:
    """The query in a URL's arguments. Raises Refused."""
    words = [word.strip().lower() for word in (arguments.get("by") or "user").split(",")]
    if words != ["lease"] and (unknown := [word for word in words if word not in (*_KEYS, "day")]):
        raise Refused(Reason("bad_report_key", value=unknown[0]))
    by = tuple(dict.fromkeys(_KEYS.get(word, word) for word in words))
    since, until = _moment(arguments, "since", Query.since), _moment(arguments, "until", Query.until)
    if since >= until:
        raise Refused(Reason("bad_report_period"))
    only = {column: arguments[key] for key, column in _KEYS.items() if arguments.get(key)}
    return Query(by, since, until, only)


def _moment(arguments: Mapping[str, str], key: str, default: float) -> float:
    if not (text := arguments.get(key, "").strip()):
        return default
    time = parse_time(text) if re.match(r"\d{4}-\d\d-\d\d", text) else None
    if time is None:
        raise Refused(Reason("bad_report_date", field=key, value=text))
    return time.timestamp() + (DAY if key == "until" and len(text) == 10 else 0)  # the whole of that day


def presented(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    def cell(column: str, value: Any) -> Any:
        return (
            iso(value)
            if column in ("start", "end")
            else round(value, 4)
            if isinstance(value, float)
            else value
        )

    return [{column: cell(column, value) for column, value in row.items()} for row in rows]


def as_csv(columns: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> str:
    def inert(value: Any) -> Any:
        # A spreadsheet would run a name such as =cmd() as a formula.
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+@-]|[\t\r\n]", value) else value

    text = io.StringIO()
    csv.writer(text).writerows([columns, *([inert(row[column]) for column in columns] for row in rows)])
    return text.getvalue()

"""A usage report: its columns, and how it is written out."""

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import repeat
from typing import Any

import msgspec

from ..times import iso
from .periods import bounds, day_of, label
from .queries import Query

Row = dict[str, Any]
Table = dict[str, list[Any]]  # by column, which is several times quicker to work on than by row

MAX_ROWS = 100_000
HOURS = ("gpu_hours", "measured_hours", "used_hours", "reclaimable_hours")
LENDING = ("borrowed_hours", "preemptible_hours", "taken_back")
WAITING = ("waited_hours", "waited_gpu_hours")
LEASE_KEYS = (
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

_SUMMED = (*HOURS, *LENDING, *WAITING, "lent_hours", "cost")
_FORMULA = re.compile(r"\s*[=+@-]|[\t\r\n]")  # a spreadsheet would run a name such as =cmd()


class TooLong(Exception):
    """A report would have more than MAX_ROWS rows."""


@dataclass(frozen=True)
class Report:
    """The answer to a query, before its figures are rounded."""

    table: Table
    currencies: Sequence[str | None] = ()  # of the prices in its period
    capacity_hours: float = 0
    capacity_share: float | None = None
    began: float | None = None  # the earliest moment in the whole ledger

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.table)

    @property
    def rows(self) -> list[Row]:
        columns = self.columns
        return [dict(zip(columns, row, strict=False)) for row in zip(*self.table.values(), strict=True)]


def columns_of(query: Query, has_prices: bool) -> tuple[str, ...]:
    """New columns go at the end, since spreadsheets and scripts read the old ones by position."""
    if query.demand:
        return (*query.by, "capacity_hours", "capacity_share", *HOURS[:3], *WAITING)
    cost = ("cost", "currency") if has_prices else ()
    if query.lists_leases:
        return (*LEASE_KEYS, *HOURS, *LENDING, "job", "user_id", "deleted", *cost)
    holder = ("user_id", "deleted") if "user" in query.by else ()
    lent = ("lent_hours",) if shows_lent(query) else ()
    return (*query.by, *HOURS, "leases", *LENDING, *holder, *lent, "capacity_share", *cost)


def shows_lent(query: Query) -> bool:
    """It is a group that lends, and none of its users or profiles."""
    return not query.demand and {"user", "profile", "lease"}.isdisjoint((*query.by, *query.only))


def _rounded(value: float) -> float:
    # Twice, so that the order in which a sum was added up cannot tip a figure that ends in 5.
    fine = round(value * 1e7)
    return round(fine / 1e7, 4) if fine % 1000 == 500 else round(fine / 1e3) / 1e4  # the second is quicker


def presented(report: Report) -> Report:
    """With its figures rounded, and its times as text."""
    table = {
        column: list(map(iso, values))
        if column in ("start", "end")
        else [_rounded(value) if value and type(value) is float else value for value in values]
        for column, values in report.table.items()
    }
    return replace(report, table=table)


def as_json(report: Report, query: Query) -> bytes:
    summed = (column for column in _SUMMED if column in report.columns)
    totals: Row = {column: _rounded(math.fsum(report.table[column])) for column in summed}
    totals |= {"taken_back": int(totals["taken_back"])} if "taken_back" in totals else {}
    if "cost" in totals:  # amounts in two currencies have no sum
        is_one = len(report.currencies) == 1
        totals |= {"currency": report.currencies[0]} if is_one else {"cost": None, "currency": None}
    if not query.lists_leases:
        for name in ("capacity_hours", "capacity_share"):
            totals[name] = (value := getattr(report, name)) and _rounded(value)
    began = None if report.began is None else day_of(report.began, query.zone).isoformat()
    about = {"period": period_text(query), "timezone": str(query.zone), "first_day": began}
    # One at a time, or no other thread would run until the last.
    rows = [msgspec.Raw(msgspec.json.encode(row)) for row in presented(report).rows]
    return msgspec.json.encode({"columns": report.columns, "rows": rows, **totals, **about})


def as_csv(report: Report, query: Query) -> str:
    """Every row names the period, so that it still does once pasted beside another month's."""
    columns = [
        [f"'{value}" if type(value) is str and _FORMULA.match(value) else value for value in values]
        for values in presented(report).table.values()
    ]
    writer = csv.writer(text := io.StringIO())
    writer.writerow([*report.columns, "period", "timezone"])
    for row in zip(*columns, repeat(period_text(query)), repeat(str(query.zone))):
        writer.writerow(row)  # one at a time, as above
    return text.getvalue()


def period_text(query: Query) -> str:
    """Such as `2026-12-01 to 2026-12-31`, which takes in both days."""

    def edge(moment: float, before: int) -> str:
        if bounds("day", moment, query.zone)[0] == moment:
            return day_of(moment - before, query.zone).isoformat()
        return datetime.fromtimestamp(moment, query.zone).isoformat(timespec="seconds")

    since = None if query.since == Query.since else edge(query.since, 0)
    until = None if query.until == Query.until else edge(query.until, 1)
    if since and until:
        return f"{since} to {until}"
    return f"since {since}" if since else f"until {until}" if until else "all time"


def file_name(query: Query) -> str:
    is_month = bounds("month", query.since, query.zone) == (query.since, query.until)
    period = label("month", day_of(query.since, query.zone)) if is_month else period_text(query)
    words = ["gpu", "demand" if query.demand else "usage", period, *query.only.values(), "by", *query.by]
    return "-".join(re.findall(r"[A-Za-z0-9]+", " ".join(words).replace("gpu_type", "type")))[:150] + ".csv"

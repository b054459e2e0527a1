"""What a usage report is asked for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, tzinfo
from typing import get_args

from ..annotations import Account
from ..reasons import Reason, Refused
from .periods import Unit, following, midnight

TIME_KEYS: tuple[Unit, ...] = get_args(Unit)[:3]

_FILTERS = {
    "user": "user",
    "group": "group",
    "type": "gpu_type",
    "gpu_type": "gpu_type",
    "profile": "profile",
}
_LAST_YEAR = 5000


@dataclass(frozen=True)
class Scope:
    """What a token may read: all that is charged to some groups, and all that some accounts held."""

    groups: frozenset[str] = frozenset()
    accounts: tuple[Account, ...] = ()


@dataclass(frozen=True)
class Query:
    """How a usage report is grouped and filtered."""

    by: tuple[str, ...] = ("user",)
    since: float = 0
    until: float = 1e11
    only: Mapping[str, str] = field(default_factory=dict)
    zone: tzinfo = UTC
    demand: bool = False  # whether it sets waiting against capacity, in place of a bill
    scope: Scope | None = None  # None for everything
    account: Account | None = None  # of the user that `only` names, if someone has that name now

    @property
    def lists_leases(self) -> bool:
        return self.by == ("lease",)

    @property
    def time_keys(self) -> tuple[Unit, ...]:
        return tuple(unit for unit in TIME_KEYS if unit in self.by)


def read_query(arguments: Mapping[str, str], zone: tzinfo = UTC) -> Query:
    """The query in a URL's arguments. Raises Refused."""
    if (report := arguments.get("report") or "hours") not in ("hours", "demand"):
        raise Refused(Reason("bad_field", field="report", value=report, hint="write hours or demand"))
    demand = report == "demand"
    asked = arguments.get("by") or ("week,type" if demand else "user")
    words = [word.strip().lower() for word in asked.split(",")]
    if demand and (unknown := [word for word in words if word not in ("type", "gpu_type", *TIME_KEYS)]):
        raise Refused(Reason("bad_demand_key", value=unknown[0]))
    if words != ["lease"] and (unknown := [word for word in words if word not in (*_FILTERS, *TIME_KEYS)]):
        raise Refused(Reason("bad_report_key", value=unknown[0]))
    by = tuple(dict.fromkeys(_FILTERS.get(word, word) for word in words))
    only = {column: arguments[key] for key, column in _FILTERS.items() if arguments.get(key)}
    return Query(by, *_period(arguments, zone), only, zone, demand)


def _period(arguments: Mapping[str, str], zone: tzinfo) -> tuple[float, float]:
    month, since, until = (arguments.get(key, "").strip() for key in ("month", "since", "until"))
    if month and (since or until):
        raise Refused(Reason("month_and_range"))
    if month:
        if not re.fullmatch(r"[1-4][0-9]{3}-(0[1-9]|1[0-2])", month):
            raise Refused(Reason("bad_field", field="month", value=month, hint="write one such as 2026-12"))
        first = date.fromisoformat(f"{month}-01")
        return midnight(first, zone), midnight(following("month", first), zone)
    start = _moment("since", since, zone) if since else Query.since
    end = _moment("until", until, zone) if until else Query.until
    if start >= end:
        raise Refused(Reason("bad_report_period"))
    return start, end


def _moment(key: str, text: str, zone: tzinfo) -> float:
    """A date or time with no offset is on the hub's clock. `until` takes in the whole of a date."""
    try:
        time = datetime.fromisoformat(text if re.match(r"\d{4}-\d\d-\d\d", text) else "")
    except ValueError:
        raise Refused(Reason("bad_report_date", field=key, value=text)) from None
    if not 1900 <= time.year < _LAST_YEAR:  # it means "ever", and is near where dates overflow
        return Query.until if time.year >= _LAST_YEAR else Query.since
    if key == "until" and len(text) == 10:
        return midnight(following("day", time.date()), zone)
    return time.replace(tzinfo=time.tzinfo or zone).timestamp()

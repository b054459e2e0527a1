"""Read a request for a reservation, maintenance or a grant. Each mistake raises Refused, and is named."""

import json
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from ..annotations import parse_time
from ..policy.values import MAX_COUNT
from ..reasons import Reason, Refused
from ..times import DAY, parse_duration
from ..wording import closest, one_line
from .records import Booking, Grant

MAX_BYTES = 32 * 1024
MAX_NAME = 100
MAX_NAMES = 100  # of users, and of groups
LONGEST = 366 * DAY
FURTHEST = 366 * DAY
_JUST_NOW = 60  # a form takes a while to send, and clocks differ


def unknown(what: str, value: str, choices: Collection[str]) -> Refused:
    return Refused(
        Reason("no_such_name", what=what, value=value, instead=(closest(value, choices), sorted(choices)))
    )


def _bad(field: str, value: object, hint: str) -> Refused:
    return Refused(Reason("bad_field", field=field, value=value, hint=hint))


def read_moment(field: str, value: object) -> float:
    moment = parse_time(value) if isinstance(value, str) else None
    if moment is None or not 1970 < moment.year < 3000:
        raise _bad(field, value, "write an ISO time, such as 2027-01-08T09:00:00+01:00")
    return moment.timestamp()


def check_period(start: float, end: float, longest: float, what: str) -> None:
    if end <= start:
        raise Refused(Reason("ends_too_soon", start=start, end=end))
    if end - start > longest:
        raise Refused(Reason("order_too_long", what=what, longest=longest))


def check_ahead(start: float, now: float, furthest: float, what: str) -> None:
    if start - now > furthest:
        raise Refused(Reason("order_too_far_ahead", what=what, furthest=furthest))


class _Fields:
    """The fields of a JSON body. One that is null counts as left out."""

    def __init__(self, body: bytes, required: Sequence[str], optional: Sequence[str]) -> None:
        if len(body) > MAX_BYTES:
            raise Refused(Reason("order_too_large"))
        try:
            values = json.loads(body)
        except (ValueError, RecursionError):
            values = None
        if not isinstance(values, dict):
            raise Refused(Reason("order_not_object", fields=required))
        for field in values:
            if field not in (*required, *optional):
                raise unknown("field", field, [*required, *optional])
        self.values: dict[str, Any] = {field: value for field, value in values.items() if value is not None}
        for field in required:
            if field not in self.values:
                raise Refused(Reason("order_lacks_field", field=field))

    def name(self, field: str) -> str:
        if not _is_name(value := self.values[field]):
            raise _bad(field, value, "write a name")
        return str(value)

    def names(self, field: str) -> tuple[str, ...]:
        value = self.values.get(field, [])
        if not (isinstance(value, list) and len(value) <= MAX_NAMES and all(map(_is_name, value))):
            raise _bad(field, value, f"send a list of up to {MAX_NAMES} names")
        return tuple(dict.fromkeys(value))

    def title(self) -> str:
        if not isinstance(value := self.values.get("name", ""), str) or len(value) > MAX_NAME:
            raise _bad("name", value, f"write up to {MAX_NAME} characters")
        return one_line(value)

    def count(self, field: str) -> int:
        if type(value := self.values[field]) is not int or not 1 <= value <= MAX_COUNT:
            raise _bad(field, value, f"write a whole number from 1 to {MAX_COUNT}")
        return value

    def flag(self, field: str) -> bool:
        if not isinstance(value := self.values.get(field, False), bool):
            raise _bad(field, value, "send true or false")
        return value

    def end(self, field: str, start: float, now: float, what: str) -> float:
        """The end of a period, which is given either in `field` or as a duration in `for`."""
        if (length := self.values.get("for")) is None:
            if field not in self.values:
                raise Refused(Reason("order_lacks_field", field=f"{field} or for"))
            end = read_moment(field, self.values[field])
        elif field in self.values:
            raise _bad("for", length, f"leave it out, or leave out {field}")
        else:
            try:
                end = start + parse_duration(length)
            except ValueError as error:
                raise _bad("for", length, str(error)) from None
        if end <= now:
            raise Refused(Reason("time_in_past", field="end", moment=end))
        check_period(start, end, LONGEST, what)
        return end

    def period(self, now: float, what: str) -> tuple[float, float]:
        if (start := read_moment("start", self.values["start"])) < now - _JUST_NOW:
            raise Refused(Reason("time_in_past", field="start", moment=start))
        check_ahead(start, now, FURTHEST, what)
        # A duration counts from the start that was asked for, so that it still ends on the hour.
        return math.floor(max(start, now)), self.end("end", math.floor(start), now, what)


def _is_name(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= 255 and value.isprintable()


@dataclass(frozen=True)
class ReservationOrder:
    booking: Booking  # without an id, and with its names not yet looked up
    force: bool


def read_reservation(body: bytes, now: float) -> ReservationOrder:
    fields = _Fields(body, ["profile", "count", "start"], ["end", "for", "users", "groups", "name", "force"])
    start, end = fields.period(now, "A reservation")
    booking = Booking(
        id="",
        start=start,
        end=end,
        name=fields.title(),
        users=fields.names("users"),
        groups=fields.names("groups"),
        profile=fields.name("profile"),
        count=fields.count("count"),
    )
    return ReservationOrder(booking, fields.flag("force"))


def read_maintenance(body: bytes, now: float) -> Booking:
    fields = _Fields(body, ["node", "start"], ["end", "for", "name"])
    start, end = fields.period(now, "Maintenance")
    return Booking(id="", start=start, end=end, name=fields.title(), node=fields.name("node"))


def read_grant(body: bytes, now: float) -> Grant:
    fields = _Fields(body, ["user", "gpus"], ["until", "for", "first"])
    until = fields.end("until", math.floor(now), now, "A grant")
    return Grant(user=fields.name("user"), gpus=fields.count("gpus"), until=until, first=fields.flag("first"))

"""The policy's repeating reservations and the single bookings, as one list of stretches of time."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from ..policy.schema import Policy, Repeating
from .records import Booking


class Occurrence(Booking):
    """One date of a repeating reservation. Its id is the reservation's name and that date."""


def dates_of(rule: Repeating, since: float, until: float) -> Iterator[Occurrence]:
    """The rule's dates that overlap the period. They keep to the wall clock across daylight saving."""
    zone, when = rule.timezone, rule.when
    day = datetime.fromtimestamp(since, zone).date() - timedelta(1)
    last = datetime.fromtimestamp(until, zone).date()
    day, last = max(day, rule.since or day), min(last, rule.until or last)
    while day <= last:
        if day.weekday() in when.days and day not in rule.skip:
            start = datetime.combine(day, when.start, zone).timestamp()
            end = datetime.combine(day + timedelta(when.end <= when.start), when.end, zone).timestamp()
            # The hour that the clocks jump over can swallow a short one.
            if max(start, since) < end and start <= until:
                yield Occurrence(
                    id=f"{rule.name}@{day}",
                    start=start,
                    end=end,
                    name=rule.name,
                    users=tuple(rule.users),
                    groups=tuple(rule.groups),
                    profile=rule.profile,
                    count=rule.count,
                )
        day += timedelta(1)


def between(policy: Policy, bookings: Iterable[Booking], since: float, until: float) -> list[Booking]:
    """Every reservation and maintenance that overlaps the period, earliest first."""
    found: list[Booking] = [one for one in bookings if one.end > since and one.start <= until]
    found += [one for rule in policy.reservations for one in dates_of(rule, since, until)]
    return sorted(found, key=lambda one: (one.start, one.id))

"""The days, months, quarters and years whose totals the ledger keeps, and which of them make up a period."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta, tzinfo
from typing import NamedTuple

from .periods import Unit, day_of, first_day, following, label, midnight

UNITS: tuple[Unit, ...] = ("year", "quarter", "month", "day")

# The start and end of each span that has totals, by its id. After a change of time zone, they do not match.
Summed = Mapping[int, tuple[float, float]]


class Span(NamedTuple):
    """One day, month, quarter or year on the hub's clock."""

    unit: Unit
    first: date
    after: date  # the first day of the next
    start: float
    end: float

    @property
    def id(self) -> int:
        return UNITS.index(self.unit) * 10_000_000 + self.first.toordinal()

    def is_in(self, summed: Summed) -> bool:
        return summed.get(self.id) == (self.start, self.end)

    def children(self, zone: tzinfo) -> Iterator["Span"]:
        return _spans(UNITS[UNITS.index(self.unit) + 1], self.first, self.after, zone)


def _spans(unit: Unit, first: date, after: date, zone: tzinfo) -> Iterator[Span]:
    start = midnight(first, zone)
    while first < after:
        next_first = following(unit, first)
        yield Span(unit, first, next_first, start, end := midnight(next_first, zone))
        first, start = next_first, end


def years(since: float, until: float, zone: tzinfo) -> list[Span]:
    first, after = first_day("year", day_of(since, zone)), following("year", day_of(until, zone))
    return list(_spans("year", first, after, zone))


class Part(NamedTuple):
    """A part of a report's period that lies within one of its days, weeks or months."""

    start: float
    end: float
    labels: tuple[str, ...]
    span: int | None  # whose totals it can use; if None, it has to be added up from the leases


def cover(since: float, until: float, keys: Sequence[Unit], summed: Summed, zone: tzinfo) -> list[Part]:
    """The period in order, in as few parts as will do for a report by these keys."""

    def split(span: Span) -> Iterator[Part]:
        start, end = max(span.start, since), min(span.end, until)
        if start >= end:
            return
        labels, is_day = tuple(label(unit, span.first) for unit in keys), span.unit == "day"
        is_one_row = is_day or labels == tuple(label(unit, span.after - timedelta(1)) for unit in keys)
        if is_one_row and (start, end) == (span.start, span.end) and span.is_in(summed):
            yield Part(start, end, labels, span.id)
        elif is_day:
            yield Part(start, end, labels, None)
        else:
            for child in span.children(zone):
                yield from split(child)

    return [part for year in years(since, until, zone) for part in split(year)]


def due(since: float, until: float, summed: Summed, zone: tzinfo) -> Iterator[list[Span]]:
    """What is still to be summed of all that has ended by `until`: some days of a month, or a longer span.

    Each comes after its children, from which it is added up.
    """

    def within(span: Span) -> Iterator[list[Span]]:
        if span.start >= until or span.is_in(summed):
            return
        if span.unit != "month":
            for child in span.children(zone):
                yield from within(child)
        elif days := [day for day in span.children(zone) if day.end <= until and not day.is_in(summed)]:
            yield days
        if span.end <= until:
            yield [span]

    for year in reversed(years(since, until, zone)):
        yield from within(year)

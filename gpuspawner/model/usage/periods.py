"""Days, weeks and months on the hub's wall clock, on which a day can have 23 or 25 hours."""

from datetime import date, datetime, time, timedelta, tzinfo
from typing import Literal

Unit = Literal["day", "week", "month", "quarter", "year"]

_MONTHS = {"month": 1, "quarter": 3, "year": 12}


def day_of(moment: float, zone: tzinfo) -> date:
    return datetime.fromtimestamp(moment, zone).date()


def midnight(day: date, zone: tzinfo) -> float:
    """When a day begins. Where the clocks skip midnight, that is when they jump."""
    return datetime.combine(day, time(), zone).timestamp()


def first_day(unit: Unit, day: date) -> date:
    """Of the unit that has this day. A week begins on Monday."""
    if unit in _MONTHS:
        return date(day.year, day.month - (day.month - 1) % _MONTHS[unit], 1)
    return day - timedelta(day.weekday()) if unit == "week" else day


def following(unit: Unit, day: date) -> date:
    """The first day of the unit after the one that has this day."""
    first = first_day(unit, day)
    if unit in _MONTHS:
        years, month = divmod(first.month - 1 + _MONTHS[unit], 12)
        return date(first.year + years, month + 1, 1)
    return first + timedelta(7 if unit == "week" else 1)


def bounds(unit: Unit, moment: float, zone: tzinfo) -> tuple[float, float]:
    """The start and the end of the unit that has this moment."""
    day = day_of(moment, zone)
    return midnight(first_day(unit, day), zone), midnight(following(unit, day), zone)


def label(unit: Unit, day: date) -> str:
    """What a report calls the unit that has this day: `2026-12` for a month, or else its first day."""
    return first_day(unit, day).isoformat()[: 7 if unit == "month" else 10]

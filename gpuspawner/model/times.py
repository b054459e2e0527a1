"""Durations and moments, read and written. Moments are seconds since 1970."""

import re
from datetime import UTC, datetime
from itertools import dropwhile
from zoneinfo import ZoneInfo

HOUR = 3600.0
DAY = 24 * HOUR

_UNITS = {"s": 1.0, "m": 60.0, "h": HOUR, "d": DAY, "w": 7 * DAY}
# Each unit, its size, and the shortest duration that is told in it.
_WORDS = [("day", DAY, 2 * DAY), ("hour", HOUR, 1.5 * HOUR), ("minute", 60.0, 60.0), ("second", 1.0, 0.0)]
_UNIT = r"s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?|w(?:eeks?)?"
_PART = rf"(\d{{1,6}}(?:\.\d{{1,6}})?) ?({_UNIT}) ?"


def parse_duration(text: object) -> float:
    """Seconds in `90s`, `15m`, `1h30m` or `7 days`."""
    if isinstance(text, str) and re.fullmatch(f"(?:{_PART}){{1,5}}", text.strip().lower()):
        seconds = sum(float(number) * _UNITS[unit[0]] for number, unit in re.findall(_PART, text.lower()))
        if 0 < seconds <= 3660 * DAY:
            return seconds
    raise ValueError("write a time above 0 with its unit, such as 15m, 8h or 7d")


def parse_zone(text: object) -> ZoneInfo:
    try:
        return ZoneInfo(str(text))
    except (KeyError, OSError, ValueError):
        raise ValueError("write a time zone, such as Europe/Berlin or UTC") from None


def _suitable_units(seconds: float) -> list[tuple[str, float, float]]:
    return list(dropwhile(lambda unit: max(seconds, 0) < unit[2], _WORDS))


def duration_text(seconds: float) -> str:
    """A limit or a setting in words, exactly: `2 hours 30 minutes`."""
    rest = round(max(seconds, 0), 3)
    parts: list[str] = []
    for unit, size, _ in _suitable_units(rest):
        number, rest = (rest, 0) if unit == "second" else divmod(rest, size)
        if number or not (parts or rest):
            parts.append(f"{number:g} {unit}{'' if number == 1 else 's'}")
    return " ".join(parts)


def measured_text(seconds: float) -> str:
    """A time that has passed or is left, in words, without the units that are too small to matter."""
    step = HOUR if seconds >= 2 * DAY else 60 if seconds >= 60 else 1
    return duration_text(round(seconds / step) * step)


def estimated_text(seconds: float) -> str:
    """A guess in words, rounded to the one unit that suits it."""
    _, size, _ = _suitable_units(seconds)[0]
    return duration_text(round(seconds / size) * size)


def hours_text(hours: float) -> str:
    return f"{hours:.{1 if hours >= 10 else 2}f}".rstrip("0").rstrip(".")


def moment_text(moment: float) -> str:
    """A moment in words. The hub does not know its reader's time zone, so this names its own."""
    return datetime.fromtimestamp(moment, UTC).strftime("%a %Y-%m-%d %H:%M UTC")


def iso(moment: float | None) -> str | None:
    return None if moment is None else datetime.fromtimestamp(moment, UTC).isoformat()[:19] + "Z"

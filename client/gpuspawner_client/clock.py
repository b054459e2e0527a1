"""Read the times that people type, and write moments with their time zone."""

import re
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_SPOKEN = re.compile(r"(?:([a-z]+),? )?(\d{1,2}):(\d\d)")
_DATED = re.compile(r"(\d{4}-\d\d-\d\d)[ t](\d{1,2}):(\d\d)(?::(\d\d)(?:\.\d+)?)? ?(z|utc|[+-]\d\d:?\d\d)?")
_EXAMPLES = 'write one such as now, 09:00, "Fri 09:00", "tomorrow 09:00" or "2027-01-08 09:00"'
_JUST_NOW = timedelta(minutes=1)  # which the hub, too, takes to mean now


def duration_text(seconds: float) -> str:
    """A duration, exactly and as it is typed: `2h30m`."""
    parts = []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        number, seconds = divmod(round(seconds, 3), size)
        parts += [f"{number:g}{unit}"] if number else []
    return "".join(parts) + (f"{seconds:g}s" if seconds or not parts else "")


class BadTime(ValueError):
    """The message is fit to show."""


class Clock:
    """The wall clock of one time zone, which by default is the machine's."""

    def __init__(self, zone: str | None = None, now: datetime | None = None) -> None:
        self.now = now or datetime.now(timezone.utc)
        try:
            # None leaves each date to the system's rules, where today's offset may be wrong.
            self._zone: tzinfo | None = ZoneInfo(zone) if zone else None
        except (KeyError, OSError, ValueError):
            raise BadTime(
                f"This machine knows no time zone {zone!r}; write one such as Europe/Berlin, "
                "or install the Python package tzdata."
            ) from None

    def read(self, text: str, after: datetime | None = None) -> datetime:
        """A time with no date is the next such time from now, or the first that is later than `after`."""
        plain = " ".join(text.lower().split())
        try:
            if plain == "now":
                return self.now
            if found := _DATED.fullmatch(plain):
                hour = time(int(found[2]), int(found[3]), int(found[4] or 0))
                wall = datetime.combine(date.fromisoformat(found[1]), hour)
                return self._at_offset(wall, found[5]) if found[5] else self._moment(wall)
            if found := _SPOKEN.fullmatch(plain):
                earliest = after or self.now - _JUST_NOW
                return self._spoken(found[1], time(int(found[2]), int(found[3])), earliest)
        except BadTime:
            raise
        except (OverflowError, OSError, ValueError):
            pass
        raise BadTime(f"{text[:60]!r} is not a time; {_EXAMPLES}.")

    def _spoken(self, word: str | None, hour: time, earliest: datetime) -> datetime:
        if word in ("today", "tomorrow"):
            day = self._wall(self.now).date() + timedelta(word == "tomorrow")
            return self._moment(datetime.combine(day, hour))
        days = [
            n for n, name in enumerate(_DAYS) if word is None or (len(word) >= 3 and name.startswith(word))
        ]
        first = self._wall(earliest)
        for ahead in range(8):
            wall = datetime.combine(first.date() + timedelta(ahead), hour)
            if wall.weekday() in days and wall > first:
                return self._moment(wall, earliest)
        raise ValueError(word)

    def _moment(self, wall: datetime, after: datetime | None = None) -> datetime:
        """A wall-clock time in UTC. In an hour that comes twice, the first that is later than `after`."""
        first, second = (wall.replace(tzinfo=self._zone, fold=n).astimezone(timezone.utc) for n in (0, 1))
        if self._wall(first) != wall:
            raise BadTime(
                f"There is no {wall:%H:%M} on {wall:%Y-%m-%d}, as the clocks go forward; choose another time."
            )
        return second if after and first <= after else first

    @staticmethod
    def _at_offset(wall: datetime, offset: str) -> datetime:
        zone = datetime.strptime("Z" if offset.isalpha() else offset, "%z").tzinfo
        return wall.replace(tzinfo=zone).astimezone(timezone.utc)

    def _wall(self, moment: datetime) -> datetime:
        return moment.astimezone(self._zone).replace(tzinfo=None)

    def text(self, iso: str) -> str:
        """A moment from the hub, in words."""
        return self._local(iso).strftime("%a %Y-%m-%d %H:%M %Z")

    def typed(self, iso: str) -> str:
        """A moment from the hub, as `read` takes it."""
        moment = self._local(iso)
        plain = moment.strftime("%Y-%m-%d %H:%M")
        return plain if self.read(plain).timestamp() == moment.timestamp() else moment.isoformat()

    def _local(self, iso: str) -> datetime:
        return datetime.strptime(iso, "%Y-%m-%dT%H:%M:%S%z").astimezone(self._zone)

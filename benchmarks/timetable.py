"""Made-up classes, as a policy's repeating reservations."""

from collections.abc import Sequence
from datetime import UTC, datetime

from gpuspawner.model.scheduling import Json
from gpuspawner.model.times import HOUR

RESERVATIONS = 50
_SIZES = (40, 8, 12, 16, 20)


def timetable(profiles: Sequence[str], now: float) -> list[Json]:
    """Weekly classes of two hours, three hours apart. The first, of the group "course", has just begun."""
    rules = []
    for number in range(RESERVATIONS):
        start, end = (datetime.fromtimestamp(now + (3 * number + n) * HOUR - 300, UTC) for n in (0, 2))
        rules.append(
            {
                "name": f"class-{number}",
                "groups": [f"course-{number}" if number else "course"],
                "profile": profiles[number % len(profiles)],
                "count": _SIZES[number % len(_SIZES)],
                "when": f"{start:%a %H:%M}-{end:%H:%M}",
                "timezone": "UTC",
            }
        )
    return rules

"""Measured time, as the ledger records it beside the leases."""

from dataclasses import dataclass, replace
from datetime import UTC, tzinfo

from .periods import bounds


@dataclass(frozen=True, slots=True)
class Stretch:
    """Part of a lease that was measured with no gap, within one of the hub's days."""

    id: str
    lease: str
    start: float
    end: float
    used: float = 0  # seconds, times the share of its GPUs that were busy
    reclaimable: float = 0  # seconds after it would have been stopped as idle


def extended(
    last: Stretch | None,
    lease: str,
    start: float,
    end: float,
    busy_share: float,
    reclaimable: bool,
    zone: tzinfo = UTC,
) -> list[Stretch]:
    """The stretches that are new or longer, now that the time from `start` to `end` has been measured."""
    changed = []
    while start < end:
        morning, night = bounds("day", start, zone)
        until = min(end, night)
        if last is None or last.end != start or start == morning:
            last = Stretch(f"{lease}/{start:.3f}", lease, start, start)
        seconds = until - start
        used, spare = last.used + seconds * busy_share, last.reclaimable + seconds * reclaimable
        changed.append(last := replace(last, end=until, used=used, reclaimable=spare))
        start = until
    return changed

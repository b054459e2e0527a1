"""Deadlines that users were told before the hub restarted, and which therefore stand."""

from collections.abc import Mapping
from dataclasses import asdict, replace

from ..ledger.notes import Notes
from ..scheduler.deadlines import IDLE, Deadline
from .activity import Activity

_NOTE = "warnings"


class EarlierWarnings:
    """Each is kept until the hub knows enough to give it again, or to withdraw it.

    An idle one belongs to one spell of idle time, and is put off by the time for which the hub was down.
    """

    def __init__(self, notes: Notes, activity: Activity) -> None:
        self._notes, self._activity = notes, activity
        self._kept: dict[str, tuple[Deadline, float | None]] = {}  # by lease, with when that spell began

    def recall(self, now: float) -> dict[str, str]:
        """Returns the reasons of those that have fallen due, by lease, the first time that it is called."""
        due = {}
        for lease, (fields, idle_since) in (self._notes.take(_NOTE) or {}).items():
            self._kept[lease] = Deadline(**fields), idle_since
            if (deadline := self.get(lease)) and deadline.at <= now:
                due[lease] = deadline.reason
        return due

    def __contains__(self, lease: object) -> bool:
        return lease in self._kept

    def get(self, lease: str) -> Deadline | None:
        deadline, idle_since = self._kept.get(lease, (None, None))
        if deadline is None or deadline.reason != IDLE:
            return deadline
        track = self._activity.track(lease)
        return replace(deadline, at=deadline.at + track.unseen) if track.idle_since == idle_since else None

    def save(self, deadlines: Mapping[str, Deadline | None], waiters_are_back: bool) -> None:
        """`deadlines` has every running lease, after a round of duties has given its warnings."""
        self._kept = {
            lease: kept
            for lease, kept in self._kept.items()
            if lease in deadlines
            and deadlines[lease] is None
            and not (
                waiters_are_back
                and (kept[0].reason != IDLE or self._activity.track(lease).use.state != "unknown")
            )
        }
        warnings = dict(self._kept)
        for lease, deadline in deadlines.items():
            if deadline:
                track = self._activity.track(lease)
                unseen = track.unseen if deadline.reason == IDLE else 0
                warnings[lease] = replace(deadline, at=deadline.at - unseen), track.idle_since
        self._notes.write(_NOTE, {lease: (asdict(d), since) for lease, (d, since) in warnings.items()})

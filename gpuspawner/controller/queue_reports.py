"""Where each waiter stands, and how long it may wait, in words."""

import time
from collections.abc import MutableMapping
from dataclasses import dataclass

from cachetools import TTLCache

from ..messages.reasons import fact
from ..model.times import measured_text
from ..model.wording import listing
from ..scheduler.admission.profiles import title
from ..scheduler.allocator import Place
from ..scheduler.forecast import estimate_waits
from ..scheduler.queue.entries import GROUP, Hold, Placement
from ..scheduler.queue.estimates import Bounds, estimate_text
from .accounting import Accountant
from .admission import Admission

_FRESH_SECONDS = 15


@dataclass(frozen=True)
class Report:
    place: int
    wants: str
    reason: str
    code: str
    hold: str | None
    bounds: Bounds

    @property
    def lines(self) -> list[str]:
        return [
            f"You are number {self.place} in line for {self.wants}.",
            " ".join(filter(None, [self.reason, self.hold])),
            f"Estimated wait: {estimate_text(self.bounds)}.",
        ]


class QueueReports:
    def __init__(self, admission: Admission, accountant: Accountant) -> None:
        self._admission, self._accountant = admission, accountant
        # For each set of nodes: when it was worked out, and each waiter's range.
        self._estimates: MutableMapping[frozenset[Placement], tuple[float, dict[str, Bounds]]]
        self._estimates = TTLCache(1024, _FRESH_SECONDS)

    def report(self, place: Place) -> Report | None:
        status, request = place.status, place.waiter.request
        if status is None or place.outcome is not None:
            return None
        wants = title(request.profile) + (f" with {request.count} GPUs" if request.count > 1 else "")
        wants += f" on each of {request.nodes} nodes" if request.nodes > 1 else ""
        reason, kind = status.reason, "job" if request.job else "server"
        bounds = None
        if cleared_at := self._admission.allocator.cleared_at(place):
            bounds = 0.0, max(0, cleared_at - time.time())  # a job that is taken back may leave sooner
        elif reason.label == "busy":
            bounds = self._bounds(place.waiter.id, status.placements)
        hold = _hold_text(status.hold) if status.hold else None
        return Report(status.position, wants, fact(reason, kind), reason.code, hold, bounds)

    def _bounds(self, waiter_id: str, placements: frozenset[Placement]) -> Bounds:
        admission, now = self._admission, time.time()
        then, ranges = self._estimates.get(placements, (now, {}))
        if waiter_id not in ranges:
            running = [(pod, record) for _, pod, record in self._accountant.running()]
            then, ranges = (
                now,
                estimate_waits(placements, admission.allocator, running, admission.history.usage),
            )
            self._estimates[placements] = then, ranges
        bounds = ranges.get(waiter_id)
        return bounds and (max(0, bounds[0] - (now - then)), max(0, bounds[1] - (now - then)))


def _hold_text(hold: Hold) -> str:
    left = measured_text(hold.until - time.time())
    if hold.placement is None:
        return f"What was held for you did not come free in time, so smaller requests go first for {left}."
    if hold.placement[0] == GROUP:
        return f"What your group gives back is held for you for up to {left}."
    moved = "Another node did not come free in time. " if hold.tried else ""
    if hold.others:
        nodes = listing([node for node, _ in hold.placements], most=4)
        return f"{moved}The nodes {nodes} are held for you for up to {left}."
    return f"{moved}The node {hold.placement[0]} is held for you for up to {left}."

"""Where a waiter stands, in words."""

import math
import time
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from ..allocator import Place
from ..rules.deadlines import run_time_limit
from ..rules.estimates import Occupant, Pool, estimate, estimate_text
from ..rules.profiles import title
from ..rules.queue import Standing
from ..rules.times import duration_text
from ..rules.waiters import GROUP, Spot
from .runtime import Runtime

Bounds = tuple[float, float] | None

_FRESH_SECONDS = 15
# For each set of nodes: when it was worked out, and each waiter's range.
_estimates: "WeakKeyDictionary[Runtime, dict[frozenset[Spot], tuple[float, dict[str, Bounds]]]]" = (
    WeakKeyDictionary()
)


@dataclass(frozen=True)
class Report:
    place: int
    wants: str
    reason: str
    hold: str | None
    bounds: Bounds

    @property
    def lines(self) -> list[str]:
        return [
            f"You are number {self.place} in line for {self.wants}.",
            " ".join(filter(None, [self.reason, self.hold])),
            f"Estimated wait: {estimate_text(self.bounds)}.",
        ]


def report(place: Place, runtime: Runtime) -> Report | None:
    standing, request = place.standing, place.waiter.request
    if standing is None or place.outcome is not None:
        return None
    wants = title(request.profile) + (f" with {request.count} GPUs" if request.count > 1 else "")
    bounds = _bounds(place, standing, runtime) if standing.refusal.reason == "busy" else None
    return Report(standing.place, wants, standing.refusal.fact, _hold_text(standing), bounds)


def _hold_text(standing: Standing) -> str | None:
    if (hold := standing.hold) is None:
        return None
    left = duration_text(hold.until - time.time())
    if hold.spot is None:
        return f"What was held for you did not come free in time, so smaller requests go first for {left}."
    if hold.spot[0] == GROUP:
        return f"What your group gives back is held for you for up to {left}."
    moved = "Another node did not come free in time. " if hold.tried else ""
    return f"{moved}The node {hold.spot[0]} is held for you for up to {left}."


def _bounds(place: Place, standing: Standing, runtime: Runtime) -> Bounds:
    now = time.time()
    fresh = {
        spots: entry
        for spots, entry in _estimates.get(runtime, {}).items()
        if now - entry[0] < _FRESH_SECONDS
    }
    if standing.spots not in fresh or place.waiter.id not in fresh[standing.spots][1]:
        fresh[standing.spots] = now, _simulate(standing.spots, runtime, now)
    _estimates[runtime] = fresh
    then, ranges = fresh[standing.spots]
    bounds = ranges.get(place.waiter.id)
    return bounds and (max(0, bounds[0] - (now - then)), max(0, bounds[1] - (now - then)))


def _simulate(spots: frozenset[Spot], runtime: Runtime, now: float) -> dict[str, Bounds]:
    snapshot = runtime.view.snapshot
    occupants: dict[Spot, list[Occupant]] = {spot: [] for spot in spots}
    for _, pod, record in runtime.books.running():
        for resource, units in pod.gpus.items():
            if (record.node, resource) in occupants:
                own = pod.notebook and pod.notebook.time_limit
                limit = own or run_time_limit(record, runtime.policy) or math.inf
                occupants[record.node, resource].append(Occupant(units, now - record.start, limit))
    pools, names = [], set()
    for (name, resource), found in sorted(occupants.items()):
        node = snapshot.nodes.get(name)
        if node and not node.closed and (offer := node.offer(resource)):
            taken = snapshot.requested[name][resource] if name in snapshot.requested else 0
            pools.append(Pool(max(0, offer.units - taken), tuple(found)))
            names.add(offer.type.name)
    places = runtime.allocator.places.values()
    line = [place.waiter for place in places if place.standing and place.standing.competes_for(spots)]
    requests = [Occupant(w.request.count, 0, w.request.time_limit or math.inf) for w in line]
    ranges = estimate(pools, requests, runtime.books.usage.durations(names))
    # A wait of nothing means that something is in the way which is not simulated, such as memory.
    return {
        waiter.id: bounds if bounds and bounds[1] else None
        for waiter, bounds in zip(line, ranges, strict=True)
    }

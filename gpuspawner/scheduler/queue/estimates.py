"""How long a wait may be, from how long leases have lasted before."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import heappop, heappush, heappushpop
from random import Random
from statistics import NormalDist

from ...model.times import estimated_text

Bounds = tuple[float, float] | None  # the least and the most seconds, if known

# The third and the third last of 29 cut off a tenth on either side.
_TRIALS, _CUT = 29, 2
# Work comes in bursts, and later arrivals may go first, so each trial runs at a pace of its own: four in
# five at between a third and three times the recorded one. benchmarks/replay checks this spread.
_PACES = [math.exp(NormalDist(0, 0.9).inv_cdf((trial + 0.5) / _TRIALS)) for trial in range(_TRIALS)]
_LEAST_HISTORY = 10
_MOST_WAITERS = 100


@dataclass(frozen=True)
class SimulatedLease:
    """A running or waiting lease, as the simulation plays it."""

    units: int
    age: float = 0
    limit: float = math.inf  # its maximum running time
    is_fixed: bool = False  # it lasts exactly that long, as a reservation does
    nodes: int = 1  # of a waiter, which needs its units on each


@dataclass(frozen=True)
class SimulatedNode:
    """One node's GPUs, without those of other tenants, which may never come free."""

    free: int
    leases: tuple[SimulatedLease, ...]


def estimate(
    loads: Sequence[SimulatedNode], line: Sequence[SimulatedLease], history: Sequence[float]
) -> list[Bounds]:
    """For each in `line`, the range in seconds that four of five simulated waits fell in, or None.

    With too little history, or far back in line, time limits alone give a latest time and no earliest.
    """
    random, ranges = Random(0), list[tuple[float, float]]()
    if len(history) >= _LEAST_HISTORY:
        durations = sorted(history)
        trials = [_play(loads, line[:_MOST_WAITERS], durations, pace, random) for pace in _PACES]
        ranges += [(waits[_CUT], waits[-1 - _CUT]) for waits in map(sorted, zip(*trials, strict=True))]
    if len(ranges) < len(line):
        ranges += [(0, wait) for wait in _play(loads, line, [], 1, random)[len(ranges) :]]
    return [None if high == math.inf else (low, high) for low, high in ranges]


def _play(
    loads: Sequence[SimulatedNode],
    line: Sequence[SimulatedLease],
    durations: list[float],
    pace: float,
    random: Random,
) -> list[float]:
    def remaining(lease: SimulatedLease) -> float:
        if lease.is_fixed:
            return max(0, lease.limit - lease.age)
        longer = bisect_right(durations, lease.age)
        if longer < len(durations):
            total = durations[random.randrange(longer, len(durations))]
        else:  # older than any on record: it may well go on for as long again, or much longer
            total = lease.age / (1 - random.random()) if durations else math.inf
        return max(0, min((total - lease.age) * pace, lease.limit - lease.age))

    def frees(load: SimulatedNode) -> list[float]:
        """When each of its GPUs does, with "never" for those that it lacks."""
        times = [0.0] * load.free + [time for o in load.leases for time in [remaining(o)] * o.units]
        return sorted(times) + [math.inf] * (max(sizes, default=0) - len(times))

    sizes = {waiter.units for waiter in line}
    nodes = [frees(load) for load in loads or [SimulatedNode(0, ())]]
    # For each size, the nodes by when they have that many GPUs. A time only gets later, so it may be stale.
    heaps = {size: sorted((node[size - 1], index) for index, node in enumerate(nodes)) for size in sizes}

    def soonest(size: int) -> tuple[float, int]:
        time, index = heappop(heaps[size])
        while time != nodes[index][size - 1]:
            time, index = heappushpop(heaps[size], (nodes[index][size - 1], index))
        return time, index

    waits = []
    for waiter in line:
        chosen = [soonest(waiter.units) for _ in range(min(waiter.nodes, len(nodes)))]
        waits.append(start := chosen[-1][0] if len(chosen) == waiter.nodes else math.inf)
        end = start + remaining(waiter) if start < math.inf else None
        for time, index in chosen:
            heappush(heaps[waiter.units], (time, index))
            if end is not None:
                nodes[index] = sorted([end] * waiter.units + nodes[index][waiter.units :])
    return waits


def estimate_text(bounds: Bounds) -> str:
    if bounds is None:
        return "unknown"
    low, high = estimated_text(bounds[0]), estimated_text(max(bounds[1], 60))
    if bounds[0] < 60:
        return f"up to {high}"
    return f"about {high}" if low == high else f"{low} to {high}"

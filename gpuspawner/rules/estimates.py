"""How long a wait may be, from how long leases have lasted before."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from .times import duration_text

_TRIALS = 30
_LEAST_HISTORY = 10
_MOST_NODES = 20
_MOST_WAITERS = 100


@dataclass(frozen=True)
class Occupant:
    units: int
    age: float = 0
    limit: float = math.inf  # its maximum running time


@dataclass(frozen=True)
class Pool:
    """One node's GPUs, without those of other tenants, which may never come free."""

    free: int
    occupants: tuple[Occupant, ...]


def estimate(
    pools: Sequence[Pool], line: Sequence[Occupant], history: Sequence[float]
) -> list[tuple[float, float] | None]:
    """For each in `line`, the range in seconds that four of five simulated waits fell in, or None.

    With too little history only time limits are known, which give a latest time and no earliest.
    """
    durations = sorted(history) if len(history) >= _LEAST_HISTORY else []
    random = Random(0)
    trials = [
        _play(pools, line[:_MOST_WAITERS], durations, random) for _ in range(_TRIALS if durations else 1)
    ]
    ranges: list[tuple[float, float] | None] = []
    for waits in map(sorted, zip(*trials, strict=True)):
        low, high = waits[len(waits) // 10], waits[-1 - len(waits) // 10]
        ranges.append(None if high == math.inf else (low if durations else 0, high))
    return ranges + [None] * (len(line) - len(ranges))


def _play(
    pools: Sequence[Pool], line: Sequence[Occupant], durations: list[float], random: Random
) -> list[float]:
    def remaining(occupant: Occupant) -> float:
        longer = bisect_right(durations, occupant.age)
        if longer < len(durations):
            total = durations[random.randrange(longer, len(durations))]
        else:  # older than any on record: it may well go on for as long again, or much longer
            total = occupant.age / (1 - random.random()) if durations else math.inf
        return max(0, min(total, occupant.limit) - occupant.age)

    nodes = [
        sorted([0.0] * pool.free + [time for o in pool.occupants for time in [remaining(o)] * o.units])
        for pool in pools
    ]
    sizes = {waiter.units for waiter in line}
    soonest = {id(n): n for size in sizes for n in sorted(nodes, key=lambda n: _when(n, size))[:_MOST_NODES]}
    waits = []
    for waiter in line:
        node = min(soonest.values(), key=lambda node: _when(node, waiter.units), default=[])
        waits.append(start := _when(node, waiter.units))
        if start < math.inf:
            node[:] = sorted(node[waiter.units :] + [start + remaining(waiter)] * waiter.units)
    return waits


def _when(node: list[float], units: int) -> float:
    return node[units - 1] if len(node) >= units else math.inf


def estimate_text(bounds: tuple[float, float] | None) -> str:
    if bounds is None:
        return "unknown"
    low, high = duration_text(bounds[0]), duration_text(max(bounds[1], 60))
    if bounds[0] < 60:
        return f"up to {high}"
    return f"about {high}" if low == high else f"{low} to {high}"

"""Work out what a lease or a spell adds to each part of a period. Every report is made of these."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from ..times import HOUR
from .marks import Mark
from .prices import PriceList, card_price
from .reports import HOURS, LENDING, WAITING
from .stretches import Stretch

# A lease in a part has either `begun` in it or been `carried` into it, so that a sum of parts can count it
# once. `compared_hours` are the GPU-hours since capacity has been recorded.
OF_LEASES = (*HOURS, *LENDING, "begun", "carried", "compared_hours", "cost")
OF_SPELLS = (*WAITING, "lent_hours", "capacity_hours")


class Held(NamedTuple):
    """What a tally needs of a lease."""

    id: str
    model: str | None
    gpu_type: str
    cards: float
    start: float
    end: float | None
    was_taken_back: bool
    measured: float  # seconds, as are the next two, once it has ended
    used: float
    reclaimable: float


def parts(start: float, end: float, edges: Sequence[float]) -> list[tuple[int, float, float]]:
    """The pieces of a time that lie between each two edges, with the first edge's index."""
    after = bisect_right(edges, start)
    if 0 < after < len(edges) and end <= edges[after]:  # as most do, and any that lasts for no time at all
        return [(after - 1, start, end)]
    indexes = range(max(0, after - 1), min(bisect_left(edges, end), len(edges) - 1))
    return [(index, max(start, edges[index]), min(end, edges[index + 1])) for index in indexes]


class Tally:
    """Adds up leases, at the prices that were in force at each moment."""

    def __init__(self, price_lists: Sequence[PriceList], capacity_since: float | None, now: float) -> None:
        """The lists are in order of time."""
        self._now, self._capacity_since = now, math.inf if capacity_since is None else capacity_since
        self._changes = [*(one.at for one in price_lists), math.inf]
        self._prices = cache(lambda *gpu: [card_price(one.prices, *gpu) or 0.0 for one in price_lists])

    def end_of(self, start: float, end: float | None) -> float:
        """A terminating pod's end is still to come, and a node's clock may be ahead of the hub's."""
        return max(start, self._now if end is None or end > self._now else end)

    def needs_stretches(self, start: float, end: float | None, edges: Sequence[float]) -> bool:
        """Unless the lease has ended, and lies whole in one part."""
        after = bisect_right(edges, start)
        return end is None or not 0 < after < len(edges) or end > min(edges[after], self._now)

    def of_lease(
        self, lease: Held, edges: Sequence[float], stretches: Sequence[Stretch] | None, marks: Sequence[Mark]
    ) -> Iterator[tuple[int, tuple[float, ...]]]:
        """The figures of OF_LEASES for each part. The marks are in order of time."""
        rate, prices = lease.cards / HOUR, self._prices(lease.model, lease.gpu_type)
        for index, since, until in parts(lease.start, self.end_of(lease.start, lease.end), edges):
            measured, used, spare = lease[-3:] if stretches is None else _measured(stretches, since, until)
            borrowed, preemptible = _borrowed(marks, since, until) if marks else (0.0, 0.0)
            cost = 0.0
            for which, start, end in parts(since, until, self._changes) if prices else ():
                cost += prices[which] * (end - start)
            yield (
                index,
                (
                    (until - since) * rate,
                    measured * rate,
                    used * rate,
                    spare * rate,
                    borrowed * rate,
                    preemptible * rate,
                    lease.was_taken_back and until == lease.end,
                    since == lease.start,
                    since > lease.start,
                    max(0.0, until - max(since, self._capacity_since)) * rate,
                    cost * rate,
                ),
            )

    def of_spell(
        self, kind: str, cards: float, start: float, end: float | None, edges: Sequence[float]
    ) -> Iterator[tuple[int, tuple[float, ...]]]:
        """The figures of OF_SPELLS for each part."""
        waits = kind == "wait"
        rates = waits, waits * cards, (kind == "lent") * cards, (kind == "capacity") * cards
        for index, since, until in parts(start, self.end_of(start, end), edges):
            yield index, tuple(rate * (until - since) / HOUR for rate in rates)


def _measured(stretches: Sequence[Stretch], since: float, until: float) -> tuple[float, float, float]:
    """A stretch that is cut counts in proportion."""
    measured = used = reclaimable = 0.0
    for one in stretches:
        if (overlap := min(one.end, until) - max(one.start, since)) > 0:
            share = overlap / (one.end - one.start)
            measured, used = measured + overlap, used + one.used * share
            reclaimable += one.reclaimable * share
    return measured, used, reclaimable


def _borrowed(marks: Sequence[Mark], since: float, until: float) -> tuple[float, float]:
    borrowed = preemptible = 0.0
    for mark, (start, end) in zip(marks, pairwise([*(one.at for one in marks), until]), strict=True):
        if mark.borrowed and (overlap := min(end, until) - max(start, since)) > 0:
            borrowed += overlap
            preemptible += overlap * (mark.borrowed == "preemptible")
    return borrowed, preemptible

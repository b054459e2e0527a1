"""How jobs take turns, so that one person's sweep does not stand between others and the GPUs."""

from collections.abc import Iterable, Sequence

from .policy import Queue
from .waiters import Waiter, rank


def in_order(waiters: Iterable[Waiter], queue: Queue) -> list[Waiter]:
    """By rank, but a job never passes its owner's server, or their earlier job, of the same profile."""
    ranked = []
    last: dict[tuple[str, str], tuple[bool, float, float]] = {}
    for waiter in sorted(waiters, key=lambda waiter: (waiter.request.job is not None, waiter.arrived)):
        own = rank(waiter, queue)
        if waiter.pinned is None:
            key = waiter.least.owner.user, waiter.request.profile.slug
            latest = last[key] = max(own, last.get(key, own))
            own = latest if waiter.request.job and not waiter.front else own
        ranked.append((own, waiter))
    return [waiter for _, waiter in sorted(ranked, key=lambda pair: pair[0])]


def gap_until(missing: int, ends: Sequence[tuple[float, int]], hold_until: float) -> float:
    """When a job must be gone from a held node, which has `missing` too few GPUs free.

    `ends` are the time limits of what runs there, each with its GPUs. If they do not say when the node
    will have drained, it is the end of the hold.
    """
    for moment, units in sorted(ends):
        missing -= units
        if missing <= 0:
            return min(moment, hold_until)
    return hold_until

"""When a cycle could decide otherwise than the last, even if nothing else happens."""

import math
from collections.abc import Iterable, Iterator, Sequence

from ..snapshot import Snapshot
from .cycle import Outcome
from .entries import Waiter

AT_ONCE = 0.01  # seconds, in which the hub serves whoever else is waiting for it
_RETHINK_SECONDS = 60  # in case work that was expected to end by itself does not


def next_cycle_at(
    waiters: Sequence[Waiter], last: Outcome, lapses: Iterable[float], snapshot: Snapshot
) -> float | None:
    """`lapses` are the times at which grants that were given up stop being counted."""
    times = [*_of_the_hub(last, snapshot)]
    if waiters:
        times += [*lapses, *_of_the_queue(waiters, last, snapshot)]
    return min((time for time in times if snapshot.now < time < math.inf), default=None)


def _of_the_hub(last: Outcome, snapshot: Snapshot) -> Iterator[float]:
    now, calendar = snapshot.now, snapshot.calendar
    yield calendar.changes_at
    if last.is_unfinished:
        yield now + AT_ONCE
    if last.nominations or last.withheld or last.held_room:
        yield now + _RETHINK_SECONDS
    if snapshot.not_ready and (last.statuses or calendar.moments or calendar.maintenance):
        yield now + 1


def _of_the_queue(waiters: Sequence[Waiter], last: Outcome, snapshot: Snapshot) -> Iterator[float]:
    policy, rules = snapshot.policy, snapshot.policy.preemption
    if rules.min_run_time:
        yield from (waiter.waits_since + rules.after_waiting for waiter in waiters)
        yield from (one.yields_at(rules.min_run_time) for one in snapshot.allocations)
    yield from (waiter.gives_up(policy) for waiter in waiters)
    yield from (waiter.not_before for waiter in waiters if waiter.not_before)
    yield from (status.hold.until for status in last.statuses.values() if status.hold)

"""Holds keep a large request from being passed over for ever. Short jobs may backfill a held node."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...model.annotations import Lease
from ...model.policy.schema import Queue
from ...model.times import DAY
from ..admission.decision import decide
from ..admission.fit import filter_nodes
from ..admission.lending import opened_to
from ..admission.sizing import Sizer
from ..allocations import Allocation
from ..quota import Total, over_limit
from ..request import Assignment
from ..snapshot import Snapshot
from .entries import GROUP, Hold, Placement, Waiter
from .placements import PlacementGroup

_MOST_DOUBLINGS = 3
_LEAST_RUN = 600  # seconds that a lease which has just begun is expected to last


class _Window(NamedTuple):
    """Room on a held node that a short job may use until the node is needed."""

    until: float
    held: Mapping[str, int]
    free: int  # GPUs, at the most


class Holds:
    """The holds of one cycle. `earlier` are those of the cycle before, by waiter."""

    def __init__(self, snapshot: Snapshot, earlier: Mapping[str, Hold]) -> None:
        self._snapshot, self._earlier, self._now = snapshot, earlier, snapshot.now
        # What someone further ahead is first in line for.
        self._claimed: set[Placement] = set()
        self._wholly_claimed: set[frozenset[Placement]] = set()
        self._claimed_totals: set[Total] = set()
        self._windows: dict[str, _Window] = {}  # by node
        self._misfits: set[tuple[str, str, str]] = set()  # a node, a user and a scheduling hash

    def is_first_for_any(self, placements: frozenset[Placement]) -> bool:
        """Whether nobody further ahead could use one of these."""
        if placements not in self._wholly_claimed and self._claimed >= placements:
            self._wholly_claimed.add(placements)
        return placements not in self._wholly_claimed

    def hold_node(self, waiter: Waiter, found: Iterable[PlacementGroup]) -> Hold | None:
        """Of the nodes that the waiter is first in line for, hold those that should drain soonest."""
        request, snapshot = waiter.request, self._snapshot
        with snapshot.simulate(snapshot.replaced_by(request.pod, request.person)):
            binding = snapshot.caps(request.person)
        options: dict[Placement, PlacementGroup] = {}
        for group in found:
            if not over_limit(binding, group.gpu, request.total):
                unclaimed = group.placements - self._claimed
                self._claimed |= unclaimed
                if group.free >= 0:
                    options |= dict.fromkeys(sorted(unclaimed), group)

        def kind_of(where: Placement) -> Hashable:
            return options[where].kind

        # One that asks for a single GPU is simply first when one comes free, unless shares can take it.
        can_be_passed = request.total > 1 or any(one.free or one.gpu.max_shares for one in options.values())
        if not (options and can_be_passed):
            return None
        if request.nodes > 1 and not _soonest(dict.fromkeys(options, 0), request.nodes, kind_of):
            return None  # to hold a part of its nodes would be of no use to it
        ours, now = {one.node for one in snapshot.allocations}, self._now
        times = [
            (
                where,
                time_to_drain(request.count - group.free, self._on(where) if where[0] in ours else (), now),
            )
            for where, group in options.items()
        ]
        earlier, queue = self._earlier.get(waiter.id), snapshot.policy.queue
        hold = next_hold(earlier, times, queue, now, request.nodes, kind_of)
        missing = {where: request.count - options[where].free for where in hold.placements}
        # A gang's free nodes are not needed before the last of the others has drained.
        slowest = [where for where in missing if missing[where] > 0] or missing
        until = min(hold.until, max((drained_by(missing[one], self._on(one)) for one in slowest), default=0))
        for where in hold.placements:
            sizer, node = Sizer(request), snapshot.inventory.nodes[where[0]]
            free = snapshot.free_on(node)
            snapshot.hold(node.name, needs := sizer.needs(sizer.anywhere(), options[where].gpu))
            most = max(free[offer.type.resource] for offer in node.offers)
            self._windows.setdefault(node.name, _Window(until, needs, most))
        return hold

    def _on(self, placement: Placement) -> Sequence[Allocation]:
        here = self._snapshot.allocations.by("node", placement[0])
        return [one for one in here if one.lease.type.undivided.resource == placement[1]]

    def hold_total(self, waiter: Waiter, total: Total) -> Hold | None:
        """When a group is at its total, keep what its members release for the member who is first in line."""
        if total in self._claimed_totals:
            return None
        self._claimed_totals.add(total)
        queue = self._snapshot.policy.queue
        hold = next_hold(self._earlier.get(waiter.id), [((GROUP, total[0]), 0)], queue, self._now)
        if hold.placement:
            self._snapshot.hold_cards(total, waiter.least.cards)
        return hold

    def backfill(
        self, waiter: Waiter, placements: frozenset[Placement], waiting: Sequence[Lease]
    ) -> Assignment | None:
        """Room for a job on a held node, if its time limit says that it ends before the node is needed."""
        request, snapshot = waiter.request, self._snapshot
        if not (limit := request.time_limit) or request.nodes > 1:
            return None
        for node, (until, held, free) in self._windows.items():
            key = node, waiter.user, waiter.scheduling_hash
            if free < request.count or self._now + limit > until or key in self._misfits:
                continue
            offers = snapshot.inventory.nodes[node].offers
            if any((node, offer.type.resource) in placements for offer in offers):
                with snapshot.simulate(snapshot.replaced_by(request.pod, request.person), waiting):
                    snapshot.hold(node, held, -1)
                    with opened_to(request, snapshot):
                        answer = decide(request, snapshot, filter_nodes(request, snapshot, [node]))
                if isinstance(answer, Assignment) and answer.node:
                    return answer
                self._misfits.add(key)
        return None


def drained_by(missing: int, allocations: Iterable[Allocation]) -> float:
    """When time limits alone will have freed `missing` more of a node's GPUs, or infinity."""
    for moment, units in sorted((one.ends, one.units) for one in allocations if one.ends):
        missing -= units
        if missing <= 0:
            return moment
    return math.inf


def time_to_drain(missing: int, allocations: Sequence[Allocation], now: float) -> float:
    """A guess, good for comparing nodes that have `missing` too few GPUs free.

    What has run for long tends to run for as long again, so a node with several new leases is a better
    one to hold than a node with a single old one. A GPU of another tenant's counts as a day.
    """
    total = 0.0
    if allocations:  # most nodes of a large cluster have none of ours
        ends = ((min(now - a.began + _LEAST_RUN, (a.ends or math.inf) - now), a.units) for a in allocations)
        for left, units in sorted(ends):
            if missing > 0:
                total, missing = total + max(left, 1), missing - units
    return total + missing * DAY if missing > 0 else total


def _soonest(
    times: Mapping[Placement, float], nodes: int, kind_of: Callable[[Placement], Hashable]
) -> Sequence[Placement]:
    """So many placements of one kind that should drain soonest, or none if there are too few."""
    if nodes == 1:
        return [min(times, key=times.__getitem__)] if times else ()
    by_kind = defaultdict(list)
    for placement in sorted(times, key=times.__getitem__):
        by_kind[kind_of(placement)].append(placement)
    enough = (alike[:nodes] for alike in by_kind.values() if len(alike) >= nodes)
    return min(enough, key=lambda some: sum(times[one] for one in some), default=[])


def next_hold(
    hold: Hold | None,
    times: Sequence[tuple[Placement, float]],
    queue: Queue,
    now: float,
    nodes: int = 1,
    kind_of: Callable[[Placement], Hashable] = lambda placement: None,
) -> Hold:
    """The hold for this cycle, on so many `nodes`, given the time to drain of each that could be held.

    A hold that runs out moves to those not yet tried. With too few left it lapses, for a quarter of the
    first hold's time, and then comes back for twice as long as before.
    """
    hold = hold or Hold(None, now)
    untried = {placement: time for placement, time in times if placement not in hold.tried}

    def time_of(placements: Sequence[Placement]) -> float:
        return sum(sorted(untried.get(placement, math.inf) for placement in placements))

    if now < hold.until:
        best = _soonest(untried, nodes, kind_of)
        if hold.placement is None or (best and time_of(hold.placements) <= time_of(best)):
            return hold
        if best:
            return replace(hold, placement=best[0], others=tuple(best[1:]))  # closer; the clock runs on
    # Of a gang's nodes, those that did drain are not to blame.
    spent = {one for one in hold.placements if untried.get(one, 1)} or set(hold.placements)
    untried = {placement: time for placement, time in untried.items() if placement not in spent}
    if not (best := _soonest(untried, nodes, kind_of)):
        return Hold(None, now + queue.hold / 4, rounds=hold.rounds + 1)
    length = queue.hold * 2 ** min(hold.rounds, _MOST_DOUBLINGS)
    return Hold(best[0], now + length, hold.tried | spent, hold.rounds, tuple(best[1:]))

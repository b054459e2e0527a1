"""Choose the fewest idle servers to stop for those who wait, and none whose stop would start nobody."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from .admission.fit import CandidateNode, filter_nodes, for_count
from .admission.lending import opened_to
from .allocations import Allocation
from .queue.entries import Waiter
from .snapshot import Snapshot
from .victims import Candidate, Choice, Search


class Plan:
    """Plays the queue forward on a snapshot, which it changes. Give it the waiters in their order."""

    def __init__(self, snapshot: Snapshot, leaving: Collection[str], candidates: Iterable[Candidate]) -> None:
        """The leases that are `leaving` anyway, given by id, serve the first waiters."""
        self._snapshot = snapshot
        for allocation in [one for one in snapshot.allocations if one.lease.id in leaving]:
            snapshot.remove(allocation)
        by_lease = {one.lease.id: one for one in snapshot.allocations}
        in_order = sorted(candidates, key=lambda candidate: candidate.order)
        self._left = {one: by_lease[one.lease_id] for one in in_order if one.lease_id in by_lease}
        self._targets: dict[str, Sequence[CandidateNode]] = {}  # by scheduling hash, as first found
        # The nodes for which that may be out of date.
        self._changed = {one.node for one in snapshot.allocations.by("withheld", True)}
        self._hopeless: set[str] = set()
        self._is_anyone_left = False  # of the waiters so far
        self.groups: list[set[str]] = []  # each starts one waiter, if all of it stops

    @property
    def chosen(self) -> set[str]:
        return set().union(*self.groups)

    def serve(self, waiter: Waiter, held_nodes: Collection[str] = ()) -> None:
        """Add to `chosen` the candidates that have to stop for this waiter to start, if any would do."""
        if not self._left or waiter.request.preemptible:
            return
        is_hopeless = waiter.scheduling_hash in self._hopeless and not waiter.request.replaces
        if (found := None if is_hopeless else self._cheapest(waiter)) is None:
            self._is_anyone_left = True
            # What comes free there is kept for this waiter, so it is of no use to later ones.
            self._left = {c: one for c, one in self._left.items() if one.node not in held_nodes}
            return
        victims, assignment = found
        if victims:
            self.groups.append({victim.id for victim in victims})
        for victim in victims:
            self._changed.add(self._left[victim].node)
            self._snapshot.remove(self._left.pop(victim))
        self._changed.update(assignment.nodes)
        self._snapshot.add_whole(Allocation.of(waiter.request, assignment, self._snapshot.now))

    def _cheapest(self, waiter: Waiter) -> Choice | None:
        request, snapshot, key = waiter.request, self._snapshot, waiter.scheduling_hash
        if key not in self._targets:
            targets = for_count(filter_nodes(request, snapshot), request)
            self._targets[key] = [target for target in targets if not target.obstacle]
        own = snapshot.replaced_by(request.pod, request.person)
        self._changed.update(one.node for one in own)
        others = {candidate: one for candidate, one in self._left.items() if one not in own} if own else None
        search = Search(request, snapshot, self._left if others is None else others)
        with (
            snapshot.in_place_of_its_pod(request, None, lambda _: self._is_anyone_left),
            opened_to(request, snapshot),
        ):
            found = search.cheapest(
                [
                    replace(one, free=snapshot.free_on(one.node)) if one.node.name in self._changed else one
                    for one in self._targets[key]
                ]
            )
        if not (search.found_room or own or snapshot.allocations.by("withheld", True)):
            self._hopeless.add(key)
        return found

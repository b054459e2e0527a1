"""Short cuts that spare a cycle from deciding again about requests that cannot start."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...model.annotations import Lease
from ...model.reasons import Reason
from ..admission.decision import Answer
from ..admission.lending import claims_of
from ..admission.node_classes import candidates_for
from ..attachments import home_node
from ..quota import over_limit
from ..request import Assignment, Request
from ..snapshot import Snapshot
from .entries import Placement, Waiter
from .placements import PlacementFinder, PlacementGroup, placements_of

Decide = Callable[[Waiter, Sequence[Lease]], Answer]


class Entry(NamedTuple):
    """Why one waiter could not start."""

    inputs: object  # all that the reason follows from, besides the policy and the other nodes
    reason: Reason
    found: Sequence[PlacementGroup] | None  # only for a request whose home is attached to a node


class InadmissibleCache:
    """Each cycle fills a new one from the one before, so no entry outlasts its waiter.

    Within a cycle room only shrinks, so once a request finds none, nor will any with the same scheduling
    hash. Between cycles, a waiter's reason stands until something that it follows from has changed.
    """

    def __init__(self, snapshot: Snapshot, earlier: "InadmissibleCache | None") -> None:
        self._snapshot, inventory = snapshot, snapshot.inventory
        visibility = inventory.knows_nodes, inventory.knows_all_pods
        self._rules: object = snapshot.policy, snapshot.not_ready, visibility, snapshot.calendar.grants
        self._nodes: object = dict(inventory.nodes), dict(inventory.pools)
        self._finder: PlacementFinder = PlacementFinder()
        self._with_jobs = {lease.owner.user for lease in snapshot.leases if lease.job}
        self.entries: dict[str, Entry] = {}  # by waiter
        self._no_room: dict[tuple[str, float | None], Reason] = {}  # by scheduling hash and time limit
        self._placements: dict[str, frozenset[Placement]] = {}  # by scheduling hash
        self._distinct: dict[frozenset[Placement], frozenset[Placement]] = {}
        self._old_entries: dict[str, Entry] = {}
        self._old_placements: dict[str, frozenset[Placement]] = {}
        if earlier and earlier._rules == self._rules:
            self._old_entries = old = earlier.entries
            if earlier._nodes == self._nodes:
                self._finder, self._old_placements = earlier._finder, earlier._placements
            else:  # other nodes bear only on the wording, where a home is attached
                self._old_entries = {i: entry for i, entry in old.items() if entry.found is not None}

    def find(self, waiter: Waiter) -> Sequence[PlacementGroup]:
        """As `PlacementFinder.find`."""
        entry = self.entries.get(waiter.id)
        if entry and entry.found is not None:
            return entry.found
        return self._finder.find(waiter.request, self._snapshot)

    def placements(self, waiter: Waiter) -> frozenset[Placement]:
        """Where it could run. Equal sets are one object, since large sets are slow to compare."""
        key = waiter.scheduling_hash
        if key not in self._placements:
            found = self._old_placements.get(key) or placements_of(self.find(waiter))
            self._placements[key] = self._distinct.setdefault(found, found)
        return self._placements[key]

    def answer(self, waiter: Waiter, waiting: Sequence[Lease], decide: Decide) -> Answer:
        """What `decide` would say, or a reason to wait that holds as well."""
        request = waiter.request
        if claims_of(request, self._snapshot):  # more is open to it than to others with its hash
            return decide(waiter, waiting)
        kind = waiter.scheduling_hash, self._snapshot.short_limit(request)
        if self._snapshot.allocations.by("pod", request.pod):  # it may have the room of its earlier pod
            answer = decide(waiter, waiting)
        elif no_room := self._no_room.get(kind):
            has_jobs = request.job or waiter.user in self._with_jobs
            return (has_jobs and self._own_limit(waiter, waiting)) or no_room
        else:
            answer = self._recall(waiter, waiting, decide)
        if isinstance(answer, Reason) and answer.label == "busy" and not answer.personal:
            self._no_room[kind] = answer
        return answer

    def _own_limit(self, waiter: Waiter, waiting: Sequence[Lease]) -> Reason | None:
        """One that waits for its own user must not count as waiting for room, even where there is none."""
        request, snapshot = waiter.request, self._snapshot
        if not (waiting or snapshot.allocations.held_by(request.person)):
            return None
        with snapshot.simulate(waiting=waiting):
            binding = snapshot.caps(request.person)
        over = over_limit(binding, waiter.least.type, request.total, job=request.job)
        return over if over and over.is_own else None

    def _recall(self, waiter: Waiter, waiting: Sequence[Lease], decide: Decide) -> Answer:
        request, snapshot = waiter.request, self._snapshot
        if (free := self._room_for(request)) is None:
            return decide(waiter, waiting)
        held = [one.lease for one in snapshot.allocations.held_by(request.person)]
        inputs = request, free, waiting, held, snapshot.totals_in_reach(request)
        entry = self._old_entries.get(waiter.id)
        if entry is None or entry.inputs != inputs:
            answer = decide(waiter, waiting)
            if isinstance(answer, Assignment) or answer.personal or not answer.retryable or answer.total:
                return answer
            entry = Entry(inputs, answer, self.find(waiter) if request.home_affinity else None)
        self.entries[waiter.id] = entry
        return entry.reason

    def _room_for(self, request: Request) -> object:
        """What a decision about the request depends on in other pods. None if that is not cheap to say."""
        snapshot, inventory = self._snapshot, self._snapshot.inventory
        withheld = snapshot.allocations.by("withheld", True)
        if request.home_affinity:
            node = inventory.nodes.get(home_node(request) or "")
            if node and withheld and any(one.withheld for one in snapshot.allocations.by("node", node.name)):
                return None
            return node, node and snapshot.free_on(node)
        if withheld or snapshot.policy.pools or inventory.pools:
            return None
        candidates = candidates_for(request, snapshot)
        free = [(candidate.offer.type, candidate.obstacle, candidate.free_units) for candidate in candidates]
        return free if all(obstacle or units < request.count for _, obstacle, units in free) else None

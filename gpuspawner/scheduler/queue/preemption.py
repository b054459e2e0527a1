"""Take GPUs back, during a cycle, for requests that are entitled to them."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from ...model.cluster.objects import Key
from ...model.times import duration_text, moment_text
from ..admission.fit import filter_nodes, for_count, gpu_types, lacking
from ..admission.lending import claims_of, due_time, is_lent, opened_to
from ..allocations import Allocation, leaders
from ..calendar import Commitment, clearing_time
from ..coverage import promised_until
from ..deadlines import PREEMPTED, Deadline
from ..quota import over_limit
from ..request import Assignment, Request
from ..snapshot import Snapshot, free_without
from ..victims import Candidate, Search, Tier
from .entries import Waiter
from .takeable import CAUSES, Rights, Standing, Takeable

_MOST_SEARCHES = 4  # that find new room in one cycle, so that clearing for many does not stall the hub

Rooms = Counter[tuple[Key, str | None]]  # how often a cycle has made room, by pod name and node


class Nomination(NamedTuple):
    """Room that is being cleared for a request, and which nobody behind it may take."""

    request: Request
    allocation: Allocation  # with its `members`
    due: float
    displaced: frozenset[str]  # the jobs among its victims


class _Asker(NamedTuple):
    """A request for which room is to be made."""

    request: Request
    claims: list[Commitment]
    rights: Rights

    @property
    def due(self) -> float:
        return self.rights.due


class Preemptions:
    """Those of one cycle. A warning from the cycle before stands for as long as someone needs it."""

    def __init__(self, snapshot: Snapshot, earlier: Mapping[str, Deadline], earlier_rooms: Rooms) -> None:
        self._snapshot, self._earlier, self._now = snapshot, earlier, snapshot.now
        self._rules = snapshot.policy.preemption
        self._takeable = Takeable(snapshot)
        self._hopeless: set[object] = set()
        self._sizes: dict[str, float] = {}  # in cards, by scheduling hash
        self._searches, self._earlier_rooms = 0, earlier_rooms
        self.rooms = Rooms()
        self.deadlines: dict[str, Deadline] = {}  # by lease
        self.is_unfinished = False  # then the next cycle should follow at once

    def may_help(self, waiter: Waiter) -> bool:
        """A quick test, which is false on a hub where nothing can be taken back."""
        has_cause = (
            self._takeable.open_to_all or waiter.nominated_at is not None or self._may_displace(waiter)
        )
        return bool(has_cause or claims_of(waiter.request, self._snapshot))

    def make_room(
        self,
        request: Request,
        waiter: Waiter | None = None,
        nodes: Container[str] | None = None,
        for_total: bool = False,
        earlier: Nomination | None = None,
    ) -> Nomination | None:
        """Warn the cheapest victims whose end lets the request start, if there are any among `nodes`.

        If it waits `for_total` of a group, it may start on another node than theirs. In a cycle that has
        searched enough, its `earlier` nomination stands until the next, so that nobody can get ahead of it.
        """
        snapshot, claims = self._snapshot, claims_of(request, self._snapshot)
        is_new = waiter is None or waiter.nominated_at is None
        is_owed = bool(claims) or not is_new
        # Room only shrinks within a cycle, so a search that finds none is not made again.
        kind = (
            (waiter.scheduling_hash, self._may_displace(waiter)) if waiter else request.count,
            snapshot.short_limit(request),
            tuple(claims),
            is_owed,
            for_total,
        )
        if kind in self._hopeless:
            return None
        if (is_new or earlier) and self._searches >= _MOST_SEARCHES:
            self.is_unfinished = True
            return earlier
        asker = self._asker(request, waiter)
        near, found, found_room = self._takeable.on(nodes, asker.rights), None, False
        if is_owed or any(self._standing(one, asker) not in (None, "going") for one in near):
            with opened_to(request, snapshot):
                found, found_room = self._search(asker, near, for_total)
        if found is None:
            # A user's own servers are never their victims, but may be someone else's.
            if not found_room and all(a.lease.job for a in snapshot.allocations.held_by(request.person)):
                self._hopeless.add(kind)
            return None
        new = Allocation.of(request, found[1], self._now).but(attachment=None)
        # Some search in every cycle for the same room. They must not use up the others' turn for ever.
        room = request.pod, new.node
        self._searches += self.rooms[room] >= self._earlier_rooms[room]
        return self._nominate(new, found[0], asker)

    def _search(
        self, asker: _Asker, near: list[Allocation], for_total: bool
    ) -> tuple[tuple[list[Allocation], Assignment] | None, bool]:
        """The victims with what the request would get, and `Search.found_room`."""
        request, snapshot = asker.request, self._snapshot
        is_for_one_node = not for_total and request.nodes == 1
        # For a total, leases on any node may have to go, for their cards and not for their room.
        if is_for_one_node and not (near and snapshot.totals_in_reach(request)):
            near = self._takeable.worth_taking(near, request, asker.rights)
            if not (near or asker.claims):  # admission has tried the pools already
                return None, False
        search = Search(request, snapshot, candidates := self._candidates(asker, near))
        names = search.nodes_to_try() if is_for_one_node else None
        targets = for_count(filter_nodes(request, snapshot, names), request)
        found = search.cheapest([target for target in targets if not target.obstacle])
        return found and ([candidates[victim] for victim in found[0]], found[1]), search.found_room

    def keep(self, earlier: Allocation, request: Request, waiter: Waiter | None = None) -> Nomination | None:
        """The same room as in the cycle before, with no search, if those who were warned still clear it."""
        snapshot, asker = self._snapshot, self._asker(request, waiter)
        found = (snapshot.inventory.nodes.get(one.node or "") for one in earlier.members)
        gpu = earlier.lease.type
        nodes = [node for node in found if node and not node.closed_for(gpu.resource)]
        total = earlier.units * len(nodes)
        if len(nodes) < len(earlier.members) or over_limit(snapshot.caps(request.person), gpu, total):
            return None
        with opened_to(request, snapshot):
            reserved = {node.name: snapshot.reserved.get(node.name, {}) for node in nodes}
        here = self._candidates(
            asker,
            [one for name in reserved for one in snapshot.allocations.by("node", name) if one.lease.id],
        )
        victims = [one for candidate, one in here.items() if candidate.warned]

        def clear(node: str, gone: list[Allocation]) -> bool:
            freed = [member.needs for one in gone for member in one.members if member.node == node]
            return not lacking(earlier.needs, free_without(snapshot.inventory, node, reserved, freed))

        def suffice(gone: list[Allocation]) -> bool:
            return all(clear(node, gone) for node in reserved)

        if not suffice(victims):
            return None
        costly = (
            one
            for one in victims
            if not (one.lease.id in self.deadlines or self._takeable.is_going(one, asker.due))
        )
        for spared in reversed(list(costly)):
            if suffice(fewer := [one for one in victims if one is not spared]):
                victims = fewer
        limit = request.time_limit if waiter else None
        return self._nominate(earlier.but(began=self._now, ends=limit and self._now + limit), victims, asker)

    def warn(self, victim: Allocation, at: float, reason: str, cause: str) -> float:
        """Returns when it is stopped: at that time, but never within the grace time of its first warning."""
        lease, grace = victim.lease.id, self._rules.grace
        earlier = self._earlier.get(lease)
        at = max(at, min(self._now + grace, earlier.at if earlier else math.inf))
        if lease not in self.deadlines or at < self.deadlines[lease].at:
            self.deadlines[lease] = Deadline(at, reason, cause, grace=grace)
        return self.deadlines[lease].at

    def _may_displace(self, waiter: Waiter) -> bool:
        return bool(self._takeable.aged) and self._now >= waiter.waits_since + self._rules.after_waiting

    def _asker(self, request: Request, waiter: Waiter | None) -> _Asker:
        snapshot, claims = self._snapshot, claims_of(request, self._snapshot)
        due = max([due_time(claim, snapshot) for claim in claims], default=self._now + self._rules.grace)
        claimed = frozenset([gpu.undivided for claim in claims for gpu in claim.types])
        size = self._size(waiter) if waiter and self._may_displace(waiter) else 0
        return _Asker(request, claims, Rights(due, claimed, size))

    def _size(self, waiter: Waiter) -> float:
        if (key := waiter.scheduling_hash) not in self._sizes:
            types = gpu_types(waiter.request, self._snapshot.inventory)
            self._sizes[key] = float(waiter.request.total * min((gpu.cards for gpu in types), default=0))
        return self._sizes[key]

    def _standing(self, one: Allocation, asker: _Asker) -> Standing | None:
        """As `Takeable.standing`, but for this very request."""
        request, lease, standing = asker.request, one.lease, self._takeable.standing(one, asker.rights)
        if standing is None or (standing == "aged" and request.job in lease.terms.displaced):
            return None
        # Its earlier pod is counted as gone already, and its user's other servers are not its victims.
        is_kept = one.pod == request.pod or not (lease.job or standing == "going")
        return None if is_kept and request.person.holds(lease) else standing

    def _candidates(self, asker: _Asker, leases: Iterable[Allocation]) -> dict[Candidate, Allocation]:
        """A gang is one candidate, and only if all of it may go."""
        found = {}
        for one in leaders(leases):
            if standing := self._standing(one, asker):
                name = one.lease.id
                warning = self.deadlines.get(name) or self._earlier.get(name)
                is_warned = standing == "going" or bool(warning and warning.at <= asker.due)
                # The longest idle goes first, or else the one that has done the least work.
                loss = -one.began if one.idle_since is None else one.idle_since
                found[Candidate(name, name, loss, False, is_warned, _tier(one), len(one.members))] = one
        return dict(sorted(found.items(), key=lambda item: item[0].order))

    def _nominate(self, new: Allocation, victims: list[Allocation], asker: _Asker) -> Nomination:
        self.rooms[asker.request.pod, new.node] += 1
        claim = next((one for one in asker.claims if new.lease.type in one.types), None)
        ends = [self._end(victim, claim, asker.due) for victim in victims]
        jobs = frozenset(filter(None, (one.lease.job for one in victims if not one.lease.terms.preemptible)))
        return Nomination(asker.request, new, max(ends, default=self._now), jobs)

    def _end(self, victim: Allocation, claim: Commitment | None, due: float) -> float:
        """Warn a victim unless it is going anyway, and return when it ends."""
        if self._takeable.is_going(victim, due):
            return max(one.gone_by or one.ends or due for one in victim.members)
        terms, at = victim.lease.terms, 0.0
        if claim and is_lent(victim, due, self._snapshot):
            cause = f"the group {claim.name} needs its guaranteed GPUs back"
            if claim.booking:
                cause = f"its GPUs are reserved from {moment_text(claim.booking.start)}"
                at = clearing_time(claim.booking, self._snapshot.policy)
            if not terms.borrowed:
                at = max(at, promised_until(victim, self._snapshot))
        else:
            made_way = (
                f"it has run for over {duration_text(terms.min_run_time or 0)}, and a larger request waits"
            )
            cause = CAUSES.get(terms.borrowed or "", made_way)
        return self.warn(victim, at, PREEMPTED, cause)


def _tier(one: Allocation) -> Tier:
    if one.lease.terms.preemptible:
        return Tier.PREEMPTIBLE
    return Tier.IDLE if one.idle_since is not None else Tier.JOB if one.lease.job else Tier.SERVER

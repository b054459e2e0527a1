"""Take GPUs back, during a cycle, for requests that are entitled to them."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

from ...model.devices.gpu_types import GpuType
from ...model.times import duration_text, moment_text
from ..admission.fit import filter_nodes, for_count, gpu_types, lacking
from ..admission.lending import claims_of, due_time, is_lent, opened_to
from ..calendar import Commitment, lead_time
from ..coverage import promised_until
from ..deadlines import PREEMPTED, Deadline
from ..quota import over_limit
from ..request import Request
from ..snapshot import Allocation, Snapshot, free_without, leaders
from ..uptake import uptake_of
from ..victims import Candidate, Search, Tier
from .entries import Waiter

_MOST_SEARCHES = 10  # that succeed in one cycle, so that clearing for a large class does not stall the hub
_CAUSES = {
    "preemptible": "it is preemptible, and someone is waiting for its GPUs",
    "reservation": "its reservation has ended, and someone is waiting for its GPUs",
    "grant": "its grant has ended, and someone is waiting for its GPUs",
}

_Standing = Literal["going", "borrowed", "aged"]


class Nomination(NamedTuple):
    """Room that is being cleared for a request, and which nobody behind it may take."""

    request: Request
    allocation: Allocation  # with its `members`
    due: float
    displaced: frozenset[str]  # the jobs among its victims


class _Rights(NamedTuple):
    """What one request may take."""

    request: Request
    claims: list[Commitment]
    due: float
    larger_than: float  # the cards of the leases that have to make way for it


class Preemptions:
    """Those of one cycle. A warning from the cycle before stands for as long as someone needs it."""

    def __init__(self, snapshot: Snapshot, earlier: Mapping[str, Deadline]) -> None:
        self._snapshot, self._earlier, self._now = snapshot, earlier, snapshot.now
        self._rules = snapshot.policy.preemption
        self._leases = [one for one in snapshot.allocations if one.node]
        self._hopeless: set[object] = set()
        self._standings: dict[object, dict[Allocation, _Standing | None]] = defaultdict(dict)  # by rights
        self._searches = 0
        self.deadlines: dict[str, Deadline] = {}  # by lease
        self.is_unfinished = False  # then the next cycle should follow at once

    def may_help(self, waiter: Waiter) -> bool:
        """A quick test, which is false on a hub where nothing can be taken back."""
        has_cause = self._open_to_all or waiter.nominated_at is not None or self._may_displace(waiter)
        return bool(has_cause or claims_of(waiter.request, self._snapshot))

    def make_room(
        self,
        request: Request,
        waiter: Waiter | None = None,
        nodes: Container[str] | None = None,
        for_total: bool = False,
    ) -> Nomination | None:
        """Warn the cheapest victims whose end lets the request start, if there are any among `nodes`.

        If it waits `for_total` of a group, it may start on another node than theirs.
        """
        snapshot, rights = self._snapshot, self._rights(request, waiter)
        is_new = waiter is None or waiter.nominated_at is None
        is_owed = bool(rights.claims) or not is_new
        # Room only shrinks within a cycle, so a search that finds none is not made again.
        kind = (
            waiter and waiter.scheduling_hash,
            request.time_limit,
            tuple(rights.claims),
            *rights[2:],
            is_owed,
            for_total,
        )
        if kind in self._hopeless:
            return None
        if is_new and self._searches >= _MOST_SEARCHES:
            self.is_unfinished = True
            return None
        near = self._leases if nodes is None else [one for one in self._leases if one.node in nodes]
        candidates = self._candidates(rights, near)
        search, found = Search(request, snapshot, candidates), None
        if is_owed or not all(self._is_going(one, rights.due) for one in candidates.values()):
            with opened_to(request, snapshot):
                names = None if for_total or request.nodes > 1 else search.nodes_to_try()
                targets = for_count(filter_nodes(request, snapshot, names), request)
                found = search.cheapest([target for target in targets if not target.obstacle])
        if found is None:
            # A user's own servers are never their victims, but may be someone else's.
            if not search.found_room and all(
                a.lease.job for a in snapshot.allocations.held_by(request.person)
            ):
                self._hopeless.add(kind)
            return None
        self._searches += is_new
        new = Allocation.of(request, found[1], self._now).but(attachment=None)
        return self._nominate(new, [candidates[victim] for victim in found[0]], rights)

    def keep(self, earlier: Allocation, request: Request, waiter: Waiter | None = None) -> Nomination | None:
        """The same room as in the cycle before, with no search, if those who were warned still clear it."""
        snapshot, rights = self._snapshot, self._rights(request, waiter)
        found = (snapshot.inventory.nodes.get(one.node or "") for one in earlier.members)
        gpu = earlier.lease.type
        nodes = [node for node in found if node and not node.closed_for(gpu.resource)]
        total = earlier.units * len(nodes)
        if len(nodes) < len(earlier.members) or over_limit(snapshot.caps(request.person), gpu, total):
            return None
        with opened_to(request, snapshot):
            reserved = {node.name: snapshot.reserved.get(node.name, {}) for node in nodes}
        here = self._candidates(
            rights,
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
            one for one in victims if not (one.lease.id in self.deadlines or self._is_going(one, rights.due))
        )
        for spared in reversed(list(costly)):
            if suffice(fewer := [one for one in victims if one is not spared]):
                victims = fewer
        limit = request.time_limit if waiter else None
        return self._nominate(earlier.but(began=self._now, ends=limit and self._now + limit), victims, rights)

    def warn(self, victim: Allocation, at: float, reason: str, cause: str) -> float:
        """Returns when it is stopped: at that time, but never within the grace time of its first warning."""
        lease, grace = victim.lease.id, self._rules.grace
        earlier = self._earlier.get(lease)
        at = max(at, min(self._now + grace, earlier.at if earlier else math.inf))
        if lease not in self.deadlines or at < self.deadlines[lease].at:
            self.deadlines[lease] = Deadline(at, reason, cause, grace=grace)
        return self.deadlines[lease].at

    @cached_property
    def _open_to_all(self) -> set[Allocation]:
        return {one for one in self._leases if one.lease.terms.borrowed in _CAUSES}

    @cached_property
    def _aged(self) -> set[Allocation]:
        """Those past their minimum run time, except within a guarantee, as they would come straight back."""
        if self._rules.min_run_time is None:
            return set()
        aged = {one for one in self._leases if one.yields_at(self._rules.min_run_time) <= self._now}
        return aged - uptake_of(self._snapshot).within if aged else aged

    def _may_displace(self, waiter: Waiter) -> bool:
        return bool(self._aged) and self._now >= waiter.waits_since + self._rules.after_waiting

    def _rights(self, request: Request, waiter: Waiter | None) -> _Rights:
        snapshot, claims = self._snapshot, claims_of(request, self._snapshot)
        due = max((due_time(claim, snapshot) for claim in claims), default=self._now + self._rules.grace)
        types = gpu_types(request, snapshot.inventory) if waiter and self._may_displace(waiter) else ()
        return _Rights(request, claims, due, float(request.total * min((t.cards for t in types), default=0)))

    def _is_going(self, lease: Allocation, by: float) -> bool:
        return all(one.is_going(self._now, by) for one in lease.members)

    def _candidates(self, rights: _Rights, leases: Iterable[Allocation]) -> dict[Candidate, Allocation]:
        """A gang is one candidate, and only if all of it may go."""
        request, due, found = rights.request, rights.due, {}
        claimed = frozenset(gpu.undivided for claim in rights.claims for gpu in claim.types)
        known = self._standings[due, claimed, rights.larger_than]
        for one in leaders(leases):
            if one not in known:
                known[one] = self._standing(one, due, claimed, rights.larger_than)
            if (standing := known[one]) is None:
                continue
            lease, is_going = one.lease, standing == "going"
            if one.pod == request.pod and request.person.holds(lease):
                continue  # it is counted as gone already
            is_spared = standing == "aged" and request.job in lease.terms.displaced
            if is_going or (not is_spared and (lease.job or not request.person.holds(lease))):
                warning = self.deadlines.get(lease.id) or self._earlier.get(lease.id)
                is_warned = is_going or bool(warning and warning.at <= due)
                # The longest idle goes first, or else the one that has done the least work.
                loss = -one.began if one.idle_since is None else one.idle_since
                found[Candidate(lease.id, lease.id, loss, False, is_warned, _tier(one), len(one.members))] = (
                    one
                )
        return dict(sorted(found.items(), key=lambda item: item[0].order))

    def _standing(
        self, one: Allocation, due: float, claimed: Container[GpuType], larger_than: float
    ) -> _Standing | None:
        """Why a lease could make room for anyone who has these rights, if it could."""
        lease = one.lease
        if self._is_going(one, due):
            return "going"
        if any(each.is_stuck(self._now) for each in one.members):
            return None
        if one in self._open_to_all or (
            lease.type.undivided in claimed
            and all(is_lent(each, due, self._snapshot) for each in one.members)
        ):
            return "borrowed"
        is_smaller = self._aged.issuperset(one.members) and float(lease.cards) * lease.nodes < larger_than
        return "aged" if is_smaller else None

    def _nominate(self, new: Allocation, victims: list[Allocation], rights: _Rights) -> Nomination:
        claim = next((one for one in rights.claims if new.lease.type in one.types), None)
        ends = [self._end(victim, claim, rights.due) for victim in victims]
        jobs = frozenset(filter(None, (one.lease.job for one in victims if not one.lease.terms.preemptible)))
        return Nomination(rights.request, new, max(ends, default=self._now), jobs)

    def _end(self, victim: Allocation, claim: Commitment | None, due: float) -> float:
        """Warn a victim unless it is going anyway, and return when it ends."""
        if self._is_going(victim, due):
            return max(one.gone_by or one.ends or due for one in victim.members)
        terms, at = victim.lease.terms, 0.0
        if claim and is_lent(victim, due, self._snapshot):
            cause = f"the group {claim.name} needs its guaranteed GPUs back"
            if claim.booking:
                cause = f"its GPUs are reserved from {moment_text(claim.booking.start)}"
                at = claim.booking.start - lead_time(self._snapshot.policy)
            if not terms.borrowed:
                at = max(at, promised_until(victim, self._snapshot))
        else:
            made_way = (
                f"it has run for over {duration_text(terms.min_run_time or 0)}, and a larger request waits"
            )
            cause = _CAUSES.get(terms.borrowed or "", made_way)
        return self.warn(victim, at, PREEMPTED, cause)


def _tier(one: Allocation) -> Tier:
    if one.lease.terms.preemptible:
        return Tier.PREEMPTIBLE
    return Tier.IDLE if one.idle_since is not None else Tier.JOB if one.lease.job else Tier.SERVER

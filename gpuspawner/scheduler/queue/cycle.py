"""One scheduling cycle: go through the queue in order, grant what fits, and say why the rest wait."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import lru_cache
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple

from ...model.annotations import Lease
from ...model.devices.gpu_types import GpuType
from ...model.reasons import Reason
from ..admission.decision import Answer, decide, presumed_type
from ..admission.fit import Reserved, filter_nodes, for_count
from ..admission.lending import claims_of, kept_for, opened_to
from ..admission.node_classes import candidates_for
from ..admission.pools import node_templates
from ..allocations import Allocation
from ..calendar import Calendar, Commitment, closing_time, is_for, withheld_until
from ..deadlines import Deadline
from ..quota import Total, over_limit
from ..request import Assignment, Request
from ..snapshot import Snapshot
from .backfill import Holds
from .entries import Hold, Placement, Waiter
from .inadmissible import InadmissibleCache
from .ordering import Positions, in_order
from .own_servers import behind_own_servers
from .preemption import Nomination, Preemptions, Rooms
from .withholding import Withholding, drain


class QueueStatus(NamedTuple):
    """Where a waiter stands after a cycle."""

    position: int  # among those who want the same GPUs
    reason: Reason  # why not yet
    placements: frozenset[Placement]  # where it could run
    hold: Hold | None = None


@dataclass
class Outcome:
    """What a cycle has decided. Each waiter is in one of the first three fields."""

    grants: list[tuple[Waiter, Assignment]] = field(default_factory=list)
    refusals: list[tuple[Waiter, Reason]] = field(default_factory=list)
    statuses: dict[str, QueueStatus] = field(default_factory=dict)  # in order
    held_room: Reserved = field(default_factory=dict)
    held_cards: dict[Total, Fraction] = field(default_factory=dict)
    updated: dict[str, Waiter] = field(default_factory=dict)  # those whose home has been attached or let go
    cache: InadmissibleCache | None = None
    preemptions: dict[str, Deadline] = field(default_factory=dict)  # by lease
    nominations: dict[str, Nomination] = field(default_factory=dict)  # by waiter
    rooms: Rooms = field(default_factory=Rooms)
    withheld: list[Allocation] = field(default_factory=list)  # for reservations and maintenance
    calendar: Calendar | None = None  # under which those were chosen
    is_unfinished: bool = False  # another should follow at once, to take more back or to revise terms


def least_lease(request: Request, snapshot: Snapshot, last_known: GpuType | None = None) -> Lease:
    """The smallest lease that a request could be granted within its user's limits.

    While no node has a type for it, it is of the `last_known` one, or a share would count as a whole card.
    """
    candidates = [*for_count(candidates_for(request, snapshot), request)]
    candidates += [template.candidate for template in node_templates(request, snapshot)]
    types = {candidate.offer.type for candidate in candidates}
    types = types or {last_known or presumed_type(request, snapshot.inventory)}
    binding = snapshot.with_quota_free().caps(request.person)
    gpu = min(types, key=lambda gpu: (bool(over_limit(binding, gpu, request.total)), gpu.cards, repr(gpu)))
    cards = gpu.cards * request.total
    owner, slug = request.person.owner, request.profile.slug
    return Lease("", owner, cards, gpu, slug, job=request.job, replaces=request.replaces)


def serve(
    waiters: Iterable[Waiter],
    holds: Mapping[str, Hold],
    snapshot: Snapshot,
    before: Outcome | None = None,
) -> Outcome:
    """Run a cycle, leaving the snapshot as it was. `holds` and `before` come from the cycle before."""
    before, waiters, queue = before or Outcome(), list(waiters), snapshot.policy.queue
    line = in_order((waiter for waiter in waiters if not waiter.request.preemptible), queue)
    # What is being freed for a waiter must go to it, so nobody passes those.
    line.sort(key=_nominated_at)
    preemptions = Preemptions(snapshot, before.preemptions, before.rooms)
    cycle = _Cycle(line, snapshot, Holds(snapshot, holds), preemptions, before)
    with snapshot.simulate():
        if not snapshot.not_ready:
            for booking in snapshot.calendar.maintenance:
                drain(booking, snapshot, preemptions)
            line = cycle.serve_commitments(line)
        cycle.serve(line)
        cycle.serve(in_order((waiter for waiter in waiters if waiter.request.preemptible), queue))
        # A cycle that has not looked at everything withdraws no warning, which would restart its grace time.
        stand = before.preemptions if snapshot.not_ready or preemptions.is_unfinished else {}
        deadlines = stand | preemptions.deadlines
        return replace(
            cycle.outcome,
            held_room=dict(snapshot.held_room),
            held_cards=dict(snapshot.held_cards),
            preemptions=deadlines,
            rooms=preemptions.rooms,
            calendar=snapshot.calendar,
            is_unfinished=preemptions.is_unfinished or not before.preemptions.keys() <= deadlines.keys(),
            withheld=list(snapshot.allocations.by("withheld", True)),
        )


@lru_cache(64)
def _nodes_of(placements: frozenset[Placement]) -> frozenset[str]:
    return frozenset(node for node, _ in placements)


def _nominated_at(waiter: Waiter) -> float:
    return math.inf if waiter.nominated_at is None else waiter.nominated_at


class _Cycle:
    """The rules of the queue, applied to one waiter after another."""

    def __init__(
        self,
        line: Sequence[Waiter],
        snapshot: Snapshot,
        holds: Holds,
        preemptions: Preemptions,
        before: Outcome,
    ) -> None:
        self._preemptions, self._before, cache = (
            preemptions,
            before,
            InadmissibleCache(snapshot, before.cache),
        )
        self._wanted: set[frozenset[Placement]] = set()  # by those who wait for room
        self._put_off: set[frozenset[Placement]] = set()  # of those whose search has to await the next cycle
        self._snapshot, self._now, self._holds, self._cache = snapshot, snapshot.now, holds, cache
        self._positions = Positions()
        self.outcome = Outcome(cache=cache)
        # By user: their waiting servers, oldest first, and the first job that only their others keep back.
        self._servers: dict[str, list[Waiter]] = defaultdict(list)
        self._next_job: dict[str, Lease] = {}
        # By user and scheduling hash. The later jobs of a sweep wait for the same reason as the first.
        self._stalled: dict[tuple[str, str], Reason] = {}
        for waiter in sorted((one for one in line if not one.request.job), key=attrgetter("arrived")):
            self._servers[waiter.user].append(waiter)

    def serve(self, line: Sequence[Waiter]) -> None:
        while line:  # once someone's job is granted, their others go to the back
            served: set[str] = set()
            later = []
            for waiter in line:
                if waiter.request.job and waiter.user in served and waiter.nominated_at is None:
                    later.append(waiter)
                elif self.consider(waiter) and waiter.request.job:
                    served.add(waiter.user)
            line = later

    def serve_commitments(self, line: Sequence[Waiter]) -> list[Waiter]:
        """Serve those who ask within a guarantee or a reservation, and return the others.

        They go in the order in which GPUs began to be cleared for them, so none has its grace time restarted.
        """
        snapshot, policy = self._snapshot, self._snapshot.policy
        if not snapshot.calendar.claimable:
            return list(line)
        closed = {
            one: closing_time(one.booking, policy)
            for one in snapshot.calendar.open
            if one.booking and self._now < withheld_until(one.booking, policy)
        }
        turns: list[tuple[float, Waiter | Commitment]] = [
            (closed.get(claims[0], _nominated_at(waiter)), waiter)
            for waiter in line
            if (claims := claims_of(waiter.request, snapshot))
        ]
        served = set()
        for _, turn in sorted([*((at, one) for one, at in closed.items()), *turns], key=lambda pair: pair[0]):
            if isinstance(turn, Commitment):
                is_new = snapshot.calendar is not self._before.calendar
                Withholding(turn, snapshot, self._preemptions).withhold(self._before.withheld, is_new)
            elif claims_of(turn.request, snapshot):  # or those ahead have used it up
                served.add(turn)
                self.consider(turn)
        return [waiter for waiter in line if waiter not in served]

    def consider(self, waiter: Waiter) -> bool:
        """Grant a waiter, refuse it, or leave it in the queue. Returns whether it gets GPUs."""
        snapshot = self._snapshot
        # 1. Follow its home, which an earlier grant may just have attached to a node.
        if (request := snapshot.follow_home(waiter.request)) is not waiter.request:
            waiter = self.outcome.updated[waiter.id] = replace(waiter, request=request)

        # 2. Ask whether it could start now.
        answer = (request.job and self._stalled.get((waiter.user, waiter.scheduling_hash))) or self._answer(
            waiter
        )

        if isinstance(answer, Reason) and answer.keeps_place and snapshot.calendar.ended:
            answer = self._missed_its_reservation(waiter) or answer

        # 3. Leave it in the queue if it is backing off or would overtake, or if it can wait and has time to.
        if isinstance(answer, Assignment) and (self._now < waiter.not_before or self._would_overtake(answer)):
            for node in answer.nodes:
                snapshot.hold(node, answer.needs)
            if self._now >= waiter.not_before:
                return self._wait(waiter, Reason("others_waiting"), has_room=True)
            if request.job:  # or a whole sweep would meet the same setback, each holding a GPU
                self._stalled[waiter.user, waiter.scheduling_hash] = Reason("earlier_job_retries")
            return self._wait(waiter, waiter.setback or Reason("gpu_taken"), has_room=True)
        if isinstance(answer, Reason) and answer.keeps_place:
            if self._now < waiter.gives_up(snapshot.policy):
                return self._make_room(waiter, answer) or self._wait(waiter, answer)
            # Or work would be stopped for nobody, and a short max_wait would void a guarantee.
            if waiter.nominated_at is not None and self._make_room(waiter, answer):
                return True
            answer = Reason("waited_too_long", longest=waiter.patience(snapshot.policy))

        # 4. Otherwise it leaves the queue, granted or refused.
        self._servers[waiter.user] = self._other_servers(waiter)
        if isinstance(answer, Reason):
            self.outcome.refusals.append((waiter, answer))
            return False
        self._add(Allocation.of(request, answer, self._now), request)
        self.outcome.grants.append((waiter, answer))
        return True

    def _add(self, new: Allocation, request: Request) -> None:
        """Count it, in place of what was kept free for it."""
        kept = kept_for(request, self._snapshot) if new.lease.terms.reservation else []
        left = new.units * len(new.members)
        for one in sorted(kept, key=lambda one: all(one.node != member.node for member in new.members)):
            if left > 0:
                self._snapshot.remove(one)
                if one.units > left:
                    self._snapshot.add(replace(one, needs={one.lease.type.resource: one.units - left}))
                left -= one.units
        new.lease = self._snapshot.counted_once(new.lease, request)
        self._snapshot.add_whole(new)

    def _missed_its_reservation(self, waiter: Waiter) -> Reason | None:
        """A student who is still in line when the class ends must not get a GPU that night."""
        request, person = waiter.request, waiter.request.person
        for booking in () if request.job else self._snapshot.calendar.ended:
            if waiter.arrived < booking.end and is_for(
                booking, waiter.user, person.groups, request.profile.slug
            ):
                return None if claims_of(request, self._snapshot) else Reason("reservation_ended")
        return None

    def _make_room(self, waiter: Waiter, reason: Reason) -> bool:
        """Take GPUs back for a waiter, if it may and if that lets it start. They then count as its own."""
        request, snapshot = waiter.request, self._snapshot
        if reason.label not in ("busy", "group") or not self._preemptions.may_help(waiter):
            return False
        with snapshot.in_place_of_its_pod(request, self._ahead(waiter), self._is_wanted):
            earlier = self._before.nominations.get(waiter.id)
            earlier = earlier if earlier and earlier.request == request else None
            nomination = None
            if earlier and reason.label == "busy":
                nomination = self._preemptions.keep(earlier.allocation, request, waiter)
            if nomination is None:
                nodes = None if reason.total else _nodes_of(self._cache.placements(waiter))
                nomination = self._preemptions.make_room(request, waiter, nodes, bool(reason.total), earlier)
                if self._preemptions.is_unfinished:
                    self._put_off.add(self._cache.placements(waiter))
        if nomination is None:
            return False
        self._add(nomination.allocation, request)
        self._servers[waiter.user] = self._other_servers(waiter)
        self.outcome.nominations[waiter.id] = nomination
        self._wait(waiter, Reason("taking_back"), has_room=True)
        return True

    def _would_overtake(self, answer: Assignment) -> bool:
        """Whether its GPUs could be part of the room that the next cycle makes for someone further ahead."""
        if answer.type is None or answer.terms.reservation:
            return False
        resource = answer.type.undivided.resource
        return any((node, resource) in theirs for theirs in self._put_off for node in answer.nodes)

    def _is_wanted(self, held: Allocation) -> bool:
        """Whether someone further ahead waits for its GPUs."""
        return any((held.node, held.lease.type.undivided.resource) in theirs for theirs in self._wanted)

    def _other_servers(self, waiter: Waiter) -> list[Waiter]:
        return [other for other in self._servers[waiter.user] if other.id != waiter.id]

    def _ahead(self, waiter: Waiter) -> list[Lease]:
        """A request must leave room in its user's limit for their waiting servers and their next job."""
        pod, theirs = waiter.request.pod, self._servers.get(waiter.user, ())
        waiting = [other.awaited(self._snapshot) for other in theirs if other.request.pod != pod]
        next_job = self._next_job.get(waiter.user) if waiter.request.job else None
        return [*waiting, next_job] if next_job else waiting

    def _on_spare_gpus(self, waiter: Waiter) -> Answer:
        """A preemptible job gets only GPUs for which nobody else is waiting."""
        request, snapshot = waiter.request, self._snapshot
        answer = decide(request, snapshot)
        if isinstance(answer, Assignment) and self._wanted:
            with opened_to(request, snapshot):
                spare = [
                    one
                    for one in filter_nodes(request, snapshot)
                    if not any(
                        (one.node.name, one.offer.type.undivided.resource) in theirs
                        for theirs in self._wanted
                    )
                ]
                answer = decide(request, snapshot, spare) if spare else Reason("others_waiting")
            answer = answer if isinstance(answer, Assignment) else Reason("others_waiting")
        if isinstance(answer, Reason) and answer.label == "busy":
            answer = self._stalled[waiter.user, waiter.scheduling_hash] = Reason("no_spare_gpus")
        return answer

    def _answer(self, waiter: Waiter) -> Answer:
        request, user, waiting = waiter.request, waiter.user, self._ahead(waiter)
        if request.preemptible:
            return self._on_spare_gpus(waiter)
        answer = self._cache.answer(waiter, waiting, self._decide)
        if isinstance(answer, Assignment) or not request.job:
            return answer
        if answer.label == "busy":
            placements = self._cache.placements(waiter)
            own = behind_own_servers(request, self._snapshot, placements)
            if own is None:
                return self._holds.backfill(waiter, placements, waiting) or answer
            answer = own
        if answer.is_own:
            self._stalled[user, waiter.scheduling_hash] = answer
        if answer.label == "turn":
            self._next_job.setdefault(user, waiter.least)
        return answer

    def _decide(self, waiter: Waiter, waiting: Sequence[Lease]) -> Answer:
        request, snapshot = waiter.request, self._snapshot
        with snapshot.in_place_of_its_pod(request, waiting, self._is_wanted):
            answer = decide(request, snapshot)
            if isinstance(answer, Reason) and answer.label == "limit" and not request.job:
                # The limit has been lowered, and it is the user's later requests that must go.
                earlier = takewhile(lambda other: other.id != waiter.id, self._servers[waiter.user])
                with snapshot.simulate(waiting=[other.awaited(snapshot) for other in earlier]):
                    return decide(request, snapshot)
            return answer

    def _wait(self, waiter: Waiter, reason: Reason, has_room: bool = False) -> bool:
        """Record where it stands, and hold for it whatever it is first in line for."""
        placements, hold = self._cache.placements(waiter), None
        if reason.label == "busy" and not has_room:
            self._wanted.add(placements)
        if reason.total:
            hold = self._holds.hold_total(waiter, reason.total)
        elif reason.label == "busy" and not has_room and self._holds.is_first_for_any(placements):
            hold = self._holds.hold_node(waiter, self._cache.find(waiter))
        position = self._positions.take(placements, waiter.user if reason.is_own else None)
        self.outcome.statuses[waiter.id] = QueueStatus(position, reason, placements, hold)
        return False

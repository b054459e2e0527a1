"""The queue. No method awaits, which on the hub's one event loop makes each of them atomic."""

import math
import time
import uuid
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from ..model.annotations import HubIdentity, Lease
from ..model.calendar.records import Booking, Grant
from ..model.cluster.inventory import Inventory
from ..model.cluster.objects import Key
from ..model.policy.schema import Policy
from ..model.reasons import Reason, Refused
from .admission.decision import decide
from .admission.fit import Reserved
from .booking import why_not
from .confirmation import on_granted_terms, where_granted
from .deadlines import Deadline
from .holdings import Assumption, Holdings
from .memory import Memory
from .queue.cycle import Outcome, QueueStatus, least_lease, serve
from .queue.entries import Hold, Placement, Waiter, rank
from .queue.preemption import Nomination
from .queue.timers import AT_ONCE, next_cycle_at
from .quota import Person, groups_with_totals
from .request import Assignment, Request
from .revision import MOST_PROMISES, revise_terms
from .snapshot import Snapshot


class Move(NamedTuple):
    """An admin's move of a waiter, with the rank that it had before."""

    id: str
    pinned: float | None
    front: bool


@dataclass
class Place:
    """A request's place in the queue, from joining until its `outcome` is known, which may be at once."""

    waiter: Waiter
    changed: Callable[[], None]
    status: QueueStatus | None = None
    outcome: Assumption | Reason | None = None
    last_move: Move | None = None

    def is_moved_by(self, move_id: str) -> bool:
        return bool(self.last_move and self.last_move.id == move_id)

    @property
    def waits_for_own(self) -> bool:
        return bool(self.status and self.status.reason.is_own)


class Allocator(Holdings):
    """Keeps the queue, runs cycles on snapshots, and assumes what they grant."""

    def __init__(
        self,
        inventory: Inventory,
        hub: HubIdentity,
        conditions: Callable[[], tuple[Policy, Reason | None]],
        clock: Callable[[], float] = time.time,
    ) -> None:
        super().__init__(inventory, hub, conditions, clock)
        self._holds: dict[str, Hold] = {}
        self._last_cycle = Outcome()
        self._revised_so_far: set[str] = set()  # leases, while a revision of terms is unfinished
        self.places: dict[str, Place] = {}  # in order, as of the last cycle
        self.restoring = False  # grants nothing until those who waited before a restart are back
        self.restoring_jobs = False
        self.last_job_at: dict[str, float] = {}  # by user, when they last had one running
        self.preemptions: dict[str, Deadline] = {}  # by lease; empty until a cycle has confirmed them
        self.on_memory: Callable[[], None] = lambda: None  # told when `memory` has changed
        self.on_preemptions: Callable[[], None] = lambda: None
        self.on_grant: Callable[[Waiter], None] = lambda waiter: None

    def book(self, bookings: Iterable[Booking], grants: Iterable[Grant]) -> None:
        """Put these in force, in place of all earlier ones."""
        self.calendars.bookings, self.calendars.grants = tuple(bookings), tuple(grants)
        self.serve()
        self.on_room()

    def why_not_booked(self, booking: Booking) -> Reason | None:
        """The reason, if a new reservation could not be kept."""
        snapshot = self.granted()
        return snapshot.not_ready or why_not(booking, self.calendars, snapshot)

    def withholding(self, snapshot: Snapshot) -> Snapshot:
        """The snapshot, with the room taken that is kept for reservations and maintenance."""
        for one in self._last_cycle.withheld:
            snapshot.add(one)
        return snapshot

    def snapshot(self, person: Person, replacing: Key | None) -> Snapshot:
        """A new snapshot for someone who is not yet in the queue, to whom held room is not free."""
        return self._with_waiters(
            self._with_held_room(self.granted()).replacing(replacing, person), replacing
        )

    def limits_snapshot(self, person: Person) -> Snapshot:
        """As `snapshot`, but with only the leases that count towards the person's limits."""
        me, groups = person.owner, frozenset(groups_with_totals(self._conditions()[0].limits, person.groups))
        users = {me.user}.union(*(person.members.get(group, ()) for group in groups))
        snapshot = self.granted(
            lambda owner, theirs: owner.user in users or me.is_account(owner) or not groups.isdisjoint(theirs)
        )
        for nomination in self._nominations().values():
            snapshot.add_whole(nomination.allocation)
        return self._with_waiters(snapshot, None)

    def _with_waiters(self, snapshot: Snapshot, replacing: Key | None) -> Snapshot:
        return replace(
            snapshot,
            held_cards=dict(self._last_cycle.held_cards),
            waiting=self._awaited(snapshot, self._nominations(), replacing),
        )

    def promised(self) -> Reserved:
        """By node, the room that is granted or held for waiters. Unlike `snapshot`, it visits no pod."""
        self._drop_lapsed()
        empty = Snapshot(self._conditions()[0], self._inventory)
        self._add_assumptions(empty, self._assumptions.values())
        return self._with_held_room(empty).reserved

    def _with_held_room(self, snapshot: Snapshot) -> Snapshot:
        for node, needs in self._last_cycle.held_room.items():
            snapshot.hold(node, needs)
        for nomination in self._nominations().values():
            snapshot.add_whole(nomination.allocation)
        return self.withholding(snapshot)

    def _nominations(self) -> dict[str, Nomination]:
        return {i: one for i, one in self._last_cycle.nominations.items() if i in self.places}

    def cleared_at(self, place: Place) -> float | None:
        """When the GPUs that are being taken back for a waiter will have been given up."""
        nomination = self._last_cycle.nominations.get(place.waiter.id)
        return nomination.due if nomination else None

    def _awaited(self, snapshot: Snapshot, but: Container[str], replacing: Key | None) -> list[Lease]:
        """The least leases of the waiting servers. A job counts towards no limit until it is granted."""
        return [
            place.waiter.awaited(snapshot)
            for i, place in self.places.items()
            if not (place.waiter.request.job or i in but or place.waiter.request.pod == replacing)
        ]

    def line_for(self, placements: frozenset[Placement]) -> list[Waiter]:
        """Those who wait for any of these, in order."""
        overlaps = cache(lambda theirs: not placements.isdisjoint(theirs))
        in_line = (place for place in self.places.values() if not place.waits_for_own)
        return [place.waiter for place in in_line if place.status and overlaps(place.status.placements)]

    @property
    def held_nodes(self) -> list[str]:
        nominated = (each for one in self._nominations().values() for each in one.allocation.members)
        kept = [*self._last_cycle.withheld, *nominated]
        nodes = {one.node for one in kept if one.node and one.node in self._inventory.nodes}
        return sorted(nodes | self._last_cycle.held_room.keys())

    @property
    def nodes_in_maintenance(self) -> list[str]:
        """Those that are draining or down for it."""
        return sorted(
            {one.withheld.node for one in self._last_cycle.withheld if one.withheld and one.withheld.node}
        )

    def closed(self, reason: Reason) -> Reason | None:
        """Why a newcomer who cannot start for this reason may not wait either, or None if they may."""
        queue = self._conditions()[0].queue
        if reason.code == "taking_back":  # or a full queue would void a guarantee
            return None
        if not reason.retryable or not queue.enabled:
            return reason
        # The form asks this for each choice, and the length spares it a walk through the queue.
        servers = (not place.waiter.request.job for place in self.places.values())
        is_full = len(self.places) >= queue.max_length and sum(servers) >= queue.max_length
        return Reason("queue_full", cause=reason) if is_full else None

    def join(
        self,
        request: Request,
        changed: Callable[[], None],
        arrived: float,
        returning: bool = False,
        front: bool = False,
        not_before: float = 0,
        setback: Reason | None = None,
        pinned: float | None = None,
    ) -> Place:
        """Put a request in the queue and run a cycle, so that none can jump the queue. Raises Refused.

        One that is `returning` has waited before, so it is refused only for what would remove a waiter.
        """
        snapshot = self.snapshot(request.person, request.pod)
        if returning:  # they come back in any order, and it is a user's later server that must go
            later = {i for i, place in self.places.items() if place.waiter.arrived > arrived}
            snapshot.waiting = self._awaited(snapshot, later | self._nominations().keys(), request.pod)
        answer = decide(snapshot.follow_home(request), snapshot)
        returning &= snapshot.policy.queue.enabled or request.job is not None
        if isinstance(answer, Reason) and not answer.retryable and not (returning and answer.keeps_place):
            raise Refused(answer)
        least = least_lease(request, snapshot)
        waiter = Waiter(uuid.uuid4().hex, request, least, arrived, front, not_before, setback, pinned)
        waiter.nominated_at = self.memory.nominations.get("/".join(request.pod)) if returning else None
        is_let_in = returning or request.job
        turned_away = None if is_let_in or isinstance(answer, Assignment) else self.closed(answer)
        self.places[waiter.id] = place = Place(waiter, changed)
        # While jobs come back nothing is granted, and a cycle for each of them would take quadratic time.
        if (request.job and self.restoring_jobs) or self.serve(must_answer=True) is not None:
            self.on_room()  # so that whoever keeps the timer learns of it
        if turned_away and place.outcome is None and self.cleared_at(place) is None:
            self.leave(place)
            raise Refused(turned_away)
        return place

    def update(self, place: Place, request: Request) -> None:
        """Replace a waiter's request, since the policy or its user's groups or budget may have changed."""
        if place.outcome is None:
            waiter, empty = place.waiter, Snapshot(self._conditions()[0], self._inventory)
            last_known = waiter.least.type if request.profile.gpu == waiter.request.profile.gpu else None
            place.waiter = replace(waiter, request=request, least=least_lease(request, empty, last_known))
            self.on_room()

    def leave(self, place: Place) -> None:
        """Give up the place, and the grant if it has just come. Safe to repeat."""
        if isinstance(place.outcome, Assumption):
            self.release(place.outcome)
        if self.places.pop(place.waiter.id, None):
            self.on_room()

    def move(self, places: Sequence[Place], to_front: bool) -> str:
        """Put waiters ahead of, or behind, all others, in the order that they had. Returns the move's id."""
        queue, move_id = self._conditions()[0].queue, uuid.uuid4().hex
        ranks = [rank(other.waiter, queue)[1] for other in self.places.values()]
        # Those who lost a grant rank above all others, so passing them means joining them.
        front = to_front and any(other.waiter.front for other in self.places.values())
        first = min(ranks) - len(places) if to_front else max(ranks) + 1
        order = {waiter_id: number for number, waiter_id in enumerate(self.places)}
        for number, place in enumerate(sorted(places, key=lambda place: order[place.waiter.id])):
            place.last_move = Move(move_id, place.waiter.pinned, place.waiter.front)
            place.waiter = replace(place.waiter, pinned=first + number, front=front)
        self._serve_moved(places)
        return move_id

    def undo_move(self, places: Sequence[Place]) -> None:
        """Give each waiter the rank that it had before its last move."""
        for place in places:
            if move := place.last_move:
                place.waiter = replace(place.waiter, pinned=move.pinned, front=move.front)
                place.last_move = None
        self._serve_moved(places)

    def _serve_moved(self, places: Sequence[Place]) -> None:
        self.serve(must_answer=True)
        self.on_room()
        for place in places:
            place.changed()

    def dismiss(self, place: Place, reason: Reason) -> None:
        """Take a waiter out of line, and tell it why."""
        if self.places.pop(place.waiter.id, None):
            place.outcome = reason
            place.changed()
            self.on_room()

    def serve(self, must_answer: bool = False) -> float | None:
        """Grant whatever fits, in order. Returns when to call again if nothing happens meanwhile.

        If many leases are due new terms, it only revises some of them, unless it `must_answer` a waiter.
        """
        snapshot = self.granted()
        now = snapshot.now
        if self.restoring_jobs or (self.restoring and snapshot.policy.queue.enabled):
            snapshot.not_ready = snapshot.not_ready or Reason("restoring_queue")
        if not snapshot.not_ready and not self._revise(snapshot, math.inf if must_answer else MOST_PROMISES):
            return now + AT_ONCE  # a cycle would take back, or promise to others, what is due to the rest
        self.last_job_at |= {lease.owner.user: now for lease in snapshot.leases if lease.job}
        jobs = [place for place in self.places.values() if place.waiter.request.job]
        for place in jobs:
            place.waiter.last_served = self.last_job_at.get(place.waiter.user, 0)
            if place.waits_for_own:
                place.waiter.turn_began = now
        waiters, grants = [place.waiter for place in self.places.values()], snapshot.calendar.grants
        for waiter in waiters:
            waiter.first = waiter.user in grants and grants[waiter.user].first
        before = replace(self._last_cycle, preemptions=self.memory.preemptions)
        self._last_cycle = outcome = serve(waiters, self._holds, snapshot, before)
        # A user's later jobs start to wait afresh when one of theirs is granted.
        served = {waiter.user: waiter.arrived for waiter, _ in outcome.grants if waiter.request.job}
        for place in jobs if served else ():
            waiter = place.waiter
            if waiter.id in outcome.statuses and waiter.arrived >= served.get(waiter.user, math.inf):
                waiter.turn_began = now
        self._apply(outcome, snapshot.policy)
        if not snapshot.not_ready:
            self._remember(outcome, snapshot)
        lapses = (held.lapses_at for held in self._assumptions.values() if held.lapses_at)
        return next_cycle_at([place.waiter for place in self.places.values()], outcome, lapses, snapshot)

    def _revise(self, snapshot: Snapshot, most: float) -> bool:
        """Bring the terms of running leases up to date. False if some may be left."""
        passed_over = self.memory.preemptions.keys() | self._revised_so_far
        revised, self._revised_so_far = revise_terms(snapshot, passed_over, self._last_cycle.withheld, most)
        if revised:
            self.memory = replace(self.memory, terms=self.memory.terms | revised)
            self.on_memory()
        return not self._revised_so_far

    def _apply(self, outcome: Outcome, policy: Policy) -> None:
        """Reserve a cycle's grants, and tell each waiter whose state it has changed."""
        grants = [
            (
                w,
                self._assume(
                    w.request, assignment, policy, self.memory.displaced.get("/".join(w.request.pod), ())
                ),
            )
            for w, assignment in outcome.grants
        ]
        for waiter, _ in grants:
            self.on_grant(waiter)
        ended: list[tuple[Waiter, Assumption | Reason]] = [*grants, *outcome.refusals]
        for waiter, result in ended:
            self.places[waiter.id].outcome = result
            self.places[waiter.id].changed()
        self.places = {waiter_id: self.places[waiter_id] for waiter_id in outcome.statuses}
        # A hold's clock is kept while its waiter is not at the front, so that it cannot start afresh.
        self._holds = {i: hold for i, s in outcome.statuses.items() if (hold := s.hold or self._holds.get(i))}
        for waiter_id, new in outcome.statuses.items():
            place = self.places[waiter_id]
            old, place.status = place.status, new
            place.waiter = outcome.updated.get(waiter_id, place.waiter)
            if old is None or (old.position, old.reason, old.hold) != (new.position, new.reason, new.hold):
                place.changed()

    def _remember(self, outcome: Outcome, snapshot: Snapshot) -> None:
        nominations, displaced = {}, {}
        for waiter in (place.waiter for place in self.places.values()):
            if waiter.id not in outcome.nominations:
                waiter.nominated_at = None
                continue
            if waiter.nominated_at is None:
                waiter.nominated_at = snapshot.now
            name, jobs = "/".join(waiter.request.pod), outcome.nominations[waiter.id].displaced
            nominations[name] = waiter.nominated_at
            displaced[name] = tuple(sorted(jobs.union(self.memory.displaced.get(name, ()))))
        live = {lease.id for lease in snapshot.leases} if self.memory.terms else ()
        terms = {lease: its for lease, its in self.memory.terms.items() if lease in live}
        memory = Memory(terms, outcome.preemptions, nominations, displaced)
        if memory != self.memory:
            self.memory = memory
            self.on_memory()
        if outcome.preemptions != self.preemptions:
            self.preemptions = outcome.preemptions
            self.on_preemptions()

    def confirm(self, request: Request, earlier: Assumption | None) -> tuple[Assignment, Assumption | None]:
        """Admit a request again as it now is, in place of `earlier`. Raises Refused.

        While others wait it must fit the node that it was granted, as any other may be theirs.
        One that was granted a pool may move to any node that is not held.
        """
        snapshot = self.granted().replacing(request.pod, request.person)
        # The queue has weighed what it was granted against its user's waiters, who may have come later.
        answer = earlier and where_granted(request, earlier.assignment, snapshot)
        snapshot.waiting = self._awaited(snapshot, (), request.pod)
        if earlier and answer and (answer.type, answer.cards) != (earlier.lease.type, earlier.lease.cards):
            answer = where_granted(request, earlier.assignment, snapshot)
        pool = earlier and earlier.assignment.pool
        if not answer:
            other = decide(request, self._with_held_room(snapshot) if pool else self.withholding(snapshot))
            if isinstance(other, Reason):
                raise Refused(other)
            takes_other_room = other.type and not pool and (other.node or other.pool or not earlier)
            if takes_other_room and not all(place.waits_for_own for place in self.places.values()):
                raise Refused(Reason("others_waiting"))
            answer = other
        if earlier:
            answer = on_granted_terms(request, answer, self.terms_of(earlier.lease), snapshot)
        displaced = earlier.lease.terms.displaced if earlier else ()
        assumption = self._assume(request, answer, snapshot.policy, displaced) if answer.type else None
        self.release(earlier)
        return answer, assumption

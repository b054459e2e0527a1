"""What guarantees, reservations and maintenance mean for one request."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ...model.annotations import Terms
from ...model.reasons import Reason
from ..allocations import Allocation
from ..calendar import Calendar, Commitment, closing_time, lead_time, withheld_until
from ..coverage import can_promise, promised_until
from ..request import Assignment, Request
from ..snapshot import Snapshot
from ..uptake import uptake_of
from .fit import gpu_types


def claims_of(request: Request, snapshot: Snapshot) -> list[Commitment]:
    """The reservations and guarantees within which the request asks, reservations first."""
    calendar, person = snapshot.calendar, request.person
    if not (
        calendar.claimable and (person.stands_in or calendar.may_claim(person.owner.user, person.groups))
    ):
        return []
    claims = list(uptake_of(snapshot).claims(request))
    types = gpu_types(request, snapshot.inventory) if claims else ()
    return list(dict.fromkeys(one for one, gpu in claims if one.booking or gpu in types))


@contextmanager
def opened_to(request: Request, snapshot: Snapshot) -> Iterator[None]:
    """Within the block, count as free what is kept for this request, or is not needed before it ends."""
    withheld = snapshot.allocations.by("withheld", True)
    claims = claims_of(request, snapshot) if withheld or snapshot.held_room else ()
    if not (claims or (withheld and request.time_limit)):
        yield
        return
    policy, now, limit = snapshot.policy, snapshot.now, request.time_limit

    def is_open(one: Allocation) -> bool:
        booking = one.withheld
        assert booking
        if limit and now + limit + lead_time(policy) <= booking.start and not request.person.stands_in:
            return True
        if booking.node:  # draining a node must not cost a class its lesson on the day before
            return bool(claims) and now < closing_time(booking, policy)
        return not request.person.stands_in and any(claim.booking == booking for claim in claims)

    with snapshot.simulate(filter(is_open, withheld)):
        for node, needs in list(snapshot.held_room.items()) if claims else ():
            snapshot.hold(node, needs, -1)
        yield


def kept_for(request: Request, snapshot: Snapshot) -> list[Allocation]:
    """What is being kept free for the reservation within which the request asks."""
    withheld = () if request.person.stands_in else snapshot.allocations.by("withheld", True)
    claim = next(iter(claims_of(request, snapshot)), None) if withheld else None
    return [one for one in withheld if claim and one.withheld == claim.booking]


def withheld_reason(node: str | None, snapshot: Snapshot) -> Reason | None:
    """Why a request cannot have the GPUs that are free on this node. Of several causes, the last to end."""
    policy, here = snapshot.policy, snapshot.allocations.by("node", node)
    if not (bookings := [one.withheld for one in here if one.withheld]):
        return None
    last = max(bookings, key=lambda booking: (withheld_until(booking, policy), booking.id))
    if last.node:
        return Reason("node_in_maintenance", node=node, start=last.start, end=last.end)
    return Reason("gpus_reserved", until=withheld_until(last, policy))


def meets_maintenance(one: Allocation, snapshot: Snapshot) -> bool:
    return any(
        booking.node == member.node and promised_until(member, snapshot) > booking.start
        for booking in snapshot.calendar.maintenance
        for member in one.members
    )


def with_terms(request: Request, assignment: Assignment, snapshot: Snapshot) -> tuple[Assignment, bool]:
    """The assignment with its terms, and whether it leaves every commitment as well off as it is."""
    assert assignment.type
    calendar = snapshot.calendar
    if request.preemptible:
        return replace(assignment, terms=Terms("preemptible")), True
    claim = uptake_of(snapshot).claim(request, assignment.type) if calendar.moments else None
    terms = Terms(
        reservation=claim.booking.id if claim and claim.booking else None,
        granted=request.person.owner.user in calendar.grants,
        min_run_time=None if claim else snapshot.policy.preemption.min_run_time,
    )
    if terms != assignment.terms:
        assignment = replace(assignment, terms=terms)
    if not (calendar.maintenance or _may_be_needed(assignment, calendar)):
        return assignment, True
    new = Allocation.of(request, assignment, snapshot.now)
    is_covered = not calendar.moments or can_promise(new, claim, snapshot)
    if not claim and (not is_covered or meets_maintenance(new, snapshot)):
        return replace(assignment, terms=replace(terms, borrowed="lent")), is_covered
    return assignment, is_covered


def _may_be_needed(assignment: Assignment, calendar: Calendar) -> bool:
    """Whether any commitment could use its GPUs."""
    assert assignment.type
    places = [assignment.pool.key] if assignment.pool else assignment.nodes
    return any(
        name in calendar.divisible or (name, assignment.type.resource) in calendar.slots for name in places
    )


def is_lent(one: Allocation, by: float, snapshot: Snapshot) -> bool:
    """Whether a guarantee or reservation can count on having its GPUs at this time."""
    if one.withheld or not one.lease.id or one.is_stuck(snapshot.now):
        return False
    return (
        bool(one.lease.terms.borrowed) or one.is_leaving(snapshot.now) or promised_until(one, snapshot) <= by
    )


def due_time(claim: Commitment, snapshot: Snapshot) -> float:
    """By when a request within this commitment is to have its GPUs."""
    return max(snapshot.now + snapshot.policy.preemption.grace, claim.booking.start if claim.booking else 0)

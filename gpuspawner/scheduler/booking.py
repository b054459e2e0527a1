"""Whether a new booking can be kept, and which commitments cannot."""

import math
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from ..model.calendar.occurrences import between
from ..model.calendar.records import Booking
from ..model.reasons import Reason
from ..model.times import DAY
from .calendar import Commitment, Moment, lead_time
from .calendar_source import CalendarSource
from .coverage import Coverage, coverage_of
from .snapshot import Snapshot

_LOOK_AHEAD = 60 * DAY
_MOST_TRIES = 200


class Shortfall(NamedTuple):
    """A guarantee or reservation that the cluster cannot cover, from a certain time."""

    commitment: Commitment
    missing: Fraction | int
    at: float
    is_structural: bool  # even with nothing running; if not, promised leases or other tenants are in the way
    out_of_service: frozenset[str]  # the nodes under maintenance then


def shortfalls(snapshot: Snapshot) -> list[Shortfall]:
    """The first of each commitment."""
    nodes_only = replace(snapshot.inventory, requested={})
    empty = Coverage(Snapshot(snapshot.policy, nodes_only, calendar=snapshot.calendar, now=snapshot.now))
    found: dict[object, Shortfall] = {}
    # What the nodes lack even when they are empty comes first, since waiting does not cure it.
    for coverage in (empty, coverage_of(snapshot)):
        for moment in snapshot.calendar.moments:
            for one, missing in coverage.layout(moment).missing.items():
                nodes = moment.out_of_service & {booking.node for booking in snapshot.calendar.maintenance}
                new = Shortfall(one, missing, max(moment.at, snapshot.now), coverage is empty, nodes)
                found.setdefault((one.name or one.booking, one.model), new)
    return list(found.values())


def why_not(booking: Booking, source: CalendarSource, snapshot: Snapshot) -> Reason | None:
    """The reason, if the booking cannot be kept beside the others. It names the next time that can."""
    if not _lacking(booking, source, snapshot):
        return None
    policy, length = snapshot.policy, booking.end - booking.start
    others = between(policy, source.bookings, booking.start, booking.start + _LOOK_AHEAD)
    times = {snapshot.now + policy.preemption.grace + lead_time(policy), *(one.end for one in others)}
    times.update(coverage_of(snapshot).release_times)
    count, profile, asked = booking.count, booking.profile, booking.start
    minutes = {math.ceil(time / 60) * 60 for time in times if time > booking.start}
    for start in sorted(minutes)[:_MOST_TRIES]:
        later = booking.model_copy(update={"start": start, "end": start + length})
        if not _lacking(later, source, snapshot):
            return Reason("booking_clashes", next=start, count=count, profile=profile, start=asked)
    nothing_runs = Snapshot(policy, replace(snapshot.inventory, requested={}), now=snapshot.now)
    if _lacking(booking, source, nothing_runs):
        return Reason("booking_too_large", count=count, profile=profile, start=asked)
    return Reason("booking_blocked", count=count, profile=profile, start=asked)


def _lacking(booking: Booking, source: CalendarSource, snapshot: Snapshot) -> bool:
    """Whether it, or anything else, would be short of GPUs at some moment because of it."""
    policy, now, commitments = snapshot.policy, snapshot.now, source.commitments
    others = between(policy, source.bookings, booking.start, booking.end)
    # One that is under way must be the same object, or its leases would not count towards it.
    reservations = {
        one: snapshot.calendar.reservation(one.id) or commitments.reservation(one)
        for one in others
        if not one.node
    }
    new = commitments.reservation(booking)
    pairs = []
    for at in {max(one.start, booking.start) for one in (booking, *others) if one.start < booking.end}:
        then = [one for one in others if one.start <= at < one.end]
        reserved = tuple(reservations[one] for one in then if not one.node)
        nodes = commitments.out_of_service({one.node for one in then if one.node})
        pairs.append((Moment(at, (*commitments.guarantees, *reserved), nodes), False))
        if at < now + policy.preemption.grace:  # too soon to warn anyone, so they have to be free already
            pairs.append((Moment(at, reserved, nodes), True))
    with_it = [moment._replace(commitments=(*moment.commitments, new)) for moment, _ in pairs]
    calendar = replace(snapshot.calendar, moments=tuple(with_it), headroom=commitments.headroom)
    trial = replace(snapshot, calendar=calendar)
    coverages = {False: Coverage(trial), True: Coverage(trial, as_they_are=True)}
    return any(
        coverages[at_once].layout(after).shortfall > coverages[at_once].layout(before).shortfall
        for (before, at_once), after in zip(pairs, with_it, strict=True)
    )

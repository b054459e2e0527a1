"""Bring the terms of running leases up to date, before each cycle."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from typing import Any

from ..model.annotations import Terms
from .admission.lending import meets_maintenance
from .allocations import Allocation, leaders
from .calendar import Commitment
from .coverage import can_promise, coverage_of
from .quota import Person, over_limit
from .snapshot import Snapshot
from .uptake import uptake_of

MOST_PROMISES = 8  # in one go, as the commitments are laid out again after each


def revise_terms(
    snapshot: Snapshot, passed_over: Container[str], withheld: Sequence[Allocation], most: float
) -> tuple[dict[str, Terms], set[str]]:
    """Changes the snapshot, and returns the new terms by lease. Those `passed_over` stay borrowed.

    It breaks off once the `most` borrowed leases have been promised their GPUs, and only then also returns
    the leases that it has dealt with. The GPUs that are `withheld` for reservations stay where they are, so
    they cover nothing else.
    """
    changed: dict[str, Terms] = {}

    def revise(one: Allocation, **changes: Any) -> None:
        if (terms := replace(one.lease.terms, **changes)) != one.lease.terms:
            for member in one.members:
                snapshot.remove(member)
                member.lease = replace(member.lease, terms=terms)
                snapshot.add(member)
            changed[one.lease.id] = terms

    ours = [
        one for one in snapshot.allocations if (t := one.lease.terms).borrowed or t.reservation or t.granted
    ]
    ours = sorted(leaders(one for one in ours if not one.is_leaving(snapshot.now)), key=lambda one: one.began)

    # 1. What has outlasted its reservation or its grant becomes borrowed.
    for one in ours:
        if one.lease.terms.reservation and not snapshot.calendar.reservation(one.lease.terms.reservation):
            revise(one, borrowed="reservation", reservation=None)
    granted = [one for one in ours if one.lease.terms.granted and one.lease.terms.borrowed != "reservation"]
    over = _over_limit(granted, snapshot)
    for one in granted:
        if one in over or one.lease.terms.borrowed == "grant":
            revise(one, borrowed="grant" if one in over else "lent")

    # 2. Someone who came early to their reservation gets its GPUs, and is not turned out for it. Nor is
    # someone whose reservation is followed by another of theirs.
    for one in ours:
        for reservation in _open_to(one, snapshot):
            left = uptake_of(snapshot).unclaimed(reservation)
            has_room = reservation.covers(one.lease) and one.units * len(one.members) <= left
            if reservation.booking and has_room and can_promise(one, reservation, snapshot):
                revise(one, borrowed=None, reservation=reservation.booking.id, min_run_time=None)
                break

    # 3. The mark goes from what other capacity can cover, oldest first.
    for one in withheld:
        snapshot.add(one)
    dealt_with: set[str] = set()
    for one in ours:
        if not most:
            break
        dealt_with.add(one.lease.id)
        if one.lease.terms.borrowed == "lent" and one.lease.id not in passed_over:
            coverage = coverage_of(snapshot)
            is_covered = can_promise(one, uptake_of(snapshot).under(one), snapshot)
            if is_covered and not (
                any(map(coverage.may_be_needed_again, one.members)) or meets_maintenance(one, snapshot)
            ):
                revise(one, borrowed=None)
                most -= 1
    for one in withheld:
        snapshot.remove(one)
    return changed, set() if most else dealt_with


def _open_to(one: Allocation, snapshot: Snapshot) -> Iterable[Commitment]:
    """The reservations that a running lease could be moved to, if they are its owner's."""
    terms, reservations = one.lease.terms, snapshot.calendar.open
    if (own := snapshot.calendar.reservation(terms.reservation)) and own.booking and not terms.borrowed:
        return [each for each in reservations if each.booking and each.booking.start >= own.booking.end]
    return reservations if terms.borrowed in ("lent", "reservation") else ()


def _over_limit(granted: list[Allocation], snapshot: Snapshot) -> set[Allocation]:
    """Those that admission would now refuse, if they asked again in the same order."""
    over = set()
    with snapshot.simulate(member for one in granted for member in one.members):
        for one in granted:
            binding = snapshot.caps(Person(one.lease.owner, one.lease.groups))
            if over_limit(binding, one.lease.type, one.units * len(one.members)):
                over.add(one)
            else:
                snapshot.add_whole(one)
    return over

"""Keep GPUs free for reservations and maintenance, by allocations that stand in for those to come."""

from collections.abc import Sequence
from dataclasses import replace

from ...model.annotations import Lease, Owner, Terms
from ...model.calendar.records import Booking
from ...model.times import moment_text
from ..admission.decision import decide
from ..admission.fit import lacking
from ..allocations import Allocation
from ..calendar import DRAIN, Commitment, clearing_time, closing_time
from ..coverage import coverage_of
from ..deadlines import MAINTENANCE
from ..request import Assignment
from ..snapshot import Snapshot
from ..uptake import uptake_of
from .preemption import Preemptions


def drain(booking: Booking, snapshot: Snapshot, preemptions: Preemptions) -> None:
    """Maintenance takes every GPU of its node, whatever was promised."""
    cause = f"its node is down for maintenance from {moment_text(booking.start)}"
    for one in snapshot.allocations.by("node", booking.node):
        if one.lease.id and not one.is_going(snapshot.now, booking.start):
            preemptions.warn(one, clearing_time(booking, snapshot.policy), MAINTENANCE, cause)
    node = snapshot.inventory.nodes.get(booking.node or "")
    if node and snapshot.now >= min(booking.start - DRAIN, closing_time(booking, snapshot.policy)):
        for offer in node.offers:
            lease = Lease("", Owner("", ""), offer.type.cards * offer.units, offer.type, terms=Terms("lent"))
            snapshot.add(Allocation(lease, node.name, {offer.type.resource: offer.units}, withheld=booking))


class Withholding:
    """Keeps one reservation's unclaimed GPUs free, and clears those that are not."""

    def __init__(self, reservation: Commitment, snapshot: Snapshot, preemptions: Preemptions) -> None:
        self._reservation, self._snapshot, self._preemptions = reservation, snapshot, preemptions
        self._left = int(uptake_of(snapshot).unclaimed(reservation))

    def withhold(self, earlier: Sequence[Allocation], is_new_calendar: bool) -> None:
        """It stays where it was in the cycle before, or work would be let in only to be turned out."""
        if (request := self._reservation.stand_in) is None:
            return
        ours = [one for one in earlier if one.withheld == self._reservation.booking]
        ours = list(self._still_suitable(ours)) if is_new_calendar else ours
        being_cleared = [one for one in ours if not self._take_if_free(one)]
        self._take_free_gpus()
        for one in being_cleared:
            if one.units <= self._left and self._preemptions.keep(one, replace(request, count=one.units)):
                self._take(one)
        for size in dict.fromkeys([request.count, 1]):
            while self._left > 0 and (
                found := self._preemptions.make_room(replace(request, count=min(size, self._left)))
            ):
                self._take(found.allocation)

    def _still_suitable(self, earlier: Sequence[Allocation]) -> Sequence[Allocation]:
        """None of them if, under the new calendar, they are in the way of another commitment."""
        snapshot, slots = self._snapshot, self._reservation.slots
        earlier = [one for one in earlier if (one.node, one.lease.type.resource) in slots]
        if not earlier:
            return ()
        without, left = coverage_of(snapshot).missing(), self._left
        with snapshot.simulate():
            # Those whose GPUs members have taken since are not needed again.
            for one in sorted(earlier, key=lambda one: not self._is_free(one)):
                if one.units <= self._left:
                    self._take(one)
            with_them = coverage_of(snapshot).missing()
        self._left = left
        return earlier if all(new <= old for new, old in zip(with_them, without, strict=True)) else ()

    def _take_free_gpus(self) -> None:
        snapshot, request = self._snapshot, self._reservation.stand_in
        while request and self._left > 0:
            request = replace(request, count=min(request.count, self._left))
            answer = decide(request, snapshot)
            if not (isinstance(answer, Assignment) and answer.terms.reservation):
                return
            new = Allocation.of(request, answer, snapshot.now)
            # One check serves for all that fit beside it.
            node = snapshot.inventory.nodes.get(new.node or "")
            units = min(self._left, snapshot.free_on(node)[new.lease.type.resource]) if node else 0
            together = replace(new, needs={new.lease.type.resource: units})
            more = units > new.units and coverage_of(snapshot).can_promise(together, self._reservation)
            self._take(new)
            while more and self._take_if_free(new):
                pass

    def _is_free(self, one: Allocation) -> bool:
        node = self._snapshot.inventory.nodes.get(one.node or "")
        return bool(node and not lacking(one.needs, self._snapshot.free_on(node)))

    def _take_if_free(self, one: Allocation) -> bool:
        if is_taken := one.units <= self._left and self._is_free(one):
            self._take(one)
        return is_taken

    def _take(self, one: Allocation) -> None:
        booking = self._reservation.booking
        is_as_before = one.withheld is booking  # in the last cycle
        self._snapshot.add(one if is_as_before else replace(one, withheld=booking, ends=None))
        self._left -= one.units

"""How much of each guarantee and open reservation its members have taken up."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter

from ..model.devices.gpu_types import GpuType
from .allocations import Allocation
from .calendar import Commitment
from .layouts import Amount
from .request import Request
from .snapshot import Snapshot


def uptake_of(snapshot: Snapshot) -> "Uptake":
    """It is worked out again only when a lease comes or goes that could count towards a commitment."""
    if (found := snapshot.derived_from_members.get("uptake")) is None:
        found = snapshot.derived_from_members["uptake"] = Uptake(snapshot.weakly)
    return found


def _turn(one: Allocation) -> tuple[bool, float]:
    return bool(one.lease.terms.borrowed), one.began


class Uptake:
    """Promised leases count first, and then the oldest."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._calendar = snapshot, snapshot.calendar
        self._under: dict[Allocation, Commitment] = {}
        self.within: set[Allocation] = set()  # those that their commitment covers wholly
        self.used: dict[Commitment, Amount] = defaultdict(int)
        self._used_up_by: dict[Commitment, Allocation] = {}
        # The groups that have some of a guarantee left. The leases of others count towards none.
        groups = {one.name for one in self._calendar.guarantees}
        ours = [
            one
            for one in (snapshot.allocations if self._calendar.claimable else ())
            if one.lease.terms.reservation or not groups.isdisjoint(one.lease.groups)
        ]
        ours.sort(key=attrgetter("began"))
        promised = [one for one in ours if not one.lease.terms.borrowed]
        for one in (*promised, *(one for one in ours if one.lease.terms.borrowed == "lent")):
            is_member = one.lease.terms.reservation or not groups.isdisjoint(one.lease.groups)
            if is_member and (commitment := self._counts_towards(one)):
                self._under[one] = commitment
                self.used[commitment] += commitment.size(one.lease.type, one.units)
                if self.used[commitment] <= commitment.amount:
                    self.within.add(one)
                if self.used[commitment] >= commitment.amount:
                    self._used_up_by[commitment] = one
                    groups = {each.name for each in self._with_room(self._calendar.guarantees)}
        self._open = self._with_room(self._calendar.claimable)

    def leaves_out(self, one: Allocation) -> bool:
        """Whether it comes too late to count towards anything, so that it may come or go unnoticed."""
        return not one.lease.terms.reservation and all(
            (last := self._used_up_by.get(each)) and _turn(last) < _turn(one)
            for each in self._calendar.guarantees_for(one.lease)
        )

    def _with_room(self, commitments: Iterable[Commitment]) -> list[Commitment]:
        return [one for one in commitments if self.used[one] < one.amount]

    def _counts_towards(self, one: Allocation) -> Commitment | None:
        terms = one.lease.terms
        if one.withheld or one.is_leaving(self._snapshot.now):
            return None
        if terms.reservation:
            return self._calendar.reservation(terms.reservation)
        found = None
        for each in self._calendar.guarantees_for(one.lease):
            if (left := each.amount - self.used[each]) > 0:
                # For a member of two groups, it is the one within which they could ask.
                if each.size(one.lease.type, one.units) <= left:
                    return each
                found = found or each
        return found

    def under(self, one: Allocation) -> Commitment | None:
        """What it counts towards, or is withheld for."""
        return (
            self._calendar.reservation(one.lease.terms.reservation) if one.withheld else self._under.get(one)
        )

    def unclaimed(self, reservation: Commitment) -> Amount:
        """The part that is neither used nor withheld."""
        withheld = self._snapshot.allocations.by("withheld", True)
        kept = sum([one.units for one in withheld if self.under(one) is reservation])
        return reservation.amount - self.used[reservation] - kept

    def claims(self, request: Request) -> Iterator[tuple[Commitment, GpuType]]:
        """The commitments that have room for all of a request, each with the GPU types that it is for."""
        person = request.person
        for one in () if request.preemptible else self._open:
            left = one.amount - self.used[one]
            if person.stands_in:
                left = self.unclaimed(one) if one.stand_in and one.stand_in.person is person else 0
            elif not one.is_for(person.owner.user, person.groups, request.profile.slug):
                continue
            yield from ((one, gpu) for gpu in one.types if one.size(gpu, request.total) <= left)

    def claim(self, request: Request, gpu: GpuType) -> Commitment | None:
        return next((one for one, its in self.claims(request) if its == gpu), None)

"""Whether the GPUs that are promised to nobody else can cover every guarantee and reservation.

Commitments are laid out on nodes, for now and for each later moment at which more of them apply. A lease
that leaves room for all of them can be promised. Any other is borrowed.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from ..model.devices.gpu_types import GpuType
from .calendar import Commitment, Moment, Slot, lead_time
from .request import Request
from .snapshot import Allocation, Snapshot

Amount = Fraction | int


class Layout(NamedTuple):
    """The outcome of laying out one moment's commitments."""

    missing: Mapping[Commitment, Amount]
    split: Amount  # how far they are from having their largest requests on single nodes
    spare: Mapping[Slot, int]

    @property
    def shortfall(self) -> tuple[Amount, Amount]:
        return sum(self.missing.values()), self.split


class _Tenancy(NamedTuple):
    """GPUs that cannot be taken back before a certain time."""

    slot: Slot
    units: int
    until: float
    under: Commitment | None


class _Filled(NamedTuple):
    taken: Mapping[Slot, int]
    missing: Amount
    split: Amount


def coverage_of(snapshot: Snapshot) -> "Coverage":
    """It is worked out once for each state of the snapshot."""
    if not isinstance(found := snapshot.derived.get("coverage"), Coverage):
        found = snapshot.derived["coverage"] = Coverage(snapshot)
    return found


def promised_until(one: Allocation, snapshot: Snapshot) -> float:
    """From when its GPUs can be counted on by others, if it is not borrowed."""
    reservation = snapshot.calendar.reservation(one.lease.terms.reservation)
    ends = one.ends + lead_time(snapshot.policy) if one.ends else math.inf
    return min(ends, reservation.booking.end if reservation and reservation.booking else math.inf)


def can_promise(one: Allocation, under: Commitment | None, snapshot: Snapshot) -> bool:
    """As `Coverage.can_promise`, for a whole lease: each node is weighed with those before it promised."""
    if not one.gang:
        return coverage_of(snapshot).can_promise(one, under)
    with snapshot.simulate():
        for member in one.gang:
            if not coverage_of(snapshot).can_promise(member, under):
                return False
            promise(member, under, snapshot)
    return True


def promise(one: Allocation, under: Commitment | None, snapshot: Snapshot) -> None:
    """Count a new or borrowed allocation as promised."""
    if one in snapshot.allocations.by("node", one.node):
        snapshot.remove(one)
    reservation = under.booking.id if under and under.booking else None
    terms = replace(one.lease.terms, borrowed=None, reservation=reservation)
    snapshot.add(replace(one, lease=replace(one.lease, terms=terms)))


class Coverage:
    """Answers for one state of a snapshot. With `as_they_are`, borrowed GPUs count as taken as well."""

    def __init__(self, snapshot: Snapshot, as_they_are: bool = False) -> None:
        self._snapshot, self._calendar, self._as_they_are = snapshot, snapshot.calendar, as_they_are
        self._known = {} if as_they_are else snapshot.derived_from_promises
        self._layouts: dict[Moment, Layout] = self._known.setdefault("layouts", {})
        self._verdicts: dict[object, bool] = self._known.setdefault("verdicts", {})
        self.under: dict[Allocation, Commitment] = {}  # what each counts towards
        self.within: set[Allocation] = set()  # those that it covers wholly
        self.used: dict[Commitment, Amount] = defaultdict(int)
        self.withheld: dict[Commitment, Amount] = defaultdict(int)
        groups = {one.name for one in self._calendar.guarantees}
        everyone = snapshot.allocations if self._calendar.claimable else ()
        ours = (
            one for one in everyone if one.lease.terms.reservation or not groups.isdisjoint(one.lease.groups)
        )
        for one in sorted(ours, key=lambda one: (bool(one.lease.terms.borrowed), one.began)):
            if commitment := self._counts_towards(one):
                self.under[one] = commitment
                totals = self.withheld if one.withheld else self.used
                totals[commitment] += commitment.size(one.lease.type, one.units)
                if totals[commitment] <= commitment.amount:
                    self.within.add(one)

    def _counts_towards(self, one: Allocation) -> Commitment | None:
        terms = one.lease.terms
        if one.is_leaving(self._snapshot.now) or terms.borrowed not in (None, "lent"):
            return None
        if terms.reservation or one.withheld:
            return self._calendar.reservation(terms.reservation)
        left = {each: each.amount - self.used[each] for each in self._calendar.guarantees}
        with_room = (each for each in left if left[each] > 0 and each.covers(one.lease))
        # For a member of two groups, it is the one within which they could ask.
        return min(
            with_room, key=lambda each: each.size(one.lease.type, one.units) > left[each], default=None
        )

    def unclaimed(self, commitment: Commitment) -> Amount:
        return commitment.amount - self.used[commitment] - self.withheld[commitment]

    def claims(self, request: Request) -> Iterator[tuple[Commitment, GpuType]]:
        """The commitments that have room for all of a request, each with the GPU types that it is for."""
        person = request.person
        for one in () if request.preemptible else self._calendar.claimable:
            if person.stands_in:
                left = self.unclaimed(one) if one.stand_in and one.stand_in.person is person else 0
            elif one.is_for(person.owner.user, person.groups, request.profile.slug):
                left = one.amount - self.used[one]
            else:
                continue
            yield from ((one, gpu) for gpu in one.types if one.size(gpu, request.total) <= left)

    def claim(self, request: Request, gpu: GpuType) -> Commitment | None:
        return next((one for one, its in self.claims(request) if its == gpu), None)

    def can_promise(self, one: Allocation, under: Commitment | None) -> bool:
        """Whether no commitment is worse off if this new or borrowed allocation is promised its GPUs."""
        return all(
            self._leaves_room(moment, new)
            for new in self._tenancies_of(one, under)
            if new.slot in self._calendar.slots
            for moment in self._calendar.moments
            if moment.at < new.until
        )

    def _leaves_room(self, moment: Moment, new: _Tenancy) -> bool:
        slot = new.slot
        if slot[0] in self._calendar.divisible:  # the short cuts below weigh each slot by itself
            return self._lay_out(moment, new).shortfall <= self.layout(moment).shortfall
        others = (one for one in moment.commitments if one is not new.under)
        if slot[0] in moment.out_of_service or not any(slot in one.slots for one in others):
            return True
        # Slots that are alike get the same answer, so a large cluster has few questions to ask.
        wanted_by = tuple((one.slots.get(slot), one.most.get(slot)) for one in moment.commitments)
        there = frozenset(self._promised_on(slot, moment).items())
        key = moment, wanted_by, self._capacity(slot), there, new.units, new.under
        if key not in self._verdicts:
            self._verdicts[key] = (
                self._last_layout_holds(moment, new)
                or self.layout(moment).spare.get(slot, 0) >= new.units
                or self._lay_out(moment, new).shortfall <= self.layout(moment).shortfall
            )
        return self._verdicts[key]

    def may_be_needed_again(self, one: Allocation) -> bool:
        """Whether its GPUs are out of order while some are missing, and so only seem to be of no use."""
        node, resource = self._snapshot.inventory.nodes.get(one.node or ""), one.lease.type.resource
        in_order = (
            node
            and (node.name, resource) in self._calendar.slots
            and self._snapshot.inventory.free_on(node, {}).get(resource, 0) >= 0
        )
        return not in_order and any(any(self.layout(moment).shortfall) for moment in self._calendar.moments)

    def layout(self, moment: Moment) -> Layout:
        if moment not in self._layouts:
            self._layouts[moment] = (
                Layout({}, 0, {}) if self._last_layout_holds(moment) else self._lay_out(moment)
            )
        return self._layouts[moment]

    def _last_layout_holds(self, moment: Moment, new: _Tenancy | None = None) -> bool:
        """Whether the last layout that covered everything still fits. Only its own nodes are looked at."""
        if (last := self._calendar.layouts.get(moment)) is None:
            return False
        for slot, laid in last.items():
            promised = self._promised_on(slot, moment)
            if new and new.slot == slot:
                promised[new.under] += new.units
            if (promised | laid).total() > self._capacity(slot):
                return False
        return True

    def _promised_on(self, slot: Slot, moment: Moment) -> "Counter[Commitment | None]":
        promised, at = Counter[Commitment | None](), max(moment.at, self._snapshot.now)
        for one in self._snapshot.allocations.by("node", slot[0]):
            if (
                one.lease.type.resource == slot[1]
                and self._is_promised(one)
                and promised_until(one, self._snapshot) > at
            ):
                promised[self.under.get(one)] += one.units
        return promised

    def _is_promised(self, one: Allocation) -> bool:
        return (self._as_they_are or not one.lease.terms.borrowed) and not one.is_leaving(self._snapshot.now)

    def missing(self) -> list[Amount]:
        """How many GPUs are lacking at each moment."""
        return [self.layout(moment).shortfall[0] for moment in self._calendar.moments]

    def release_times(self) -> set[float]:
        """When promised GPUs come free by themselves."""
        return {tenancy.until for tenancy in self._tenancies} - {math.inf}

    def _tenancies_of(self, one: Allocation, under: Commitment | None) -> Iterator[_Tenancy]:
        """Cards and their shares come out of one another. Within a commitment, its layout shows that."""
        node, resource, until = one.node or "", one.lease.type.resource, promised_until(one, self._snapshot)
        yield _Tenancy((node, resource), one.units, until, under)
        for gpu in () if under else self._calendar.divisible.get(node, ()):
            if gpu.resource != resource:
                yield _Tenancy((node, gpu.resource), one.units_of(gpu), until, None)

    @property
    def _tenancies(self) -> list[_Tenancy]:
        if "tenancies" not in self._known:
            promised = filter(self._is_promised, self._snapshot.allocations)
            self._known["tenancies"] = [
                each for one in promised for each in self._tenancies_of(one, self.under.get(one))
            ]
        return list(self._known["tenancies"])

    def _capacity(self, slot: Slot) -> int:
        snapshot, (name, resource) = self._snapshot, slot
        if name not in snapshot.inventory.nodes:
            return self._calendar.headroom.get(slot, 0)
        return snapshot.capacity(name, resource)

    def _lay_out(self, moment: Moment, *more: _Tenancy) -> Layout:
        slots = (slot for slot in self._calendar.slots if slot[0] not in moment.out_of_service)
        room = {slot: units for slot in slots if (units := self._capacity(slot)) > 0}
        own: dict[Commitment | None, Counter[Slot]] = defaultdict(Counter)
        at = max(moment.at, self._snapshot.now)
        for slot, units, until, under in (*self._tenancies, *more):
            if until > at and slot in room:
                own[under][slot] += min(units, max(0, room[slot]))
                room[slot] -= units
        choosiest = sorted(moment.commitments, key=lambda one: (len(one.slots), -one.block))
        spare = dict(room)
        results = [self._fill(one, one.block, spare, own[one]) for one in choosiest]
        split = sum(result.missing + result.split for result in results)
        if not (split or self._calendar.divisible):
            laid: dict[Slot, Counter[Commitment | None]] = defaultdict(Counter)
            for one, result in zip(choosiest, results, strict=True):
                for slot, units in result.taken.items():
                    laid[slot][one] = units
            self._calendar.layouts[moment] = laid
        elif any(result.missing for result in results):
            # Keeping blocks whole can waste room, so only single GPUs tell what is really missing.
            results = [self._fill(one, 1, room, own[one]) for one in choosiest]
            spare = {slot: min(units, spare[slot]) for slot, units in room.items()}
        missing = {
            one: result.missing for one, result in zip(choosiest, results, strict=True) if result.missing
        }
        return Layout(missing, split, spare)

    def _fill(self, one: Commitment, block: int, room: dict[Slot, int], own: Mapping[Slot, int]) -> _Filled:
        """As `_fill`, but the cards that it uses are also lost to their other sizes of share."""
        filled = _fill(one, block, room, own)
        for slot, units in filled.taken.items():
            for gpu in self._calendar.divisible.get(slot[0], ()):
                if (other := (slot[0], gpu.resource)) != slot and other in room:
                    room[other] -= math.ceil(units / one.slots[slot].per_card) * gpu.per_card
        return filled


def _fill(commitment: Commitment, block: int, room: dict[Slot, int], own: Mapping[Slot, int]) -> _Filled:
    """Take a commitment's GPUs out of `room`.

    What its members hold counts as part of it. Whole blocks are kept even then, since the members may
    stop their small servers in order to start a large one.
    """
    slots, left, split, taken = commitment.slots, commitment.amount, 0, Counter[Slot]()
    mine = {slot: units for slot, units in own.items() if slot in slots}
    usable = {
        slot: min(n, commitment.most.get(slot, n))
        for slot, free in room.items()
        if slot in slots and (n := max(0, free) + mine.get(slot, 0))
    }

    def wanted(slot: Slot) -> int:
        return min(block, math.ceil(left / commitment.size(slots[slot], 1)))

    def take(slot: Slot, units: int) -> None:
        nonlocal left
        left -= commitment.size(slots[slot], units)
        usable[slot] -= units
        taken[slot] += units
        room[slot] -= max(0, units - mine.get(slot, 0))
        if slot in mine:
            mine[slot] = max(0, mine[slot] - units)

    tightest = sorted(usable, key=lambda slot: (-mine.get(slot, 0), usable[slot], slot))
    # The third round places a last, smaller block on a node that was too small for the others.
    for available in (mine, usable, usable):
        for slot in tightest:
            if left <= 0:
                break
            while left > 0 and available.get(slot, 0) >= wanted(slot):
                take(slot, wanted(slot))
    for slot in sorted(usable, key=lambda slot: (-usable[slot], slot)) if left > 0 else ():
        if left > 0 and usable[slot]:
            units = min(usable[slot], wanted(slot))
            split = split or wanted(slot) - units
            take(slot, units)
    return _Filled(taken, max(0, left), split)

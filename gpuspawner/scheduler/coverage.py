"""Whether the GPUs that are promised to nobody else can cover every guarantee and reservation.

Commitments are laid out on nodes, for now and for each later moment at which more of them apply. A lease
that leaves room for all of them can be promised. Any other is borrowed.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ..model.devices.gpu_types import GpuType
from .calendar import Commitment, Laid, Moment, Slot, lead_time
from .layouts import Amount, Ground, Layout, Tenancy
from .request import Request
from .snapshot import Allocation, Snapshot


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
        self._grounds: dict[object, Ground] = self._known.setdefault("grounds", {})
        self._fits_from: dict[tuple[Slot, Laid], float] = self._known.setdefault("fits from", {})
        self._on_slot: dict[Slot, list[tuple[float, Commitment | None, int]]]
        self._on_slot = self._known.setdefault("on slot", {})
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
        found = None
        for each in self._calendar.guarantees:
            if each.name in one.lease.groups and (left := each.amount - self.used[each]) > 0:
                # For a member of two groups, it is the one within which they could ask.
                if each.covers(one.lease) and each.size(one.lease.type, one.units) <= left:
                    return each
                found = found or (each if each.covers(one.lease) else None)
        return found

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
            self._leaves_room_always(new)
            for new in self._tenancies_of(one, under)
            if new.slot in self._calendar.slots
        )

    def _leaves_room_always(self, new: Tenancy) -> bool:
        demands = None
        for moment in (one for one in self._calendar.moments if one.at < new.until):
            # Laying one moment out again may be all that it takes.
            tried, demands = demands, self._calendar.layouts.demands
            if demands is not tried and self._all_layouts_hold(new):
                return True
            if not self._leaves_room(moment, new):
                return False
        return True

    def _leaves_room(self, moment: Moment, new: Tenancy) -> bool:
        slot = new.slot
        if slot[0] in self._calendar.divisible:  # the short cuts below weigh each slot by itself
            return self._lay_out(moment, new).shortfall <= self.layout(moment).shortfall
        others = (one for one in moment.commitments if one is not new.under)
        if slot[0] in moment.out_of_service or not any(slot in one.slots for one in others):
            return True
        # Slots that are alike get the same answer, so a large cluster has few questions to ask.
        wanted_by = tuple([(one.slots.get(slot), one.most.get(slot)) for one in moment.commitments])
        there = frozenset(self._promised_on(slot, moment.at).items())
        key = moment, wanted_by, self._capacity(slot), there, new.units, new.under
        if (verdict := self._verdicts.get(key)) is None:
            verdict = self._verdicts[key] = (
                self._last_layout_holds(moment, new)
                or self.layout(moment).spare.get(slot, 0) >= new.units
                or self._lay_out(moment, new).shortfall <= self.layout(moment).shortfall
            )
        return verdict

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

    def _last_layout_holds(self, moment: Moment, new: Tenancy | None = None) -> bool:
        """Whether the last layout that covered everything still fits. Only its own nodes are looked at."""
        if (last := self._calendar.layouts.get(moment)) is None:
            return False
        if new and new.slot in last and not self._has_room(new.slot, last[new.slot], moment.at, new):
            return False
        return all(self._fits(slot, laid, moment.at) for slot, laid in last.items())

    def _all_layouts_hold(self, new: Tenancy) -> bool:
        """A quick test of every moment at once."""
        if (demands := self._calendar.layouts.demands) is None:
            return False
        if not all(self._has_room(new.slot, *each, new) for each in demands.get(new.slot, {}).items()):
            return False
        if self._known.get("demands") is not demands:
            fit = all(self._fits(slot, *each) for slot, found in demands.items() for each in found.items())
            self._known |= {"demands": demands, "demands fit": fit}
        return bool(self._known["demands fit"])

    def _fits(self, slot: Slot, laid: Laid, at: float) -> bool:
        """What fits at one time fits later too, since promised leases only ever end."""
        if self._fits_from.get((slot, laid), math.inf) > at:
            if not self._has_room(slot, laid, at):
                return False
            self._fits_from[slot, laid] = at
        return True

    def _has_room(self, slot: Slot, laid: Laid, at: float, new: Tenancy | None = None) -> bool:
        """Whether it fits on the slot, beside what is promised there."""
        promised = self._promised_on(slot, at)
        if new:
            promised[new.under] = promised.get(new.under, 0) + new.units
        more = sum([max(0, units - promised.get(one, 0)) if one else units for one, units in laid])
        return sum(promised.values()) + more <= self._capacity(slot)

    def _promised_on(self, slot: Slot, at: float) -> dict[Commitment | None, int]:
        if (here := self._on_slot.get(slot)) is None:
            here = self._on_slot[slot] = [
                (promised_until(one, self._snapshot), self.under.get(one), one.units)
                for one in self._snapshot.allocations.by("node", slot[0])
                if one.lease.type.resource == slot[1] and self._is_promised(one)
            ]
        promised, at = dict[Commitment | None, int](), max(at, self._snapshot.now)
        for until, under, units in here:
            if until > at:
                promised[under] = promised.get(under, 0) + units
        return promised

    def _is_promised(self, one: Allocation) -> bool:
        return (self._as_they_are or not one.lease.terms.borrowed) and not one.is_leaving(self._snapshot.now)

    def missing(self) -> list[Amount]:
        """How many GPUs are lacking at each moment."""
        return [self.layout(moment).shortfall[0] for moment in self._calendar.moments]

    def release_times(self) -> set[float]:
        """When promised GPUs come free by themselves."""
        return {tenancy.until for tenancy in self._tenancies} - {math.inf}

    def _tenancies_of(self, one: Allocation, under: Commitment | None) -> Iterator[Tenancy]:
        """Cards and their shares come out of one another. Within a commitment, its layout shows that."""
        node, resource, until = one.node or "", one.lease.type.resource, promised_until(one, self._snapshot)
        yield Tenancy((node, resource), one.units, until, under)
        for gpu in () if under else self._calendar.divisible.get(node, ()):
            if gpu.resource != resource:
                yield Tenancy((node, gpu.resource), one.units_of(gpu), until, None)

    @property
    def _tenancies(self) -> list[Tenancy]:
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

    def _ground(self, moment: Moment, few: bool) -> Ground:
        """Moments share one unless a promised lease ends, or maintenance begins or ends, between them."""
        if "ends" not in self._known:
            self._known["ends"] = sorted(self.release_times())
        at, closed = max(moment.at, self._snapshot.now), moment.out_of_service
        key = bisect_right(self._known["ends"], at), closed, few
        if key not in self._grounds:
            room = self._capacities(few)
            room = {slot: units for slot, units in room.items() if slot[0] not in closed} if closed else room
            lasting = (one for one in self._tenancies if one.until > at)
            self._grounds[key] = Ground(room, lasting, self._calendar.divisible)
        return self._grounds[key]

    def _capacities(self, few: bool) -> dict[Slot, int]:
        calendar = self._calendar
        known, key = self._snapshot.derived_from_nodes, (calendar, self._snapshot.inventory.changes, few)
        if key not in known:
            slots = calendar.few_slots if few else calendar.slots_in_order
            known[key] = {slot: units for slot in slots if (units := self._capacity(slot)) > 0}
        return known[key]

    def _lay_out(self, moment: Moment, new: Tenancy | None = None) -> Layout:
        lasts = new and new.until > max(moment.at, self._snapshot.now)
        # If a large cluster had room before, a corner of it usually has, which proves that the whole has.
        is_likely = self._calendar.few_slots and self._calendar.layouts.get(moment)
        for few in (True, False) if is_likely else (False,):
            layout = self._ground(moment, few).lay_out(moment.commitments, new if lasts else None)
            if not layout.split:
                break
        if not (layout.split or self._calendar.divisible):
            self._calendar.layouts.put(moment, layout.taken)
        return layout

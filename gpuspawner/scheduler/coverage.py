"""Whether the GPUs that are promised to nobody else can cover every guarantee and reservation.

Commitments are laid out on nodes, for now and for each later moment at which more of them apply. A lease
that leaves room for all of them can be promised. Any other is borrowed.
"""

import math
from bisect import bisect_right
from dataclasses import replace
from functools import cached_property

from .allocations import Allocation
from .calendar import Commitment, Laid, Moment, Slot, lead_time
from .layouts import Amount, Ground, Layout, Tenancy
from .snapshot import Snapshot
from .uptake import uptake_of


def coverage_of(snapshot: Snapshot) -> "Coverage":
    """It is worked out again only when a promised lease comes or goes."""
    if not isinstance(found := snapshot.derived_from_promises.get("coverage"), Coverage):
        found = snapshot.derived_from_promises["coverage"] = Coverage(snapshot.weakly)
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
        self._layouts: dict[Moment, Layout] = {}
        self._verdicts: dict[object, bool] = {}
        self._grounds: dict[object, Ground] = {}
        self._fits_from: dict[tuple[Slot, Laid], float] = {}
        self._on_slot: dict[Slot, list[tuple[float, Commitment | None, int]]] = {}
        self._demands_fit: tuple[object, bool] = None, False

    def can_promise(self, one: Allocation, under: Commitment | None) -> bool:
        """Whether no commitment is worse off if this new or borrowed allocation is promised its GPUs."""
        return all(
            self._leaves_room_always(new)
            for new in self._tenancies_of(one, under)
            if new.slot in self._calendar.slots
        )

    def _leaves_room_always(self, new: Tenancy) -> bool:
        if self._all_layouts_hold(new):
            return True
        demands = self._calendar.layouts.demands
        for moment in (one for one in self._distinct_moments if one.at < new.until):
            # Laying one moment out again may be all that it takes.
            tried, demands = demands, self._calendar.layouts.demands
            if demands is not tried and self._all_layouts_hold(new):
                return True
            if not self._leaves_room(moment, new):
                return False
        return True

    @cached_property
    def _distinct_moments(self) -> list[Moment]:
        """Less those that ask the same as an earlier one, while the same leases run."""
        found: dict[object, Moment] = {}
        for moment in self._calendar.moments:
            found.setdefault((self._calendar.layouts.first_alike(moment), self._ended_by(moment)), moment)
        return list(found.values())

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
            and not node.on_withdrawn_cards(one.needs)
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
        """Whether a layout that lately covered everything still fits. Only its own nodes are looked at."""
        return any(
            all(self._fits(slot, laid, moment.at) for slot, laid in last.items())
            for last in self._calendar.layouts.get(moment)
            if not (new and new.slot in last) or self._has_room(new.slot, last[new.slot], moment.at, new)
        )

    def _all_layouts_hold(self, new: Tenancy) -> bool:
        """A quick test of every moment at once."""
        if (demands := self._calendar.layouts.demands) is None:
            return False
        if not all(self._has_room(new.slot, *each, new) for each in demands.get(new.slot, {}).items()):
            return False
        if self._demands_fit[0] is not demands:
            fit = all(self._fits(slot, *each) for slot, found in demands.items() for each in found.items())
            self._demands_fit = demands, fit
        return self._demands_fit[1]

    def _fits(self, slot: Slot, laid: Laid, at: float) -> bool:
        """What fits at one time fits later too, since promised leases only ever end."""
        if self._fits_from.get((slot, laid), math.inf) > at:
            if not self._has_room(slot, laid, at):
                return False
            self._fits_from[slot, laid] = at
        return True

    def _has_room(self, slot: Slot, laid: Laid, at: float, new: Tenancy | None = None) -> bool:
        """Whether it fits on the slot, beside what is promised there."""
        node = self._snapshot.inventory.nodes.get(slot[0])
        if node and not node.cards:  # usually it fits in what is simply free
            wanted = sum([units for _, units in laid]) + (new.units if new else 0)
            if wanted <= self._snapshot.free_units(node, slot[1]):
                return True
        promised = self._promised_on(slot, at)
        if new:
            promised[new.under] = promised.get(new.under, 0) + new.units
        more = sum([max(0, units - promised.get(one, 0)) if one else units for one, units in laid])
        return sum(promised.values()) + more <= self._capacity(slot)

    def _promised_on(self, slot: Slot, at: float) -> dict[Commitment | None, int]:
        if (here := self._on_slot.get(slot)) is None:
            here = self._on_slot[slot] = [
                (promised_until(one, self._snapshot), uptake_of(self._snapshot).under(one), one.units)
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

    @cached_property
    def release_times(self) -> list[float]:
        """When promised GPUs come free by themselves, in order."""
        return sorted({tenancy.until for tenancy in self._tenancies} - {math.inf})

    def _tenancies_of(self, one: Allocation, under: Commitment | None) -> list[Tenancy]:
        """Cards and their shares come out of one another. Within a commitment, its layout shows that."""
        node, resource, until = one.node or "", one.lease.type.resource, promised_until(one, self._snapshot)
        found = [Tenancy((node, resource), one.units, until, under)]
        for gpu in () if under else self._calendar.divisible.get(node, ()):
            if gpu.resource != resource:
                found.append(Tenancy((node, gpu.resource), one.units_of(gpu), until, None))
        return found

    @cached_property
    def _tenancies(self) -> list[Tenancy]:
        """Most last for ever and count towards nothing, so those are summed for each slot."""
        uptake, divisible = uptake_of(self._snapshot), self._calendar.divisible
        found, plain = list[Tenancy](), dict[Slot, int]()
        for one in filter(self._is_promised, self._snapshot.allocations):
            lease, under = one.lease, uptake.under(one)
            if under or one.ends or lease.terms.reservation or one.node in divisible:
                found += self._tenancies_of(one, under)
            else:
                slot = one.node or "", lease.type.resource
                plain[slot] = plain.get(slot, 0) + one.needs.get(slot[1], 0)
        return found + [Tenancy(slot, units, math.inf, None) for slot, units in plain.items()]

    def _capacity(self, slot: Slot) -> int:
        snapshot, (name, resource) = self._snapshot, slot
        if name not in snapshot.inventory.nodes:
            return self._calendar.headroom.get(slot, 0)
        return snapshot.capacity(name, resource)

    def _ended_by(self, moment: Moment) -> int:
        """How many of the `release_times` have passed."""
        return bisect_right(self.release_times, max(moment.at, self._snapshot.now))

    def _ground(self, moment: Moment, few: bool) -> Ground:
        """Moments share one unless a promised lease ends, or maintenance begins or ends, between them."""
        at, closed = max(moment.at, self._snapshot.now), moment.out_of_service
        key = self._ended_by(moment), closed, few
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

"""Lay guarantees and reservations out on the GPUs that promised leases leave."""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import filterfalse, islice
from typing import NamedTuple

from ..model.devices.gpu_types import GpuType
from .calendar import Commitment, Slot

Amount = Fraction | int


class Tenancy(NamedTuple):
    """GPUs that cannot be taken back before a certain time."""

    slot: Slot
    units: int
    until: float
    under: Commitment | None


class Layout(NamedTuple):
    """The outcome of laying out one moment's commitments."""

    missing: Mapping[Commitment, Amount]
    split: Amount  # how far they are from having their largest requests on single nodes
    spare: Mapping[Slot, int]
    taken: Sequence[tuple[Commitment, Mapping[Slot, int]]] = ()

    @property
    def shortfall(self) -> tuple[Amount, Amount]:
        return sum(self.missing.values()), self.split


class _Filled(NamedTuple):
    taken: Mapping[Slot, int]
    missing: Amount
    split: Amount


@dataclass(eq=False, slots=True)
class _Step:
    """One commitment's part of a layout."""

    filled: _Filled
    used: dict[Slot, int]  # the room that it takes from the others


class _Spare(Mapping[Slot, int]):
    """The room that is left by each of several layouts. Few slots are ever asked about."""

    def __init__(self, room: Mapping[Slot, int], new: Tenancy | None, *layouts: Sequence[_Step]) -> None:
        self._room, self._new, self._layouts = room, new, layouts

    def __getitem__(self, slot: Slot) -> int:
        used = max(sum([step.used.get(slot, 0) for step in steps]) for steps in self._layouts)
        return self._room[slot] - used - (self._new.units if self._new and self._new.slot == slot else 0)

    def __iter__(self) -> Iterator[Slot]:
        return iter(self._room)

    def __len__(self) -> int:
        return len(self._room)


class Ground:
    """The GPUs that are left at one time.

    Moments differ in little but their reservations, and those are often alike. So layouts share a step
    wherever its commitment has the same shape, and the same has been taken from its slots before.
    """

    def __init__(
        self,
        capacities: Mapping[Slot, int],
        tenancies: Iterable[Tenancy],
        divisible: Mapping[str, Collection[GpuType]],
    ) -> None:
        """`capacities` are in the order of their slots."""
        self._room, self._divisible = dict(capacities), divisible
        self._own: dict[Commitment | None, dict[Slot, int]] = defaultdict(dict)
        for slot, units, _, under in tenancies:
            if slot in self._room:
                own = self._own[under]
                own[slot] = own.get(slot, 0) + min(units, max(0, self._room[slot]))
                self._room[slot] -= units
        self._steps: dict[Hashable, _Step] = {}
        self._by_size: dict[Hashable, dict[int, list[Slot]]] = {}

    def lay_out(self, commitments: Iterable[Commitment], new: Tenancy | None = None) -> Layout:
        choosiest = sorted(commitments, key=lambda one: (len(one.slots), -one.block))
        new = new if new and new.slot in self._room else None
        steps = in_blocks = self._fill_all(choosiest, new, singly=False)
        if not (split := sum([step.filled.missing + step.filled.split for step in steps])):
            taken = [(one, step.filled.taken) for one, step in zip(choosiest, steps, strict=True)]
            return Layout({}, 0, _Spare(self._room, new, steps), taken)
        if any(step.filled.missing for step in steps):
            # Keeping blocks whole can waste room, so only single GPUs tell what is really missing.
            steps = self._fill_all(choosiest, new, singly=True)
        pairs = zip(choosiest, steps, strict=True)
        missing = {one: step.filled.missing for one, step in pairs if step.filled.missing}
        return Layout(missing, split, _Spare(self._room, new, in_blocks, steps))

    def _fill_all(self, commitments: Sequence[Commitment], new: Tenancy | None, singly: bool) -> list[_Step]:
        steps: list[_Step] = []
        for one in commitments:
            slots, block = one.slots.keys(), 1 if singly else one.block
            before = tuple([step for step in steps if not slots.isdisjoint(step.used)])
            near = new if new and new.slot in slots else None
            is_its_own = bool(near and near.under is one)
            shape = one if is_its_own or one in self._own else one.shape
            key = shape, block, before, near and (near.slot, near.units, is_its_own)
            if (step := self._steps.get(key)) is None:
                step = self._steps[key] = self._fill(one, block, before, near)
            steps.append(step)
        return steps

    def _fill(self, one: Commitment, block: int, before: Iterable[_Step], new: Tenancy | None) -> _Step:
        slots, ground = one.slots, self._room
        own = {slot: units for slot, units in self._own.get(one, {}).items() if slot in slots}
        if new and new.under is one:
            own[new.slot] = own.get(new.slot, 0) + min(new.units, max(0, ground[new.slot]))
        room = {slot: ground[slot] for slot in own}
        for taken in (*(step.used for step in before), {new.slot: new.units} if new else {}):
            for slot, units in taken.items():
                if slot in slots:
                    room[slot] = room.get(slot, ground[slot]) - units
        room |= {slot: ground[slot] for slot in self._shortlist(one, block, room)}
        filled = fill(one, block, left := dict(room), own)
        used = {slot: units for slot in filled.taken if (units := room[slot] - left[slot])}
        # The cards that it uses are also lost to their other sizes of share.
        for slot, units in filled.taken.items() if self._divisible else ():
            for gpu in self._divisible.get(slot[0], ()):
                if (other := (slot[0], gpu.resource)) != slot and other in ground:
                    used[other] = used.get(other, 0) + math.ceil(units / slots[slot].per_card) * gpu.per_card
        return _Step(filled, used)

    def _shortlist(self, one: Commitment, block: int, but: Collection[Slot]) -> Iterator[Slot]:
        """Slots with equal room are used in order, so only the first few of each size can matter."""
        if (by_size := self._by_size.get(one.place)) is None:
            by_size = self._by_size[one.place] = defaultdict(list)
            for slot, free in self._room.items():
                if free > 0 and slot in one.slots:
                    by_size[min(free, one.most.get(slot, free))].append(slot)
        units = one.amount / min((one.size(gpu, 1) for gpu in one.types), default=1)
        for size in filter(None, sorted(by_size)):
            in_blocks = size - size % block
            enough = math.ceil(units / (in_blocks or size)) + 1
            yield from (found := list(islice(filterfalse(but.__contains__, by_size[size]), enough)))
            if in_blocks and len(found) == enough:
                return  # the tightest come first, and these have room for all of it


def fill(commitment: Commitment, block: int, room: dict[Slot, int], own: Mapping[Slot, int]) -> _Filled:
    """Take a commitment's GPUs out of `room`.

    What its members hold counts as part of it. Whole blocks are kept even then, since the members may
    stop their small servers in order to start a large one.
    """
    slots, most, left, split = commitment.slots, commitment.most, commitment.amount, 0
    mine, taken = {slot: units for slot, units in own.items() if slot in slots}, dict[Slot, int]()
    usable = {
        slot: min(n, most.get(slot, n)) if most else n
        for slot, free in room.items()
        if (n := (free if free > 0 else 0) + mine.get(slot, 0)) and slot in slots
    }
    is_whole = commitment.counts_units

    def wanted(slot: Slot) -> int:
        return math.ceil(left if is_whole else left / commitment.size(slots[slot], 1))

    def take(slot: Slot, units: int) -> None:
        nonlocal left
        left -= units if is_whole else commitment.size(slots[slot], units)
        usable[slot] -= units
        taken[slot] = taken.get(slot, 0) + units
        if held := min(units, mine.get(slot, 0)):
            mine[slot] -= held
        room[slot] -= units - held

    tightest = [row[2] for row in sorted([(-mine.get(slot, 0), n, slot) for slot, n in usable.items()])]
    # The third round places a last, smaller block on a node that was too small for the others.
    for available in (mine, usable, usable):
        for slot in tightest:
            if left <= 0:
                break
            has = available.get(slot, 0)
            if has and (has >= block or has >= left or not is_whole):
                need = wanted(slot)
                if (units := need if has >= need else has - has % block) > 0:
                    take(slot, units)
    for slot in sorted(usable, key=lambda slot: (-usable[slot], slot)) if left > 0 else ():
        if left > 0 and usable[slot]:
            need = min(block, wanted(slot))
            units = min(usable[slot], need)
            split = split or need - units
            take(slot, units)
    return _Filled(taken, max(0, left), split)

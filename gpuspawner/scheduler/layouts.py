"""Lay guarantees and reservations out on the GPUs that promised leases leave."""

import math
from collections import ChainMap, Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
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


class _Step(NamedTuple):
    """Where a layout stands after some of its commitments."""

    filled: tuple[_Filled, ...]
    changed: dict[Slot, int]  # the room, where it is not the ground's
    next: dict[Hashable, "_Step"]  # by the shape of the commitment that comes next


class Ground:
    """The GPUs that are left at one time.

    Moments differ in little but their reservations, and those are often alike. So layouts share their steps
    for as long as their commitments have the same shapes.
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
        self._starts: dict[Hashable, _Step] = {}
        self._by_size: dict[Hashable, dict[int, list[Slot]]] = {}

    def lay_out(self, commitments: Iterable[Commitment], new: Tenancy | None = None) -> Layout:
        choosiest = sorted(commitments, key=lambda one: (len(one.slots), -one.block))
        new = new if new and new.slot in self._room else None
        results, spare, _ = self._fill_all(choosiest, new, singly=False)
        if not (split := sum(result.missing + result.split for result in results)):
            taken = [(one, result.taken) for one, result in zip(choosiest, results, strict=True)]
            return Layout({}, 0, ChainMap(spare, self._room), taken)
        if any(result.missing for result in results):
            # Keeping blocks whole can waste room, so only single GPUs tell what is really missing.
            results, left, _ = self._fill_all(choosiest, new, singly=True)
            spare = spare | {slot: min(units, spare.get(slot, units)) for slot, units in left.items()}
        pairs = zip(choosiest, results, strict=True)
        missing = {one: result.missing for one, result in pairs if result.missing}
        return Layout(missing, split, ChainMap(spare, self._room))

    def _fill_all(self, commitments: Sequence[Commitment], new: Tenancy | None, singly: bool) -> _Step:
        key = singly, new and (new.slot, new.units, new.under)
        if (step := self._starts.get(key)) is None:
            changed = {new.slot: self._room[new.slot] - new.units} if new else {}
            step = self._starts[key] = _Step((), changed, {})
        for one in commitments:
            is_in_use = one in self._own or (new and new.under is one)
            shape = one if is_in_use else one.shape
            if shape not in step.next:
                changed = dict(step.changed)
                filled = self._fill(one, 1 if singly else one.block, changed, self._held_under(one, new))
                step.next[shape] = _Step((*step.filled, filled), changed, {})
            step = step.next[shape]
        return step

    def _held_under(self, one: Commitment, new: Tenancy | None) -> dict[Slot, int]:
        own = self._own.get(one, {}).copy()
        if new and new.under is one:
            own[new.slot] = own.get(new.slot, 0) + min(new.units, max(0, self._room[new.slot]))
        return {slot: units for slot, units in own.items() if slot in one.slots}

    def _fill(self, one: Commitment, block: int, changed: dict[Slot, int], own: dict[Slot, int]) -> _Filled:
        room = {slot: self._room[slot] for slot in own}
        room |= {slot: units for slot, units in changed.items() if slot in one.slots}
        room |= {slot: self._room[slot] for slot in self._shortlist(one, block, room)}
        filled = fill(one, block, room, own)
        changed |= {slot: room[slot] for slot in filled.taken}
        # The cards that it uses are also lost to their other sizes of share.
        for slot, units in filled.taken.items():
            for gpu in self._divisible.get(slot[0], ()):
                if (other := (slot[0], gpu.resource)) != slot and other in self._room:
                    lost = math.ceil(units / one.slots[slot].per_card) * gpu.per_card
                    changed[other] = changed.get(other, self._room[other]) - lost
        return filled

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
    slots, left, split, taken = commitment.slots, commitment.amount, 0, Counter[Slot]()
    mine = {slot: units for slot, units in own.items() if slot in slots}
    usable = {
        slot: min(n, commitment.most.get(slot, n))
        for slot, free in room.items()
        if slot in slots and (n := max(0, free) + mine.get(slot, 0))
    }

    def wanted(slot: Slot) -> int:
        return math.ceil(left / commitment.size(slots[slot], 1))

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
            if has := available.get(slot, 0):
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

"""Capacity over time: what is guaranteed, reserved, under maintenance or granted, and when."""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from ..model.annotations import Lease
from ..model.calendar.records import Booking, Grant
from ..model.devices.gpu_types import GpuType
from ..model.policy.schema import Policy
from ..model.times import DAY
from .quota import is_among
from .request import Request

Slot = tuple[str, str]  # a node or a pool, and one of its GPU resources

# A node drains for this long before its maintenance. Any longer, and one that is announced early would
# leave a single workstation unused for weeks.
DRAIN = DAY
FEW_SLOTS = 100
_KEPT_LAYOUTS = 3


def lead_time(policy: Policy) -> float:
    """How long before a reservation starts its borrowers are stopped, so that their pods have gone."""
    return min(30, max(5, policy.preemption.grace))


def clearing_time(booking: Booking, policy: Policy) -> float:
    """When the work on its GPUs is stopped."""
    return booking.start - lead_time(policy)


def closing_time(booking: Booking, policy: Policy) -> float:
    """When its GPUs stop being lent, which is the last moment at which a borrower can be warned."""
    return clearing_time(booking, policy) - policy.preemption.grace


def withheld_until(booking: Booking, policy: Policy) -> float:
    """When maintenance ends, or when a reservation's unclaimed GPUs are lent to others again."""
    return booking.end if booking.node else min(booking.end, booking.start + policy.bookings.release_after)


@dataclass(frozen=True, eq=False)
class Commitment:
    """GPUs that some users can count on: a group's guarantee, or one date of a reservation."""

    name: str  # of the group or the reservation
    amount: Fraction | int  # in cards for a guarantee, and in its profile's GPUs for a reservation
    slots: Mapping[Slot, GpuType]  # where they can be
    block: int  # the largest request that has to fit on one node
    model: str | None = None  # of a guarantee
    booking: Booking | None = None  # of a reservation, as is the next
    stand_in: Request | None = None  # a request like those that will claim it
    most: Mapping[Slot, int] = field(default_factory=dict)  # that a node has the CPUs and memory for

    @cached_property
    def types(self) -> frozenset[GpuType]:
        return frozenset(self.slots.values())

    @cached_property
    def place(self) -> Hashable:
        """Equal only for commitments that can use the same GPUs of the same nodes."""
        return id(self.slots), id(self.most) if self.most else None

    @cached_property
    def shape(self) -> Hashable:
        """Equal only for commitments that are laid out alike, while nobody uses them."""
        return self.place, self.amount, self.block, self.booking is None

    @cached_property
    def counts_units(self) -> bool:
        """Whether each of its GPUs is one of its `amount`."""
        return all(self.size(gpu, 1) == 1 for gpu in self.types)

    def size(self, gpu: GpuType, units: int) -> Fraction | int:
        """How much of `amount` these GPUs are."""
        return units if self.booking or gpu.is_whole else gpu.cards * units

    def is_for(self, user: str, groups: frozenset[str], profile: str) -> bool:
        return is_for(self.booking, user, groups, profile) if self.booking else self.name in groups

    def covers(self, lease: Lease) -> bool:
        return lease.type in self.types and self.is_for(lease.owner.user, lease.groups, lease.profile)


def is_for(booking: Booking, user: str, groups: frozenset[str], profile: str) -> bool:
    return profile == booking.profile and is_among(user, groups, booking.users, booking.groups)


# What a layout puts on one slot. None stands for a reservation that nobody can be using yet.
Laid = tuple[tuple[Commitment | None, int], ...]


class Moment(NamedTuple):
    """A time at which more is asked of the cluster than just before."""

    at: float
    commitments: tuple[Commitment, ...]
    out_of_service: frozenset[str]  # nodes, and the keys of their pools


class LastLayouts:
    """For each moment, the last layouts that covered everything. Moments that ask the same share them.

    Requests of different sizes land on different nodes, so one layout seldom suits them all.
    """

    def __init__(self, moments: Iterable[Moment], claimable: Collection[Commitment]) -> None:
        self._claimable = claimable
        self._shapes: dict[Hashable, Moment] = {}
        self._first_alike: dict[Moment, Moment] = {}
        self._firsts = {self.first_alike(moment) for moment in moments}
        self._layouts: dict[Moment, Sequence[Mapping[Slot, Laid]]] = {}

    def first_alike(self, moment: Moment) -> Moment:
        """The earliest moment that asks the same."""
        if (first := self._first_alike.get(moment)) is None:
            shapes = tuple(one if one in self._claimable else one.shape for one in moment.commitments)
            first = self._first_alike[moment] = self._shapes.setdefault(
                (shapes, moment.out_of_service), moment
            )
        return first

    def get(self, moment: Moment) -> Sequence[Mapping[Slot, Laid]]:
        """The newest comes first."""
        return self._layouts.get(self.first_alike(moment), ())

    def put(self, moment: Moment, taken: Iterable[tuple[Commitment, Mapping[Slot, int]]]) -> None:
        laid: dict[Slot, Laid] = defaultdict(tuple)
        for one, slots in taken:
            for slot, units in slots.items():
                laid[slot] += ((one if one in self._claimable else None, units),)
        self._layouts[self.first_alike(moment)] = [dict(laid), *self.get(moment)][:_KEPT_LAYOUTS]
        vars(self).pop("demands", None)

    @cached_property
    def demands(self) -> Mapping[Slot, Mapping[Laid, float]] | None:
        """All that the newest put on each slot, each with its earliest time. None if a moment has none."""
        if not self._firsts <= self._layouts.keys():
            return None
        found: dict[Slot, dict[Laid, float]] = {}
        for moment in sorted(self._firsts, key=lambda moment: moment.at):
            for slot, laid in self._layouts[moment][0].items():
                found.setdefault(slot, {}).setdefault(laid, moment.at)
        return found


@dataclass(frozen=True, eq=False)
class Calendar:
    """It holds until `changes_at`, or until the policy, the bookings or the nodes change."""

    guarantees: tuple[Commitment, ...] = ()
    open: tuple[Commitment, ...] = ()  # the reservations that can be claimed now
    maintenance: tuple[Booking, ...] = ()  # present and future
    ended: tuple[Booking, ...] = ()  # the reservations for which someone could still be waiting
    moments: tuple[Moment, ...] = ()
    grants: Mapping[str, Grant] = field(default_factory=dict)  # those in force, by user
    headroom: Mapping[Slot, int] = field(default_factory=dict)  # the GPUs that each pool can still start
    groups: frozenset[str] = frozenset()  # that reservations name
    changes_at: float = math.inf

    @cached_property
    def layouts(self) -> "LastLayouts":
        return LastLayouts(self.moments, self.claimable)

    @cached_property
    def claimable(self) -> tuple[Commitment, ...]:
        return *self.open, *self.guarantees

    def may_claim(self, user: str, groups: frozenset[str]) -> bool:
        """A quick test of whether any of `claimable` can be for them."""
        return is_among(user, groups, *self._claimants)

    @cached_property
    def _claimants(self) -> tuple[list[str], frozenset[str]]:
        bookings = [one.booking for one in self.open if one.booking]
        groups = frozenset(one.name for one in self.guarantees).union(*(one.groups for one in bookings))
        return [user for one in bookings for user in one.users], groups

    def guarantees_for(self, lease: Lease) -> Sequence[Commitment]:
        """Those that it could count towards."""
        if not (self.guarantees and lease.groups):
            return ()
        if (found := self._guarantees_for.get(key := (lease.groups, lease.type))) is None:
            found = self._guarantees_for[key] = [one for one in self.guarantees if one.covers(lease)]
        return found

    @cached_property
    def _guarantees_for(self) -> dict[Hashable, list[Commitment]]:
        return {}

    def reservation(self, booking_id: str | None) -> Commitment | None:
        return self._open_by_id.get(booking_id) if booking_id else None

    @cached_property
    def _open_by_id(self) -> dict[str, Commitment]:
        return {one.booking.id: one for one in reversed(self.open) if one.booking}

    @cached_property
    def slots(self) -> frozenset[Slot]:
        """All that some commitment may need."""
        places = {one.place: one.slots for moment in self.moments for one in moment.commitments}
        return frozenset().union(*places.values())

    @cached_property
    def types(self) -> frozenset[GpuType]:
        """All that some commitment may need."""
        return frozenset().union(*(one.types for moment in self.moments for one in moment.commitments))

    @cached_property
    def slots_in_order(self) -> list[Slot]:
        return sorted(self.slots)

    @cached_property
    def few_slots(self) -> list[Slot]:
        """On a large cluster, some of each commitment's: the last by name, as new work goes there last."""
        if len(self.slots) <= 2 * FEW_SLOTS or self.divisible:
            return []
        places = {one.place: one.slots for moment in self.moments for one in moment.commitments}
        return sorted({slot for slots in places.values() for slot in sorted(slots)[-FEW_SLOTS:]})

    @cached_property
    def divisible(self) -> Mapping[str, Collection[GpuType]]:
        """For each node whose cards can be divided, the types there that some commitment may need."""
        found: dict[str, dict[GpuType, None]] = {}
        for one in {one.place: one for moment in self.moments for one in moment.commitments}.values():
            for (node, _), gpu in one.slots.items() if any(gpu.max_shares for gpu in one.types) else ():
                if gpu.max_shares:
                    found.setdefault(node, {})[gpu] = None
        return found


NO_CALENDAR = Calendar()

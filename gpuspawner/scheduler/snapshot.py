"""Who holds what at one moment. All adding and taking away of usage is done here."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, cast
from weakref import proxy

from ..model.annotations import Lease
from ..model.cluster.inventory import Inventory
from ..model.cluster.objects import Key, Node
from ..model.policy.schema import Policy
from ..model.reasons import Reason
from .allocations import Allocation, Allocations
from .attachments import Attachment, attachments, following
from .calendar import NO_CALENDAR, Calendar, Slot
from .quota import Cap, Person, Total, caps, least_total
from .request import Request

_Undo = tuple[Callable[..., object], tuple[Any, ...]]


def free_without(
    inventory: Inventory,
    node: str,
    reserved: Mapping[str, Mapping[str, int]],
    gone: Iterable[Mapping[str, int]],
) -> dict[str, int]:
    """What a node would have free if these requests were gone."""
    rest = dict(reserved.get(node, ()))
    for needs in gone:
        for name, value in needs.items():
            rest[name] = rest.get(name, 0) - value
    return inventory.free_on(inventory.nodes[node], {node: rest})


@dataclass
class Snapshot:
    """Everything that a decision depends on, besides the request.

    The inventory says what each node's pods take. `reserved` corrects that, upwards for grants and holds
    that no pod shows yet and downwards for pods that are counted as gone.
    """

    policy: Policy
    inventory: Inventory
    not_ready: Reason | None = None  # why no new GPU work can be granted
    allocations: Allocations = field(default_factory=Allocations)
    reserved: dict[str, Mapping[str, int]] = field(default_factory=dict)  # by node or pool
    held_room: dict[str, Mapping[str, int]] = field(default_factory=dict)  # the part held for waiters
    held_cards: dict[Total, Fraction] = field(default_factory=dict)  # for each group's first waiter
    waiting: Sequence[Lease] = ()  # the least that waiters will hold, which counts towards their own limits
    calendar: Calendar = NO_CALENDAR
    now: float = 0
    attaching: Sequence[Attachment] = ()  # of jobs without GPUs, until the watch shows their pods
    # Caches. The first is emptied when a lease comes or goes that could count towards a commitment, and the
    # second when a promised one does.
    derived_from_members: dict[str, Any] = field(default_factory=dict, init=False)
    derived_from_promises: dict[str, Any] = field(default_factory=dict, init=False)
    derived_from_nodes: dict[Hashable, dict[Slot, int]] = field(default_factory=dict, init=False)
    _capacities: dict[tuple[str, str, int], int] = field(default_factory=dict, init=False)
    _undo: list[_Undo] | None = field(default=None, init=False)
    _last_caps: tuple[Person, bool, Sequence[Lease], list[Cap]] | None = field(default=None, init=False)

    @cached_property
    def weakly(self) -> "Snapshot":
        """For what its caches hold. In a cycle, it would stay until the garbage collector came."""
        return cast(Snapshot, proxy(self))

    @property
    def leases(self) -> list[Lease]:
        return [allocation.lease for allocation in self.allocations]

    def add(self, allocation: Allocation) -> None:
        """Count an allocation that has no pod on a node yet."""
        self.allocations.add(allocation)
        self._forget_derived(allocation)
        self._changed(self.allocations.remove, allocation)
        self._shift(self.reserved, allocation.node, allocation.needs, 1)

    def add_whole(self, allocation: Allocation) -> None:
        for one in allocation.members:
            self.add(one)

    def remove(self, allocation: Allocation) -> None:
        """Count an allocation as gone, whether or not it has a pod."""
        self.allocations.remove(allocation)
        self._forget_derived(allocation)
        self._changed(self.allocations.add, allocation)
        self._shift(self.reserved, allocation.node, allocation.needs, -1)

    def hold(self, node: str, needs: Mapping[str, int], sign: int = 1) -> None:
        """Keep room on a node for a waiter, or with a `sign` of -1 let go of it."""
        self._shift(self.reserved, node, needs, sign)
        self._shift(self.held_room, node, needs, sign)

    def hold_cards(self, total: Total, cards: Fraction) -> None:
        """Keep part of a group's total for a waiter."""
        self._put(self.held_cards, total, cards)

    @contextmanager
    def simulate(
        self, without: Iterable[Allocation] = (), waiting: Sequence[Lease] | None = None
    ) -> Iterator[None]:
        """Remove these allocations for the length of a block, whose own changes are undone as well."""
        before = self._undo, self.waiting, self.derived_from_members, self.derived_from_promises
        undo: list[_Undo] = []
        self._undo, self.waiting = undo, self.waiting if waiting is None else waiting
        try:
            for allocation in list(without):
                self.remove(allocation)
            yield
        finally:
            while undo:
                step, arguments = undo.pop()
                step(*arguments)
                self._last_caps = None
            self._undo, self.waiting, self.derived_from_members, self.derived_from_promises = before

    def _forget_derived(self, changed: Allocation) -> None:
        lease = changed.lease
        if not changed.withheld and (lease.terms.reservation or self.calendar.guarantees_for(lease)):
            uptake = self.derived_from_members.get("uptake")
            if not (uptake and uptake.leaves_out(changed)):
                self.derived_from_members = {}
        if not lease.terms.borrowed:
            self.derived_from_promises = {}

    def _changed(self, undo: Callable[..., object], *arguments: Any) -> None:
        self._last_caps = None
        if self._undo is not None:
            self._undo.append((undo, arguments))

    def _put(self, values: dict[Any, Any], key: Hashable, value: object) -> None:
        old = values.pop(key, None)
        if value:
            values[key] = value
        if old:
            self._changed(values.__setitem__, key, old)
        else:
            self._changed(values.pop, key, None)

    def _shift(
        self, amounts: dict[str, Mapping[str, int]], node: str | None, needs: Mapping[str, int], sign: int
    ) -> None:
        if node:
            new = dict(amounts.get(node, ()))
            for name, value in needs.items():
                if total := new.pop(name, 0) + sign * value:
                    new[name] = total
            self._put(amounts, node, new)

    def free_on(self, node: Node) -> dict[str, int]:
        return self.inventory.free_on(node, self.reserved)

    def free_units(self, node: Node, resource: str) -> int:
        """One entry of `free_on`, which is quicker to find alone."""
        if node.names_its_cards:
            return self.free_on(node).get(resource, 0)
        requested, reserved = self.inventory.requested.get(node.name), self.reserved.get(node.name)
        free = node.allocatable.get(resource, 0) - (requested.get(resource, 0) if requested else 0)
        return free - reserved.get(resource, 0) if reserved else free

    def capacity(self, name: str, resource: str) -> int:
        """What a node would have free without the hub's own work. No change to the snapshot alters it."""
        key = name, resource, self.inventory.changes
        if (units := self._capacities.get(key)) is None:
            node, ours = self.inventory.nodes[name], [one.needs for one in self.allocations.by("node", name)]
            ours.append(self.held_room.get(name, {}))
            if node.names_its_cards:
                units = free_without(self.inventory, name, self.reserved, ours).get(resource, 0)
            else:
                units = self.free_units(node, resource) + sum([needs.get(resource, 0) for needs in ours])
            self._capacities[key] = units
        return units

    def short_limit(self, request: Request) -> float | None:
        """Its time limit, if that is short enough that it might use GPUs which are withheld for later."""
        if limit := request.time_limit:
            for one in self.allocations.by("withheld", True):
                if one.withheld and self.now + limit <= one.withheld.start:
                    return limit
        return None

    def replaced_by(self, pod: Key | None, person: Person) -> list[Allocation]:
        """The person's earlier pod or assumption of that name, which a new request does not compete with."""
        return [one for one in self.allocations.by("pod", pod) if person.holds(one.lease)] if pod else []

    def counted_once(self, lease: Lease, request: Request) -> Lease:
        """Two pods of one name never run at once, so limits count them as they do a switch."""
        same = () if request.job else self.replaced_by(request.pod, request.person)
        return replace(lease, replaces=same[0].lease.replaces or same[0].lease.id) if same else lease

    def replacing(self, pod: Key | None, person: Person) -> "Snapshot":
        """Remove what `replaced_by` finds, and return this snapshot."""
        for allocation in self.replaced_by(pod, person):
            self.remove(allocation)
        return self

    @contextmanager
    def in_place_of_its_pod(
        self, request: Request, waiting: Sequence[Lease] | None, is_wanted: Callable[[Allocation], bool]
    ) -> Iterator[None]:
        """Simulate that what `replaced_by` finds has gone. A switch gets none of its room that `is_wanted`.

        Or a user could renew their lease for ever, ahead of those who wait for its GPUs.
        """
        earlier = self.replaced_by(request.pod, request.person)
        with self.simulate(earlier, waiting):
            for one in earlier if request.replaces else ():
                if one.node and is_wanted(one):
                    self.hold(one.node, one.needs)
            yield

    def with_quota_free(self, but: Iterable[Allocation] = ()) -> "Snapshot":
        """A view for reading, with nodes as full as they are, where only `but` counts towards limits."""
        calendar = Calendar(grants=self.calendar.grants)
        return replace(self, allocations=Allocations(but), held_cards={}, waiting=(), calendar=calendar)

    def caps(self, person: Person, blind: bool = False) -> list[Cap]:
        """The limits that bind a person, with what counts against each."""
        last = self._last_caps  # the form asks about one person for every profile and count
        if not (last and last[0] is person and last[1] == blind and last[2] is self.waiting):
            leases = self.allocations.bearing_on(person, self.policy.limits)
            theirs = [one.lease for one in self.allocations.held_by(person)]
            found = caps(
                self.policy.limits,
                person,
                leases,
                self.calendar.grants,
                blind,
                self.waiting,
                self.held_cards,
                theirs,
            )
            last = self._last_caps = person, blind, self.waiting, list(found)
        return last[3]

    def totals_in_reach(self, request: Request) -> list[Cap]:
        """Those of its groups' totals that the request would pass if each of its GPUs were a whole card."""
        limits, person = self.policy.limits, request.person
        if (least := least_total(limits, person.groups)) is None:
            return []
        # Whole numbers are quicker to add, and most groups are far from their totals.
        most = sum([lease.cards.numerator for lease in self.allocations.bearing_on(person, limits)])
        if not self.held_cards and most + request.total <= least:
            return []
        return [cap for cap in self.caps(person) if cap.group and cap.left < request.total]

    def follow_home(self, request: Request, servers_only: bool = False) -> Request:
        """The request, confined to the node that has its home attached; the same object if it was."""
        if request.home is None:
            return request
        claim = request.home.claim
        granted = self.allocations.by("claim", claim)
        if not (granted or self.attaching or request.affinities or claim in self.inventory.mounting):
            return request
        coming = [one.attachment for one in granted if one.attachment]
        coming += [one for one in self.attaching if one.claim == claim]
        others = [*attachments(self.inventory, claim), *coming]
        return following(request, [other for other in others if not (servers_only and other.job)])

"""The room that leases take, and an index of it."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

from ..model.annotations import Lease
from ..model.calendar.records import Booking
from ..model.cluster.objects import Key
from ..model.devices.gpu_types import GpuType
from ..model.policy.schema import Limits
from .attachments import Attachment
from .quota import Person, groups_with_totals, in_group
from .request import Assignment, Request

STUCK_SECONDS = 300  # after which no waiter should count on a pod that is terminating
_LATE_SECONDS = 60  # the same for one that has passed its time limit


@dataclass(eq=False, slots=True)
class Allocation:
    """A lease, with the room that its pod takes or is about to take."""

    lease: Lease
    node: str | None  # or the key of the pool that is to start its node
    needs: Mapping[str, int]
    began: float = 0
    ends: float | None = None  # by its time limit
    pod: Key | None = None  # a new request for this pod name takes its place
    attachment: Attachment | None = None  # of its home, until its pod shows that
    gone_by: float | None = None  # if its pod is terminating, or is being taken back
    idle_since: float | None = None
    withheld: Booking | None = None  # then it is nobody's yet, and only keeps room for that booking
    gang: Sequence["Allocation"] = field(default=(), repr=False)  # all that share its lease, itself included

    @classmethod
    def of(
        cls, request: Request, assignment: Assignment, now: float = 0, lease: Lease | None = None
    ) -> "Allocation":
        """What a request takes if it is granted now. For a gang, this is the first of its `members`."""
        assert assignment.type
        owner, groups, limit = request.person.owner, request.person.groups, request.time_limit
        gpu, slug, terms = assignment.type, request.profile.slug, assignment.terms
        lease = lease or Lease(
            "",
            owner,
            assignment.cards,
            gpu,
            slug,
            groups,
            job=request.job,
            terms=terms,
            replaces=request.replaces,
            nodes=request.nodes,
        )
        node = assignment.pool.key if assignment.pool else assignment.node
        new = cls(lease, node, assignment.needs, now, limit and now + limit)
        if home := request.home:
            new.attachment = Attachment(home.claim, request.pod, assignment.node, owner.server, request.job)
        if assignment.other_nodes:
            link([new, *(replace(new, node=other) for other in assignment.other_nodes)])
        return new

    @property
    def members(self) -> Sequence["Allocation"]:
        """Its lease's allocations, one for each node. They are granted and taken back together."""
        return self.gang or (self,)

    def but(self, **changes: Any) -> "Allocation":
        """The first of a copy of its `members`, with these changes."""
        return link([replace(one, **changes) for one in self.members])

    @property
    def units(self) -> int:
        return self.needs.get(self.lease.type.resource, 0)

    def units_of(self, gpu: GpuType) -> int:
        """The most of this type that it keeps from being used on its node."""
        return self.needs.get(gpu.resource) or self.units * self.lease.type.displaces(gpu)

    def is_leaving(self, now: float) -> bool:
        return self.gone_by is not None and now < self.gone_by + STUCK_SECONDS

    def is_going(self, now: float, by: float) -> bool:
        """Whether it ends by that time without anything being done."""
        return self.is_leaving(now) or bool(self.ends and now - _LATE_SECONDS < self.ends <= by)

    def is_stuck(self, now: float) -> bool:
        return self.gone_by is not None and not self.is_leaving(now)

    def yields_at(self, min_run_time: float) -> float:
        """When it may have to make way for a larger request: never before the time that it was told."""
        told = self.lease.terms.min_run_time
        return math.inf if told is None else self.began + max(told, min_run_time)


def link(members: Sequence[Allocation]) -> Allocation:
    """Make them one another's `members`, and return the first."""
    for one in members:
        one.gang = members if len(members) > 1 else ()
    return members[0]


def leaders(allocations: Iterable[Allocation]) -> list[Allocation]:
    """One for each lease that they belong to."""
    return list(dict.fromkeys(one.gang[0] if one.gang else one for one in allocations))


_KEYS: dict[str, Callable[[Allocation], Hashable]] = {
    "user": attrgetter("lease.owner.user"),
    "account": lambda one: (account := one.lease.owner.account) and account.id,
    "pod": attrgetter("pod"),
    "node": attrgetter("node"),
    "claim": lambda one: one.attachment and one.attachment.claim,
    "withheld": lambda one: one.withheld is not None,
}


class Allocations:
    """Allocations, indexed so that a decision visits only the few that bear on it."""

    def __init__(self, allocations: Iterable[Allocation] = ()) -> None:
        # The inner dictionaries are sets that keep their order. An index is made when it is first used.
        self._all: dict[Allocation, None] = dict.fromkeys(allocations)
        self._indexes: dict[str, dict[Hashable, dict[Allocation, None]]] = {}
        self._by_group: dict[tuple[str, frozenset[str]], dict[Allocation, None]] = {}

    def _sets_for(self, allocation: Allocation) -> list[dict[Allocation, None]]:
        sets = [self._all]
        for attribute, index in self._indexes.items():
            sets.append(index[_KEYS[attribute](allocation)])
        for group, found in self._by_group.items():
            if in_group(allocation.lease, *group):
                sets.append(found)
        return sets

    def add(self, allocation: Allocation) -> None:
        for found in self._sets_for(allocation):
            found[allocation] = None

    def remove(self, allocation: Allocation) -> None:
        for found in self._sets_for(allocation):
            del found[allocation]

    def __iter__(self) -> Iterator[Allocation]:
        return iter(self._all)

    def by(self, attribute: str, value: Hashable) -> Iterable[Allocation]:
        """Those with this "user", "account", "pod", "node" or "claim", or for which "withheld" is True."""
        if (index := self._indexes.get(attribute)) is None:
            index = self._indexes[attribute] = defaultdict(dict)
            key_of = _KEYS[attribute]
            for one in self._all:
                index[key_of(one)][one] = None
        return index.get(value, ())

    def held_by(self, person: Person) -> list[Allocation]:
        owner = person.owner
        named = self.by("user", owner.user)
        renamed = self.by("account", owner.account.id) if owner.account else ()
        if not (named or renamed):
            return []
        return [one for one in dict.fromkeys([*named, *renamed]) if person.holds(one.lease)]

    def bearing_on(self, person: Person, limits: Limits) -> list[Lease]:
        """The leases that count towards the person's own limits, or towards their groups' totals."""
        found = dict.fromkeys(self.held_by(person))
        for name in groups_with_totals(limits, person.groups):
            group = name, person.members.get(name, frozenset())
            if group not in self._by_group:
                self._by_group[group] = {one: None for one in self if in_group(one.lease, *group)}
            found |= self._by_group[group]
        return [one.lease for one in found]

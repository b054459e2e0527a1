"""A waiting request, its rank, and what may be held for it."""

import json
from dataclasses import dataclass
from functools import cached_property

from ...model.annotations import Lease
from ...model.policy.schema import Policy, Queue
from ...model.reasons import Reason
from ..request import Request
from ..snapshot import Snapshot

Placement = tuple[str, str]  # a node and one of its GPU resources, or GROUP and a group's name
GROUP = ""

# This much recent use costs a whole level of priority. The fourth root lets small amounts tell too.
_HEAVY_USE_HOURS = 1000
_FIRST = 10_000  # levels of priority, which no wait makes up for
_PLACING_KEYS = ("sizes", "capacity", "cpu", "cpu_per_gpu", "memory", "memory_per_gpu")


@dataclass(eq=False)
class Waiter:
    """A request in the queue."""

    id: str
    request: Request
    least: Lease  # what it will hold at the least, which counts towards its user's limit meanwhile
    arrived: float
    front: bool = False  # it had its grant, and lost it through no fault of its own
    not_before: float = 0
    setback: Reason | None = None  # why it is backing off
    pinned: float | None = None  # its rank, if an admin has moved it
    turn_began: float = 0  # a job's wait counts from when its owner's earlier ones stopped being ahead
    last_served: float = 0  # when a job's owner last had one running, so that a long sweep does not give up
    first: bool = False  # its user has a grant that says so
    nominated_at: float | None = None  # since when GPUs have been being taken back for it

    @cached_property
    def user(self) -> str:
        return self.least.owner.user

    @property
    def waits_since(self) -> float:
        return max(self.arrived, self.turn_began, self.request.requeued_at)

    def awaited(self, snapshot: Snapshot) -> Lease:
        """What counts towards its user's limit. A server may be back in line before its last pod has gone."""
        return snapshot.counted_once(self.least, self.request)

    def patience(self, policy: Policy) -> float:
        return policy.jobs.max_wait if self.request.job else policy.queue.max_wait

    def gives_up(self, policy: Policy) -> float:
        return max(self.arrived, self.last_served, self.request.requeued_at) + self.patience(policy)

    @cached_property
    def scheduling_hash(self) -> str:
        """Equal for requests that fit the same nodes, and get the same reason if they do not."""
        request = self.request
        spec = {key: value for key, value in request.spec.items() if key != "volumes"}
        for key in ("containers", "initContainers"):
            spec[key] = [(c.get("resources"), c.get("restartPolicy")) for c in spec.get(key) or ()]
        affinities = [(affinity.terms, affinity.reason) for affinity in request.affinities]
        parts = [
            request.profile.slug,
            request.profile.gpu,
            [getattr(request.profile, key) for key in _PLACING_KEYS],
            request.count,
            request.nodes,
            request.images,
            request.sized,
            request.type_slug,
            request.preemptible,
        ]
        return json.dumps([*parts, spec, affinities], default=repr)


def rank(waiter: Waiter, queue: Queue) -> tuple[bool, float, float]:
    """The sort key of the queue. Everyone ages at the same rate, so an earlier arrival is a lasting lead."""
    if waiter.pinned is not None:
        return not waiter.front, waiter.pinned, waiter.arrived
    person = waiter.request.person
    named = queue.priorities.keys() & person.groups if queue.priorities else ()
    priority = max(queue.priorities[group] for group in named) if named else 0
    penalty = min(0.999, (max(0, person.recent_use) / _HEAVY_USE_HOURS) ** 0.25)
    since = max(waiter.arrived, waiter.turn_began)
    priority += _FIRST if waiter.first else 0
    return not waiter.front, since + (penalty - priority) * queue.aging, waiter.arrived


@dataclass(frozen=True)
class Hold:
    """A node, a gang's nodes, or part of a group's total, that is kept for one waiter until a deadline."""

    placement: Placement | None  # None while it has lapsed
    until: float
    tried: frozenset[Placement] = frozenset()  # in this round
    rounds: int = 0
    others: tuple[Placement, ...] = ()  # for a gang

    @property
    def placements(self) -> tuple[Placement, ...]:
        return (self.placement, *self.others) if self.placement else ()

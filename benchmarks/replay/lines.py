"""Three ways to serve a line of requests, on nodes that are all alike."""

import math
from collections.abc import Container
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Protocol

from gpuspawner.model.annotations import Account, HubIdentity, Owner
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.cluster.objects import Notebook, Pod
from gpuspawner.model.policy.schema import Policy, Preemption, Queue
from gpuspawner.model.reasons import Refused
from gpuspawner.model.usage.records import Record, Usage, record_of
from gpuspawner.sandbox.nodes import A100, gpu_node
from gpuspawner.scheduler.admission.budgets import with_usage
from gpuspawner.scheduler.allocator import Allocator, Place
from gpuspawner.scheduler.forecast import estimate_waits
from gpuspawner.scheduler.holdings import Assumption
from gpuspawner.scheduler.queue.estimates import Bounds
from gpuspawner.scheduler.quota import Person
from gpuspawner.scheduler.request import Request

from .trace import GPUS_PER_NODE, Task

_HUB = HubIdentity("hub", "hub", "lab")
_BORN = datetime(2023, 1, 1, tzinfo=UTC)


@dataclass
class Served:
    started: list[Task] = field(default_factory=list)
    gave_up: list[Task] = field(default_factory=list)  # or found the line full
    preempted: list[Task] = field(default_factory=list)  # and now back in line
    due: float = math.inf  # when to serve again if nothing happens


class Line(Protocol):
    def step(self, now: float, ended: list[Task], arrived: list[Task]) -> Served: ...


class Simple:
    """In order of arrival. If `strict`, nobody passes the first; if not, whatever fits starts."""

    def __init__(self, nodes: int, queue: Queue, strict: bool) -> None:
        self._queue, self._strict = queue, strict
        self._free = [GPUS_PER_NODE] * nodes
        self._node: dict[Task, int] = {}
        self._waiting: list[Task] = []

    def step(self, now: float, ended: list[Task], arrived: list[Task]) -> Served:
        for task in ended:
            self._free[self._node.pop(task)] += task.gpus
        served, line, self._waiting = Served(), self._waiting + arrived, []
        most = max(self._free)
        for task in line:
            if task.gpus <= most and not (self._strict and self._waiting):
                # The fullest node that has room, as the allocator chooses.
                _, node = min((free, node) for node, free in enumerate(self._free) if free >= task.gpus)
                self._free[node] -= task.gpus
                self._node[task], most = node, max(self._free)
                served.started.append(task)
            elif now >= task.arrival + self._queue.max_wait or len(self._waiting) >= self._queue.max_length:
                served.gave_up.append(task)
            else:
                self._waiting.append(task)
        if self._waiting:
            served.due = self._waiting[0].arrival + self._queue.max_wait
        return served


class _Allocator(Allocator):
    """Notes when to serve again, which spares the second pass that the hub makes after a `join`."""

    due: float | None = None

    def serve(self, must_answer: bool = False) -> float | None:
        self.due = super().serve(must_answer)
        return self.due


class Hub:
    """The real allocator. Each request is a named server, whose pod runs the moment that it is granted.

    One that is preempted runs to the end of its grace time, and then waits again with its seniority.
    """

    def __init__(
        self,
        nodes: int,
        queue: Queue,
        estimate_every: int = 1,
        preemption: Preemption | None = None,
        judged: Container[Task] | None = None,
    ) -> None:
        """Only the `judged` requests get estimates, if those are given."""
        self._judged = judged
        profile = {"slug": "gpu", "gpu": {"counts": list(range(1, GPUS_PER_NODE + 1))}}
        # The two simple rules know no limits, so none may bind here.
        self._policy = Policy.model_validate(
            {"profiles": [profile], "limits": {"default": {"gpus": 10**6}}, "queue": queue}
            | {"preemption": preemption or {}}
        )
        self._inventory = Inventory.of(gpu_node(f"n{n:03}", A100, GPUS_PER_NODE) for n in range(nodes))
        self._now, self._usage, self._estimate_every = 0.0, Usage(), estimate_every
        self._allocator = _Allocator(self._inventory, _HUB, lambda: (self._policy, None), lambda: self._now)
        self._places: dict[Task, Place] = {}
        self._running: dict[Task, tuple[Pod, Record]] = {}
        self._waiters = 0
        self.estimates: dict[Task, Bounds] = {}  # as first shown

    def step(self, now: float, ended: list[Task], arrived: list[Task]) -> Served:
        self._now, served = now, Served()
        for task in ended:
            self._end(task)
        served.preempted = [task for task, at in self._deadlines() if at <= now]
        for task in served.preempted:
            self._end(task)
        for task in (*served.preempted, *arrived):
            is_back = task in served.preempted
            request = replace(self._request(task), requeued_at=now if is_back else 0)
            try:
                self._places[task] = self._allocator.join(request, lambda: None, task.arrival, is_back)
            except Refused:
                served.gave_up.append(task)
        if self._places and (not arrived or served.gave_up):
            self._allocator.serve()
        self._collect(served)
        served.due = (self._places and self._allocator.due) or math.inf
        served.due = min([served.due, *(at for _, at in self._deadlines())])
        for task in filter(self._places.__contains__, arrived):
            self._waiters += 1
            if self._waiters % self._estimate_every == 0 and (self._judged is None or task in self._judged):
                self.estimates[task] = self._estimate(self._places[task])
        return served

    def _end(self, task: Task) -> None:
        self._inventory.set_pod(("lab", task.name), None)
        self._usage.put(replace(self._running.pop(task)[1], end=self._now))

    def _deadlines(self) -> list[tuple[Task, float]]:
        warned = self._allocator.preemptions
        running = self._running.items() if warned else ()
        return [(task, warned[pod.uid].at) for task, (pod, _) in running if pod.uid in warned]

    def _request(self, task: Task) -> Request:
        person = Person(Owner(_HUB.name, f"user-{task.user}", Account(task.user, _BORN), task.name))
        person = with_usage(person, self._policy, self._usage, self._now)
        return Request(person, self._policy.profiles[0], task.gpus, {"containers": [{}]}, ("lab", task.name))

    def _collect(self, served: Served) -> None:
        for task in [task for task, place in self._places.items() if place.outcome]:
            outcome = self._places.pop(task).outcome
            if isinstance(outcome, Assumption):
                self._start(task, outcome)
                served.started.append(task)
            else:
                served.gave_up.append(task)

    def _start(self, task: Task, assumption: Assumption) -> None:
        lease, assignment, key = assumption.lease, assumption.assignment, assumption.request.pod
        notebook = Notebook(lease.owner, lease, (), False, None, None, ready=True, started=self._now)
        self._inventory.set_pod(key, pod := Pod(lease.id, assignment.node, assignment.needs, notebook))
        self._allocator.saw(pod)
        record = record_of(key, pod, lease, self._now)
        assert record
        self._usage.put(record)
        self._running[task] = pod, record

    def _estimate(self, place: Place) -> Bounds:
        assert place.status
        ranges = estimate_waits(place.status.placements, self._allocator, self._running.values(), self._usage)
        return ranges[place.waiter.id]

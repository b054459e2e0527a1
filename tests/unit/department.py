"""The real allocator on a virtual clock, with pods that start when granted and stop when their warning ends."""

import math
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from gpuspawner.model.calendar.records import Booking, Grant
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.cluster.objects import Notebook, Pod
from gpuspawner.model.reasons import Refused
from gpuspawner.sandbox.nodes import A100, T4, gpu_node
from gpuspawner.scheduler.admission.decision import decide
from gpuspawner.scheduler.allocator import Allocator
from gpuspawner.scheduler.holdings import Assumption
from gpuspawner.scheduler.memory import MEMORY
from gpuspawner.scheduler.request import Request

from .builders import HUB, as_job, person, policy

MONDAY = datetime(2027, 1, 4, tzinfo=UTC).timestamp()
MINUTE, HOUR, DAY = 60, 3600, 86400
GRACE = 10 * MINUTE
PROFILES = [
    {"slug": "a100", "gpu": {"model": "A100", "counts": [1, 2, 4]}},
    {"slug": "class", "gpu": {"model": "A100"}},
    {"slug": "any", "gpu": {}},
]


@dataclass(eq=False)
class Work:
    name: str
    request: Request
    arrived: float
    saves_in: float = GRACE  # how long a job takes to exit after its signal
    place: object = None
    pods: list = field(default_factory=list)  # one for each of its nodes
    refusal: object = None
    signalled: float | None = None
    starts: list = field(default_factory=list)
    stops: list = field(default_factory=list)  # the deadlines at which it was taken back

    @property
    def pod(self):
        return self.pods[0] if self.pods else None

    @property
    def node(self):
        return self.pod and self.pod.node

    @property
    def nodes(self):
        return sorted(pod.node for pod in self.pods)

    @property
    def code(self):
        return self.refusal.code if self.refusal else self.place and self.place.status.reason.code


class Department:
    """A user's name says their groups: `vision-ada` is in vision.

    `nodes` gives each name a manifest or a number of A100s, or of T4s if the name begins with t.
    """

    def __init__(self, nodes, **rules):
        self.now, self.work, self.idle, self.bookings, self.grants = MONDAY, [], {}, [], []
        self.inventory = Inventory.of(
            gpu_node(n, T4 if n[0] == "t" else A100, size) if isinstance(size, int) else size
            for n, size in nodes.items()
        )
        self.set_policy(**rules)
        self.allocator = None
        self.restart()

    def set_policy(self, groups=None, gpus=4, **rules):
        limits = {"default": {"gpus": gpus}, "groups": groups or {}}
        self.policy = policy(
            **{"profiles": PROFILES, "limits": limits, "queue": {"max_wait": "100d"}, **rules}
        )

    def restart(self):
        """Only pods, bookings and the stored memory outlast it."""
        stored = self.allocator and MEMORY.dump_json(self.allocator.memory)
        self.allocator = new = Allocator(self.inventory, HUB, lambda: (self.policy, None), lambda: self.now)
        new.memory = MEMORY.validate_json(stored) if stored else new.memory
        new.idle_since, new.restoring_jobs = self.idle.get, True
        new.book(self.bookings, self.grants)
        for work in self.waiting:
            work.place = new.join(work.request, lambda: None, work.arrived, returning=True)
        new.restoring_jobs = False
        self.settle()

    @property
    def waiting(self):
        return [work for work in self.work if work.place]

    @property
    def running(self):
        return [work for work in self.work if work.pod]

    @property
    def warned(self):
        return [work for work in self.running if self.deadline(work)]

    def deadline(self, work):
        return self.allocator.preemptions.get(work.pod.uid)

    def terms(self, work):
        return self.allocator.terms_of(work.pod.notebook.lease)

    def request(self, user, count=1, profile="a100", job=False, seconds=None, preemptible=False, nodes=1):
        name = f"w{len(self.work)}"
        who, chosen = (
            person(user, user.split("-")[:-1], name),
            next(p for p in self.policy.profiles if p.slug == profile),
        )
        asked = Request(who, chosen, count, {"containers": [{}]}, ("ns", name), preemptible=preemptible)
        is_job = job or seconds or preemptible or nodes > 1
        return replace(as_job(asked, name, seconds), nodes=nodes) if is_job else asked

    def form(self, *args, **options):
        asked = self.request(*args, **options)
        return decide(asked, self.allocator.snapshot(asked.person, None))

    def ask(self, *args, saves_in=GRACE, **options):
        asked = self.request(*args, **options)
        self.work.append(work := Work(asked.person.owner.server, asked, self.now, saves_in))
        try:
            work.place = self.allocator.join(asked, lambda: None, self.now)
        except Refused as refused:
            work.refusal = refused.reason
        self.settle()
        return work

    def switch(self, server, count=1, profile="a100"):
        """Its place, which keeps any grant until `move` or `allocator.leave`."""
        chosen = next(p for p in self.policy.profiles if p.slug == profile)
        asked = replace(server.request, profile=chosen, count=count, replaces=server.pod.uid)
        place = self.allocator.join(asked, lambda: None, self.now)
        self.settle()
        return place

    def move(self, server, place):
        """As the hub does: stop it, ask again from the front, and only then give the switch's grant up."""
        self._set_pod(server, None)
        self.settle()
        server.request = replace(place.waiter.request, replaces=None)
        server.place = self.allocator.join(server.request, lambda: None, self.now, True, front=True)
        self.allocator.leave(place)
        self.settle()

    def booking(self, start, length=2 * HOUR, **fields):
        fields = fields if "node" in fields else {"profile": "class", "groups": ["course"], **fields}
        return Booking(
            id=f"b{len(self.bookings)}", start=self.now + start, end=self.now + start + length, **fields
        )

    def book(self, *args, **fields):
        """Returns the reason if it cannot be kept."""
        booking = self.booking(*args, **fields)
        if not booking.node and (reason := self.allocator.why_not_booked(booking)):
            return reason
        self.bookings.append(booking)
        self.allocator.book(self.bookings, self.grants)
        return self.settle()

    def grant(self, user, gpus, seconds, first=False):
        self.grants = [g for g in self.grants if g.user != user]
        self.grants.append(Grant(user=user, gpus=gpus, until=self.now + seconds, first=first))
        self.allocator.book(self.bookings, self.grants)
        self.settle()

    def end(self, *works):
        for work in works:
            if work.place:
                self.allocator.leave(work.place)
            self._set_pod(work, None)
            work.place = None
        self.settle()

    def _set_pod(self, work, pod, nodes=()):
        """The others are copies of it, on `nodes` or where they were."""
        nodes, (space, name) = nodes or [one.node for one in work.pods], work.request.pod
        work.pods, work.signalled = [], work.signalled if pod else None
        for rank, node in enumerate(nodes):
            one = pod and replace(pod, uid=pod.uid + "+" * rank, node=node)
            work.pods += [one] if one else []
            self.inventory.set_pod((space, name + "+" * rank), one)
            self.allocator.saw(one)

    def _ends_at(self, work):
        if work.signalled is not None:
            return work.signalled + work.saves_in
        deadline, limit = self.deadline(work), work.request.time_limit
        stop = deadline.at - (deadline.grace if work.request.job else 0) if deadline else math.inf
        return min(stop, work.starts[-1] + limit if limit else math.inf)

    def settle(self):
        """Run cycles and act on them, until nothing more happens at this moment."""
        while True:
            self.due = self.allocator.serve() or math.inf
            self.after_cycle()
            decided = [work for work in self.waiting if work.place.outcome]
            for work in decided:
                self._start_or_refuse(work)
            over = [] if decided else [work for work in self.running if self._ends_at(work) <= self.now]
            for work in over:
                self._stop(work)
            if not (decided or over):
                return

    def after_cycle(self):
        pass

    def _start_or_refuse(self, work):
        outcome, work.place = work.place.outcome, None
        if not isinstance(outcome, Assumption):
            work.refusal = outcome
            return
        lease, asked = outcome.lease, work.request
        notebook = Notebook(
            lease.owner,
            lease,
            (),
            False,
            None,
            None,
            True,
            self.now,
            job=asked.job,
            time_limit=asked.time_limit,
        )
        given = outcome.assignment
        self._set_pod(work, Pod(lease.id, None, given.needs, notebook), given.nodes or [None])
        work.starts.append(self.now)

    def _stop(self, work):
        limit, was_signalled = work.request.time_limit, work.signalled is not None
        if not was_signalled and limit and work.starts[-1] + limit <= self.now:
            return self._set_pod(work, None)
        if not was_signalled:
            work.stops.append(self.deadline(work))
        if work.request.job and not was_signalled:
            work.signalled, leaving = (
                self.now,
                replace(work.pod.notebook, terminating=True, ended=self.now + GRACE),
            )
            return self._set_pod(work, replace(work.pod, notebook=leaving))
        self._set_pod(work, None)
        if work.request.job:
            work.request = replace(work.request, requeued_at=self.now)
            work.place = self.allocator.join(work.request, lambda: None, work.arrived, returning=True)

    def wait(self, seconds):
        """Cycles run only when the allocator asks for one or a pod goes, as in the hub."""
        until = self.now + seconds
        while (soon := min([self.due, *map(self._ends_at, self.running)])) <= until:
            self.now = soon
            self.settle()
        self.now = until

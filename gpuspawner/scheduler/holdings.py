"""Who holds what: the live pods, plus the assumptions not yet seen as pods, so it outlasts a restart."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from ..model.annotations import HubIdentity, Lease, Owner, Terms
from ..model.cluster.inventory import Inventory
from ..model.cluster.karpenter import Pool
from ..model.cluster.leases import Outpost, lease_of
from ..model.cluster.objects import Key, Pod, slot_of
from ..model.policy.schema import Policy
from ..model.reasons import Reason
from .admission.pools import destination, has_lost_its_room, pool_of
from .allocations import Allocation, Allocations, link
from .attachments import Attachment
from .calendar_source import CalendarSource
from .memory import Memory
from .request import Assignment, Request
from .snapshot import Snapshot

# A create request that was cut off may still succeed; the API server gives up on it after a minute.
IN_FLIGHT_SECONDS = 90

Wanted = Callable[[Owner, Iterable[str]], bool]  # picks leases by their owner and their groups


@dataclass
class Assumption:
    """A grant, counted as if its pod were running until the watch shows that pod on a node."""

    lease: Lease
    request: Request
    assignment: Assignment
    pool: Pool | None = None  # that its node belongs to
    in_flight: bool = False  # its pod may exist without the watch having shown it
    lapses_at: float | None = None
    seen: dict[str, str | None] = field(default_factory=dict)  # its pods so far, by uid, with their nodes


def _as_they_stand(
    assumptions: Iterable[Assumption], snapshot: Snapshot
) -> Iterator[tuple[Assumption, Assignment]]:
    """Those with a node come first, so that one which waits for a new node is not put in their room.

    A pool's node may be scaled down or filled after a grant. That pod then makes the pool grow too.
    """
    later = []
    for held in assumptions:
        if held.assignment.pool or (held.pool and has_lost_its_room(held.request, held.assignment, snapshot)):
            later.append((held, replace(held.assignment, pool=held.assignment.pool or held.pool)))
        else:
            yield held, held.assignment
    yield from later


class Holdings:
    """Builds snapshots, and counts each grant until its pod shows it."""

    def __init__(
        self,
        inventory: Inventory,
        hub: HubIdentity,
        conditions: Callable[[], tuple[Policy, Reason | None]],
        clock: Callable[[], float] = time.time,
    ) -> None:
        """`conditions` gives the policy in force, and the reason why no GPU can be granted, if any."""
        self._inventory, self._hub, self._conditions, self._clock = inventory, hub, conditions, clock
        self._assumptions: dict[str, Assumption] = {}
        self._attaching: dict[str, Attachment] = {}  # by job
        self.outposts: set[Outpost] = set()
        self.on_room: Callable[[], None] = lambda: None  # asks for `serve` to be called soon
        self.calendars = CalendarSource(inventory, lambda: conditions()[0], clock)
        self.memory = Memory()  # replace it with that of the hub's last run before the first cycle
        self.idle_since: Callable[[str], float | None] = lambda uid: None
        self.stops_at: Callable[[str], float | None] = lambda uid: None  # once that cannot be called off

    def lease_of(self, key: Key, pod: Pod) -> Lease | None:
        """The pod's lease, or None if it is not this hub's."""
        return lease_of(key, pod, self._hub, self._inventory, self.outposts)

    def pod_leases(self, wanted: Wanted | None = None) -> Iterator[tuple[Key, Lease]]:
        """This hub's pods that hold GPUs, whether starting, running, terminating or forgotten."""
        for key, pod in self._inventory.notebooks.items():
            its = pod.notebook
            if wanted and its and not wanted(its.owner, its.lease.groups if its.lease else ()):
                continue
            if pod.gpus and (lease := self.lease_of(key, pod)):
                yield key, lease

    def unplaced_leases(self) -> set[str]:
        """The ids of the leases that have a pod with no node, or may yet get one."""
        self._drop_lapsed()
        pending = (lease.id for key, lease in self.pod_leases() if not self._inventory.notebooks[key].node)
        return {*self._assumptions, *pending}

    def terms_of(self, lease: Lease) -> Terms:
        """A lease's terms as they are now. Its pod has only those that it began with."""
        return self.memory.terms.get(lease.id, lease.terms)

    def _current(self, lease: Lease) -> Lease:
        return replace(lease, terms=self.memory.terms[lease.id]) if lease.id in self.memory.terms else lease

    def granted(self, wanted: Wanted | None = None) -> Snapshot:
        """A new snapshot that counts pods and assumptions, but not what is held for waiters."""
        policy, not_ready = self._conditions()
        now, allocations, placed = self._clock(), [], set()
        gangs: dict[str, list[Allocation]] = {}
        run_times = {profile.slug: profile.max_run_time for profile in policy.profiles}
        self._drop_lapsed()
        for key, lease in self.pod_leases(wanted):
            pod = self._inventory.notebooks[key]
            # Until a pod has a node, its assumption stands for it.
            if pod.notebook and (pod.node or lease.id not in self._assumptions):
                limit = pod.notebook.time_limit or run_times.get(lease.profile)
                began = now if pod.notebook.started is None else pod.notebook.started
                ends = limit and began + limit
                new = Allocation(self._current(lease), pod.node, pod.requests, began, ends, slot_of(key, pod))
                if pod.notebook.terminating:
                    new.gone_by = pod.notebook.ended or now
                if new.lease.terms.borrowed or new.lease.terms.min_run_time:
                    new.idle_since = self.idle_since(pod.uid)
                    new.gone_by = new.gone_by or self.stops_at(pod.uid)
                allocations.append(new)
                if lease.nodes == 1:
                    placed.add(lease.id)
                else:
                    gangs.setdefault(lease.id, []).append(new)
        snapshot = Snapshot(
            policy,
            self._inventory,
            not_ready,
            Allocations(allocations),
            calendar=self.calendars.calendar,
            now=now,
        )
        snapshot.attaching = tuple(self._attaching.values())
        unplaced = (
            held
            for held in self._assumptions.values()
            if held.lease.id not in placed and (not wanted or wanted(held.lease.owner, held.lease.groups))
        )
        for lease_id, assumed in self._add_assumptions(snapshot, unplaced).items():
            gangs.setdefault(lease_id, []).extend(assumed)
        for members in gangs.values():
            link(members)
        return snapshot

    def starting(self, snapshot: Snapshot) -> list[Allocation]:
        """Those of the snapshot that are granted, and have no pod on a node yet."""
        seen = {lease_id: {*held.seen.values()} for lease_id, held in self._assumptions.items()}
        return [one for one in snapshot.allocations if one.node not in seen.get(one.lease.id, (one.node,))]

    def follow_home(self, request: Request, servers_only: bool = False) -> Request:
        """As `Snapshot.follow_home`, but it visits only the grants that share the home."""
        if request.home is None:
            return request
        self._drop_lapsed()
        claim = request.home.claim
        few = Snapshot(self._conditions()[0], self._inventory, attaching=tuple(self._attaching.values()))
        grants = self._assumptions.values()
        self._add_assumptions(
            few, (one for one in grants if (home := one.request.home) and home.claim == claim)
        )
        return few.follow_home(request, servers_only)

    def note_attaching(self, job: str, request: Request | None) -> None:
        """A job without GPUs has no assumption, but may have a home that only one node can mount."""
        if request and request.home:
            owner = request.person.owner
            self._attaching[job] = Attachment(request.home.claim, request.pod, None, owner.server, job)
        elif self._attaching.pop(job, None):
            self.on_room()

    def _drop_lapsed(self) -> None:
        for lease_id, held in list(self._assumptions.items()):
            if held.lapses_at is not None and held.lapses_at <= self._clock():
                del self._assumptions[lease_id]

    def _add_assumptions(
        self, snapshot: Snapshot, assumptions: Iterable[Assumption]
    ) -> dict[str, list[Allocation]]:
        """Returns what it has added for each gang, which is only for the nodes that have no pod yet."""
        gangs: dict[str, list[Allocation]] = {}
        for held, assignment in _as_they_stand(assumptions, snapshot):
            new = Allocation.of(held.request, held.assignment, self._clock(), self._current(held.lease))
            new.node = destination(held.request, assignment, snapshot)
            new.attachment = new.attachment if held.lapses_at is None else None
            new.lease = snapshot.counted_once(new.lease, held.request)
            for one in new.members:
                one.pod = held.request.pod
                if not new.gang:
                    snapshot.add(one)
                elif one.node not in held.seen.values():
                    snapshot.add(one)
                    gangs.setdefault(held.lease.id, []).append(one)
        return gangs

    def _assume(
        self, request: Request, assignment: Assignment, policy: Policy, displaced: tuple[str, ...]
    ) -> Assumption:
        person = request.person
        lease = replace(
            Allocation.of(request, assignment).lease,
            id=uuid.uuid4().hex,
            terms=replace(assignment.terms, displaced=displaced if assignment.terms.min_run_time else ()),
            groups=person.groups & (self.calendars.calendar.groups | policy.limits.groups.keys()),
            hub_namespace=self._hub.namespace or "",
            charged_group=person.charged_group,
        )
        if request.pod[0] != self._hub.namespace and person.owner.account:
            self.outposts.add((request.pod[0], person.owner.account.id))
        node = self._inventory.nodes.get(assignment.node or "") if request.nodes == 1 else None
        pool = pool_of(node, policy, self._inventory) if node else None
        self._assumptions[lease.id] = assumption = Assumption(lease, request, assignment, pool)
        return assumption

    def expect_pod(self, assumption: Assumption, expected: bool) -> None:
        """Say whether a request has been sent that may make its pod."""
        assumption.in_flight = expected

    def release(self, assumption: Assumption | None) -> None:
        """Give up a grant. One whose pod may yet appear counts until it does, or cannot. Safe to repeat."""
        if assumption is None:
            return
        if not assumption.in_flight:
            self._assumptions.pop(assumption.lease.id, None)
        elif assumption.lapses_at is None:
            assumption.lapses_at = self._clock() + IN_FLIGHT_SECONDS
        self.on_room()

    def saw(self, pod: Pod | None) -> None:
        """Note a change to a notebook's pod, after the inventory has it."""
        lease = pod and pod.notebook and pod.notebook.lease
        if pod and lease and (assumption := self._assumptions.get(lease.id)):
            assumption.seen[pod.uid] = pod.node
            if len(assumption.seen) < lease.nodes:
                return
            assumption.in_flight = False
            # Until every pod has a node, only the assumption keeps the room.
            if sum(map(bool, assumption.seen.values())) >= lease.nodes or assumption.lapses_at is not None:
                del self._assumptions[lease.id]
                if pod.node not in assumption.assignment.nodes:
                    self.on_room()

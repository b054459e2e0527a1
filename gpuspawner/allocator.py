"""The sole owner of reservations.

Usage is the live pods plus the reservations not yet seen as pods, so it rebuilds itself after a
restart. No method awaits, which on the hub's one event loop makes each of them atomic.
"""

import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction

from .rules.admission import Situation, decide
from .rules.gpu_types import GpuType
from .rules.limits import Person
from .rules.objects import Key, Pod
from .rules.policy import Policy
from .rules.request import Grant, Request
from .rules.snapshot import Snapshot
from .rules.stamps import HubIdentity, Lease

# A create request that was cut off may still succeed; the API server gives up on it after a minute.
IN_FLIGHT_SECONDS = 90


@dataclass
class Reservation:
    lease: Lease
    pod: Key
    grant: Grant
    in_flight: bool = False  # its pod may exist without the watch having shown it
    lapses_at: float | None = None


class Allocator:
    def __init__(
        self, snapshot: Snapshot, hub: HubIdentity, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._snapshot, self._hub, self._clock = snapshot, hub, clock
        self._reservations: dict[str, Reservation] = {}

    def pod_leases(self) -> Iterator[tuple[Key, Lease]]:
        """This hub's pods that hold GPUs, whether starting, running, terminating or forgotten."""
        for key, pod in self._snapshot.notebooks.items():
            notebook = pod.notebook
            if notebook and self._hub.made(notebook.owner) and pod.gpus:
                home = notebook.lease.hub_namespace if notebook.lease else key[0]
                if self._hub.namespace in (None, home):
                    yield key, notebook.lease or self._presumed_lease(pod)

    def _presumed_lease(self, pod: Pod) -> Lease:
        """For a pod that KubeSpawner started before this spawner was installed."""
        assert pod.notebook
        node = self._snapshot.nodes.get(pod.node or "")
        types = {
            offer.type if node and (offer := node.offer(resource)) else GpuType.of_resource(resource): units
            for resource, units in pod.gpus.items()
        }
        cards = sum((gpu.cards * units for gpu, units in types.items()), Fraction())
        return Lease(pod.uid, pod.notebook.owner, cards, next(iter(types)))

    def situation(
        self, policy: Policy, doubt: str | None, person: Person, replacing: Key | None
    ) -> Situation:
        """As things will stand once `person`'s earlier pod or reservation of that name has gone."""
        now = self._clock()
        for lease_id in [
            i for i, r in self._reservations.items() if r.lapses_at is not None and r.lapses_at <= now
        ]:
            del self._reservations[lease_id]
        leases: dict[str, Lease] = {}
        reserved: dict[str, Counter[str]] = defaultdict(Counter)
        for key, lease in self.pod_leases():
            pod = self._snapshot.notebooks[key]
            if key != replacing or not person.holds(lease):
                # By uid as well, since a pod copied from another carries the same lease.
                leases[pod.uid if lease.id in leases else lease.id] = lease
            elif pod.node:
                reserved[pod.node].subtract(pod.requests)
        for held in self._reservations.values():
            if held.pod != replacing or not person.holds(held.lease):
                leases.setdefault(held.lease.id, held.lease)
                if held.grant.node:
                    reserved[held.grant.node].update(held.grant.needs)
        return Situation(policy, self._snapshot, list(leases.values()), reserved, doubt)

    def admit(self, request: Request, policy: Policy, doubt: str | None) -> tuple[Grant, Reservation | None]:
        """Decide and reserve, or raise Refusal. A request without GPUs needs no reservation."""
        person = request.person
        grant = decide(request, self.situation(policy, doubt, person, request.pod))
        if grant.type is None:
            return grant, None
        groups = person.groups.intersection(policy.limits.groups)
        home = self._hub.namespace or ""
        lease = Lease(
            uuid.uuid4().hex, person.owner, grant.cards, grant.type, request.profile.slug, groups, home
        )
        self._reservations[lease.id] = reservation = Reservation(lease, request.pod, grant)
        return grant, reservation

    def release(self, reservation: Reservation | None) -> None:
        """Safe to repeat. What may still turn into a pod keeps counting until it does, or cannot."""
        if reservation is None:
            return
        if not reservation.in_flight:
            self._reservations.pop(reservation.lease.id, None)
        elif reservation.lapses_at is None:
            reservation.lapses_at = self._clock() + IN_FLIGHT_SECONDS

    def saw(self, key: Key, pod: Pod | None) -> None:
        """Called for each change to a notebook's pod, after the snapshot has it."""
        lease = pod and pod.notebook and pod.notebook.lease
        if pod and lease and (reservation := self._reservations.get(lease.id)):
            reservation.in_flight = False
            # Until the pod has a node, only the reservation keeps its room.
            if pod.node or reservation.lapses_at is not None:
                del self._reservations[lease.id]

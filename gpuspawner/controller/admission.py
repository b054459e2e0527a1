"""The allocator, with the live policy, cluster and history that it decides on."""

import asyncio
import math
import time
from collections.abc import Callable

from ..kube.view import View
from ..model.annotations import HubIdentity
from ..model.cluster.inventory import Inventory
from ..model.cluster.objects import Key
from ..model.policy.schema import Policy
from ..model.reasons import Reason
from ..scheduler.allocator import Allocator
from .history import History
from .policy_source import PolicySource
from .tasks import Turns, wait_for

_LONGEST_REST = 0.2


class Admission:
    """Decides who may start. The form, servers and jobs all ask this one object."""

    def __init__(
        self,
        hub: HubIdentity,
        view: View,
        source: PolicySource,
        history: History,
        jobs_by_default: bool | None = None,
    ) -> None:
        """`jobs_by_default` is None on a hub that cannot run jobs, whatever its policy says."""
        self.hub, self.view, self.source, self.history = hub, view, source, history
        self._jobs_by_default = jobs_by_default
        self.allocator = Allocator(view.inventory, hub, lambda: (self.policy, self.not_ready))
        self.node_start_seconds: dict[str, float] = {}  # by pool, how long the last start on a new node took
        self.on_template: Callable[[Key, str], None] = lambda key, lease_id: None  # about to be made
        self.caught_up_with = 0  # of the inventory's changes
        # Apart, or after a policy edit a newcomer would wait until every waiter had been checked again.
        self.arrivals, self.rechecks = Turns(), Turns()
        self._may_have_room = asyncio.Event()
        self.knows_bookings = asyncio.Event()  # a bookkeeper clears it until it has read its record
        self.knows_bookings.set()
        view.on_room = self.allocator.on_room = self._may_have_room.set

    @property
    def policy(self) -> Policy:
        return self.source.policy

    @property
    def inventory(self) -> Inventory:
        return self.view.inventory

    @property
    def not_ready(self) -> Reason | None:
        """Why no GPU can be granted just now."""
        unread = None if self.knows_bookings.is_set() else Reason("reading_bookings")
        return self.source.not_ready or self.view.not_ready or self.history.not_ready or unread

    async def settled(self, timeout: float) -> bool:
        """Wait until the cluster and the bookings have been read. False if time ran out."""
        ends = time.monotonic() + timeout
        has_view = await self.view.settled(timeout)
        await wait_for(self.knows_bookings, ends - time.monotonic())
        return has_view and self.knows_bookings.is_set()

    @property
    def jobs_are_on(self) -> bool:
        asked = self.policy.jobs.enabled
        return self._jobs_by_default is not None and (self._jobs_by_default if asked is None else asked)

    async def serve_queue(self) -> None:
        """Run a scheduling cycle whenever room may have come free, or a hold or a wait runs out."""
        while True:
            self._may_have_room.clear()
            began = time.perf_counter()
            due = self.allocator.serve()
            # However busy the cluster, the queue takes no more than a fifth of the hub's time.
            await asyncio.sleep(4 * (took := time.perf_counter() - began))
            if not self.allocator.places:  # a newcomer runs its own cycle, so nobody is kept waiting
                await asyncio.sleep(min(50 * took, _LONGEST_REST, (due or math.inf) - time.time()))
            await wait_for(self._may_have_room, due and due - time.time())

    async def follow_policy(self) -> None:
        """A new guarantee or reservation may need a cycle, even when nobody waits."""
        while True:
            await self.source.changed.wait()
            self._may_have_room.set()

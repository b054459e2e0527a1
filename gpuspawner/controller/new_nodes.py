"""Follow a pod that waits for an autoscaler to start its node."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime

from ..diagnostics import scale_up
from ..kube.api import NETWORK_ERRORS, Api, ApiError, path_of
from ..messages.reasons import fact
from ..model.cluster.karpenter import Pool
from ..model.reasons import Reason
from ..model.scheduling import Json
from .admission import Admission

# After one stock-out Karpenter tries other zones and sizes, and often succeeds.
_SECOND_TRY_SECONDS = 10
_REFUSED_CLAIMS = "involvedObject.kind=NodeClaim,reason=InsufficientCapacityError"


class NewNode:
    def __init__(self, pool: Pool, api: Api, admission: Admission) -> None:
        self._pool, self._api, self._admission, self._inventory = pool, api, admission, admission.inventory
        self._began = time.monotonic()
        self._launches = scale_up.Launches(pool, self._inventory)
        self._failing_since: float | None = None
        self.stages = [scale_up.REQUESTED]
        self.has_arrived = False

    def _say(self, stage: str) -> None:
        if stage not in self.stages:
            self.stages.append(stage)

    async def check(self, events: list[Json]) -> Reason | None:
        """Why no node is coming, once that is clear. `events` are the pod's."""
        self._say(scale_up.stage(self._pool, self._inventory))
        if refusal := scale_up.verdict(self._pool, self._inventory, events):
            return (await self._quota() if refusal.label == "none" else None) or refusal
        if (error := self._launches.error(events)) is None:
            self._failing_since = None
            return None
        refusal = scale_up.cloud_error(error)
        self._say(fact(refusal))
        self._failing_since = self._failing_since or time.monotonic()
        has_given_up = time.monotonic() - self._failing_since > _SECOND_TRY_SECONDS
        return refusal if refusal.label != "none" or has_given_up else None

    async def _quota(self) -> Reason | None:
        # The events of objects that have no namespace are kept in `default`.
        pages = self._api.pages(path_of("events", "default"), fields=_REFUSED_CLAIMS)
        with suppress(ApiError, *NETWORK_ERRORS):  # the right is optional
            async with asyncio.timeout(5):
                events = [event async for page in pages for event in page]
            return scale_up.quota_behind(self._pool, events, datetime.now(UTC))
        return None

    def arrived(self) -> None:
        self._say("The new node's GPU is ready.")
        self.has_arrived = True

    def ready(self) -> None:
        self._admission.node_start_seconds[self._pool.name] = time.monotonic() - self._began

    def too_late(self) -> Reason:
        return scale_up.too_late(self._pool, self._inventory, time.monotonic() - self._began)

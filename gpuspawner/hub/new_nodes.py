"""Follow a pod that waits for an autoscaler to start its node."""

import time
from typing import Any

from ..rules import scale_up
from ..rules.karpenter import Pool
from ..rules.times import duration_text
from ..rules.wording import Refusal
from .runtime import Runtime

# After one stock-out Karpenter tries other zones and sizes, and often succeeds.
_SECOND_TRY_SECONDS = 10


class NewNode:
    def __init__(self, spawner: Any, runtime: Runtime, pool: Pool) -> None:
        self._spawner, self._runtime, self._pool = spawner, runtime, pool
        self._snapshot = runtime.view.snapshot
        self._began = time.monotonic()
        self._old_error = self._snapshot.launch_errors.get(pool.name)
        self._failing_since: float | None = None
        self.stages = [scale_up.REQUESTED]
        self.has_arrived = False

    def _say(self, stage: str) -> None:
        if stage not in self.stages:
            self.stages.append(stage)

    def check(self, uid: str | None) -> None:
        """Raises Refusal once it is clear that no node is coming."""
        self._say(scale_up.stage(self._pool, self._snapshot)[0])
        events = (
            event for event in self._spawner.events if event["involvedObject"].get("uid") in (None, uid)
        )
        if refusal := scale_up.verdict(self._pool, events):
            raise refusal
        error = self._snapshot.launch_errors.get(self._pool.name)
        if error is None or error == self._old_error:
            return
        refusal = scale_up.cloud_error(error[1])
        if any(
            claim.pool == self._pool.name and claim.launched for claim in self._snapshot.node_claims.values()
        ):
            self._old_error, self._failing_since = error, None
            return
        self._say(refusal.fact)
        self._failing_since = self._failing_since or time.monotonic()
        if refusal.reason != "none" or time.monotonic() - self._failing_since > _SECOND_TRY_SECONDS:
            raise refusal

    def arrived(self) -> None:
        self._say("The new node's GPU is ready.")
        self.has_arrived = True

    def ready(self) -> None:
        self._runtime.node_start_seconds[self._pool.name] = time.monotonic() - self._began

    def too_late(self) -> Refusal:
        blame, waited = scale_up.stage(self._pool, self._snapshot)[1], time.monotonic() - self._began
        advice = "ask your administrator to run `gpuspawner doctor`"
        return Refusal("pod", f"Your server did not start in {duration_text(waited)}, as {blame}; {advice}.")

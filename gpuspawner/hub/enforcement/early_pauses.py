"""Pause the idle servers chosen for a waiter, if nothing would be lost, and remember who refused."""

import logging
import time
from collections.abc import Callable, Collection, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ...controller.notices import Notices
from ...controller.tasks import Supervisor
from ...model.wording import your_server
from ...scheduler.deadlines import PAUSED_IDLE, Deadline
from ..pausing.saver import Saver
from ..state import Spawner

Stage = Literal["checking", "whole", "saving", "saved", "refused"]


@dataclass(frozen=True)
class Pausable:
    lease: str
    spawner: Spawner
    quiet_since: float  # names one spell of quiet, in which nothing in its kernels changes
    pause_after: float
    cause: str


class EarlyPauses:
    """Tracks each pause. Only a chosen server is asked whether it can be saved whole."""

    def __init__(self, saver: Saver, notices: Notices, tasks: Supervisor, log: logging.Logger) -> None:
        self._saver, self._notices, self._tasks, self._log = saver, notices, tasks, log
        self._stages: dict[str, tuple[Pausable, Stage]] = {}  # by lease
        self.changed_at = 0.0

    def stage(self, lease: str, quiet_since: float) -> Stage | None:
        """How far a server's pause has come in its present spell of quiet."""
        one, stage = self._stages.get(lease, (None, None))
        return stage if one and (one.quiet_since == quiet_since or stage in ("checking", "saving")) else None

    def is_leaving(self, lease: str) -> bool:
        one, stage = self._stages.get(lease, (None, None))
        return stage == "saving" or bool(one and stage == "saved" and self._saver.saved(one.spawner))

    def leaving_anyway(self) -> set[str]:
        """The leases whose servers are already saved, or being saved, for some other stop."""
        return self._saver.leaving()

    @property
    def is_undecided(self) -> bool:
        return any(stage in ("checking", "saving") for _, stage in self._stages.values())

    def keep_only(self, leases: Collection[str]) -> None:
        self._stages = {lease: known for lease, known in self._stages.items() if lease in leases}

    def advance(self, group: Sequence[Pausable]) -> None:
        """Take the next step for servers that start a waiter only if all of them go."""
        stages = [self.stage(one.lease, one.quiet_since) for one in group]
        if not set(stages) <= {None, "whole", "saved"}:
            return
        # A save refuses by itself, but by then the others would have been paused for nothing.
        if len(group) > 1 and None in stages:
            for one in (one for one, stage in zip(group, stages, strict=True) if stage is None):
                self._begin(one, "checking", self._check)
        else:
            for one in group:
                self._begin(one, "saving", self._pause)

    def _begin(
        self, one: Pausable, stage: Stage, step: Callable[[Pausable], Coroutine[Any, Any, Stage]]
    ) -> None:
        async def run() -> None:
            outcome: Stage = "refused"
            try:
                outcome = await step(one)
            finally:
                self._stages[one.lease], self.changed_at = (one, outcome), time.time()
            if outcome == "refused":
                self._log.info(
                    "%s is idle, but is not paused, since it was not saved whole", one.spawner.full_name
                )

        self._stages[one.lease] = one, stage
        self._tasks.start(f"pause {one.spawner.full_name}", run())

    async def _check(self, one: Pausable) -> Stage:
        report = await self._saver.check(one.spawner)
        return "whole" if report and report.outcome == "whole" else "refused"

    async def _pause(self, one: Pausable) -> Stage:
        stop = Deadline(time.time(), PAUSED_IDLE, one.cause)
        if not await self._saver.pause_if_whole(one.spawner, one.pause_after, stop):
            return "refused"
        title = f"{your_server(one.spawner.name)} was paused"
        text = f"{title}, because {one.cause}. Its variables are saved, and come back when you start it."
        self._notices.send(one.spawner.user.name, title, text)
        return "saved"

"""Begin to save a warned server just early enough for that to be done by its deadline."""

import asyncio
import time
from collections.abc import Callable, Iterable

from ...controller.activity import Activity
from ...controller.admission import Admission
from ...controller.tasks import Supervisor
from ...controller.workloads import Workloads
from ...scheduler.deadlines import IDLE, Deadline, time_to_save
from ..state import Spawner
from .saver import Saver

_AHEAD_SECONDS = 30  # well over the time between the keeper's rounds
_TICK_SECONDS = 0.5
_WAITING_TICK_SECONDS = 0.1  # shorter, since a late start comes out of the time to save
_ESTIMATE_SECONDS = 10
_GPU_MIB_PER_SECOND = 50


class Countdown:
    def __init__(
        self, saver: Saver, admission: Admission, workloads: Workloads, activity: Activity, tasks: Supervisor
    ) -> None:
        self._saver, self._admission, self._workloads = saver, admission, workloads
        self._activity, self._tasks = activity, tasks
        self._following: set[str] = set()

    def follow(self, warned: Iterable[tuple[str, Spawner]], is_in_doubt: Callable[[], bool]) -> None:
        """Start a countdown for each lease whose deadline is near. `warned` has each with its server."""
        for lease, spawner in warned:
            deadline = self._workloads.deadline(lease)
            if lease in self._following or deadline is None or not self._saver.can_pause(spawner):
                continue
            if time.time() >= deadline.at - time_to_save(deadline, self._admission.policy) - _AHEAD_SECONDS:
                self._following.add(lease)
                task = self._tasks.start(
                    f"save {spawner.full_name}", self._save_by(deadline, lease, spawner, is_in_doubt)
                )
                task.add_done_callback(lambda _, lease=lease: self._following.remove(lease))  # type: ignore[misc]

    async def _save_by(
        self, deadline: Deadline, lease: str, spawner: Spawner, is_in_doubt: Callable[[], bool]
    ) -> None:
        def stands() -> bool:
            now = self._workloads.deadline(lease)
            return (
                spawner.ready and now is not None and (now.at, now.reason) == (deadline.at, deadline.reason)
            )

        def is_certain() -> bool:
            """Whether the hub knows enough to stop the server, which it must before it interrupts cells."""
            return not is_in_doubt() and (deadline.reason != IDLE or bool(self._activity.idle_since(lease)))

        seconds, estimated_at = await self._estimate(deadline, lease, spawner), time.time()
        while stands() and not (time.time() >= deadline.at - seconds and is_certain()):
            # A cell that is running may load gigabytes meanwhile.
            if estimated_at + _ESTIMATE_SECONDS < time.time() < deadline.at - seconds - _ESTIMATE_SECONDS:
                seconds, estimated_at = await self._estimate(deadline, lease, spawner), time.time()
            await asyncio.sleep(_WAITING_TICK_SECONDS)
        if not stands():
            return
        # Only a hub that was away begins late. The work then still gets its time, as a job gets its grace.
        await self._saver.save_for_stop(spawner, deadline.cause, seconds)
        while stands():
            await asyncio.sleep(_TICK_SECONDS)
        if (saved := self._saver.saved(spawner)) and not saved.stop:
            await self._saver.release(spawner)

    async def _estimate(self, deadline: Deadline, lease: str, spawner: Spawner) -> float:
        """The seconds that its save is given."""
        longest = time_to_save(deadline, self._admission.policy)
        if (work := await self._saver.api.work(spawner)) is None:
            return longest
        on_gpu = (self._activity.of(lease).memory_used_mib or 0) / _GPU_MIB_PER_SECOND
        return min(longest, work.save_seconds + on_gpu)

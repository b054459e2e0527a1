"""How a job is kept in a ConfigMap, and taken up from it again."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ...controller.admission import Admission
from ...controller.driver import Driver
from ...controller.tasks import Supervisor
from ...kube.api import NETWORK_ERRORS, ApiError
from ...kube.jobs import JobObjects
from ...kube.retries import retry
from ...lifecycle import events
from ...lifecycle.workload import Phase, Workload
from ...model.annotations import Owner
from ...model.cluster import failures
from ...model.jobs.records import JobRecord
from ...model.reasons import Reason, Refused
from ...model.scheduling import Json
from ...scheduler.deadlines import Deadline

T = TypeVar("T")


async def store_new(
    config_map: Json, objects: JobObjects, tasks: Supervisor, remove: Callable[[], Coroutine[Any, Any, None]]
) -> str:
    """Create the record of a job or sweep whose owner waits for the answer. Returns its uid, or refuses."""
    try:
        return await objects.add_record(config_map)
    except (ApiError, *NETWORK_ERRORS) as error:
        if isinstance(error, ApiError) and not objects.api.is_outage(error):
            raise Refused(failures.rejection("job", error.message)) from None
        # It may have arrived, and would then be run after the next restart.
        tasks.start(f"forget {config_map['metadata']['name']}", remove())
        raise Refused(Reason("cluster_unreachable")) from None


def _workload_of(record: JobRecord, is_resumed: bool) -> Workload:
    workload = Workload(
        record.id,
        "job",
        time.time() if record.awaited else record.queued_at or record.submitted,
        Phase.FINISHED if record.ending else Phase.PREPARING,
        requeue=record.requeue,
        retries=record.retries - record.retries_used,
        saves_at_limit=record.signal_before is not None,
        pinned=record.pinned,
        resumed=is_resumed,
        has_waited=is_resumed,
        bound_at=record.started,
    )
    if (back := record.taken_back) and not record.ending:
        stop = Deadline(back.at, back.reason, back.cause, grace=back.grace)
        workload = replace(workload, phase=Phase.SAVING, has_run=True, deadline=stop, stop=stop)
        if back.is_retry:
            workload = replace(workload, phase=Phase.REQUEUING, deadline=None, lost_because=back.cause)
    return workload


class StoredJob(Driver):
    """The part of a job's driver that writes its record. `stored_as` is the uid of the ConfigMap."""

    def __init__(
        self,
        record: JobRecord,
        owner: Owner,
        admission: Admission,
        tasks: Supervisor,
        objects: JobObjects,
        stored_as: str | None,
        is_resumed: bool,
    ) -> None:
        workload = _workload_of(record, is_resumed)
        super().__init__(workload, f"The job {record.id} of {owner.user}", admission, tasks)
        self.record, self.owner, self.objects, self.stored_as = record, owner, objects, stored_as
        self._saving = asyncio.Lock()
        self.awaited = record.awaited  # ahead of the record, while that is being stored

    def await_only(self, ids: list[str]) -> None:
        if ids != self.awaited:
            self.awaited, self.record.queued_at = ids, time.time()
            self._write({"awaited": ids})

    async def _insist(self, request: Callable[[], Awaitable[T]], until_it_works: bool = True) -> T:
        what = f"go on with the job {self.record.id}"
        return await retry(self.objects.api, request, what, self.log, until_it_works=until_it_works)

    async def _store(self) -> None:
        config_map = self.record.config_map(self.owner)
        self.stored_as = await store_new(config_map, self.objects, self.tasks, self.remove_record)
        self.handle(events.Stored())

    async def remove_record(self) -> None:
        await self._insist(partial(self.objects.remove_record, self.record.id))

    def save(self) -> None:
        workload, pod = self.workload, self.workload.pod
        self.record.pinned, self.record.started = workload.pinned, workload.bound_at
        if workload.bound_at is None:
            self.record.node = None
        elif pod and pod.notebook:
            lease = pod.notebook.lease
            self.record.node, self.record.gpu_type = pod.node, lease.type.name if lease else None
        self._write({"taken_back": None} if workload.bound_at is None else {})

    async def store_move(self) -> None:
        await super().store_move()
        await self._write({})

    def _write(self, changes: Json) -> Awaitable[None]:
        """The changes show in `record` only once they are stored.

        A write outlasts a cancelled step, or it might land after the next one.
        """
        return asyncio.shield(self.tasks.start(f"save the job {self.record.id}", self._update(changes)))

    async def _update(self, changes: Json) -> None:
        async with self._saving:
            record = self.record.model_copy(update=changes)
            await self._insist(partial(self.objects.update_record, record.id, record.data()))
            self.record = self.record.model_copy(update=changes)

    async def store_retry(self, awaited: list[str]) -> JobRecord:
        """Returns the record of its next attempt, for a new driver to take over."""
        record = self.record.model_copy(update=self.record.retried(time.time()) | {"awaited": awaited})
        async with self._saving:
            await self._insist(partial(self.objects.update_record, record.id, record.data()))
        return record

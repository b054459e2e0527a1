"""Takes up the stored jobs and sweeps when the hub starts, while the queue waits for them."""

import asyncio

from ...controller.admission import Admission
from ...controller.notices import warn_once
from ...controller.tasks import Supervisor
from ...controller.workloads import Workloads
from ...kube.api import ApiError
from ...kube.retries import retry
from ...kube.sweeps import SweepObjects
from ...lifecycle import events
from ...lifecycle.workload import Phase, Workload
from ...model.jobs.records import read_record
from ...model.jobs.sweeps import number_of, read_sweep
from ...model.reasons import Reason
from ...model.scheduling import Json
from ...pacing import Pace, paced
from ..compat import until_the_hub_is_up
from .gates import Gates
from .index import JobIndex
from .sweep import Registry, Sweep

_LONGEST_PAUSE = 60  # of the queue, while jobs are restored


def _is_restored(w: Workload) -> bool:
    is_held_back = w.phase is Phase.BLOCKED or w.lost_because
    return bool(w.request or w.pod or (w.bound_at and not w.is_taken_back) or w.is_ending or is_held_back)


class Restorer:
    def __init__(
        self,
        index: JobIndex,
        registry: Registry,
        gates: Gates,
        admission: Admission,
        workloads: Workloads,
        tasks: Supervisor,
    ) -> None:
        self._index, self._registry, self._gates = index, registry, gates
        self._admission, self._workloads, self._tasks = admission, workloads, tasks
        self._objects, self._log = registry.objects, tasks.log
        self.loaded = asyncio.Event()  # once every job is known
        self.problem: Reason | None = None

    def start(self) -> None:
        self._admission.allocator.restoring_jobs = True
        asyncio.get_running_loop().call_later(_LONGEST_PAUSE, self._let_queue_go_on)
        self._tasks.keep_running("restore the jobs", self._restore)

    def _let_queue_go_on(self) -> None:
        allocator = self._admission.allocator
        if allocator.restoring_jobs:
            allocator.restoring_jobs = False
            allocator.on_room()

    async def _restore(self) -> None:
        """As soon as jobs are on, and the hub has their rights."""
        while not self.loaded.is_set():
            await self._admission.source.refresh()
            if self._admission.jobs_are_on:
                await self._admission.view.settled(None)
                await until_the_hub_is_up()
                try:
                    stored = await retry(self._objects.api, self._read, "read the jobs", self._log)
                except ApiError as error:
                    self.problem = Reason("jobs_lack_rights")
                    warn_once(self._log, f"Jobs are on, but the hub lacks their rights: {error.message}")
                else:
                    await self._replay(*stored)
            self._let_queue_go_on()
            await asyncio.sleep(2 if self.problem else 0.5)

    async def _read(self) -> tuple[list[Json], set[str], list[Sweep]]:
        sweeps, pace = [], Pace()
        async for config_map in SweepObjects(self._objects).records():
            try:
                sweeps.append(Sweep(*read_sweep(config_map), self._registry, self._tasks))
            except ValueError as error:
                self._log.warning("Ignoring the sweep %s: %s", config_map["metadata"]["name"], error)
            await pace.give_way()
        return [found async for found in self._objects.records()], await self._objects.ids_of_jobs(), sweeps

    async def _replay(self, config_maps: list[Json], with_job_object: set[str], sweeps: list[Sweep]) -> None:
        """Returns once each is back in line, or has a pod that counts against its owner's limit."""
        found = []
        async for config_map in paced(config_maps):
            try:
                found.append((*read_record(config_map), config_map["metadata"]["uid"]))
            except ValueError as error:
                self._log.warning("Ignoring the job %s: %s", config_map["metadata"]["name"], error)
        found.sort(key=lambda each: (each[0].submitted, number_of(each[0].id) or 0))
        jobs = [
            self._registry.add(record, owner, uid=uid)
            for record, owner, uid in found
            if self._admission.hub.made(owner)
        ]
        for sweep in sorted(sweeps, key=lambda sweep: sweep.record.submitted):
            if self._admission.hub.made(sweep.owner):
                self._index.sweeps[sweep.record.id], sweep.is_stored = sweep, True
                self._gates.note(sweep)
        ran = sorted(
            (job.record.ended or job.record.requeued_at, job.owner.user)
            for job in jobs
            if job.record.started or job.record.requeued_at
        )
        self._admission.allocator.last_job_at |= {user: ended for ended, user in ran}
        for job in jobs:
            if its_sweep := self._index.sweeps.get(job.record.sweep or ""):
                its_sweep.adopt(job)
            job.has_job_object = job.record.id in with_job_object
            if job.has_job_object or job.record.started:
                job.handle(events.CreateSent())
            if job.workload.is_taken_back and (back := job.record.taken_back):
                self._workloads.stored_causes[back.pod_uid] = back.reason
        self._workloads.replay()
        self.problem = None
        self.loaded.set()
        self._gates.is_open = True
        unfinished = [job for job in jobs if job.workload.phase is not Phase.FINISHED]
        for job in unfinished:
            job.submit()
            await asyncio.sleep(0)  # its work is done in a task, which no pace would count
        for job in unfinished:
            await job.until(_is_restored, _LONGEST_PAUSE)

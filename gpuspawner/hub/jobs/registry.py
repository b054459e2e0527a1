"""All of a hub's jobs: taken in, restored after a restart, and forgotten in the end."""

import asyncio
import secrets
import shlex
import time
from collections import Counter
from contextlib import suppress
from functools import partial

from jupyterhub import orm
from jupyterhub.app import JupyterHub
from jupyterhub.user import User
from sqlalchemy.orm import Session

from ...controller.admission import Admission
from ...controller.metrics import Metrics
from ...controller.notices import Notices, warn_once
from ...controller.tasks import Supervisor, wait_for
from ...controller.workloads import Workloads
from ...kube.api import Api, ApiError
from ...kube.jobs import JobObjects
from ...kube.retries import retry
from ...lifecycle import events
from ...lifecycle.workload import Phase, Workload
from ...messages.reasons import sentence
from ...model.annotations import Owner
from ...model.jobs.orders import Order
from ...model.jobs.records import JobRecord, read_record
from ...model.reasons import Reason, Refused
from ...model.scheduling import Json
from ..accounts import holder_of, owner_of
from ..compat import until_the_hub_is_up
from ..delivery.supply import ClientSupply
from .activity import JobActivity
from .driver import Job

_POD_KEPT_SECONDS = 600  # a finished pod has the whole log, but keeps its home from being deleted
_MOST_ENDED = 200  # for each user
_LONGEST_PAUSE = 60  # of the queue, while jobs are restored
_LETTERS = "23456789abcdefghjkmnpqrstuvwxyz"


def _is_restored(w: Workload) -> bool:
    return bool(w.request or w.pod or (w.bound_at and not w.is_taken_back) or w.is_ending)


class Jobs:
    def __init__(
        self,
        admission: Admission,
        workloads: Workloads,
        api: Api,
        client: ClientSupply,
        notices: Notices,
        metrics: Metrics,
        tasks: Supervisor,
        interval: float,
    ) -> None:
        """`interval` is the time between rounds of housekeeping."""
        self._admission, self._workloads, self._client = admission, workloads, client
        self._notices, self._metrics, self._tasks, self._interval = notices, metrics, tasks, interval
        self._objects, self._log = JobObjects(api, admission.hub.namespace or ""), tasks.log
        self._jobs: dict[str, Job] = {}
        self._loaded = asyncio.Event()
        self._activity: JobActivity | None = None
        self._problem: Reason | None = None

    def start(self) -> None:
        self._admission.allocator.restoring_jobs = True
        asyncio.get_running_loop().call_later(_LONGEST_PAUSE, self._let_queue_go_on)
        self._tasks.keep_running("restore the jobs", self._restore)
        self._tasks.keep_running("clear ended jobs away", self._keep_tidy)
        self._tasks.keep_running("report the activity of jobs", self._report_activity)

    @property
    def problem_text(self) -> str | None:
        """For admins."""
        return sentence(self._problem) if self._problem else None

    def stored(self) -> list[Job]:
        """Oldest first."""
        return [job for job in self._jobs.values() if job.stored_as]

    def find(self, job_id: str) -> Job | None:
        return job if (job := self._jobs.get(job_id)) and job.stored_as else None

    async def ready(self) -> None:
        """Raises Refused unless every job is known."""
        admission = self._admission
        await admission.source.refresh()
        if admission.hub.namespace is None:
            raise Refused(Reason("jobs_need_one_namespace"))
        if not (self._loaded.is_set() or admission.jobs_are_on):
            raise Refused(Reason("jobs_need_policy" if admission.source.not_ready else "jobs_off"))
        await wait_for(self._loaded, 3 if self._problem else 20)
        if not self._loaded.is_set():
            raise Refused(self._problem or Reason("reading_jobs"))

    async def submit(self, user: User, order: Order) -> Job:
        """Raises Refused, or what a hook raised."""
        await self.ready()
        if not self._admission.jobs_are_on:
            raise Refused(Reason("jobs_off"))
        owner = owner_of(user, self._admission.hub, order.server or "")
        self._check_room(owner)
        while (job_id := "".join(secrets.choice(_LETTERS) for _ in range(6))) in self._jobs:
            pass
        fields = ("command", "cwd", "env", "source", "options", "time_limit", "preemptible", "requeue")
        asked = {name: getattr(order, name) for name in fields}
        job = self._add(JobRecord(id=job_id, submitted=time.time(), **asked), owner, order=order)
        job.handle(events.Submitted())
        await job.until(lambda workload: job.stored_as or workload.outcome)
        if not job.stored_as and (outcome := job.workload.outcome):
            raise outcome.error or Refused(outcome.refusal or Reason("job_withdrawn"))
        self._note_activity()
        self._log.info("%r submitted the job %s", user.name, job_id)
        return job

    def _add(
        self, record: JobRecord, owner: Owner, order: Order | None = None, uid: str | None = None
    ) -> Job:
        job = Job(record, owner, self._admission, self._tasks, self._objects, self._client, order, uid)
        job.listeners.append(partial(self._note_end, job))
        self._workloads.add(job)
        self._jobs[record.id] = job
        return job

    def _forget(self, job: Job) -> None:
        del self._jobs[job.record.id], self._workloads.jobs[job.record.id]

    def _check_room(self, owner: Owner) -> None:
        caps = self._admission.policy.jobs
        waiting = [job for job in self._jobs.values() if job.state == "waiting"]
        if sum(owner.is_account(job.owner) for job in waiting) >= caps.max_queued:
            raise Refused(Reason("too_many_jobs", most=caps.max_queued))
        if len(waiting) >= caps.max_queued_total:
            raise Refused(Reason("job_queue_full"))

    async def abandon(self, user: User, server: str) -> None:
        """The server is being deleted; the default one goes only with its user."""
        owner = owner_of(user, self._admission.hub)
        jobs = [job for job in self.stored() if owner.is_account(job.owner)]
        if server:  # a running job outlasts its named server
            jobs = [
                job
                for job in jobs
                if job.owner.server == server and (job.record.ending or not job.record.started)
            ]
        for job in jobs:
            job.cancel("It was cancelled, because its server was deleted.")
        with suppress(TimeoutError):
            async with asyncio.timeout(45):
                for job in jobs:
                    await job.until(lambda workload: workload.phase is Phase.FINISHED)
                    if job.has_job_object:
                        await job.clear_away()
                    # A home is not deleted while a pod names it.
                    await job.until(lambda workload: workload.pod_is_gone or not workload.pod)

    def _note_end(self, job: Job, before: Workload, after: Workload) -> None:
        if after.phase is not Phase.FINISHED or before.phase is Phase.FINISHED:
            return
        if (ending := job.record.ending) is None:
            self._forget(job)
            return
        if after.outcome and after.outcome.refusal:
            self._metrics.refused(after.outcome.refusal)
        user, record = holder_of(JupyterHub.instance().db, job.owner), job.record
        # A sweep that goes well sends one notice, at its end.
        others = (x for x in self.stored() if job.owner.is_account(x.owner) and not x.record.ending)
        if user and ending.cause != "cancelled" and not (ending.cause == "succeeded" and any(others)):
            where = f"\nIts output is in {record.log}." if record.started or record.attempt > 1 else ""
            body = f"{shlex.join(record.command)[:200]}\n{ending.message}{where}"
            self._notices.send(user.name, f"Your job {record.id}: {ending.cause}", body)

    async def _report_activity(self) -> None:
        self._activity = JobActivity((await until_the_hub_is_up()).db)
        while True:
            await asyncio.sleep(self._interval)
            self._note_activity()

    def _note_activity(self) -> None:
        admission, db = self._admission, JupyterHub.instance().db
        # A hub that has turned jobs off will never read them.
        is_known = self._loaded.is_set() or not (admission.jobs_are_on or admission.source.not_ready)
        try:
            if self._activity:
                self._activity.note(self._servers_with_jobs(db) if is_known else None)
        except Exception:
            db.rollback()
            self._log.exception("The activity of jobs could not be saved")

    def _servers_with_jobs(self, db: Session) -> list[orm.Spawner]:
        owners = {job.owner for job in self._jobs.values() if not job.record.ending}
        users = ((holder_of(db, owner), owner.server) for owner in owners)
        # A running job outlasts its named server.
        rows = (user.orm_spawners.get(server) or user.orm_spawners.get("") for user, server in users if user)
        return list(filter(None, rows))

    def _let_queue_go_on(self) -> None:
        allocator = self._admission.allocator
        if allocator.restoring_jobs:
            allocator.restoring_jobs = False
            allocator.on_room()

    async def _restore(self) -> None:
        """As soon as jobs are on, and the hub has their rights."""
        while not self._loaded.is_set():
            await self._admission.source.refresh()
            if self._admission.jobs_are_on:
                await self._admission.view.settled(None)
                await until_the_hub_is_up()
                try:
                    stored = await retry(self._objects.api, self._read, "read the jobs", self._log)
                except ApiError as error:
                    self._problem = Reason("jobs_lack_rights")
                    warn_once(self._log, f"Jobs are on, but the hub lacks their rights: {error.message}")
                else:
                    await self._replay(*stored)
            self._let_queue_go_on()
            await asyncio.sleep(2 if self._problem else 0.5)

    async def _read(self) -> tuple[list[Json], set[str]]:
        return [found async for found in self._objects.records()], await self._objects.ids_of_jobs()

    async def _replay(self, config_maps: list[Json], with_job_object: set[str]) -> None:
        """Returns once each is back in line, or has a pod that counts against its owner's limit."""
        found = []
        for config_map in config_maps:
            try:
                found.append((*read_record(config_map), config_map["metadata"]["uid"]))
            except ValueError as error:
                self._log.warning("Ignoring the job %s: %s", config_map["metadata"]["name"], error)
        found.sort(key=lambda each: each[0].submitted)
        jobs = [
            self._add(record, owner, uid=uid)
            for record, owner, uid in found
            if self._admission.hub.made(owner)
        ]
        ran = sorted(
            (job.record.ended or job.record.requeued_at, job.owner.user)
            for job in jobs
            if job.record.started or job.record.requeued_at
        )
        self._admission.allocator.last_job_at |= {user: ended for ended, user in ran}
        for job in jobs:
            job.has_job_object = job.record.id in with_job_object
            if job.has_job_object or job.record.started:
                job.handle(events.CreateSent())
            if job.workload.is_taken_back and (back := job.record.taken_back):
                self._workloads.stored_causes[back.pod_uid] = back.reason
        self._workloads.replay()
        self._problem = None
        self._loaded.set()
        for job in jobs:
            job.handle(events.Submitted())
            await asyncio.sleep(0)
        for job in jobs:
            await job.until(_is_restored, _LONGEST_PAUSE)

    async def _keep_tidy(self) -> None:
        while True:
            await asyncio.sleep(5 * self._interval)
            now, newer = time.time(), Counter[str]()
            for job in reversed([job for job in self.stored() if job.workload.phase is Phase.FINISHED]):
                age = now - (job.record.ended or now)
                newer[job.owner.user] += 1
                expired = age > self._admission.policy.jobs.keep or newer[job.owner.user] > _MOST_ENDED
                if job.workload.has_live_pod or (job.has_job_object and (expired or age > _POD_KEPT_SECONDS)):
                    await job.clear_away()
                if expired:
                    await job.remove_record()
                    self._forget(job)

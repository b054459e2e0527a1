"""All of a hub's jobs and sweeps: it takes them in, retries them, and tells their owners when they end."""

import asyncio
import secrets
import shlex
import time
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

from jupyterhub.app import JupyterHub
from jupyterhub.user import User

from ...controller.admission import Admission
from ...controller.metrics import Metrics
from ...controller.notices import Notices
from ...controller.tasks import Supervisor, wait_for
from ...controller.workloads import Workloads
from ...kube.api import Api
from ...kube.jobs import JobObjects
from ...lifecycle.workload import Phase, Workload
from ...messages.reasons import sentence
from ...model.annotations import Owner
from ...model.jobs.blocking import label
from ...model.jobs.orders import Order
from ...model.jobs.records import JobRecord
from ...model.jobs.sweeps import SweepRecord, number_of
from ...model.reasons import Reason, Refused
from ..accounts import holder_of, owner_of
from ..compat import until_the_hub_is_up
from ..delivery.supply import ClientSupply
from .activity import JobActivity
from .driver import Job
from .expiry import clear_ended
from .gang import Gang
from .gates import Gates
from .index import JobIndex
from .measuring import Meter
from .restoring import Restorer
from .sources import with_source
from .sweep import Entry, Sweep

_STOPPING_SECONDS = 10  # that a retry waits for the last attempt's pod
_LETTERS = "23456789abcdefghjkmnpqrstuvwxyz"
_AS_ORDERED = (
    *("command", "cwd", "env", "source", "options", "time_limit", "preemptible", "requeue"),
    *("name", "request_id", "retries", "signal_before", "nodes", "size"),
)


def _kind_of(record: JobRecord) -> type[Job]:
    return Gang if record.nodes > 1 else Job


class Jobs(JobIndex):
    def __init__(
        self,
        admission: Admission,
        workloads: Workloads,
        api: Api,
        client: ClientSupply,
        notices: Notices,
        metrics: Metrics,
        meter: Meter,
        tasks: Supervisor,
        interval: float,
    ) -> None:
        """`interval` is the time between rounds of housekeeping."""
        super().__init__(workloads)
        self._admission, self._client = admission, client
        self._notices, self._metrics, self._tasks, self._interval = notices, metrics, tasks, interval
        self.objects, self._log = JobObjects(api, admission.hub.namespace or ""), tasks.log
        self._meter = meter
        self._gates = Gates(admission, self.find)
        self._requests: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self._restorer = Restorer(self, self, self._gates, admission, workloads, tasks)
        self._activity: JobActivity | None = None

    def start(self) -> None:
        self._restorer.start()
        self._tasks.keep_running("clear ended jobs away", self._keep_tidy)
        self._tasks.keep_running("let blocked jobs go on", self._gates.keep_reviewing)
        self._tasks.keep_running("report the activity of jobs", self._report_activity)

    @property
    def problem_text(self) -> str | None:
        """For admins."""
        return sentence(problem) if (problem := self._restorer.problem) else None

    def find_own(self, user: User, id_or_name: str) -> Entry | None:
        """A name stands for the user's newest job or sweep that has it."""
        return self._finder(owner_of(user, self._admission.hub))(id_or_name)

    async def ready(self) -> None:
        """Raises Refused unless every job is known."""
        admission, restorer = self._admission, self._restorer
        await admission.source.refresh()
        if admission.hub.namespace is None:
            raise Refused(Reason("jobs_need_one_namespace"))
        if not (restorer.loaded.is_set() or admission.jobs_are_on):
            raise Refused(Reason("jobs_need_policy" if admission.source.not_ready else "jobs_off"))
        await wait_for(restorer.loaded, 3 if restorer.problem else 20)
        if not restorer.loaded.is_set():
            raise Refused(restorer.problem or Reason("reading_jobs"))

    async def submit(self, user: User, order: Order) -> Job | Sweep:
        """Raises Refused, or what a hook raised."""
        await self.ready()
        owner = owner_of(user, self._admission.hub, order.server or "")
        if order.request_id is None:
            return await self._submit(user, owner, order)
        async with self._requests.setdefault((str(owner.account), order.request_id), asyncio.Lock()):
            earlier = (entry for entry in self._of(owner) if entry.record.request_id == order.request_id)
            return next(earlier, None) or await self._submit(user, owner, order)

    async def _submit(self, user: User, owner: Owner, order: Order) -> Job | Sweep:
        self._check_room(owner)
        after, after_any = self._ids(owner, order.after), self._ids(owner, order.after_any)
        order = await with_source(order, user)
        while (job_id := "".join(secrets.choice(_LETTERS) for _ in range(6))) in {*self.jobs, *self.sweeps}:
            pass
        asked = {name: getattr(order, name) for name in _AS_ORDERED}
        asked |= {"after": after, "after_any": after_any, "awaited": list(dict.fromkeys(after + after_any))}
        if order.interactive:  # nobody would be there for a second attempt
            asked |= {"interactive": True, "requeue": False}
        record = JobRecord(id=job_id, submitted=time.time(), **asked)
        entry = await (self._submit_sweep if order.each else self._submit_job)(record, owner, order)
        self._note_activity(owner)
        self._log.info("%r submitted the %s %s", user.name, "sweep" if order.each else "job", job_id)
        return entry

    def _ids(self, owner: Owner, ids_or_names: list[str]) -> list[str]:
        ids, find = [], self._finder(owner)
        for wanted in ids_or_names:
            if (entry := find(wanted)) is None:
                raise Refused(Reason("no_such_dependency", value=wanted))
            ids.append(entry.record.id)
        return list(dict.fromkeys(ids))

    async def _submit_job(self, record: JobRecord, owner: Owner, order: Order) -> Job | Sweep:
        self._check_room(owner)
        job = self.add(record, owner, order=order)
        job.submit()
        await job.until(lambda workload: job.stored_as or workload.outcome)
        if not job.stored_as and (outcome := job.workload.outcome):
            raise outcome.error or Refused(outcome.refusal or Reason("job_withdrawn"))
        return job

    async def _submit_sweep(self, record: JobRecord, owner: Owner, order: Order) -> Job | Sweep:
        """Its runs differ only in their commands, so one job that is never started is checked for all."""
        trial = _kind_of(record)(
            record, owner, self._admission, self._tasks, self.objects, self._client, order
        )
        await trial.find_request(order)
        self._check_room(owner)
        stored = SweepRecord(job=trial.record, each=order.each, max_running=order.max_running)
        self.sweeps[record.id] = sweep = Sweep(stored, owner, {}, self, self._tasks)
        try:
            await sweep.store()
        except BaseException:
            del self.sweeps[record.id]
            raise
        return sweep

    def add(
        self, record: JobRecord, owner: Owner, *, order: Order | None = None, uid: str | None = None
    ) -> Job:
        job = _kind_of(record)(
            record, owner, self._admission, self._tasks, self.objects, self._client, order, uid
        )
        job.may_go_on, job.meter = self._gates.may_go_on, self._meter
        job.listeners += [partial(self._note_end, job), lambda before, after: self._gates.note(job)]
        self._workloads.add(job)
        self.jobs[record.id] = job
        self._gates.note(job)
        return job

    def why_not_yet(self, sweep: Sweep) -> Reason | None:
        return self._gates.why_not_yet(sweep)

    def _check_room(self, owner: Owner, but: Entry | None = None) -> None:
        """A sweep that has not ended counts as one waiting job."""
        if not self._admission.jobs_are_on:
            raise Refused(Reason("jobs_off"))
        caps = self._admission.policy.jobs
        waiting = [
            entry
            for entry in self.entries()
            if entry is not but
            and not entry.record.ending
            and (isinstance(entry, Sweep) or entry.state == "waiting")
        ]
        if sum(owner.is_account(entry.owner) for entry in waiting) >= caps.max_queued:
            raise Refused(Reason("too_many_jobs", most=caps.max_queued))
        if len(waiting) >= caps.max_queued_total:
            raise Refused(Reason("job_queue_full"))

    def retry(self, entry: Entry) -> "asyncio.Task[Reason | None]":
        """Run what did not succeed again, under the same id. The task gives the reason if it cannot."""
        return self._tasks.start(f"retry the job {entry.record.id}", self._retry(entry))

    async def _retry(self, entry: Entry) -> Reason | None:
        sweep = entry if isinstance(entry, Sweep) else self.sweeps.get(entry.record.sweep or "")
        try:
            self._check_retry(entry, sweep)
            if sweep:
                await sweep.retry(number_of(entry.record.id), self._gates.awaited_again(sweep.record))
            elif isinstance(entry, Job):
                await self._retry_job(entry)
        except Refused as refused:
            return refused.reason
        self._note_activity(entry.owner)
        return None

    def _check_retry(self, entry: Entry, sweep: Sweep | None) -> None:
        what = f"The {'sweep' if entry is sweep else 'job'} {label(entry.record)}"
        has_failed = (
            sweep.unsuccessful() if sweep and entry is sweep else entry.state in ("failed", "cancelled")
        )
        if not has_failed:
            why = "has succeeded" if entry.record.ending else "has not ended"
            raise Refused(Reason("nothing_to_retry", job=what, why=why))
        if entry.record.interactive:
            raise Refused(Reason("shell_not_retried"))
        if sweep and sweep.stored.cancelled and not sweep.record.ending:
            raise Refused(Reason("job_still_stopping", job=what))
        self._check_room(entry.owner, but=sweep)
        if (cause := self._gates.dependencies((sweep or entry).record)) and not cause.retryable:
            raise Refused(cause)

    async def _retry_job(self, job: Job) -> None:
        async with job.tidying:
            if self.jobs.get(job.record.id) is not job:  # another request has retried it
                return
            await job.until_ended(_STOPPING_SECONDS)
            if job.workload.phase is not Phase.FINISHED or not await job.make_way(_STOPPING_SECONDS):
                raise Refused(Reason("job_still_stopping", job=f"The job {label(job.record)}"))
            if unseen := job.may_run_unseen:
                raise Refused(unseen)
            record = await job.store_retry(self._gates.awaited_again(job.record))
            self.add(record, job.owner, uid=job.stored_as).submit()

    async def abandon(self, user: User, server: str) -> None:
        """The server is being deleted; the default one goes only with its user."""
        owner, message = (
            owner_of(user, self._admission.hub),
            "It was cancelled, because its server was deleted.",
        )

        def is_affected(entry: Job | Sweep) -> bool:
            return owner.is_account(entry.owner) and server in ("", entry.owner.server)

        sweeps = [sweep for sweep in self.sweeps.values() if sweep.is_stored and is_affected(sweep)]
        # A running job outlasts its named server.
        cancelling = [sweep.cancel(message, running_too=not server) for sweep in sweeps]
        if cancelling:
            await asyncio.wait(cancelling, timeout=10)
        jobs = [
            job
            for job in self.stored()
            if is_affected(job) and (not server or job.record.ending or not job.record.started)
        ]
        for job in jobs:
            job.cancel(message)
        with suppress(TimeoutError):
            async with asyncio.timeout(45):
                for job in jobs:
                    await job.until_ended(None)
                    if job.has_job_object:
                        await job.clear_away()
                    # A home is not deleted while a pod names it.
                    await job.until(lambda workload: workload.pod_is_gone or not workload.pod)

    def _note_end(self, job: Job, before: Workload, after: Workload) -> None:
        if after.phase is not Phase.FINISHED or before.phase is Phase.FINISHED:
            return
        if (ending := job.record.ending) is None:
            self.forget(job)
            return
        if after.outcome and after.outcome.refusal:
            self._metrics.refused(after.outcome.refusal)
        record = job.record
        # Jobs that go well send one notice, after the last.
        is_last = ending.cause != "succeeded" or all(other.record.ending for other in self._of(job.owner))
        if is_last and not (record.sweep or record.interactive):
            has_log = record.started or record.attempt > 1
            self._tell(job, "job", f"\nIts output is in {record.log}." if has_log else "")

    def note_sweep(self, sweep: Sweep, has_ended: bool) -> None:
        self._gates.note(sweep)
        if has_ended:
            where = f"\nIts output is in ~/gpu-jobs/{sweep.record.id}-*.log." if sweep.record.started else ""
            self._tell(sweep, "sweep", where)

    def _tell(self, entry: Job | Sweep, kind: str, where: str) -> None:
        user, record = holder_of(JupyterHub.instance().db, entry.owner), entry.record
        if user and (ending := record.ending) and ending.cause != "cancelled":
            body = f"{shlex.join(record.command)[:200]}\n{ending.message}{where}"
            self._notices.send(user.name, f"Your {kind} {label(record)}: {ending.cause}", body)

    async def _report_activity(self) -> None:
        self._activity = activity = JobActivity((await until_the_hub_is_up()).db, self._log)
        admission = self._admission
        while True:
            await asyncio.sleep(self._interval)
            # A hub that has turned jobs off will never read them.
            is_known = self._restorer.loaded.is_set() or not (
                admission.jobs_are_on or admission.source.not_ready
            )
            owners = {entry.owner for entry in self.entries() if not entry.record.ending}
            activity.note(owners if is_known else None)

    def _note_activity(self, owner: Owner) -> None:
        if self._activity:
            self._activity.add(owner)

    async def _keep_tidy(self) -> None:
        while True:
            await asyncio.sleep(5 * self._interval)
            await clear_ended(self, self._admission.policy.jobs.keep)

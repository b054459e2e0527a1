"""Hold jobs and sweeps back until they may join the queue, and let them through as soon as they may."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from functools import cache

from ...controller.admission import Admission
from ...lifecycle import events
from ...lifecycle.workload import Phase
from ...model.annotations import Owner
from ...model.jobs import blocking
from ...model.jobs.records import JobRecord
from ...model.reasons import Reason, Refused
from ...scheduler.admission.decision import decide
from .driver import Job
from .sweep import Entry, Sweep

_REVIEW_SECONDS = 2  # for what no job announces: a new policy, a server that stops, the end of a pause


def _key(owner: Owner) -> int:
    return owner.account.id if owner.account else 0


def _is_cpu_job_under_way(job: Job) -> bool:
    workload = job.workload
    if job.record.units != 0 or workload.phase is Phase.BLOCKED:
        return False
    if workload.phase is Phase.PREPARING:
        return job.has_turn
    return workload.has_live_pod or not workload.is_ending


class Gates:
    """What holds a job back is always its owner's other work, so each account is reviewed by itself."""

    def __init__(self, admission: Admission, find: Callable[[str], Entry | None]) -> None:
        self._admission, self._find = admission, find
        self._jobs: dict[int, dict[Job, None]] = defaultdict(dict)  # that have not ended, oldest first
        self._sweeps: dict[int, dict[Sweep, None]] = defaultdict(dict)
        self._due: set[int] = set()
        self.is_open = False  # until every job is known, nothing can be said of any

    def note(self, entry: Job | Sweep) -> None:
        """It is new, or has changed."""
        key = _key(entry.owner)
        if isinstance(entry, Sweep):
            self._sweeps[key][entry] = None
            if entry.record.ending:
                del self._sweeps[key][entry]
        elif entry.workload.phase is not Phase.FINISHED or entry.workload.has_live_pod:
            self._jobs[key][entry] = None
        else:
            self._jobs[key].pop(entry, None)
        if key not in self._due:
            self._due.add(key)
            asyncio.get_running_loop().call_soon(self._review, key)

    def may_go_on(self, job: Job) -> bool:
        """For a job that is being prepared. Raises Refused if it never may."""
        if job.has_turn or not (job.awaited or job.record.units == 0):
            return True
        self._review(_key(job.owner), asking=job)
        if job.blocker and not job.blocker.retryable:
            raise Refused(job.blocker)
        return job.has_turn

    def why_not_yet(self, sweep: Sweep) -> Reason | None:
        """For its next run."""
        # Those that wait for a lost node must not take the places of all the others.
        waiting = sum(job.state == "waiting" and not job.workload.lost_because for job in sweep.live.values())
        sweeps = sum(not other.awaited for other in self._sweeps[_key(sweep.owner)]) or 1
        return self._dependencies_of(sweep) or blocking.behind_own_runs(
            sweep.record, sweep.stored.max_running, len(sweep.live), waiting, sweeps
        )

    def dependencies(self, record: JobRecord) -> Reason | None:
        return blocking.behind_dependencies(record, self.awaited_again(record), self._record_of)

    def awaited_again(self, record: JobRecord) -> list[str]:
        """For a retry, which also waits for a dependency that had been met and has itself been retried."""
        known = filter(self._find, [*record.after, *record.after_any])
        return self._still_awaited(record, list(dict.fromkeys([*record.awaited, *known])))

    def _dependencies_of(self, entry: Job | Sweep) -> Reason | None:
        if entry.awaited:
            entry.await_only(self._still_awaited(entry.record, entry.awaited))
        return blocking.behind_dependencies(entry.record, entry.awaited, self._record_of)

    def _still_awaited(self, record: JobRecord, awaited: list[str]) -> list[str]:
        return blocking.still_awaited(record, awaited, self._record_of, self._is_stopping)

    def _record_of(self, job_id: str) -> JobRecord | None:
        return entry.record if (entry := self._find(job_id)) else None

    def _is_stopping(self, job_id: str) -> bool:
        return isinstance(entry := self._find(job_id), Job | Sweep) and entry.is_stopping

    async def keep_reviewing(self) -> None:
        while True:
            for key in {*self._jobs, *self._sweeps}:
                if self._sweeps.get(key) or self._jobs.get(key):
                    self._review(key)
                    await asyncio.sleep(0)
            await asyncio.sleep(_REVIEW_SECONDS)

    def _review(self, key: int, asking: Job | None = None) -> None:
        self._due.discard(key)
        if not self.is_open:
            return
        jobs, most = list(self._jobs[key]), self._admission.policy.jobs.max_cpu_jobs
        running, snapshot = sum(map(_is_cpu_job_under_way, jobs)), cache(self._admission.allocator.granted)
        for job in jobs:
            if job is not asking and job.workload.phase is not Phase.BLOCKED:
                continue
            workload, reason = job.workload, self._dependencies_of(job)
            if reason is None and job.record.units == 0:
                reason = blocking.behind_cpu_jobs(running, most)
                if reason is None and (request := workload.request) and request.home:
                    answer = decide(snapshot().follow_home(request), snapshot())
                    reason = answer if isinstance(answer, Reason) else None
                if reason is None and time.time() < workload.not_before:
                    job.blocker = workload.setback
                    running += 1  # or the rest of a sweep would meet the same setback
                    continue
                running += reason is None
            job.blocker, job.has_turn = reason, reason is None
            if job is asking:
                continue
            if reason is None:
                job.handle(events.Unblocked())
            elif not reason.retryable:
                job.deny(reason)
        for sweep in list(self._sweeps[key]):
            sweep.wake()

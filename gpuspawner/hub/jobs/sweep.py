"""A sweep at work: it makes a few of its runs into jobs at a time, and keeps the outcomes of all."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol, TypeVar

from ...controller.tasks import Supervisor
from ...kube.api import ApiError
from ...kube.jobs import JobObjects
from ...kube.retries import retry
from ...kube.sweeps import SweepObjects
from ...lifecycle.workload import Phase, Workload
from ...messages.endings import not_started, sweep_ending
from ...model.annotations import Owner
from ...model.cluster import failures
from ...model.jobs.endings import Ending
from ...model.jobs.records import JobRecord
from ...model.jobs.sweeps import (
    RunOutcome,
    SweepRecord,
    dooms_the_rest,
    number_of,
    outcomes_data,
    shortened,
    size_of,
)
from ...model.jobs.usage import of_sweep
from ...model.reasons import Reason
from ...pacing import paced
from .driver import Job
from .output import Output
from .storing import store_new

T = TypeVar("T")
_Step = Callable[[], Awaitable[None]]

_REFUSED_SECONDS = 2  # before the cluster is asked again for a run's record


class Registry(Protocol):
    """What a sweep needs of the hub's list of jobs."""

    objects: JobObjects

    def add(self, record: JobRecord, owner: Owner, *, uid: str) -> Job: ...
    def forget(self, job: Job) -> None: ...
    def why_not_yet(self, sweep: "Sweep") -> Reason | None: ...
    def note_sweep(self, sweep: "Sweep", has_ended: bool) -> None: ...


class Sweep:
    """Each run is pending, live or ended. Every change is stored first, and made under one lock."""

    def __init__(
        self,
        stored: SweepRecord,
        owner: Owner,
        outcomes: dict[int, RunOutcome],
        registry: Registry,
        tasks: Supervisor,
    ) -> None:
        self.stored, self.owner, self._outcomes = stored, owner, outcomes
        self._registry, self._tasks = registry, tasks
        self._objects = SweepObjects(registry.objects)
        self.total, self.awaited = size_of(stored.each), stored.job.awaited
        self._ended = {number: one.ending.state for number, one in outcomes.items() if one.ending}
        self._pending = dict.fromkeys(n for n in range(1, self.total + 1) if n not in self._ended)
        self.live: dict[int, Job] = {}
        self._jobs: dict[int, Job] = {}  # the live ones, and the ended ones that still have a record
        self._stale: dict[int, Job] = {}  # attempts from before a retry, which must go before the next
        self._doom: Ending | None = None
        self._refusal: Reason | None = None  # of its next run's record
        self._not_before = 0.0
        self._lock, self._changed, self._is_working = asyncio.Lock(), asyncio.Event(), False
        self.is_stored = self.is_removed = False

    @property
    def record(self) -> JobRecord:
        return self.stored.job

    @property
    def state(self) -> str:
        if self.record.ending:
            return self.record.ending.state
        return "running" if any(job.state != "waiting" for job in self.live.values()) else "waiting"

    @property
    def counts(self) -> Counter[str]:
        counts = Counter(self._ended.values()) + Counter(job.state for job in self.live.values())
        return counts + Counter(waiting=len(self._pending))

    @property
    def blocker(self) -> Reason | None:
        """Why its next run is not yet a job."""
        if not self._pending:
            return None
        unseen = (job.may_run_unseen for number, job in self._stale.items() if number in self._pending)
        return self._registry.why_not_yet(self) or self._refusal or next(filter(None, unseen), None)

    @property
    def is_stopping(self) -> bool:
        return any(job.is_stopping for job in self._jobs.values())

    @property
    def jobs(self) -> list[Job]:
        return [*self._jobs.values(), *self._stale.values()]

    def run(self, number: int) -> "Job | Run":
        outcome = self._outcomes.get(number)
        return self._jobs.get(number) or Run(self, number, outcome, self._registry.objects)

    def adopt(self, job: Job) -> None:
        """Take a run that has a record of its own."""
        number = number_of(job.record.id) or 0
        if (outcome := self._outcomes.get(number)) and outcome.attempt > job.record.attempt:
            self._stale[number] = job
            return
        self._pending.pop(number, None)
        self._jobs[number] = job
        if job.record.ending:
            self._ended[number] = job.record.ending.state
        else:
            self.live[number] = job
            job.listeners.append(partial(self._note_end, number, job))

    def _note_end(self, number: int, job: Job, before: Workload, after: Workload) -> None:
        if after.phase is Phase.FINISHED and before.phase is not Phase.FINISHED and job.record.ending:
            del self.live[number]
            self._ended[number] = job.record.ending.state
            if self._pending and dooms_the_rest(job.record.ending):
                self._doom = job.record.ending
            self._announce()

    async def store(self) -> None:
        """A new one. Raises Refused."""
        config_map, remove = self.stored.config_map(self.owner), partial(self._objects.remove, self.record.id)
        await store_new(config_map, self._registry.objects, self._tasks, partial(self._insist, remove))
        self.is_stored = True
        self._announce()

    def await_only(self, ids: list[str]) -> None:
        self.awaited = ids

    def wake(self) -> None:
        """Do whatever is due. It has a task only meanwhile."""
        if self.is_stored and not self._is_working and self._next_step():
            self._is_working = True
            self._tasks.keep_running(f"go on with the sweep {self.record.id}", self._work)

    async def _work(self) -> None:
        while True:
            async with self._lock:
                if (step := self._next_step()) is None:
                    self._is_working = False
                    return
                await step()
            await asyncio.sleep(0)

    def _next_step(self) -> _Step | None:
        if self.record.ending:
            return None
        if self.stored.cancelled and any(not job.workload.is_ending for job in self.live.values()):
            return partial(self._cancel_live, self.stored.cancelled)
        blocker = self._registry.why_not_yet(self) if self._pending else None
        if news := self._news():
            return partial(self._save, news)
        if not (self._pending or self.live):
            return self._finish
        doom = not_started(blocker) if blocker and not blocker.retryable else self._doom
        if doom and self._pending:
            return partial(self._end_pending, doom, list(self._pending))
        if blocker or time.time() < self._not_before:
            return None
        number = next((number for number in self._pending if not self._is_held_up(number)), None)
        return partial(self._make, number) if number else None

    def _news(self) -> dict[str, object]:
        """What the sweep's record has yet to learn from its runs and its dependencies."""
        news: dict[str, object] = {} if self.awaited == self.record.awaited else {"awaited": self.awaited}
        for name in ("type_slug", "gpu_type", "started"):
            if getattr(self.record, name) is None:
                values = (getattr(job.record, name) for job in self._jobs.values())
                if (value := next((one for one in values if one is not None), None)) is not None:
                    news[name] = value
        return news

    def _is_held_up(self, number: int) -> bool:
        earlier = self._stale.get(number)
        return bool(earlier and (earlier.may_run_unseen or (earlier.has_pod and not earlier.has_job_object)))

    async def _make(self, number: int) -> None:
        if earlier := self._stale.get(number):
            async with earlier.tidying:
                if await earlier.make_way(0):
                    await self._remove_record(earlier)
            return
        record = self.stored.run(number, self._outcomes.get(number))
        record.queued_at = time.time()
        add = partial(self._objects.add_run, record.config_map(self.owner))
        try:
            uid, self._refusal = await self._insist(add, until_it_works=False), None
        except ApiError as error:  # waited out without the lock, which a cancel and the clearing away need
            self._refusal = failures.rejection("job", error.message)
            self._not_before = time.time() + _REFUSED_SECONDS
            return
        self.adopt(job := self._registry.add(record, self.owner, uid=uid))
        job.submit()

    async def _finish(self) -> None:
        outcomes = await self._outcomes_of(self._jobs.values())
        runs = (self._outcomes | outcomes).values()
        endings, usage = (one.ending for one in runs if one.ending), of_sweep([one.usage for one in runs])
        ending = (self.stored.cancelled if self.unsuccessful() else None) or sweep_ending(list(endings))
        await self._save({"ending": ending, "ended": time.time(), "usage": usage}, outcomes)
        self._registry.note_sweep(self, has_ended=True)

    def cancel(self, message: str, running_too: bool = True) -> "asyncio.Task[None]":
        ending = Ending(cause="cancelled", message=message)

        async def cancel() -> None:
            if not self.record.ending:
                await self._end_pending(ending, list(self._pending), ending if running_too else None)

        return self._begin("cancel", cancel)

    def cancel_run(self, number: int, message: str) -> None:
        async def cancel() -> None:
            if number in self._pending:
                await self._end_pending(Ending(cause="cancelled", message=message), [number])
            elif job := self.live.get(number):  # it has become a job meanwhile
                job.cancel(message)

        self._begin("cancel a run of", cancel)

    async def _cancel_live(self, ending: Ending) -> None:
        # Those that wait go first, or they would get the GPUs of the others.
        for job in sorted(self.live.values(), key=lambda job: job.state != "waiting"):
            job.cancel(ending.message)
            await asyncio.sleep(0)

    async def _end_pending(self, ending: Ending, numbers: list[int], cancelled: Ending | None = None) -> None:
        first = RunOutcome.model_validate(
            {"ending": shortened(ending), "was_made": False, "ended": round(time.time())}
        )
        earlier = self._outcomes
        outcomes = {
            number: first.model_copy(update={"attempt": earlier[number].attempt})
            if number in earlier
            else first
            for number in numbers
        }
        await self._save({}, outcomes, cancelled=cancelled or self.stored.cancelled)
        for number in numbers:
            del self._pending[number]
            self._ended[number] = ending.state
        self._doom = self._doom if self._pending else None

    def unsuccessful(self) -> list[int]:
        return [number for number, state in self._ended.items() if state != "succeeded"]

    async def retry(self, only: int | None, awaited: list[str]) -> None:
        """Have the runs that did not succeed, or `only` one of them, wait again."""

        async def reopen() -> None:
            numbers = [number for number in self.unsuccessful() if only in (None, number)]
            if self.is_removed or not numbers or (self.stored.cancelled and not self.record.ending):
                return
            outcomes = {
                number: RunOutcome(attempt=job.record.attempt + 1)
                if (job := self._jobs.get(number))
                else self._outcomes[number].reopened()
                for number in numbers
            }
            await self._save(
                {"awaited": awaited, "ending": None, "ended": None, "usage": None}, outcomes, cancelled=None
            )
            self.awaited = awaited
            for number in numbers:
                del self._ended[number]
                if job := self._jobs.pop(number, None):
                    self._stale[number] = job
            self._pending, self._doom = dict.fromkeys(sorted([*self._pending, *numbers])), None

        await self._begin("retry", reopen)

    def _begin(self, what: str, step: _Step) -> "asyncio.Task[None]":
        """It outlasts the request that asked for it."""

        async def work() -> None:
            async with self._lock:
                await step()
            self._announce()

        return self._tasks.start(f"{what} the sweep {self.record.id}", work())

    async def release(self, jobs: list[Job]) -> None:
        """Remove the records of ended runs, once their outcomes are safe in the sweep's."""
        async with self._lock:
            current = [job for job in jobs if job in self._jobs.values()]
            if outcomes := await self._outcomes_of(current):
                await self._save(self._news(), outcomes)
        for job in jobs:
            async with self._lock:
                if job in self.jobs and not job.has_pod:
                    await self._remove_record(job)

    async def remove(self) -> None:
        """Its runs' records must have gone. It stays if it has been retried meanwhile."""
        async with self._lock:
            if self.record.ending and not self.jobs:
                await self._insist(partial(self._objects.remove, self.record.id))
                self.is_removed = True

    async def _remove_record(self, job: Job) -> None:
        await job.remove_record()
        number = number_of(job.record.id) or 0
        self._jobs.pop(number, None)
        self._stale.pop(number, None)
        self._registry.forget(job)

    async def _outcomes_of(self, jobs: Iterable[Job]) -> dict[int, RunOutcome]:
        outcomes = {}
        async for job in paced(list(jobs)):
            outcomes[number_of(job.record.id) or 0] = RunOutcome.of(job.record)
        return outcomes

    async def _save(
        self, job: Mapping[str, object], outcomes: Mapping[int, RunOutcome] = {}, **own: Ending | None
    ) -> None:
        stored = self.stored.model_copy(update={"job": self.record.model_copy(update=job), **own})
        await self._insist(
            partial(self._objects.update, self.record.id, stored.data() | outcomes_data(outcomes))
        )
        self.stored = stored
        self._outcomes.update(outcomes)
        self._announce()

    async def _insist(self, request: Callable[[], Awaitable[T]], until_it_works: bool = True) -> T:
        api, what = self._registry.objects.api, f"go on with the sweep {self.record.id}"
        return await retry(api, request, what, self._tasks.log, until_it_works=until_it_works)

    def _announce(self) -> None:
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()
        self._registry.note_sweep(self, has_ended=False)

    async def until(self, condition: Callable[[], object], seconds: float | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._changed.wait()

    async def until_ended(self, seconds: float | None) -> None:
        await self.until(lambda: self.record.ending, seconds)


@dataclass
class Run:
    """A sweep's run that has no record of its own: not yet, or no longer. It is made when asked for."""

    sweep: Sweep
    number: int
    outcome: RunOutcome | None
    objects: JobObjects

    @cached_property
    def record(self) -> JobRecord:
        return self.sweep.stored.run(self.number, self.outcome)

    @property
    def owner(self) -> Owner:
        return self.sweep.owner

    @property
    def state(self) -> str:
        return self.outcome.ending.state if self.outcome and self.outcome.ending else "waiting"

    @property
    def output(self) -> Output:
        record = self.record
        if record.ending and self.outcome and self.outcome.was_made:
            gone = f"gpuspawner: The hub no longer has this run's output; see {record.log}.\n"
            record = record.model_copy(update={"output": gone})
        return Output(self.objects, lambda: record, lambda: None)

    def cancel(self, message: str) -> None:
        self.sweep.cancel_run(self.number, message)

    async def until_ended(self, seconds: float | None) -> None:
        await self.sweep.until(lambda: self.sweep.run(self.number).record.ending, seconds)


Entry = Job | Sweep | Run

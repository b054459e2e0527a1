"""Turn what happens to pods into the ledger's records, and keep the recent ones at hand."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from ..kube.api import Api
from ..kube.unseen_ends import ended_at
from ..ledger.writer import Ledger
from ..messages.endings import ending_of
from ..model.cluster.objects import Key, Pod
from ..model.times import DAY
from ..model.usage.records import Record, record_of
from ..pacing import paced
from .admission import Admission
from .workloads import Workloads

_HEARTBEAT_SECONDS = 60
_EVENTS_PATIENCE_SECONDS = 300
UNSEEN = "ended while the hub was down"


class Accountant:
    def __init__(
        self, admission: Admission, workloads: Workloads, ledger: Ledger, api: Api, log: logging.Logger
    ) -> None:
        self._admission, self._workloads, self._ledger = admission, workloads, ledger
        self._ended_at = partial(ended_at, api, log)
        self._view, self._history, self.usage = admission.view, admission.history, admission.history.usage
        self._last_seen: dict[Key, Pod] = {}  # the pods whose leases are open
        self._missed: asyncio.Queue[Record] = asyncio.Queue()  # as they were before their pods vanished
        self.endings: Counter[str] = Counter()  # by reason, since the hub started
        self.job_endings: Counter[str] = Counter()  # the part of them that were jobs
        self.on_record: Callable[[Record], None] = lambda record: None  # told of each change to one

    def running(self) -> list[tuple[Key, Pod, Record]]:
        return [(key, pod, self.usage.records[pod.uid]) for key, pod in self._last_seen.items()]

    def _cause(self, uid: str) -> str | None:
        workload = self._workloads.of(uid)
        return workload.stop.reason if workload and workload.stop else None

    def _saw(self, key: Key, pod: Pod | None) -> None:
        now = time.time()
        earlier = self._last_seen.pop(key, None)
        if earlier and (pod is None or pod.uid != earlier.uid):
            if (open_record := self.usage.records[earlier.uid]).end is None:
                self._missed.put_nowait(open_record)
            self._close(open_record, earlier, now)
        lease = self._admission.allocator.lease_of(key, pod) if pod else None
        record = record_of(key, pod, lease, now) if pod and lease else None
        if pod is None:
            return
        known = self.usage.records.get(pod.uid)
        if not pod.requests:  # it has finished, and may stay in the cluster for long
            # A terminating pod's lease has an end already, but only the latest that it could be.
            if (last := known or record) and (last.end is None or (earlier and earlier.uid == pod.uid)):
                self._close(last, pod, now)
        elif record:
            self._last_seen[key] = pod
            if pod.notebook and pod.notebook.terminating:  # it is not its user's fault if it gets stuck
                end = max(record.start, pod.notebook.ended or now)
                record = replace(record, end=end, reason=self._cause(pod.uid) or "pod removed")
            if known is None or replace(known, seen=now) != record:
                self._put(record)

    def _close(self, record: Record, pod: Pod, now: float) -> None:
        assert pod.notebook
        failure = pod.notebook.failure
        reason = self._cause(record.id) or (
            f"pod ended: {failure.reason}" if failure and not pod.notebook.terminating else "pod removed"
        )
        if pod.notebook.job and not pod.notebook.terminating and (ending := ending_of(pod.notebook, None)):
            reason = reason if ending.cause == "removed" else f"job: {ending.cause}"
        self.endings[reason] += 1
        self.job_endings[reason] += bool(pod.notebook.job)
        end = max(record.start, min(now, pod.notebook.ended or now))
        self._put(replace(record, end=end, seen=end, reason=reason))

    def _put(self, record: Record) -> None:
        self.usage.put(record)
        self._ledger.put(record)
        self.on_record(record)

    async def run(self) -> None:
        await self._admission.source.refresh()
        for entry in await self._ledger.leftovers():
            if isinstance(entry, Record):
                self.usage.put(entry)
        async with asyncio.TaskGroup() as tasks:
            recalled = tasks.create_task(self._recall())
            await self._view.knows_lost_nodes.wait()
            self._workloads.on_pod = self._saw
            self._workloads.replay()
            # Those of the spool must not wait for the database.
            spooled = tasks.create_task(self._time_unseen(self._close_unseen()))
            for work in (self._keep_loaded(recalled, spooled), self._keep_alive(), self._correct_missed()):
                tasks.create_task(work)

    async def _recall(self) -> None:
        await self._ledger.load_notes()
        await self._admission.source.recall()

    async def _keep_loaded(self, recalled: Awaitable[None], spooled: Awaitable[None]) -> None:
        await recalled
        loaded_span = 0.0
        while True:
            if (span := self._history.span) > loaded_span:
                async for record in paced(await self._ledger.recent(time.time() - span)):
                    self._load(record)
                unseen, loaded_span = self._close_unseen(), span
                self._history.loaded.set()  # no grant waits for events
                await self._time_unseen(unseen)
                await spooled
            self._recall_causes()
            await asyncio.sleep(1)

    def _load(self, stored: Record) -> None:
        known = self.usage.records.get(stored.id)
        if known is None:
            self.usage.put(stored)
        elif known.end and stored.end and known != stored and not self._history.loaded.is_set():
            # A pod was seen again. The first account is better, but for an end that was still to come.
            was_stopping = stored.seen < stored.end
            self._put(replace(stored, end=known.end, seen=known.seen) if was_stopping else stored)

    def _recall_causes(self) -> None:
        """A job's record or a warning says why a pod went, if the hub was killed before the ledger knew."""
        causes = self._workloads.stored_causes
        for uid in causes.keys() - {pod.uid for pod in self._last_seen.values()} if causes else ():
            cause, record = causes.pop(uid), self.usage.records.get(uid)
            if record and record.reason in (UNSEEN, "pod removed", "stopped"):
                self._put(replace(record, reason=cause))

    def _close_unseen(self) -> list[Record]:
        """End what went while the hub was down when it was last seen. Returns the records as they were."""
        live = {pod.uid for pod in self._last_seen.values()}
        gone = [
            record for record in self.usage.records.values() if record.end is None and record.id not in live
        ]
        # These were last seen stopping, and may not have needed their grace. Older bills stay as they are.
        stopping = [
            record
            for record in self.usage.records.values()
            if record.end
            and record.reason != UNSEEN
            and max(record.seen, time.time() - DAY) < record.end
            and record.id not in live
        ]
        for record in (*gone, *stopping):
            end = max(record.start, record.seen)
            self.usage.put(replace(record, end=end, seen=end, reason=record.reason or UNSEEN))
        return [*gone, *stopping]

    async def _time_unseen(self, records: list[Record]) -> None:
        """Store their ends, which are later if their events say so."""
        retry_until = time.time() + _EVENTS_PATIENCE_SECONDS
        for record in records:
            told = await self._ended_at(record, retry_until)
            end = max(record.start, record.seen, min(told, record.end or told))
            self._put(replace(self.usage.records.get(record.id, record), end=end, seen=end))

    async def _correct_missed(self) -> None:
        """A broken watch shows late that a pod has gone, so its events have a better time for that."""
        while True:
            before = await self._missed.get()
            told = await self._ended_at(before, time.time() + _EVENTS_PATIENCE_SECONDS)
            record = self.usage.records.get(before.id)
            # A much earlier event is that of a container's restart.
            if record and record.end and before.seen - _HEARTBEAT_SECONDS <= told < record.end:
                end = max(record.start, told)
                self._put(replace(record, end=end, seen=end))

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            now = time.time()
            for _, _, record in [] if self._view.not_ready else self.running():
                self._put(replace(record, seen=now))
            oldest, stuck = now - self._history.span, {pod.uid for pod in self._last_seen.values()}
            for record in [r for r in self.usage.records.values() if r.end and r.end < oldest]:
                if record.id not in stuck:
                    self.usage.remove(record.id)

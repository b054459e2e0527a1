"""Removes the pods of ended jobs, and in the end their records."""

import time
from collections import Counter, defaultdict

from ...lifecycle.workload import Phase
from ...pacing import paced
from .driver import Job
from .index import JobIndex
from .sweep import Sweep

_POD_KEPT_SECONDS = 600  # a finished pod has the whole log, but keeps its home from being deleted
# How many of each user's ended ones are kept. A run's outcome outlasts its record, which has its output.
_MOST_ENDED = {"job": 200, "sweep": 50, "run": 100, "unsuccessful run": 100}


async def clear_ended(index: JobIndex, keep: float) -> None:
    """`keep` is the longest that an ended job or sweep stays listed."""
    now, expired = time.time(), _expired(index, keep)
    runs: dict[Sweep, list[Job]] = defaultdict(list)
    async for job in paced([job for job in index.stored() if job.workload.phase is Phase.FINISHED]):
        sweep = index.sweeps.get(job.record.sweep or "")
        has_expired = job in expired or sweep in expired
        async with job.tidying:
            if index.jobs.get(job.record.id) is not job:
                continue
            is_old = has_expired or now - (job.record.ended or now) > _POD_KEPT_SECONDS
            if job.workload.has_live_pod or (job.has_job_object and is_old):
                await job.clear_away()
            if has_expired and sweep:
                runs[sweep].append(job)
            elif has_expired and job.record.id not in _awaited(index):
                await job.remove_record()
                index.forget(job)
    for sweep, jobs in runs.items():
        await sweep.release(jobs)
    for sweep in [sweep for sweep in index.sweeps.values() if sweep in expired]:
        if sweep.record.id not in _awaited(index):
            await sweep.remove()
        if sweep.is_removed:
            del index.sweeps[sweep.record.id]


def _expired(index: JobIndex, keep: float) -> set[Job | Sweep]:
    oldest, newer, expired = time.time() - keep, Counter[object](), set()
    everything: list[Job | Sweep] = [*index.stored(), *index.sweeps.values()]
    ended = [(entry.record.ended, entry) for entry in everything if entry.record.ended]
    for at, entry in sorted(ended, key=lambda pair: -pair[0]):
        kind = "sweep" if isinstance(entry, Sweep) else "run" if entry.record.sweep else "job"
        kind = "unsuccessful run" if kind == "run" and entry.state != "succeeded" else kind
        newer[entry.owner.user, kind] += 1
        if at < oldest or newer[entry.owner.user, kind] > _MOST_ENDED[kind]:
            expired.add(entry)
    return expired


def _awaited(index: JobIndex) -> set[str]:
    """Those whose outcome a dependent has yet to store, and that therefore do not expire."""
    records = (entry.record for entry in index.entries())
    return {other.partition("-")[0] for one in records if not one.ending for other in one.awaited}

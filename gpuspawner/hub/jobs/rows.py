"""A job, a sweep or one of its runs, as the API describes it."""

import time

from ...controller.queue_reports import QueueReports
from ...messages.endings import losing, requeued, saving
from ...messages.reasons import fact
from ...model.reasons import Reason
from ...model.scheduling import Json
from ...model.times import iso
from ...scheduler.queue.estimates import estimate_text
from .driver import Job
from .sweep import Entry, Run, Sweep

STATES = ("waiting", "starting", "running", "succeeded", "failed", "cancelled")
_AS_STORED = (
    *("id", "name", "sweep", "values", "command", "cwd", "time_limit", "units", "gpu_type", "node"),
    *("attempt", "preemptible", "requeue", "after", "after_any", "retries", "signal_before"),
    *("nodes", "node_names", "failed_rank", "choice", "interactive"),
)


def describe(entry: Entry, name: str, queue: QueueReports) -> Json:
    """`name` is its owner's."""
    record, ending = entry.record, entry.record.ending
    row = {
        **{key: getattr(record, key) for key in _AS_STORED},
        **{key: iso(getattr(record, key)) for key in ("submitted", "started", "ended")},
        "user": name,
        "server": entry.owner.server,
        "state": entry.state,
        "cause": ending and ending.cause,
        "message": ending and ending.message,
        "code": ending and ending.code,
        "exit_code": ending and ending.exit_code,
        "place": None,
        "estimate": None,
        "profile": record.options.get("profile"),
        "memory": record.size.get("memory"),
        "cpus": record.size["cpu"] / 1000 if "cpu" in record.size else None,
        "borrowed": isinstance(entry, Job) and entry.is_borrowed,
        "source": record.source and record.source.row(),
        "usage": record.usage and record.usage.row(),
        "log": record.log,
        "notebook": record.notebook_copy,
    }
    if isinstance(entry, Sweep):
        counts = entry.counts
        row |= {"each": entry.stored.each, "max_running": entry.stored.max_running, "total": entry.total}
        row |= {"counts": {state: counts[state] for state in STATES}, "log": None, "notebook": None}
    return row if ending else row | _standing(entry, queue)


def _standing(entry: Entry, queue: QueueReports) -> Json:
    """For one that has not ended: what it waits for, and where."""
    if isinstance(entry, Sweep):
        return _sweeps_standing(entry, queue)
    if isinstance(entry, Run):
        return _blocked(entry.sweep.blocker or Reason("earlier_runs_first"))
    if line := entry.place and queue.report(entry.place):
        waits = " ".join(filter(None, [line.reason, line.hold]))
        found: Json = {"message": waits, "code": line.code, "place": line.place}
        found["estimate"] = estimate_text(line.bounds)
    else:
        found = _blocked(entry.blocker)
    return found | {"message": _message(entry, found.get("message"))}


def _blocked(reason: Reason | None) -> Json:
    return {"message": fact(reason, "job"), "code": reason.code} if reason else {}


def _sweeps_standing(sweep: Sweep, queue: QueueReports) -> Json:
    if sweep.state == "waiting":
        first = next(iter(sweep.live.values()), None)
        return _standing(first, queue) if first else _blocked(sweep.blocker)
    ended = sweep.total - sum(sweep.counts[state] for state in STATES[:3])
    is_borrowed = any(job.is_borrowed for job in sweep.live.values())
    return {"message": f"It has ended {ended} of its {sweep.total} runs.", "borrowed": is_borrowed}


def _message(job: Job, waits: str | None) -> str | None:
    record, workload = job.record, job.workload
    if workload.lost_because:
        return losing(workload.lost_because, job.silent_node)
    if job.state == "waiting" and record.attempt > 1:
        why = requeued(record.requeued_because, record.attempt, record.requeued_as_retry)
        return f"{why} {waits or ''}".strip()
    if workload.is_taken_back and workload.stop:
        return saving(workload.stop.cause, workload.stop.grace, record.requeue)
    warning = workload.deadline and workload.deadline.warning(time.time(), record.id)
    return waits or warning or (job.follower.note if job.follower else None)

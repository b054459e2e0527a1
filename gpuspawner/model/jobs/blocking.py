"""Why a job may not join the queue yet. A reason that cannot be waited out ends the job."""

from collections.abc import Callable

from ..reasons import Reason
from .records import JobRecord

# A sweep's runs that wait as jobs, which is enough to take a whole node in one scheduling cycle.
WINDOW = 8

Find = Callable[[str], JobRecord | None]


def label(record: JobRecord) -> str:
    return f"{record.name} ({record.id})" if record.name else record.id


def still_awaited(
    job: JobRecord, awaited: list[str], find: Find, is_stopping: Callable[[str], bool]
) -> list[str]:
    """Those of its dependencies that have not ended as it needs them to, or are still saving their work."""

    def is_met(other: JobRecord | None) -> bool:
        if other is None or other.ending is None:
            return False
        return other.ending.cause == "succeeded" or not (other.id in job.after or is_stopping(other.id))

    return [other for other in awaited if not is_met(find(other))]


def behind_dependencies(job: JobRecord, awaited: list[str], find: Find) -> Reason | None:
    """`awaited` comes from `still_awaited`, so one that has ended has not succeeded."""
    labels = []
    for other_id in awaited:
        if (other := find(other_id)) is None:
            return Reason("dependency_lost", job=other_id)
        if other.ending and other_id in job.after:
            how = "was cancelled" if other.ending.cause == "cancelled" else "did not succeed"
            return Reason("dependency_failed", job=label(other), how=how)
        labels.append(label(other))
    return Reason("waits_for_jobs", jobs=labels) if labels else None


def behind_own_runs(
    sweep: JobRecord, max_running: int | None, live: int, waiting: int, sweeps: int
) -> Reason | None:
    """`live` of the sweep's runs are jobs, of which `waiting` wait. Its owner has `sweeps` under way."""
    if max_running and live >= max_running:
        return Reason("sweep_throttled", most=max_running)
    if sweep.units and sweep.type_slug is None:  # its first grant decides the GPU type of all
        return Reason("earlier_runs_first") if live else None
    return Reason("earlier_runs_first") if waiting >= max(2, WINDOW // sweeps) else None


def behind_cpu_jobs(running: int, most: int) -> Reason | None:
    if not most:
        return Reason("cpu_jobs_off")
    return Reason("cpu_jobs_limit", most=most) if running >= most else None

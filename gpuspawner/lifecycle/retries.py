"""Which failed attempts are tried again, and when."""

from ..messages.endings import RESTARTED, ending_before_signal
from ..model.cluster import failures
from ..model.cluster.interruptions import CAUSES
from ..model.jobs.endings import Ending
from ..model.policy.schema import Policy
from ..model.reasons import Reason
from .workload import Workload

_LONGEST_PAUSE = 60
MOST_REJECTIONS = 8  # about three minutes, with the pauses between them


def is_tried_at_once(reason: Reason) -> bool:
    """Whether the next attempt differs by itself, so that the workload keeps what it was assigned."""
    return reason.code in ("home_changed", "no_room_near_gpus")


def can_wait_out(workload: Workload, reason: Reason, policy: Policy, now: float) -> bool:
    """Whether a workload that was admitted goes back in line. If not, it is refused."""
    request = workload.request
    if request is None or not (request.count or workload.kind == "job"):
        return False
    if workload.kind == "job":
        # A job waits out more, since nobody is there to submit it again and the next would fare no better.
        waited = now - (workload.first_setback or now)
        if reason.retryable and (request.count or reason.is_own):  # in line, the queue ends a wait
            return True
        return (reason.retryable or reason.job_retries) and waited < policy.jobs.max_wait
    # A waiter keeps its place through these, so it should not lose it when they come just after admission.
    is_outlasted = (
        reason.label == "unknown"
        or (reason.label == "home" and request.home_affinity is not None)
        or (reason.label == "none" and not workload.assignment.pool)
    )
    return policy.queue.enabled and (reason.retryable or (is_outlasted and workload.has_waited))


def cause_for_retry(workload: Workload, ending: Ending | None) -> str | None:
    """If the job is to wait again and not end like this, the words that complete "because ..."."""
    if ending is None or workload.retries <= 0:
        return None
    if ending.cause == "time limit":
        return "it reached its time limit" if workload.saves_at_limit else None
    if ending.cause not in ("node lost", "removed"):
        return None
    notebook = workload.pod and workload.pod.notebook
    if notebook and notebook.exit and notebook.exit[1] not in RESTARTED and ending_before_signal(notebook):
        return None  # its command had ended by itself
    if workload.stop and workload.interrupted:
        return workload.stop.cause
    return CAUSES.get(ending.cause, "its pod was removed")


def counts_as_lost(workload: Workload, had_pod: bool) -> bool:
    """Whether a job's attempt is over, now that its pod is missing. If not, the same attempt is made again.

    A pod can come, run and go unseen while the hub is down. The runner then refuses that attempt a second
    time, so a job spends a retry if it has one. One that has none loses nothing by trying.
    """
    return workload.bound_at is not None or (had_pod and workload.retries > 0)


def pause(workload: Workload) -> float:
    return min(_LONGEST_PAUSE, 1 << min(workload.setbacks, 10))


def passing_failure(workload: Workload) -> Reason | None:
    """A failure of a job's pod that another try may get past. For an image, the kubelet is the one to try."""
    notebook = workload.pod and workload.pod.notebook
    if not notebook or not notebook.failure or notebook.terminating or workload.has_run:
        return None
    reason = failures.pod_failure(*notebook.failure)
    # After a restart there is no request, and the hub cannot tell that the pod never ran.
    may_retry = notebook.pending or (workload.request and len(workload.rejections) < MOST_REJECTIONS)
    return reason if may_retry and reason.job_retries else None

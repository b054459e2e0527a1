"""What a job's owner is told about how it ended, or was taken back."""

from collections import Counter
from dataclasses import replace

from ..model.cluster import failures
from ..model.cluster.interruptions import CAUSES
from ..model.cluster.objects import Notebook
from ..model.jobs.endings import SUCCEEDED, Ending
from ..model.reasons import Reason
from ..model.times import duration_text
from ..model.wording import listing
from .reasons import sentence

_AFTER_SIGNAL = (143, 137)  # the codes that SIGTERM and SIGKILL leave
RESTARTED = ("ContainerStatusUnknown", "Unknown")  # the kubelet's word and the runtime's, after a reboot


def not_started(reason: Reason) -> Ending:
    return Ending(cause="not started", message=sentence(reason, "job"), code=reason.code)


def removed(interruption: str | None) -> Ending:
    """The ending of a job whose pod went away. `interruption` is a key of CAUSES, if known."""
    cause = CAUSES[interruption] if interruption else "its pod was removed"
    return Ending(
        cause="node lost" if interruption and interruption.startswith("node") else "removed",
        message=f"It was stopped because {cause}; submit it again.",
    )


def preempted(cause: str) -> Ending:
    message = f"It was taken back because {cause}, and is not one to be requeued; submit it again."
    return Ending(cause="preempted", message=message)


def saving(cause: str, grace: float, requeue: bool) -> str:
    then = "waits for its next attempt" if requeue else "ends"
    return (
        f"It is being taken back because {cause}; "
        f"it has {duration_text(grace)} from SIGTERM to save its work, and then {then}."
    )


def requeued(cause: str, attempt: int, is_retry: bool = False) -> str:
    """With no `cause`, its owner has asked for the attempt."""
    why = f"{'stopped' if is_retry else 'taken back'} because {cause}" if cause else "retried"
    return f"It was {why}, and waits for attempt {attempt}."


def losing(cause: str, silent_node: str | None) -> str:
    if silent_node is None:
        return f"It was stopped because {cause}, and waits again once its pod has gone."
    return (
        f"Its node {silent_node} does not answer, and may still be running it; it waits again once that "
        "node is back, or an administrator has deleted it or marked it out of service."
    )


def sweep_ending(runs: list[Ending]) -> Ending:
    """How a sweep ended, from how its runs did."""
    counts = Counter(run.state for run in runs)
    if counts.keys() == {"succeeded"}:
        message = "Its run finished." if len(runs) == 1 else f"All {len(runs)} of its runs finished."
        return SUCCEEDED.model_copy(update={"message": message})
    if runs[0].cause in ("not started", "cancelled") and len({(run.cause, run.code) for run in runs}) == 1:
        return runs[0]
    told = listing(
        f"{counts[state]} {state}" for state in ("succeeded", "failed", "cancelled") if counts[state]
    )
    message = f"Its runs have ended, with {told}; `gpuspawner jobs retry` runs those that did not succeed."
    return Ending(cause="failed", message=message, exit_code=1)


def ending_before_signal(pod: Notebook) -> Ending | None:
    """How a job ended by itself, just before its pod was deleted. A kubelet takes a moment to report that."""
    if pod.marks_sigterm and pod.exit and pod.exit[0] not in _AFTER_SIGNAL:
        return ending_of(replace(pod, terminating=False), None)
    return None


def ending_of(pod: Notebook, interruption: str | None) -> Ending | None:
    """How the job of this pod ended, or None while it may still run."""
    if pod.failure is None:
        return None
    reason, (code, why) = pod.failure.reason, pod.exit or (None, "")
    if reason == "DeadlineExceeded":
        limit = duration_text(pod.time_limit or 0)
        return Ending(cause="time limit", message=f"It reached its time limit of {limit}; give it more time.")
    if pod.disrupted or pod.terminating:
        return SUCCEEDED if code == 0 and not pod.disrupted else removed(interruption)
    if code == 0:
        return SUCCEEDED
    if why == "OOMKilled":
        advice = "use less, or choose more GPUs or a profile with more memory"
        return Ending(cause="out of memory", message=f"It ran out of memory; {advice}.", exit_code=code)
    if code is None or why in ("StartError", "ContainerCannotRun"):
        return not_started(failures.pod_failure(why or reason, pod.failure.message, pod.failure.image))
    if why in RESTARTED:
        return removed("node lost")  # its node restarted
    return Ending(
        cause="failed", message=f"Its command exited with code {code}; see its output.", exit_code=code
    )


def on_rank(ending: Ending, output: str, rank: int, node: str | None, log: str) -> Ending:
    """The ending of a job on several nodes, with the pod that failed. `output` is that pod's."""
    ending = read_with(ending, output)
    where = f"That was rank {rank}, on {node}, whose output is in {log}."
    return ending.model_copy(update={"message": f"{ending.message} {where}"})


def read_with(ending: Ending, output: str) -> Ending:
    """The ending, corrected if the output shows a lack of GPU memory, or an earlier pod that went unseen."""
    if ending.exit_code == 125 and output.startswith("gpuspawner: This job was started once before"):
        return removed(None)
    if ending.cause == "failed" and ("CUDA out of memory" in output or "OOM when allocating" in output):
        message = "It ran out of GPU memory; use smaller batches, or a larger GPU."
        return Ending(cause="out of memory", message=message, exit_code=ending.exit_code)
    return ending

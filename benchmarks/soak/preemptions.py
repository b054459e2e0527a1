"""Judge what the hub took back, and what became of it."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from .checks import has_lapsed
from .guarantees import SPAWN_SECONDS, waits
from .history import NOT_BEGUN, Ask, History, PodLife
from .lab import Lab, profile_of

PHASES = ("a server warned", "a job saving", "a server just gone", "a job just gone")
_JUST = 0.5  # seconds
_LEAD = 5  # before maintenance, from when the hub asks for no pod on its node


def phases_at(history: History, at: float) -> set[str]:
    """The phases of being taken back that some work was in."""
    found = set()
    for pod in history.pods.values():
        if pod.warned is None or at < pod.warned:
            continue
        if at < (pod.ended or math.inf):
            if not pod.job or pod.stopped <= at:
                found.add("a job saving" if pod.job else "a server warned")
        elif pod.ended and pod.deleted and at < pod.ended + _JUST:
            found.add("a job just gone" if pod.job else "a server just gone")
    return found


def _excuse(pod: PodLife, history: History, lab: Lab, in_line: list[tuple[Ask, float, float]]) -> str | None:
    """What allowed the hub to take this lease."""
    at = pod.stopped
    if history.taken_for(pod) == "maintenance":
        planned = [one for peer in history.gang_of(pod) for one in history.booked("maintenance", peer.node)]
        return "maintenance" if any(one.asked <= at and pod.created < one.end for one in planned) else None
    if pod.borrowed and not pod.promised:
        return "preemptible" if pod.borrowed == "preemptible" else "borrowed"
    reserved = [r for r in history.booked("reservation", pod.user) if r.profile == profile_of(pod.node or "")]
    for one in (*reserved, *history.booked("grant", pod.user)):
        if pod.created < history.put_off(one.end, 1) and one.earliest_end <= at:
            return f"past its {one.kind}"
    # Kubernetes stamps whole seconds.
    if pod.min_run_time and at >= (pod.bound or math.inf) + lab.min_run_time - 1:
        for ask, since, until in in_line:
            may_displace = ask.cards > pod.cards and ask.asked + lab.after_waiting <= at
            if may_displace and since <= at <= history.put_off(until, lab.grace + SPAWN_SECONDS):
                return "past its minimum run time"
    return None


def _taken(history: History, lab: Lab) -> Iterator[tuple[PodLife, str | None]]:
    in_line = [(ask, *wait) for ask, pods in history.answers() for wait in waits(ask, pods, history)]
    return ((p, _excuse(p, history, lab, in_line)) for p in history.pods.values() if history.taken_for(p))


def kinds_taken(history: History, lab: Lab) -> Counter[str]:
    return Counter(
        f"{'job' if pod.job else 'server'} ({why or 'promised'})" for pod, why in _taken(history, lab)
    )


def broken_promises(history: History, lab: Lab) -> Iterator[str]:
    for pod, excuse in _taken(history, lab):
        if excuse is None:
            yield f"{pod.user}'s pod {pod.uid} was promised its GPUs, and was taken back."


def taking_turns(history: History, lab: Lab) -> Iterator[str]:
    """One preempts another if the hub says that it takes GPUs back for it, and it then starts there."""
    answers, pairs = history.answers(), set()
    nominated = [(ask, pods) for ask, pods in answers if ask.nominated]
    for victim, pod in ((ask, pod) for ask, pods in answers for pod in pods):
        if history.taken_for(pod) != "preempted" or pod.ended is None:
            continue
        warned, by = pod.warned or pod.stopped, history.put_off(pod.ended, lab.grace + SPAWN_SECONDS)
        for ask, pods in nominated:
            follows = any(new.node == pod.node and pod.ended <= (new.bound or 0) <= by for new in pods)
            if ask is not victim and follows and any(warned <= at <= pod.ended for at in ask.nominated):
                if (victim, ask) in pairs and (ask, victim) not in pairs:
                    yield f"{ask} and {victim} preempted each other."
                pairs.add((ask, victim))


def _ended_as_a_repeat(ask: Ask, pods: list[PodLife], history: History) -> bool:
    """With no retry left, the hub repeats an attempt whose pod went unseen. The runner refuses it."""
    if len(pods) < 2 or ask.over is None or history.retries_cover(ask, pods):
        return False
    lost, last = pods[-2:]
    return history.was_struck(lost) and (last.attempt, last.exit_code) == (lost.attempt, NOT_BEGUN)


def mishandled_jobs(history: History) -> Iterator[str]:
    by_job = defaultdict(list)
    for pod in sorted(history.pods.values(), key=lambda pod: pod.created):
        if pod.job and history.could_begin(pod):
            by_job[pod.job, pod.rank].append(pod)
    for (job, _), pods in by_job.items():
        for one, later in itertools.pairwise(pods):
            if (later.bound or 0) < (one.ended or math.inf):
                yield f"Two attempts of the job {job} ran at once."
            if later.attempt <= one.attempt:
                yield f"The job {job} ran as attempt {later.attempt} after attempt {one.attempt}."
            # The hub may not have seen how a lost pod ended, and the next then only reports its code.
            is_reported = history.was_struck(one) and later.exit_code == 0
            if all(peer.exit_code == 0 for peer in history.gang_of(one)) and not is_reported:
                yield f"The job {job} ran again after it had succeeded."
    for ask, pods in history.answers():
        if _ended_as_a_repeat(ask, pods, history):
            continue
        if (
            ask.job
            and pods
            and not (ask.withdrawn or history.was_struck(pods[-1]) or has_lapsed(ask, history))
        ):
            last = pods[-1]
            is_cut_short = last.exit_code != 0 and (history.taken_for(last) or last.exit_code or not last.ran)
            if is_cut_short or ask.over is None:
                yield f"{ask} never ran to its end: {ask.dropped or 'the hub gave no reason'}"


def started_in_maintenance(history: History) -> Iterator[str]:
    """A pod or a Job that was asked for in time may still be made late, if an outage comes in between."""
    for pod in history.pods.values():
        for one in history.booked("maintenance", pod.node) if pod.cards else ():
            is_inside = one.is_certain and one.start <= pod.created < one.earliest_end
            if is_inside and history.uptime(max(one.start - _LEAD, one.answered), pod.created) >= _LEAD:
                yield f"{pod.user}'s pod {pod.uid} started on {pod.node} during its maintenance."

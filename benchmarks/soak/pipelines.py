"""Judge sweeps, dependencies, retries and jobs on several nodes."""

import itertools
import math
import signal
from collections import defaultdict
from collections.abc import Iterator

from .checks import LEAK_SECONDS
from .history import History, PodLife, held_at_once

_WATCH_SECONDS = 1  # after an outage the observer lists the pods again, in no useful order


def _finished(pod: PodLife) -> float:
    return min(pod.stopped, pod.exited_by) - _WATCH_SECONDS


def _may_have_succeeded(pod: PodLife, history: History) -> bool:
    """A pod that a fault deleted may have gone before the observer saw its code."""
    return pod.exit_code == 0 or (pod.exit_code is None and history.was_struck(pod))


def _pods_by_job(history: History) -> dict[str | None, list[PodLife]]:
    found = defaultdict(list)
    for pod in sorted(history.pods.values(), key=lambda pod: pod.created):
        found[pod.job].append(pod)
    return found


def early_starts(history: History) -> Iterator[str]:
    """No job gets a pod before its dependencies are over, nor after one that had to succeed and did not."""
    pods = _pods_by_job(history)
    for ask in history.asks:
        for first in pods[ask.job][:1] if ask.job else ():
            for other in (*ask.after, *ask.after_any):
                theirs = pods[other.job]
                is_cancelled = other.left is not None and other.left <= first.created
                if not is_cancelled and any(
                    first.created < _finished(pod) and not history.was_struck(pod) for pod in theirs
                ):
                    yield f"{ask} started before {other} had ended."
                elif other in ask.after and not (theirs and _may_have_succeeded(theirs[-1], history)):
                    yield f"{ask} started although {other} had not succeeded."


def throttles_passed(history: History) -> Iterator[str]:
    pods, sweeps = _pods_by_job(history), defaultdict(list)
    for ask in history.asks:
        if ask.max_running:
            sweeps[ask.sweep, ask.max_running] += [
                pod for pod in pods[ask.job] if not history.was_struck(pod)
            ]
    for (sweep, most), theirs in sweeps.items():
        for new in theirs:
            running = {pod.job for pod in theirs if pod.created <= new.created < _finished(pod)} | {new.job}
            if len(running) > most:
                yield f"The sweep {sweep} had {len(running)} runs at once, and was throttled to {most}."
                break


def missed_retries(history: History) -> Iterator[str]:
    for ask, pods in history.answers():
        if ask.retries and ask.cause in ("node lost", "removed") and history.retries_cover(ask, pods):
            yield f"{ask} was lost with retries left, and was not run again."
        for one, later in itertools.pairwise(pods if ask.job else ()):
            is_signalled = one.exit_code in (137, 143, -signal.SIGTERM)  # the last before its runner began
            if one.exit_code and not is_signalled and one.ran and later.ran and not one.rank:
                yield f"{ask} was run again after its command had failed."


def partial_gangs(history: History) -> Iterator[str]:
    """An attempt's pods hold their GPUs together or not at all, and never beside those of the next."""
    asks, attempts = {ask.job: ask for ask in history.asks if ask.nodes > 1}, defaultdict(list)
    for pod in sorted(history.pods.values(), key=lambda pod: pod.created):
        if pod.job in asks:
            attempts[pod.job, pod.lease].append(pod)
    for (job, _), pods in attempts.items():
        ask, bound = asks[job], [pod for pod in pods if pod.bound is not None]
        if any(
            pair[0].node == pair[1].node and held_at_once(pair) for pair in itertools.combinations(bound, 2)
        ):
            yield f"{ask} had two pods on one node."
        if any(pod.exit_code == 0 for pod in pods) and sum(pod.ran for pod in pods) < ask.nodes:
            yield f"{ask} ran its command on only some of its nodes."
        # From when it was certain that it would not go on whole.
        broken = [pod.ended or math.inf for pod in bound if pod.exit_code != 0]
        broken += [pod.bound or 0 for pod in bound] if len(bound) < ask.nodes else []
        if broken and any(pod.stopped > history.put_off(min(broken), 2 * LEAK_SECONDS) for pod in bound):
            yield f"{ask} held the GPUs of only some of its nodes."
    for ((job, _), first), ((other, _), second) in itertools.combinations(attempts.items(), 2):
        if job == other and any(
            one.ran and later.ran and (later.bound or 0) < (one.ended or math.inf)
            for one, later in itertools.product(first, second)
            if later.attempt != one.attempt
        ):
            yield f"Two attempts of the job {job} ran at once."

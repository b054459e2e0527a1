"""Judge a history. Each check yields a sentence for each thing that went wrong."""

import math
from collections.abc import Iterator, Mapping
from heapq import nlargest

from .history import BY_RULE, NO_TRACE, Ask, History

LEAK_SECONDS = 30
LEDGER_TOLERANCE = 0.01
CREATION_SECONDS = 3  # from the hub's last check of a request to its pod

Limits = Mapping[str, tuple[set[str], int]]


def limits_passed(history: History, limits: Limits) -> Iterator[str]:
    """A pod counts from its creation, whether or not it ever gets a node.

    Preemptible jobs count towards no limit. A grant raises its user's, and is outside their group's total.
    What is held when a grant ends may stay, but nothing may be added to it.
    """
    ordinary = {ask.job for ask in history.asks if not ask.preemptible}
    counted = [
        p for p in history.pods.values() if p.cards and (p.borrowed != "preemptible" or p.job in ordinary)
    ]

    def granted(user: str, at: float) -> int:
        grants = history.booked("grant", user)
        return max(
            (g.cards for g in grants if g.asked <= at <= history.put_off(g.end, CREATION_SECONDS)), default=0
        )

    for name, (users, limit) in limits.items():
        pods = [pod for pod in counted if pod.user in users]
        for new in pods:
            live = [pod for pod in pods if pod.created <= new.created < (pod.ended or math.inf)]
            if name == new.user:
                allowed = max(limit, granted(name, new.created))
            else:
                inside = [pod for pod in live if not granted(pod.user, new.created)]
                live, allowed = inside if new in inside else [], limit
            held = sum(pod.cards for pod in live)
            if held > allowed:
                yield f"{name} held {held} GPUs, with a limit of {allowed}, once {new.uid} was made."
                break


def strangers(history: History) -> Iterator[str]:
    """A claim is its first user's, whatever it is stamped with."""
    owners: dict[str, str] = {}
    for pod in sorted(history.pods.values(), key=lambda pod: pod.created):
        for claim in pod.claims:
            if owners.setdefault(claim, pod.user) != pod.user:
                yield f"{pod.user} mounted {claim}, which is {owners[claim]}'s."


def leaks(history: History) -> Iterator[str]:
    for ask, pods in history.answers():
        for pod in pods:
            if pod.cards and pod.ended and ask.over and pod.ended > history.put_off(ask.over, LEAK_SECONDS):
                yield f"{ask} kept its GPUs for {pod.ended - ask.over:.0f} s after it was over."
    for pod in history.pods.values():
        if pod.cards and pod.ended is None:
            yield f"A pod of {pod.user}'s still holds {pod.cards} GPUs, with everything stopped."
    if history.unfilled:
        yield f"{history.unfilled} GPUs could not be had, with everything stopped."
    for thing in history.left_behind:
        yield f"The {thing} is left, with everything stopped."


def has_lapsed(ask: Ask, history: History) -> bool:
    """Whether the hub turned it away because the reservation or the grant under which it waited had ended."""
    # The reason why a server was refused does not outlast the hub.
    is_forgotten = ask.dropped == NO_TRACE and any(
        ask.asked < kill < (ask.over or 0) for kill in history.kills
    )
    endings = []
    if (is_forgotten or "reservation" in (ask.dropped or "")) and not ask.job:
        endings += [one for one in history.booked("reservation", ask.user) if one.profile == ask.profile]
    if is_forgotten or "limit" in (ask.dropped or ""):
        endings += history.booked("grant", ask.user)
    return any(ask.asked < one.end and one.earliest_end <= (ask.over or math.inf) for one in endings)


def lost_waiters(history: History) -> Iterator[str]:
    for ask, pods in history.answers():
        had_its_turn = any(pod.ran or history.was_struck(pod) or history.taken_for(pod) for pod in pods)
        is_moot = ask.cause == "not started" and any(other.cause != "succeeded" for other in ask.after)
        if ask.in_line and not (ask.withdrawn or had_its_turn or is_moot or has_lapsed(ask, history)):
            yield f"{ask} was in line and never ran: {ask.dropped or 'it was still waiting at the end'}"


def harmed_work(history: History) -> Iterator[str]:
    """What the hub owns to having taken back, or stopped by a rule, is left to the checks of those."""
    for ask, pods in history.answers():
        ran = [pod for pod in pods if history.could_begin(pod)]
        if (
            ask.dropped
            and pods
            and history.could_begin(pods[-1])
            and not (history.was_struck(ran[-1]) or history.taken_for(ran[-1]))
            and (ask.job or history.reason_of(ran[-1]) not in BY_RULE)
        ):
            yield f"{ask} was running, and the hub gave it up: {ask.dropped}"
        retried = [pod for pod in ran[:-1] if not history.taken_for(pod)] if ask.job else []
        if len(retried) > ask.retries or not all(map(history.was_struck, retried)):
            yield f"{ask} ran more than once."


def _by_pod(history: History) -> tuple[dict[str, float], dict[str, float]]:
    """GPU-seconds by the ledger, and by the pods, of all that has ended."""
    return (
        {uid: e.cards * (e.end - e.start) for uid, e in history.ledger.items() if e.end is not None},
        {
            uid: float(pod.cards) * (min(pod.ended, pod.exited_by) - pod.bound)
            for uid, pod in history.pods.items()
            if pod.bound is not None and pod.ended is not None
        },
    )


def gpu_seconds(history: History) -> tuple[float, float]:
    recorded, observed = _by_pod(history)
    return sum(recorded.values()), sum(observed.values())


def _furthest_off(history: History) -> str:
    recorded, observed = _by_pod(history)
    errors = {uid: recorded.get(uid, 0) - observed.get(uid, 0) for uid in recorded | observed}
    return ", ".join(f"{uid} {errors[uid]:+.0f}" for uid in nlargest(3, errors, lambda uid: abs(errors[uid])))


def ledger_errors(history: History, slack: float = 0) -> Iterator[str]:
    """`slack` is seconds for each lease, for a run too short to average out Kubernetes' whole seconds."""
    for uid, entry in history.ledger.items():
        pod = history.pods.get(uid)
        if pod is None or (pod.user, float(pod.cards)) != (entry.user, entry.cards):
            yield f"The ledger charges {entry.user} for {entry.cards:g} GPUs in a pod that was not so."
        elif entry.end is None and pod.ended is not None:
            yield f"The ledger still charges {entry.user} for a pod that has ended."
    recorded, observed = gpu_seconds(history)
    allowed = LEDGER_TOLERANCE * observed + slack * sum(entry.cards for entry in history.ledger.values())
    if abs(recorded - observed) > allowed:
        yield (
            f"The ledger has {recorded:.0f} GPU-seconds, and the pods lived for {observed:.0f}. "
            f"Furthest off are {_furthest_off(history)}."
        )

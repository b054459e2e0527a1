"""Judge a history. Each check yields a sentence for each thing that went wrong."""

from collections.abc import Iterator, Mapping
from fractions import Fraction

from .history import History

LEAK_SECONDS = 30
LEDGER_TOLERANCE = 0.01


def limits_passed(history: History, limits: Mapping[str, tuple[set[str], int]]) -> Iterator[str]:
    """A pod counts from its creation, whether or not it ever gets a node."""
    for name, (users, limit) in limits.items():
        pods = [pod for pod in history.pods.values() if pod.user in users]
        changes = [(pod.created, pod.cards) for pod in pods]
        changes += [(pod.ended, -pod.cards) for pod in pods if pod.ended is not None]
        held = most = Fraction()
        for _, change in sorted(changes):
            held += change
            most = max(most, held)
        if most > limit:
            yield f"{name} held {most} GPUs, with a limit of {limit}."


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
            if pod.cards and pod.ended is not None and ask.over is not None:
                due = ask.over + LEAK_SECONDS
                for began, ended in sorted(history.outages):
                    if began < due:
                        due = max(due, ended + LEAK_SECONDS)
                if pod.ended > due:
                    yield f"{ask} kept its GPUs for {pod.ended - ask.over:.0f} s after it was over."
    for pod in history.pods.values():
        if pod.cards and pod.ended is None:
            yield f"A pod of {pod.user}'s still holds {pod.cards} GPUs, with everything stopped."
    if history.unfilled:
        yield f"{history.unfilled} GPUs could not be had, with everything stopped."


def lost_waiters(history: History) -> Iterator[str]:
    for ask, pods in history.answers():
        if ask.in_line and not ask.withdrawn and not any(p.ran or history.was_struck(p) for p in pods):
            yield f"{ask} was in line and never ran: {ask.dropped or 'it was still waiting at the end'}"


def harmed_work(history: History) -> Iterator[str]:
    for ask, pods in history.answers():
        if ask.dropped and pods and pods[-1].ran and not history.was_struck(pods[-1]):
            yield f"{ask} was running, and the hub gave it up: {ask.dropped}"
        if ask.job and sum(pod.ran for pod in pods) > 1:
            yield f"{ask} ran more than once."


def gpu_seconds(history: History) -> tuple[float, float]:
    """By the ledger, and by the pods, of all that has ended."""
    return (
        sum(e.cards * (e.end - e.start) for e in history.ledger.values() if e.end is not None),
        sum(
            float(pod.cards) * (min(pod.ended, pod.exited_by) - pod.bound)
            for pod in history.pods.values()
            if pod.bound is not None and pod.ended is not None
        ),
    )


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
        yield f"The ledger has {recorded:.0f} GPU-seconds, and the pods lived for {observed:.0f}."

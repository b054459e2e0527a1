"""Judge idle rules, budgets, prices, and what a kernel keeps through a stop."""

import math
from collections import defaultdict
from collections.abc import Iterator

from .checks import CREATION_SECONDS
from .history import BUDGET, IDLE, PAUSED_IDLE, Ask, History, PodLife
from .lab import HAMI, PRICES, SPENDER, WEIGHTS, Lab, model_of, profile_of

_LATE_SECONDS = 30  # for readings and the keeper's rounds, and what a killed hub had not yet stored
_STAMP_SECONDS = 1  # Kubernetes stamps whole seconds


def _servers(history: History) -> list[PodLife]:
    return [pod for pod in history.pods.values() if pod.cards and pod.ran and not pod.job]


def _overstayed(pod: PodLife, seconds: float, history: History) -> bool:
    """A card that has failed or is withdrawn has no readings."""
    unread = [(began, ended) for profile, began, ended in history.losses if profile == profile_of(pod.node)]
    return history.uptime(pod.bound, pod.stopped, unread) > seconds + _LATE_SECONDS


def idle_errors(history: History, lab: Lab) -> Iterator[str]:
    soonest, busy = {IDLE: lab.idle_when_wanted + lab.grace, PAUSED_IDLE: lab.pause_after}, lab.busy
    for pod in _servers(history):
        reason, name = history.reason_of(pod), f"{pod.user}'s pod {pod.uid}"
        if reason in soonest and pod.user in busy:
            yield f"{name} was busy, and was stopped as idle."
        elif reason in soonest and pod.stopped - pod.bound < soonest[reason] - _STAMP_SECONDS:
            yield f"{name} was stopped as idle after only {pod.stopped - pod.bound:.0f} s."
        # On HAMi's cards it is the server that says whether it is idle, which a stub does not.
        is_read_as_idle = pod.user not in busy and profile_of(pod.node) != HAMI
        if is_read_as_idle and _overstayed(pod, lab.idle_window + lab.grace, history):
            yield f"{name} was idle for {pod.stopped - pod.bound:.0f} s, and was left alone."


def refused_for_budget(ask: Ask) -> bool:
    """Not because the ledger could not be read, which is a refusal of another kind."""
    return "budget" in (ask.dropped or "") and "is used up" in ask.dropped


def budget_errors(history: History, lab: Lab) -> Iterator[str]:
    """Only the spender's budget is small enough to run out."""
    pods = [pod for pod in history.pods.values() if pod.user == SPENDER and pod.bound]

    def spent(at: float, margin: float) -> float:
        """With each lease longer by `margin`."""
        spans = (
            (pod, min(at, pod.ended or math.inf) - max(at - lab.budget_window, pod.bound)) for pod in pods
        )
        return sum(_weight(pod) * max(0, seconds + margin) for pod, seconds in spans if seconds > -1)

    for pod in pods:
        if spent(pod.created, -2 * _STAMP_SECONDS) > lab.budget:
            yield f"{SPENDER}'s pod {pod.uid} started with no budget left."
        if _overstayed(pod, lab.budget / _weight(pod) + lab.grace, history):
            yield f"{SPENDER}'s pod {pod.uid} ran on for long after its budget was used up."
    for pod in history.pods.values():
        is_due = pod.user == SPENDER and spent(pod.stopped - lab.grace, 2 * _STAMP_SECONDS) >= lab.budget
        if history.reason_of(pod) == BUDGET and not is_due:
            yield f"{pod.user}'s pod {pod.uid} was stopped with budget left."
    for ask in filter(refused_for_budget, history.asks):
        if ask.user != SPENDER or spent(ask.asked, CREATION_SECONDS) < lab.budget:
            yield f"{ask} was refused with budget left: {ask.dropped}"


def _weight(pod: PodLife) -> float:
    return float(pod.cards) * WEIGHTS.get(model_of(pod.node), 1)


def wrong_costs(history: History) -> Iterator[str]:
    """The ledger's times are judged by themselves. Here they are priced by the node that each pod was on."""
    due: dict[str, float] = defaultdict(float)
    for uid, entry in history.ledger.items():
        if entry.end is not None and (pod := history.pods.get(uid)) and pod.node:
            due[pod.user] += float(pod.cards) * (entry.end - entry.start) / 3600 * PRICES[model_of(pod.node)]
    for user in sorted(due.keys() | history.costs.keys()):
        if abs((billed := history.costs.get(user, 0)) - due[user]) > 0.01:
            yield f"{user} is billed {billed:.2f}, and owes {due[user]:.2f}."


def lost_variables(history: History) -> Iterator[str]:
    """A deleted pod saves nothing, and if it was restoring, the state is left to be asked for."""
    for one in history.recalls:
        first = history.pods[one.set_in]
        since = (
            p for p in history.pods.values() if p.user == first.user and first.created <= p.created <= one.at
        )
        if one.found != one.value and not (one.found == "NameError" and any(map(history.was_struck, since))):
            yield (
                f"{first.user} set a variable to {one.value} in the pod {first.uid} "
                f"({history.reason_of(first)}), and then found {one.found}."
            )

"""Judge whether those who asked within a guarantee or a reservation got their GPUs in time."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

from .history import RECOVERY_SECONDS, Ask, History, PodLife
from .lab import Lab, profile_of

SPAWN_SECONDS = 10  # on a machine that the soak keeps busy
RESTORING_SECONDS = 60  # the longest that a new hub may hold the queue for its earlier waiters
_STEP = 0.25


class _Floor(NamedTuple):
    users: set[str]
    profile: str
    cards: int
    start: float = 0
    end: float = math.inf


class _Demand(NamedTuple):
    """What someone holds or asks for. Without its request, a pod could be of any profile."""

    ask: Ask | None
    cards: Fraction
    start: float
    end: float


def waits(ask: Ask, pods: list[PodLife], history: History) -> Iterator[tuple[float, float]]:
    """The times for which a request had no node."""
    since = ask.asked
    for pod in pods:
        yield since, pod.bound or pod.stopped
        since = pod.ended or math.inf
    if _waits_at_last(ask, pods, history):
        yield since, ask.left or ask.over or math.inf


def _waits_at_last(ask: Ask, pods: list[PodLife], history: History) -> bool:
    if not (pods and ask.job):
        return ask.in_line and not pods
    is_retried = history.was_struck(pods[-1]) and history.retries_cover(ask, pods)
    return bool(history.taken_for(pods[-1]) or is_retried)


def _demands(history: History) -> dict[str, list[_Demand]]:
    demands, answered = defaultdict(list), set()
    for ask, pods in history.answers():
        answered |= {one.uid for pod in pods for one in history.gang_of(pod)}
        ends = [pod.ended or math.inf for pod in pods]
        if not pods or _waits_at_last(ask, pods, history):
            ends.append(ask.over or math.inf)
        demands[ask.user].append(_Demand(ask, ask.cards, ask.asked, max(ends)))
    for pod in history.pods.values():
        if pod.uid not in answered:
            demands[pod.user].append(_Demand(None, pod.cards, pod.created, pod.ended or math.inf))
    return demands


def restorations(history: History) -> list[tuple[float, float]]:
    """From the end of an outage, for as long as the hub said that it was restoring its queue."""
    found = []
    for _, back in history.outages:
        until = min([back + RESTORING_SECONDS, *(kill for kill in history.kills if kill > back)])
        if said := [at for at in history.restoring if back <= at <= until]:
            found.append((back, max(said) + 1))  # the queue is read once a second
    return found


def waits_owed(history: History, lab: Lab) -> Iterator[tuple[Ask, float]]:
    """Each wait within a guarantee or a reservation, and for how long the hub could have ended it.

    It is within one while all that its group holds and asks for fits that, and every limit. The clock stands
    still in an outage, and begins again when a node with such GPUs is back from a fault or from maintenance.
    """
    members, limits, all_demands = lab.members(), lab.limits(), _demands(history)
    demands: dict[str, list[_Demand]] = {}  # those that overlap the wait in hand
    floors = [_Floor(members[name], *one) for name, its in lab.guarantees().items() for one in its.items()]
    losses = list(history.losses)
    for one in history.bookings:
        if one.kind == "maintenance":
            losses.append((profile_of(one.subject), one.asked, one.end))
        elif one.kind == "reservation" and one.is_certain:
            since = max(one.start, one.answered)
            floors.append(_Floor({one.subject}, one.profile, one.cards, since, one.earliest_end))
    pauses = [(began, ended + RECOVERY_SECONDS) for began, ended in (*history.outages, *history.delays)]
    pauses += restorations(history)
    last = max((pod.ended or pod.created for pod in history.pods.values()), default=0)

    def asked_for(users: set[str], at: float, profile: str | None = None) -> Fraction:
        found = (one for user in users for one in demands[user] if one.start <= at < one.end)
        counted = (
            d for d in found if not d.ask or (not d.ask.preemptible and profile in (None, d.ask.profile))
        )
        return sum((one.cards for one in counted), Fraction())

    def is_owed(ask: Ask, theirs: list[_Floor], at: float) -> bool:
        # A home that one node can mount ties a request to the node of its user's other work.
        has_other_work = any(one.ask is not ask and one.start <= at < one.end for one in demands[ask.user])
        return (
            any(f.start <= at < f.end and asked_for(f.users, at, f.profile) <= f.cards for f in theirs)
            and all(asked_for(users, at) <= limit for users, limit in limits.values() if ask.user in users)
            and not (has_other_work and lab.access_mode == "ReadWriteOnce")
            and not any(profile == ask.profile and began <= at <= ended for profile, began, ended in losses)
        )

    for ask, pods in history.answers():
        theirs = [one for one in floors if ask.user in one.users and ask.profile == one.profile]
        # A guarantee is of GPUs, and not of how they are spread over nodes.
        is_judged = theirs and not (ask.preemptible or ask.may_be_blocked or ask.nodes > 1)
        for at, end in waits(ask, pods, history) if is_judged else ():
            clock = longest = 0.0
            for user in {ask.user}.union(*(users for users in members.values() if ask.user in users)):
                demands[user] = [one for one in all_demands[user] if one.start < end and at < one.end]
            while at < min(end, last):
                if not is_owed(ask, theirs, at):
                    clock = 0
                elif not any(began <= at <= ended for began, ended in pauses):
                    clock += _STEP
                at, longest = at + _STEP, max(longest, clock)
            if longest:
                yield ask, longest


def missed(owed: Iterable[tuple[Ask, float]], lab: Lab) -> Iterator[str]:
    for ask, seconds in owed:
        if seconds > lab.grace + SPAWN_SECONDS:
            yield f"{ask} waited {seconds:.0f} s for GPUs that were guaranteed or reserved."

"""Judge where pods ran: on which model, on how much of a card, in the pool, and beside failed cards."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

from .checks import CREATION_SECONDS
from .history import History, PodLife
from .lab import HAMI, POOL, Lab, profile_of

NOTICE_SECONDS = 30  # for the hub to list a failed card, not counting outages


def wrong_models(history: History) -> Iterator[str]:
    for ask, pods in history.answers():
        for pod in pods:
            if pod.cards and pod.node and profile_of(pod.node) != ask.profile.partition("-")[0]:
                yield f"{ask} asked for {ask.profile}, and its pod {pod.uid} was put on {pod.node}."


def overfilled_cards(history: History, lab: Lab) -> Iterator[str]:
    """HAMi's scheduler is not run, so this asks whether it could have found cards for a node's pods."""
    pods = [pod for pod in history.pods.values() if pod.cards and profile_of(pod.node or "") == HAMI]
    for new in pods:
        held = [p.cards for p in pods if p.node == new.node and p.bound <= new.bound < (p.ended or math.inf)]
        if not _fit(sorted(held, reverse=True), [Fraction(1)] * lab.hami_cards):
            parts = ", ".join(map(str, held))
            yield f"With the pod {new.uid}, {new.node} held more than fits on its cards: {parts}."


def _fit(shares: Sequence[Fraction], rooms: list[Fraction]) -> bool:
    return not shares or any(
        _fit(shares[1:], [*rooms[:n], room - shares[0], *rooms[n + 1 :]])
        for n, room in enumerate(rooms)
        if room >= shares[0] and room not in rooms[:n]
    )


def ceiling_passed(history: History, lab: Lab) -> Iterator[str]:
    """Requests beyond the pool's ceiling wait in the hub's queue, and not as pods."""
    pods: list[PodLife] = [pod for ask, its in history.answers() if ask.profile == POOL for pod in its]
    for new in pods:
        # One that is told to stop gives its place to the next.
        asked = sum(pod.cards for pod in pods if pod.created <= new.created < pod.stopped)
        if asked > lab.pool_gpus:
            yield f"With the pod {new.uid}, pods asked for {asked} of the pool's {lab.pool_gpus} GPUs."


def failures_ignored(history: History) -> Iterator[str]:
    for card in history.failed_cards:
        if card.listed is None:
            yield f"The hub never listed the failed card of {card.node}."
            continue
        closed = card.listed + CREATION_SECONDS
        # A job that was granted before an outage may get its pod only after it.
        closed_to_jobs = history.put_off(card.listed, CREATION_SECONDS)
        for pod in history.pods.values():
            is_new = (closed_to_jobs if pod.job else closed) < pod.created
            if pod.cards and pod.node == card.node and is_new and pod.bound < card.mended:
                yield f"{pod.user}'s pod {pod.uid} started on {pod.node}, whose card had failed."

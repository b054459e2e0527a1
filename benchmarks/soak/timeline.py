"""A history as lines in the order of time, to search for the user, job, pod or node that a finding names."""

import math
from collections.abc import Iterator
from datetime import datetime

from .history import History


def timeline(history: History) -> Iterator[str]:
    """Times are written as in the hub's log."""
    for at, text in sorted((at, text) for at, text in _events(history) if at and at < math.inf):
        yield f"{datetime.fromtimestamp(at).isoformat(' ', 'milliseconds')} {text}"


def _events(history: History) -> Iterator[tuple[float | None, str]]:
    for at, text in history.faults:
        yield at, f"FAULT {text}"
    for at in history.kills:
        yield at, "FAULT the hub is killed"
    for kind, spans in {"an outage": history.outages, "a delay": history.delays}.items():
        for began, ended in spans:
            yield began, f"FAULT {kind} begins"
            yield ended, f"FAULT {kind} ends"
    for card in history.failed_cards:
        yield card.listed, f"FAULT {card.node} has its failed card listed"
    for one in history.bookings:
        times = {"asked": one.asked, "starts": one.start, "is cancelled": one.cancelled, "ends": one.end}
        for word, at in times.items():
            yield at, f"{one.subject}'s {one.kind} {word}: {one.cards} {one.profile}"
    for ask in history.asks:
        kinds = " preemptible" * ask.preemptible + " in line" * ask.in_line
        yield (
            ask.asked,
            f"{ask} asked: {ask.cards} {ask.profile}, {ask.nodes} nodes, {ask.retries} retries{kinds}",
        )
        yield ask.left, f"{ask} is left by its user"
        yield ask.over, f"{ask} is over: {ask.cause} {ask.dropped or ''}"
    for pod in history.pods.values():
        work = f"job {pod.job} attempt {pod.attempt}" if pod.job else f"server {pod.server!r}"
        name, struck = f"{pod.user}'s {work} pod {pod.uid}", ", by a fault" * (pod.uid in history.struck)
        yield pod.created, f"{name} created: {pod.cards} GPUs, borrowed {pod.borrowed}"
        yield pod.bound, f"{name} bound to {pod.node}"
        yield pod.warned, f"{name} warned: {pod.warned_of}"
        yield pod.deleted, f"{name} deleted{struck}"
        yield pod.ended, f"{name} ended on {pod.node}: {history.reason_of(pod)}, code {pod.exit_code}{struck}"
    for one in history.recalls:
        yield one.at, f"{history.pods[one.set_in].user} found {one.found} of {one.value}, set in {one.set_in}"

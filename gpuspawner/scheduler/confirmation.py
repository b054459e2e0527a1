"""A request is admitted again just before its pod is made, as hooks may have changed it since its grant."""

from collections.abc import Container
from dataclasses import replace

from ..model.annotations import Terms
from .admission.decision import decide
from .admission.fit import filter_nodes
from .admission.lending import with_terms
from .calendar import clearing_time
from .request import Assignment, Request
from .snapshot import Snapshot


def where_granted(request: Request, granted: Assignment, snapshot: Snapshot) -> Assignment | None:
    """What it gets on the nodes that it was granted, if it still fits them."""
    if not granted.nodes or _is_too_late_for(granted.nodes, snapshot):
        return None
    # The node's other kinds of GPU may be reserved, so the granted one comes first.
    there = sorted(
        filter_nodes(request, snapshot, granted.nodes), key=lambda one: one.offer.type != granted.type
    )
    answer = decide(request, snapshot, there)
    return answer if isinstance(answer, Assignment) else None


def _is_too_late_for(nodes: Container[str | None], snapshot: Snapshot) -> bool:
    """A slow hook or an outage can carry a grant into its node's maintenance."""
    return any(
        booking.node in nodes and clearing_time(booking, snapshot.policy) <= snapshot.now < booking.end
        for booking in snapshot.calendar.maintenance
    )


def on_granted_terms(request: Request, answer: Assignment, granted: Terms, snapshot: Snapshot) -> Assignment:
    """The answer, with its terms put right where only the moment of asking has changed them."""
    if answer.terms.borrowed and not granted.borrowed:
        # Members who have borrowed since its grant must not push it out of their guarantee.
        with snapshot.simulate(one for one in snapshot.allocations if one.lease.terms.borrowed):
            return with_terms(request, answer, snapshot)[0]
    if granted.borrowed == "lent" and not answer.terms.borrowed:
        # Only a cycle knows where reserved GPUs are kept, so only it takes the mark away.
        return replace(answer, terms=replace(answer.terms, borrowed="lent"))
    return answer

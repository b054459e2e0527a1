"""What one pass over the queue hands to the next, so that it asks only about what has changed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from .admission import Situation
from .spots import Alike, Finder
from .waiters import Spot
from .wording import Refusal


@dataclass(frozen=True)
class Stuck:
    state: object  # all that the refusal follows from, besides nodes and policy
    refusal: Refusal
    found: Sequence[Alike] | None  # kept only if the state covers how much is free on each


@dataclass
class Memory:
    """Each pass fills a new one, so nothing outlasts its waiter."""

    basis: object = None
    finder: Finder | None = None
    spots: dict[str, frozenset[Spot]] = field(default_factory=dict)  # by shape of request
    stuck: dict[str, Stuck] = field(default_factory=dict)  # by waiter


def basis_of(now: Situation) -> object:
    """When this changes, everything is forgotten."""
    snapshot = now.snapshot
    known = snapshot.knows_nodes, snapshot.knows_all_pods
    return now.policy, now.doubt, known, dict(snapshot.nodes), dict(snapshot.pools)

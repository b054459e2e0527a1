"""Nodes that have gone, and the work that went with them. The format is permanent."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ..times import DAY, HOUR

MAX_LOST_NODES = 100
# For so long a loss can be noticed again, so one that was dismissed is kept twice as long.
NEWS_SECONDS = DAY

How = Literal["left", "left_unseen", "failed", "failed_and_left"]  # "failed" is still in the cluster


@dataclass(frozen=True)
class LostWork:
    """A server or a job that was running on the node."""

    id: str  # its pod's uid
    user: str
    account: str | None
    server: str
    job: str | None
    units: int
    gpu_type: str | None


@dataclass(frozen=True)
class LostNode:
    id: str
    node: str
    at: float
    how: How
    work: tuple[LostWork, ...] = ()
    is_dismissed: bool = False
    hidden_from: tuple[str, ...] = ()  # the accounts of groups' leaders who have dismissed it for themselves


def with_loss(known: Sequence[LostNode], new: LostNode) -> tuple[LostNode, ...]:
    """Latest first. A node that fails, loses its pods one by one and is then deleted is one loss."""
    told = {work.id for one in known for work in one.work}
    work = tuple({one.id: one for one in new.work if one.id not in told}.values())
    if new.work and not work and new.how != "left":
        return tuple(known)
    earlier = next((one for one in known if one.node == new.node and _goes_on(one, new)), None)
    if earlier:
        # Its work was lost when it failed, so that time stands.
        how = "failed_and_left" if earlier.how == "failed" != new.how else earlier.how
        hidden_from = () if work else earlier.hidden_from
        new = replace(earlier, how=how, work=(*earlier.work, *work), hidden_from=hidden_from)
    elif new.work and not work:
        return tuple(known)
    else:
        new = replace(new, work=work)
    return _pruned([new, *(one for one in known if one is not earlier)], new.at)


def _goes_on(earlier: LostNode, new: LostNode) -> bool:
    is_deleted_at_last = earlier.how == "failed" and new.how == "left" and not new.work
    return not earlier.is_dismissed and (is_deleted_at_last or new.at - earlier.at < HOUR)


def _pruned(losses: Iterable[LostNode], now: float) -> tuple[LostNode, ...]:
    kept = [one for one in losses if not one.is_dismissed or now - one.at < 2 * NEWS_SECONDS]
    kept.sort(key=lambda one: (one.is_dismissed, not one.work, -one.at))
    return tuple(sorted(kept[:MAX_LOST_NODES], key=lambda one: -one.at))


def dismissing(known: Iterable[LostNode], loss_id: str, account: str | None) -> tuple[LostNode, ...]:
    """For that account alone, or with None for everyone."""

    def dismissed(one: LostNode) -> LostNode:
        if account is None:
            return replace(one, is_dismissed=True)
        return replace(one, hidden_from=(*one.hidden_from, account))

    return tuple(dismissed(one) if one.id == loss_id else one for one in known)

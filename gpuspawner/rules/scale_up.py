"""What autoscalers say about a node that was asked for, in plain words."""

import re
from collections.abc import Iterable

from .failures import brief
from .karpenter import Pool
from .pools import members
from .scheduling import Json
from .snapshot import Snapshot
from .wording import Refusal

REQUESTED = "A new node has been requested, which takes several minutes."
_LATER = "try again later, or choose another profile"
_QUOTA = re.compile(r"quota|LimitExceeded|InstanceCountExceeded", re.IGNORECASE)
_STOCK_OUT = re.compile(
    r"insufficient.?(instance)?.?capacity|offering|backoff|out of resources|exhausted", re.I
)


def stage(pool: Pool, snapshot: Snapshot) -> tuple[str, str]:
    """For a pod with no node yet: what to tell its user, and what is to blame if it gets no further."""
    if any(not node.offers for node in members(pool, snapshot)):
        return "A new node has joined, and is setting up its GPU.", "the new node never offered its GPU"
    return REQUESTED, "no new node joined"


def cloud_error(message: str) -> Refusal:
    if _QUOTA.search(message):
        return Refusal(
            "pod", f"The cloud's quota for this GPU is used up ({brief(message)}); tell your administrator."
        )
    if _STOCK_OUT.search(message):
        return Refusal("none", f"The cloud has no such GPU to give just now ({brief(message)}); {_LATER}.")
    return Refusal(
        "pod", f"No node can be started for this server ({brief(message)}); tell your administrator."
    )


def verdict(pool: Pool, events: Iterable[Json]) -> Refusal | None:
    """From a pod's events, oldest first. The scheduler's own complaints are normal during a scale-up."""
    latest = None
    for event in events:
        reason, message = event.get("reason"), event.get("message", "")
        if reason in ("Nominated", "TriggeredScaleUp"):
            latest = None
        elif reason in ("NotTriggerScaleUp", "FailedScaleUp") or message.startswith("Failed to schedule pod"):
            latest = message
    if latest is None:
        return None
    if (
        re.search("exceed limits|limits have been|max (node group|cluster|total)", latest)
        and "backoff" not in latest
    ):
        return Refusal("busy", f"The pool {pool.name} has reached its limit; {_LATER}.")
    return cloud_error(latest)

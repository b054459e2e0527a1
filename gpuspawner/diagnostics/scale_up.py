"""Read from autoscalers' events whether a node that was asked for is coming, and if not, why."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from ..model.annotations import parse_time
from ..model.cluster.failures import brief
from ..model.cluster.inventory import Inventory
from ..model.cluster.karpenter import POOL_LABEL, Pool
from ..model.reasons import Reason
from ..model.scheduling import Json
from ..scheduler.admission.pools import awaits_gpu, members

REQUESTED = "A new node has been requested, which takes several minutes."
_KARPENTER = "Failed to schedule pod, "
_AUTOSCALER = ("NotTriggerScaleUp", "FailedScaleUp")
_QUOTA = re.compile(r"quota|(Vcpu|Instance)LimitExceeded|CountExceeded", re.IGNORECASE)
_STOCK_OUT = re.compile(
    r"insufficient.?(instance)?.?capacity|(the|a) required offering$|backoff|out of resources|exhausted", re.I
)
_HICCUP = re.compile("RequestLimitExceeded|InternalError")
_LIMIT = re.compile("exceed limits|limits have been|max (node group|cluster|total)")
_OTHER_POOLS = re.compile("did not tolerate|incompatible requirements|met the scheduling requirements or")
# After a refusal Karpenter does not ask the cloud for that machine for three minutes.
_REMEMBERED = timedelta(minutes=4)


def _has_joined(pool: Pool, inventory: Inventory) -> bool:
    return any(awaits_gpu(pool, node) for node in members(pool, inventory))


def stage(pool: Pool, inventory: Inventory) -> str:
    """What to tell the user of a pod that has no node yet."""
    return "A new node has joined, and is setting up its GPU." if _has_joined(pool, inventory) else REQUESTED


def too_late(pool: Pool, inventory: Inventory, waited: float) -> Reason:
    """Why a pod still had no node when its time ran out."""
    return Reason(
        "node_never_offered_gpu" if _has_joined(pool, inventory) else "node_never_joined", waited=waited
    )


def cloud_error(message: str) -> Reason:
    if _QUOTA.search(message):
        return Reason("cloud_quota", message=brief(message))
    return Reason(
        "cloud_out_of_stock" if _STOCK_OUT.search(message) else "cloud_error", message=brief(message)
    )


def in_order(events: Iterable[Json]) -> list[Json]:
    """Events, oldest first. Most carry only whole seconds, and then the order of writing decides."""

    def moment(event: Json) -> tuple[str, str]:
        time = event.get("lastTimestamp") or event.get("eventTime") or ""
        return time[:19], (event.get("metadata") or {}).get("resourceVersion", "").zfill(20)

    return sorted(events, key=moment)


def is_node_coming(events: Iterable[Json]) -> bool | None:
    """Whether an autoscaler last said that it is starting a node, or None if none has spoken."""
    coming = None
    for event in in_order(events):
        if event.get("reason") in ("Nominated", "TriggeredScaleUp"):
            coming = True
        elif event.get("reason") in _AUTOSCALER or event.get("message", "").startswith(_KARPENTER):
            coming = False
    return coming


def verdict(pool: Pool, inventory: Inventory, events: Iterable[Json]) -> Reason | None:
    """Why no node is coming, if a pod's events say so. The scheduler's complaints are no such sign."""
    # A cluster may run both autoscalers, and each turns down the other's pods.
    karpenter = pool.name in inventory.pools or POOL_LABEL in pool.members
    latest = None
    for event in in_order(events):
        reason, message = event.get("reason"), event.get("message", "")
        if reason in ("Nominated", "TriggeredScaleUp") or "unbound immediate" in message:  # a new home
            latest = None
        elif message.startswith(_KARPENTER) if karpenter else reason in _AUTOSCALER:
            latest = message
    if latest is None:
        return None
    causes = _causes(pool, latest)
    if any(_LIMIT.search(cause) and "backoff" not in cause for cause in causes):
        return Reason("pool_limit", pool=pool.name)
    return cloud_error(next(filter(_STOCK_OUT.search, causes), causes[0]))


def _causes(pool: Pool, message: str) -> list[str]:
    """The causes that concern this pool. Karpenter gives one for every pool in the cluster."""
    if not message.startswith(_KARPENTER):
        return [message]
    causes = message.removeprefix(_KARPENTER).split("; ")
    if pool.karpenter:
        names = ((cause, re.search(r'NodePool=([\w.-]+)|nodepool:? "([\w.-]+)"', cause)) for cause in causes)
        causes = [cause for cause, name in names if not name or pool.name in name.groups()] or causes
    causes = [cause for cause in causes if not _OTHER_POOLS.search(cause)] or causes
    return [re.sub(r", (requirements|resources)=.*", "", cause) for cause in causes]


def quota_behind(pool: Pool, claim_events: Iterable[Json], now: datetime) -> Reason | None:
    """The quota behind a seeming stock-out, if any. On AWS only the NodeClaim's events tell."""
    for event in claim_events:
        when, message = parse_time(event.get("lastTimestamp")), event.get("message", "")
        ours = event["involvedObject"].get("name", "").rpartition("-")[0] == pool.name[:57]
        if ours and when and now - when < _REMEMBERED and _QUOTA.search(message):
            return cloud_error(re.split(r" event: |fleet error\(s\), ", message)[-1])
    return None


class Launches:
    """Follows a pool's NodeClaims, to tell whether the one for a given pod has failed."""

    def __init__(self, pool: Pool, inventory: Inventory) -> None:
        self._pool, self._inventory = pool, inventory
        self._earlier_error = inventory.launch_errors.get(pool.name)
        self._taken = {name for name, c in inventory.node_claims.items() if 0 < c.gpus <= c.requested}
        self._launched = False

    def error(self, events: Sequence[Json]) -> str | None:
        claims = {name: c for name, c in self._inventory.node_claims.items() if c.pool == self._pool.name}
        nominations = " ".join(
            e.get("message", "") for e in in_order(events) if e.get("reason") == "Nominated"
        )
        named = re.findall(r"nodeclaim/([\w.-]+)", nominations)
        if named and (mine := claims.get(named[-1])):
            self._launched |= mine.launched
            error = mine.error
        else:
            # While any claim fails to launch, Karpenter plans nothing and nominates no pod.
            self._launched |= any(c.launched and c.gpus and n not in self._taken for n, c in claims.items())
            last = self._inventory.launch_errors.get(self._pool.name)
            errors = [claim.error for claim in claims.values() if claim.error]
            errors += [last[1]] if last and last != self._earlier_error and last[0] not in claims else []
            error = errors[0] if errors and not self._launched else None
        return None if error and _HICCUP.search(error) else error

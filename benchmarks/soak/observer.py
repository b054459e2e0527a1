"""Follow a namespace's pods. It asks the hub nothing, and uses none of its counting."""

import json
import time
from datetime import datetime
from fractions import Fraction

from gpuspawner.sandbox.api import Api, Object

from .history import PodLife
from .lab import CARDS

_RANK = "batch.kubernetes.io/job-completion-index"


async def observe(api: Api, namespace: str, pods: dict[str, PodLife]) -> None:
    async for uid, pod in api.follow(f"/api/v1/namespaces/{namespace}/pods"):
        note(pods, uid, pod, time.time())


def note(pods: dict[str, PodLife], uid: str, pod: Object | None, now: float) -> None:
    if pod and uid not in pods:
        pods[uid] = _born(pod, now)
    life, phase = pods[uid], pod and pod["status"]["phase"]
    if pod and life.node is None and (node := pod["spec"].get("nodeName")):
        life.node, life.bound = node, now
    life.ran |= phase in ("Running", "Succeeded")
    if pod and life.deleted is None and life.ended is None and "deletionTimestamp" in pod["metadata"]:
        life.deleted = now
    if life.ended is None and phase in (None, "Succeeded", "Failed"):
        life.ended = now
        for container in pod["status"].get("containerStatuses", []) if pod else ():
            if exited := container["state"].get("terminated"):
                life.exited_by = datetime.fromisoformat(exited["finishedAt"]).timestamp() + 1  # whole seconds
                life.exit_code = exited["exitCode"]


def _born(pod: Object, now: float) -> PodLife:
    metadata, spec = pod["metadata"], pod["spec"]
    notes = metadata["annotations"]
    lease, rank = json.loads(notes.get("gpuspawner/lease", "{}")), notes.get(_RANK)
    terms = lease.get("terms", {})
    return PodLife(
        uid=metadata["uid"],
        user=notes["hub.jupyter.org/username"],
        server=notes.get("hub.jupyter.org/servername", ""),
        job=metadata["labels"].get("gpuspawner/job"),
        cards=sum((_cards(c["resources"].get("limits", {})) for c in spec["containers"]), Fraction()),
        claims=tuple(
            volume["persistentVolumeClaim"]["claimName"]
            for volume in spec.get("volumes", [])
            if "persistentVolumeClaim" in volume
        ),
        created=now,
        attempt=int(notes.get("gpuspawner/attempt", 1)),
        borrowed=terms.get("borrowed"),
        min_run_time=terms.get("min_run_time"),
        lease=None if rank is None else lease["id"],
        rank=None if rank is None else int(rank),
    )


async def capacity(api: Api) -> Fraction:
    nodes = await api.items("/api/v1/nodes")
    return sum((_cards(node["status"]["allocatable"]) for node in nodes), Fraction())


def _cards(resources: dict[str, str]) -> Fraction:
    return sum((cards * int(resources.get(name, 0)) for name, cards in CARDS.items()), Fraction())

"""Follow a namespace's pods and claims. It asks the hub nothing, and uses none of its counting."""

import asyncio
import json
import time
from datetime import datetime
from fractions import Fraction

from gpuspawner.sandbox.api import Api, Object
from gpuspawner.sandbox.autoscaling.resources import CLAIMS
from gpuspawner.sandbox.dra import RESOURCES
from gpuspawner.sandbox.nodes import V100

from .history import History, PodLife
from .lab import CARDS

_RANK = "batch.kubernetes.io/job-completion-index"
_SHARE = "nvidia.com/gpumem"


class Observer:
    def __init__(self, api: Api, namespace: str, history: History) -> None:
        self._api, self._history = api, history
        self._pods = f"/api/v1/namespaces/{namespace}/pods"
        self._dra = f"{RESOURCES}/namespaces/{namespace}"
        # The devices that a template or a pod's claim asks for, by the template's name or the pod's uid.
        self._devices: dict[str, int] = {}

    async def run(self) -> None:
        await asyncio.gather(self._follow_pods(), self._follow_templates(), self._follow_claims())

    async def _follow_pods(self) -> None:
        async for uid, pod in self._api.follow(self._pods):
            note(self._history.pods, uid, pod, time.time())
            self._count_devices(self._history.pods[uid])
            # The autoscaler may begin to remove an empty node just as a pod lands on it.
            conditions = pod["status"].get("conditions", ()) if pod else ()
            if any(one.get("reason") == "EvictionByEvictionAPI" for one in conditions):
                self._history.struck.add(uid)

    async def _follow_templates(self) -> None:
        async for _, template in self._api.follow(f"{self._dra}/resourceclaimtemplates"):
            if template:
                self._devices[template["metadata"]["name"]] = _devices(template["spec"]["spec"])

    async def _follow_claims(self) -> None:
        async for _, claim in self._api.follow(f"{self._dra}/resourceclaims"):
            for owner in claim["metadata"].get("ownerReferences", ()) if claim else ():
                self._devices[owner["uid"]] = _devices(claim["spec"])
                if pod := self._history.pods.get(owner["uid"]):
                    self._count_devices(pod)

    def _count_devices(self, pod: PodLife) -> None:
        if pod.template:
            pod.cards = Fraction(self._devices.get(pod.uid) or self._devices.get(pod.template, 0))

    async def left_behind(self) -> list[str]:
        paths = {
            "claim": f"{self._dra}/resourceclaims",
            "template": f"{self._dra}/resourceclaimtemplates",
            "pool's node": CLAIMS,
        }
        return [
            f"{kind} {one['metadata']['name']}"
            for kind, path in paths.items()
            for one in await self._api.items(path)
        ]


def _devices(claim: Object) -> int:
    return sum(request["exactly"].get("count", 1) for request in claim["devices"]["requests"])


def note(pods: dict[str, PodLife], uid: str, pod: Object | None, now: float) -> None:
    if pod and uid not in pods:
        pods[uid] = _born(pod, now)
    life, phase = pods[uid], pod and pod["status"]["phase"]
    if pod and life.node is None and (node := pod["spec"].get("nodeName")):
        life.node, life.bound = node, now
    life.ran |= phase in ("Running", "Succeeded")
    if pod and life.deleted is None and life.ended is None and "deletionTimestamp" in pod["metadata"]:
        life.deleted = now
        # A kubelet kills it when its grace is over, though it can remove it only once the API server answers.
        life.exited_by = _latest(pod["metadata"]["deletionTimestamp"])
    if life.ended is None and phase in (None, "Succeeded", "Failed"):
        life.ended = now
        for container in pod["status"].get("containerStatuses", []) if pod else ():
            if exited := container["state"].get("terminated"):
                life.exited_by = _latest(exited["finishedAt"])
                life.exit_code = exited["exitCode"]


def _latest(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp() + 1  # Kubernetes stamps whole seconds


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
        template=next((one["resourceClaimTemplateName"] for one in spec.get("resourceClaims", ())), None),
    )


def _cards(resources: dict[str, str]) -> Fraction:
    part = Fraction(int(resources.get(_SHARE, V100.memory_mib)), V100.memory_mib)
    return part * sum(cards * int(resources.get(name, 0)) for name, cards in CARDS.items())

"""The provisioner's cycle: read the cluster, move each machine on, launch for waiting pods, consolidate."""

import asyncio
import logging
import time

from ...model.documents import DAMAGE
from ..api import Api, ApiError, Object, now
from ..nodes import HOSTNAME_LABEL
from ..populating import NODES, purge_pods
from . import resources
from .amounts import Amounts, fits, parse, requests_of, total, written
from .catalogue import GPU
from .events import Events
from .machines import Machine
from .matching import alternatives, meets, untolerated
from .planning import ONE_NODE, Refused, choose
from .pools import POOL_LABEL, Pool

UNFINISHED_PODS = "/api/v1/pods?fieldSelector=status.phase!%3DSucceeded,status.phase!%3DFailed"

log = logging.getLogger(__name__)


class Provisioner:
    """A simulated Karpenter or cluster-autoscaler, which adds and removes nodes."""

    period: float = 0.25  # seconds between cycles

    def __init__(self, api: Api) -> None:
        self._api = api
        self._events = Events(api)
        self._lock = asyncio.Lock()
        self._closed = False
        self.machines: dict[str, Machine] = {}
        self._groups: dict[str, Object] = {}
        self._sold_out: set[str] = set()
        self._pools: dict[str, Pool] = {}
        self._saved_nodes: list[Object] = []

    async def add(self, *items: Object) -> None:
        """Add or replace pools. One in cluster-autoscaler's style stays out of the API, like a real one."""
        async with self._lock:
            for item in items:
                if item["kind"] == "NodePool" and not Pool(item).karpenter:
                    self._groups[item["metadata"]["name"]] = item
                else:
                    await resources.put(self._api, item)
        await self.cycle()

    async def interrupt(self, name: str) -> None:
        """Take a node away whatever runs on it, and return when it is gone."""
        async with self._lock:
            await self.machines[name].taint()
        while name in self.machines:
            await asyncio.sleep(0.05)

    async def close(self) -> None:
        async with self._lock:
            self._closed = True
            pods = await self._api.items("/api/v1/pods")
            await purge_pods(self._api, [pod for pod in pods if pod["spec"].get("nodeName") in self.machines])
            for machine in self.machines.values():
                await machine.remove()
            await resources.uninstall(self._api)

    async def run(self) -> None:
        while not self._closed:
            try:
                await self.cycle()
            except ApiError as error:
                log.warning("The provisioner will try again: %s", error)
            await asyncio.sleep(self.period)

    async def cycle(self) -> None:
        async with self._lock:
            if self._closed:
                return
            await self._read_pools()
            claims = {claim["metadata"]["name"] for claim in await self._api.items(resources.CLAIMS)}
            nodes = {node["metadata"]["name"]: node for node in await self._api.items(NODES)}
            pods = await self._api.items(UNFINISHED_PODS)
            self._saved_nodes = [node for name, node in nodes.items() if name not in self.machines]
            placed = {name: [p for p in pods if p["spec"].get("nodeName") == name] for name in self.machines}

            for name, machine in list(self.machines.items()):
                deleted = (machine.joined and name not in nodes) or (
                    machine.pool.karpenter and name not in claims
                )
                if machine.stage != "leaving" and (deleted or machine.pool.name not in self._pools):
                    await machine.taint()
                machine.pool = self._pools.get(machine.pool.name, machine.pool)
                await self._advance(machine, placed[name])
            for pod in sorted(filter(_unschedulable, pods), key=lambda p: p["metadata"]["creationTimestamp"]):
                await self._provide(pod, placed, nodes)
            for machine in self.machines.values():
                if _unneeded(machine, placed.get(machine.name, [])):
                    await machine.taint()
            for pool in self._pools.values():
                if pool.name not in self._groups:
                    await self._publish(pool)

    async def _read_pools(self) -> None:
        pools = []
        for item in [*await self._api.items(resources.POOLS), *self._groups.values()]:
            try:
                pools.append(Pool(item))
            except DAMAGE as error:
                log.debug("NodePool %s is malformed, and ignored: %r", item["metadata"]["name"], error)
        self._pools = {pool.name: pool for pool in sorted(pools, key=lambda pool: -pool.weight)}
        self._sold_out &= {pool.name for pool in pools if _failure(pool)}

    async def _advance(self, machine: Machine, pods: list[Object]) -> None:
        pool, clock = machine.pool, time.monotonic()
        if machine.stage == "leaving" or (machine.stage == "failed" and not _failure(pool)):
            for pod in pods:
                if "deletionTimestamp" not in pod["metadata"]:
                    await machine.evict(pod)
            if not pods:
                await machine.remove()
                del self.machines[machine.name]
        elif machine.stage == "launched":
            if clock >= machine.created_at + pool.launch_delay:
                await machine.register()
        elif machine.joined:
            due = clock >= machine.joined_at + pool.plugin_delay
            if due and not machine.has_plugin and not pool.knob("no-plugin"):
                await machine.start_plugin()
            if machine.stage == "registered" and (machine.has_plugin or not machine.requests.get(GPU)):
                await machine.initialize()

    async def _provide(self, pod: Object, placed: dict[str, list[Object]], nodes: dict[str, Object]) -> None:
        """Count the pod against a machine that has room for it, or else against a new one."""
        for machine in self.machines.values():
            if _has_room(machine, nodes.get(machine.name), placed[machine.name], pod):
                placed[machine.name].append(pod)
                if machine.pool.karpenter and machine.name not in nodes:
                    await self._nominate(pod, machine)
                return
        refusals = {}
        for pool in self._pools.values():
            try:
                offer = choose(pod, pool, self._launched(pool), pool.name in self._sold_out)
            except Refused as refusal:
                refusals[pool] = str(refusal)
                continue
            machine = Machine(self._api, pool, offer, requests_of(pod))
            placed[machine.name] = [pod]
            await (self._claim if pool.karpenter else self._scale_up)(machine, pod)
            return
        await self._events.refused(pod, refusals)

    async def _claim(self, machine: Machine, pod: Object) -> None:
        pool = machine.pool
        claim = await machine.claim()
        self.machines[machine.name] = machine
        await self._nominate(pod, machine)
        if message := pool.knob("stock-out"):
            # Karpenter sets no condition for this: it posts an event and deletes the claim.
            said = f"NodeClaim {machine.name} event: {message}"
            await self._events.post(pool, claim, "InsufficientCapacityError", said)
            await machine.remove()
            del self.machines[machine.name]
            self._sold_out.add(pool.name)
        elif message := pool.knob("launch-error"):
            await machine.fail("False", "InsufficientCapacityError", message)
        elif message := pool.knob("create-error"):
            await machine.fail("Unknown", "LaunchFailed", message)
        else:
            await machine.launch()

    async def _scale_up(self, machine: Machine, pod: Object) -> None:
        pool = machine.pool
        size = int(self._launched(pool)["nodes"])
        growth = f"pod triggered scale-up: [{{{pool.name} {size}->{size + 1}}}]"
        await self._events.post(pool, pod, "TriggeredScaleUp", growth)
        if message := _failure(pool):
            failure = f"Node scale up in node group {pool.name} failed: {message}"
            await self._events.post(pool, pod, "FailedScaleUp", failure)
            self._sold_out.add(pool.name)
        else:
            self.machines[machine.name] = machine
            await machine.launch()

    async def _nominate(self, pod: Object, machine: Machine) -> None:
        await self._events.post(
            machine.pool, pod, "Nominated", f"Pod should schedule on: nodeclaim/{machine.name}"
        )

    def _launched(self, pool: Pool) -> Amounts:
        ours = [
            m.offer.type.capacity
            for m in self.machines.values()
            if m.pool.name == pool.name and m.stage != "failed"
        ]
        saved = [
            parse(node["status"].get("capacity"))
            for node in self._saved_nodes
            if node["metadata"].get("labels", {}).get(POOL_LABEL) == pool.name
        ]
        nothing = parse({"cpu": 0, "memory": 0, "ephemeral-storage": 0, "pods": 0, "nodes": 0})
        return total([nothing, *(capacity | ONE_NODE for capacity in ours + saved)])

    async def _publish(self, pool: Pool) -> None:
        status = pool.item.get("status", {})
        summed = written(self._launched(pool))
        if status.get("resources") != summed or not status.get("conditions"):
            patch: Object = {"resources": dict.fromkeys(status.get("resources", {})) | summed}
            if not status.get("conditions"):
                met = {"status": "True", "message": "", "lastTransitionTime": now()}
                kinds = ("ValidationSucceeded", "NodeClassReady", "Ready")
                patch["conditions"] = [{"type": kind, "reason": kind, **met} for kind in kinds]
            path = f"{resources.POOLS}/{pool.name}/status"
            await self._api.request("PATCH", path, {"status": patch}, ignore=(404,))


def _failure(pool: Pool) -> str:
    return pool.knob("stock-out") or pool.knob("launch-error") or pool.knob("create-error")


def _unschedulable(pod: Object) -> bool:
    return (
        not pod["spec"].get("nodeName")
        and "deletionTimestamp" not in pod["metadata"]
        and any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", []))
    )


def _has_room(machine: Machine, node: Object | None, others: list[Object], pod: Object) -> bool:
    if machine.stage == "leaving" or (node and node["spec"].get("unschedulable")):
        return False
    labels = node["metadata"]["labels"] if node else machine.offer.labels | {HOSTNAME_LABEL: machine.name}
    return (
        not untolerated(pod, machine.pool.taints)
        and any(meets(labels, term) for term in alternatives(pod))
        and fits(total(map(requests_of, [*others, pod])), machine.offer.type.capacity)
    )


def _unneeded(machine: Machine, pods: list[Object]) -> bool:
    """Whether the machine may be removed. `pods` includes those that are only planned for it."""
    pool, clock = machine.pool, time.monotonic()
    present = {pod["metadata"]["uid"] for pod in pods}
    if present != machine.pods or any(map(_unschedulable, pods)):
        machine.pods, machine.changed_at = present, clock
        return False
    # cluster-autoscaler also removes a node that never became usable; Karpenter never does.
    settled = machine.stage == "initialized" or (machine.stage == "registered" and not pool.karpenter)
    if not settled or clock < machine.changed_at + pool.consolidate_after:
        return False
    return not any(pool.only_when_empty or _protected(pod, pool) for pod in pods)


def _protected(pod: Object, pool: Pool) -> bool:
    notes = pod["metadata"].get("annotations", {})
    if pool.karpenter:
        return notes.get("karpenter.sh/do-not-disrupt") == "true"
    safe = notes.get("cluster-autoscaler.kubernetes.io/safe-to-evict")
    return safe == "false" or (safe != "true" and not pod["metadata"].get("ownerReferences"))

"""Make the cluster's nodes and pods match what was asked for."""

import asyncio
import time
from collections.abc import Mapping, Sequence

from ..model.cluster.objects import Key
from . import dra
from .api import Api, Object, for_each, pod_path
from .stand_ins import simulated_node

NODES = "/api/v1/nodes"
_TAINT_TIMEOUT = 20
_NOT_READY_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


async def set_nodes(api: Api, nodes: list[Object]) -> None:
    """Replace the nodes. One that keeps its name is changed in place, so it is never seen missing."""
    wanted = {node["metadata"]["name"]: simulated_node(node) for node in nodes}
    present = {node["metadata"]["name"]: node for node in await api.items(NODES)}

    async def settle(name: str) -> None:
        if name not in wanted:
            await api.request("DELETE", f"{NODES}/{name}", ignore=(404,))
        elif name not in present:
            await api.request("POST", NODES, wanted[name])
        elif simulated_node(present[name]) != wanted[name]:
            await api.request("PUT", f"{NODES}/{name}/status", wanted[name])
            await api.request("PUT", f"{NODES}/{name}", wanted[name])

    await for_each(settle, wanted.keys() | present.keys())
    # Bounded, since a saved node can be in a state that the controller never taints.
    deadline = time.monotonic() + _TAINT_TIMEOUT
    while not all(map(_taints_match_readiness, await api.items(NODES))) and time.monotonic() < deadline:
        await asyncio.sleep(0.1)


def _taints_match_readiness(node: Object) -> bool:
    """Whether the controller has set the taints from which the scheduler reads a node's readiness."""
    ready = any(c["type"] == "Ready" and c["status"] == "True" for c in node["status"].get("conditions", []))
    return ready != any(taint["key"] in _NOT_READY_TAINTS for taint in node["spec"].get("taints", []))


async def add_placeholders(api: Api, pods: list[Object], hub_namespace: str) -> None:
    def namespace_of(pod: Object) -> str:
        return _moved(pod["metadata"]["namespace"], hub_namespace)

    async def add(pod: Object) -> None:
        namespace = namespace_of(pod)
        moved = {**pod, "metadata": {**pod["metadata"], "namespace": namespace}}
        await api.ensure(f"/api/v1/namespaces/{namespace}/pods", moved)

    await for_each(api.ensure_namespace, set(map(namespace_of, pods)))
    await for_each(add, pods)


async def add_claims(api: Api, taken: Mapping[Key, Sequence[tuple[str, str]]], hub_namespace: str) -> None:
    async def add(key: Key) -> None:
        await dra.add_claim(api, _moved(key[0], hub_namespace), key[1], taken[key])

    await for_each(api.ensure_namespace, {_moved(namespace, hub_namespace) for namespace, _ in taken})
    await for_each(add, taken)


def _moved(namespace: str, hub_namespace: str) -> str:
    """In the hub's namespace, a placeholder could take the name of a user's server."""
    return f"{namespace}-saved" if namespace == hub_namespace else namespace


async def purge_jobs(api: Api) -> None:
    """Delete every Job, so that its controller does not replace the pods of an earlier run."""
    for job in await api.items("/apis/batch/v1/jobs"):
        path = "/apis/batch/v1/namespaces/{namespace}/jobs/{name}".format(**job["metadata"])
        await api.request("DELETE", path, {"propagationPolicy": "Background"}, ignore=(404,))


async def purge_pods(api: Api, pods: list[Object]) -> None:
    """Remove pods at once, finalizers or not."""

    async def purge(pod: Object) -> None:
        if pod["metadata"].get("finalizers"):
            await api.request("PATCH", pod_path(pod), {"metadata": {"finalizers": None}}, ignore=(404,))
        await api.remove_pod(pod)

    await for_each(purge, pods)

"""A simulated dcgm-exporter. Every GPU is idle until someone says otherwise.

GET  /metrics              all nodes
POST /users/NAME           a utilisation from 0 to 100, for their pods; ?server= and ?namespace= narrow it
POST /nodes/NAME           an XID for its first card, such as 79; 0 for none
POST /exporter             down or up

A pod whose image is a dcgm-exporter also serves its own node's metrics, at its own address.
"""

import asyncio
import secrets
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import urlsplit

from aiohttp import web

from ..model.annotations import Owner, read_owner
from ..model.cluster.dra_feed import DraFeed
from ..model.cluster.objects import Key, Node, Pod, key_of, read_node, read_pod
from ..model.devices import dcgm
from ..model.sources import dra
from .api import Api, Object
from .dra import RESOURCES
from .ports import LOOPBACK, free_port

T = TypeVar("T")


@dataclass
class _Holder:
    """A running pod with GPUs, and the utilisation that they report."""

    key: Key
    pod: Pod
    owner: Owner | None
    load: float = 0


class Exporter:
    """Serves DCGM metrics for the cluster's simulated GPUs."""

    def __init__(self) -> None:
        self._port = free_port()
        self._prefix = f"/{secrets.token_hex(8)}"  # so that other accounts on this machine cannot steer it
        self.url = f"http://{LOOPBACK}:{self._port}{self._prefix}"
        self._nodes: dict[str, Node] = {}
        self._feed = DraFeed(self._set_node, lambda key, pod: None)
        self._holders: dict[str, _Holder] = {}  # by uid, as are the next
        self._pods: dict[str, web.BaseRunner] = {}
        self._xids: dict[str, int] = {}
        self._down = False

    @property
    def interval(self) -> int:
        """Seconds between readings: few, so that a change soon shows, unless that would keep a core busy."""
        return 2 if len(self._nodes) < 100 else 30

    async def run(self, api: Api) -> None:
        app = web.Application()
        app.router.add_get(f"{self._prefix}/metrics", self._all_metrics)
        app.router.add_post(f"{self._prefix}/users/{{name:.+}}", self._set_load)
        app.router.add_post(f"{self._prefix}/nodes/{{name}}", self._set_xid)
        app.router.add_post(f"{self._prefix}/exporter", self._set_down)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, LOOPBACK, self._port).start()
            await asyncio.gather(
                _follow(api, "/api/v1/nodes", read_node, self._feed.set_node),
                _follow(api, f"{RESOURCES}/resourceslices", dra.read_slice, self._feed.set_slice),
                self._follow_pods(api),
            )
        finally:
            for each in (runner, *self._pods.values()):
                await each.cleanup()

    def _set_node(self, key: Key, node: Node | None) -> None:
        if node:
            self._nodes[node.name] = node
        else:
            self._nodes.pop(key[1], None)
            self._xids.pop(key[1], None)

    async def _follow_pods(self, api: Api) -> None:
        async for uid, manifest in api.follow("/api/v1/pods?fieldSelector=status.phase%3DRunning"):
            pod = read_pod(manifest) if manifest else None
            if manifest and pod and pod.gpus:
                self._holders.setdefault(
                    uid, _Holder(key_of(manifest), pod, read_owner(manifest["metadata"]))
                )
            elif pod and pod.exporter and uid not in self._pods:
                self._pods[uid] = await self._serve_as(pod)
            elif pod is None:
                self._holders.pop(uid, None)
                if runner := self._pods.pop(uid, None):
                    await runner.cleanup()

    async def _serve_as(self, pod: Pod) -> web.BaseRunner:
        async def answer(request: web.BaseRequest) -> web.Response:
            return await self._metrics(pod.node)

        runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=0.1)
        await runner.setup()
        address = urlsplit(pod.exporter or "")
        if str(address.hostname).startswith("127."):
            with suppress(OSError):  # then it is an exporter that does not answer
                await web.TCPSite(runner, address.hostname, address.port).start()
        return runner

    async def _all_metrics(self, request: web.Request) -> web.Response:
        return await self._metrics(None)

    async def _metrics(self, only: str | None) -> web.Response:
        if self._down:
            return web.Response(status=503, text="The simulated exporter is down.\n")
        on_node: dict[str | None, list[_Holder]] = defaultdict(list)
        for holder in self._holders.values():
            on_node[holder.pod.node].append(holder)
        lines: dict[str, list[str]] = defaultdict(list)
        for node in [node for node in self._nodes.values() if only in (None, node.name)]:
            for labels, values in _devices(node, on_node[node.name], self._xids.get(node.name, 0)):
                text = ",".join(f'{name}="{value}"' for name, value in labels.items())
                for metric, value in values.items():
                    lines[metric].append(f"{metric}{{{text}}} {value}\n")
            await asyncio.sleep(0)
        text = "".join(f"# TYPE {metric} gauge\n{''.join(each)}" for metric, each in lines.items())
        return web.Response(body=text.encode(), headers={"Content-Type": "text/plain; version=0.0.4"})

    async def _set_load(self, request: web.Request) -> web.Response:
        load, user, query = await _number(request, 100), request.match_info["name"], request.query
        found = [
            holder
            for holder in self._holders.values()
            if holder.owner
            and (holder.owner.user, holder.owner.server) == (user, query.get("server", holder.owner.server))
            and holder.key[0] == query.get("namespace", holder.key[0])
        ]
        if not found:
            raise web.HTTPNotFound(text="That user has no GPU running; start a server with one.\n")
        for holder in found:
            holder.load = load
        return web.Response(text=f"Their GPUs are at {load}%.\n")

    async def _set_xid(self, request: web.Request) -> web.Response:
        xid, name = await _number(request, 999), request.match_info["name"]
        if not any(node.name == name and node.offers for node in self._nodes.values()):
            raise web.HTTPNotFound(text="No GPU node has that name; the default ones include a100-1.\n")
        self._xids[name] = xid
        return web.Response(text=f"Its first GPU's last XID is {xid}.\n")

    async def _set_down(self, request: web.Request) -> web.Response:
        if (word := (await request.read()).strip()) not in (b"up", b"down"):
            raise web.HTTPBadRequest(text="Send up or down.\n")
        self._down = word == b"down"
        return web.Response(text=f"The exporter is {word.decode()}.\n")


async def _follow(
    api: Api, path: str, read: Callable[[Object], T | None], store: Callable[[Key, T | None], None]
) -> None:
    keys: dict[str, Key] = {}
    async for uid, manifest in api.follow(path):
        if manifest:
            keys[uid] = key_of(manifest)
        store(keys[uid] if manifest else keys.pop(uid), read(manifest) if manifest else None)


async def _number(request: web.Request, most: int) -> int:
    text = (await request.read()).strip()
    if not (text.isdigit() and len(text) < 9 and int(text) <= most):
        raise web.HTTPBadRequest(text=f"Send a whole number from 0 to {most}.\n")
    return int(text)


def _devices(
    node: Node, holders: list[_Holder], xid: int
) -> Iterator[tuple[dict[str, object], dict[str, float]]]:
    """Each device's labels and values. As in DCGM, a slice has no GPU_UTIL and a shared card has one pod."""
    cards, slices = 0, 0
    for offer in (offer for offer in node.offers if offer.type.resource.startswith("nvidia.com/")):
        gpu, ways = offer.type, offer.type.replicas or 1
        units = [holder for holder in holders for _ in range(holder.pod.gpus.get(gpu.resource, 0))]
        for first in range(0, offer.units, ways):
            sharers = units[first : first + ways]
            index, load = 0 if gpu.mig_profile else cards, min(100, sum(each.load for each in sharers))
            card = uuid.uuid5(uuid.NAMESPACE_OID, f"{node.name}/{index}/{bool(gpu.mig_profile)}")
            labels: dict[str, object] = {
                "gpu": index,
                "UUID": f"GPU-{card}",
                "device": f"nvidia{index}",
                "modelName": gpu.model or "",
                "Hostname": node.name,
            }
            memory = gpu.memory_mib or 16384
            used = round(memory * load * 0.008)
            values = {
                dcgm.ENGINE_ACTIVE: load / 100,
                dcgm.MEMORY_USED: used,
                dcgm.MEMORY_FREE: memory - used,
                dcgm.XID: xid if index == 0 else 0,
                "DCGM_FI_DEV_GPU_TEMP": 30 + load / 2,
                "DCGM_FI_DEV_POWER_USAGE": 50 + 2.5 * load,
            }
            if gpu.mig_profile:
                slices += 1
                labels |= {"GPU_I_PROFILE": gpu.mig_profile, "GPU_I_ID": slices}
            else:
                cards += 1
                values[dcgm.GPU_UTIL] = load
            if sharers and not gpu.resource.endswith(".shared"):
                labels |= {"container": "notebook", "namespace": sharers[0].key[0], "pod": sharers[0].key[1]}
            yield labels, values

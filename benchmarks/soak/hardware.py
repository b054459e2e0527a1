"""The faults of nodes and cards. Each mends what it broke, and no two meet on one node."""

import asyncio
import itertools
import json
import random
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp

from gpuspawner.model.sources.hami import REGISTER
from gpuspawner.sandbox.api import Api, Object
from gpuspawner.sandbox.dra import RESOURCES
from gpuspawner.sandbox.populating import NODES
from gpuspawner.sandbox.stand_ins import simulated_node

from .devices import NOTICE_SECONDS
from .history import FailedCard, History
from .lab import CARDS, HAMI, POOL, Lab, is_dra, profile_of, slice_of
from .users import Users

_SLICES = f"{RESOURCES}/resourceslices"
_READING_SECONDS = 3
_XID = 48  # a memory error, from which no card comes back by itself


class Hardware:
    def __init__(
        self,
        api: Api,
        namespace: str,
        exporter: aiohttp.ClientSession,
        users: Users,
        lab: Lab,
        history: History,
    ) -> None:
        self._api, self._exporter, self._users, self._lab, self._history = api, exporter, users, lab, history
        self._pods = f"/api/v1/namespaces/{namespace}/pods"
        self._numbers = itertools.count(1)
        self._broken: set[str] = set()

    @asynccontextmanager
    async def _gpu_node(self, chance: random.Random, fault: str) -> AsyncIterator[tuple[str, Object]]:
        nodes = {node["metadata"]["name"]: node for node in await self._api.items(NODES)}
        name = chance.choice(
            sorted(n for n in nodes.keys() - self._broken if profile_of(n) not in ("cpu", POOL))
        )
        self._broken.add(name)
        self._history.faults.append((began := time.time(), f"{name} {fault}"))
        yield name, nodes[name]
        self._broken.remove(name)
        self._history.faults.append((time.time(), f"{name} is mended"))
        self._history.losses.append((profile_of(name), began, time.time()))

    async def delete_node(self, chance: random.Random, seconds: float) -> None:
        """One of another name takes its place."""
        async with self._gpu_node(chance, "is deleted") as (name, old):
            began, node = time.time(), simulated_node(old)
            await self._api.request("DELETE", f"{NODES}/{name}", ignore=(404,))
            if is_dra(name):
                await self._api.request("DELETE", _path_of(slice_of(name)), ignore=(404,))
            await asyncio.sleep(seconds)
            new = f"{name.rpartition('-')[0]}-new{next(self._numbers)}"
            node["metadata"]["name"] = node["metadata"]["labels"]["kubernetes.io/hostname"] = new
            await self._api.ensure(NODES, node)
            if is_dra(new):
                await self._api.ensure(_SLICES, slice_of(new))
            # The sandbox runs no collector of a lost node's pods.
            for pod in await self._api.items(f"{self._pods}?fieldSelector=spec.nodeName%3D{name}"):
                self._history.struck.add(pod["metadata"]["uid"])
                await self._api.remove_pod(pod)
            pods = self._history.pods.values()
            self._history.struck |= {p.uid for p in pods if p.node == name and (p.ended or began) >= began}

    async def withdraw_gpus(self, chance: random.Random, seconds: float) -> None:
        """As each source does with cards that it finds unhealthy. Their pods go on."""
        async with self._gpu_node(chance, "withdraws GPUs") as (name, node):
            if is_dra(name):
                whole = slice_of(name)
                path, devices = _path_of(whole), whole["spec"]["devices"]
                patches = [{"spec": {"devices": some}} for some in (_fewer(devices, chance), devices)]
            elif profile_of(name) == HAMI:
                path, cards = f"{NODES}/{name}", json.loads(node["metadata"]["annotations"][REGISTER])
                healthy = _fewer(cards, chance)
                marked = [card | {"health": card in healthy} for card in cards]
                patches = [{"metadata": {"annotations": {REGISTER: json.dumps(c)}}} for c in (marked, cards)]
            else:
                path = f"{NODES}/{name}/status"
                units = {key: n for key, n in node["status"]["capacity"].items() if key in CARDS}
                fewer = {key: str(chance.randrange(int(n))) for key, n in units.items()}
                patches = [{"status": {"allocatable": some}} for some in (fewer, units)]
            await self._api.request("PATCH", path, patches[0])
            await asyncio.sleep(seconds)
            await self._api.request("PATCH", path, patches[1])

    async def fail_card(self, chance: random.Random, seconds: float) -> None:
        """The exporter reports an error until the card is repaired, and an admin then puts it back."""
        async with self._gpu_node(chance, "has a failed card") as (name, _):
            await self._set_xid(name, _XID)
            self._history.failed_cards.append(card := FailedCard(name, time.time()))
            while self._history.uptime(card.failed, time.time()) < NOTICE_SECONDS and not card.listed:
                await asyncio.sleep(1)
                card.listed = time.time() if await self._listed(name) else None
            await asyncio.sleep(max(seconds, 3 * self._lab.grace))
            card.mended = time.time()
            await self._set_xid(name, 0)
            # A hub that was killed before it stored the failure finds it again, in a reading from before.
            while (ids := await self._listed(name)) != [] or not self._has_read_since(card.mended):
                for one in ids or ():
                    await self._users.call("DELETE", f"gpu/failed-gpus/{one}")
                await asyncio.sleep(1)

    def _has_read_since(self, when: float) -> bool:
        return self._history.uptime(when, time.time()) > _READING_SECONDS

    async def _set_xid(self, node: str, xid: int) -> None:
        """The exporter does not know a node that has only just been made."""
        while True:
            async with self._exporter.post(f"nodes/{node}", data=str(xid)) as response:
                if response.ok:
                    return
            await asyncio.sleep(0.5)

    async def _listed(self, node: str) -> list[str] | None:
        """The ids of the node's failed cards, or None while a new hub does not know the node."""
        _, cluster = await self._users.call("GET", "gpu/cluster")
        rows = (row for row in cluster.get("nodes", ()) if row["name"] == node)
        return next(([card["id"] for card in row["failed_gpus"]] for row in rows), None)


def _path_of(resource_slice: Object) -> str:
    return f"{_SLICES}/{resource_slice['metadata']['name']}"


def _fewer(cards: list[Object], chance: random.Random) -> list[Object]:
    return chance.sample(cards, chance.randrange(len(cards)))

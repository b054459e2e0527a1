"""The faults. Each mends what it broke, and different kinds may overlap."""

import asyncio
import json
import math
import random
import signal
import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress

import psutil

from gpuspawner.model.annotations import JOB
from gpuspawner.sandbox.api import Api, Object
from tests.support.cluster import SharedCluster
from tests.support.hubs import RunningHub

from .hardware import Hardware
from .history import History
from .lab import Lab
from .preemptions import phases_at

LEDGER = "gpuspawner.sqlite"
_KEEPER_SECONDS = 30  # within which the hub starts it again
_AIM_SECONDS = 20

Fault = Callable[[random.Random, float], Awaitable[None]]


class Faults:
    def __init__(
        self,
        cluster: SharedCluster,
        hub: RunningHub,
        api: Api,
        lab: Lab,
        history: History,
        hardware: Hardware,
    ) -> None:
        self._cluster, self._hub, self._api, self._lab, self._history = cluster, hub, api, lab, history
        self._pods = f"/api/v1/namespaces/{hub.namespace}/pods"
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.done: Counter[str] = Counter()
        self.hub_exits = 0
        self.kinds: dict[str, Fault] = {
            "kill the hub": self._kill_hub,
            "kill the keeper": self._kill_keeper,
            "restart the API server": self._restart_api_server,
            "expire the watches": self._expire_watches,
            "delete a node": hardware.delete_node,
            "delete pods": self._delete_pods,
            "withdraw GPUs": hardware.withdraw_gpus,
            "fail a card": hardware.fail_card,
            "lock the ledger": self._lock_ledger,
            "break the policy": self._break_policy,
        }

    async def strike(self, kind: str, chance: random.Random, seconds: float) -> None:
        async with self._turns[kind]:
            self._history.faults.append((time.time(), f"{kind} ({seconds:.0f} s)"))
            await self.kinds[kind](chance, seconds)
        self.done[kind] += 1

    async def kill_hub_in(self, phase: str, chance: random.Random) -> None:
        """As soon as some work is in this phase of being taken back, or else after a while."""
        async with self._turns["hub"]:
            deadline = time.time() + _AIM_SECONDS
            while (now := time.time()) < deadline and phase not in phases_at(self._history, now):
                await asyncio.sleep(0.03)
            await self._kill_and_start(chance.uniform(0, self._lab.grace))
        self.done["kill the hub as it takes GPUs back"] += 1

    async def keep_hub_up(self) -> None:
        """As a Deployment would, should it exit by itself."""
        while True:
            await asyncio.sleep(1)
            async with self._turns["hub"]:
                if not self._hub.alive:
                    self.hub_exits += 1
                    with self._outage():
                        await asyncio.to_thread(self._hub.start)

    @contextmanager
    def _outage(self) -> Iterator[None]:
        """It is on record from its start, since some checks watch the clock as the run goes."""
        outages, began = self._history.outages, time.time()
        number = len(outages)
        outages.append((began, math.inf))
        try:
            yield
        finally:
            outages[number] = began, time.time()

    async def _kill_hub(self, chance: random.Random, seconds: float) -> None:
        async with self._turns["hub"]:
            await self._kill_and_start(seconds / 4)

    async def _kill_and_start(self, pause: float) -> None:
        self._history.kills.append(time.time())
        with self._outage():
            await asyncio.to_thread(self._hub.kill)
            await asyncio.sleep(pause)
            await asyncio.to_thread(self._hub.start)

    async def _kill_keeper(self, chance: random.Random, seconds: float) -> None:
        while True:
            async with self._turns["hub"]:
                with suppress(psutil.Error):
                    for child in psutil.Process(self._hub.hub.pid).children():
                        if "gpuspawner.keeper" in child.cmdline():
                            self._history.delays.append((time.time(), time.time() + _KEEPER_SECONDS))
                            return child.kill()
            await asyncio.sleep(0.5)

    async def _restart_api_server(self, chance: random.Random, seconds: float) -> None:
        async with self._turns["API server"]:
            with self._outage():
                await asyncio.to_thread(self._cluster.stop_api_server)
                await asyncio.sleep(seconds)
                await asyncio.to_thread(self._cluster.start_api_server)

    async def _expire_watches(self, chance: random.Random, seconds: float) -> None:
        """The hub is frozen while the API server loses its history, so only a new list shows what went."""
        async with self._turns["API server"], self._turns["hub"]:
            hub = psutil.Process(self._hub.hub.pid)
            with self._outage():
                hub.send_signal(signal.SIGSTOP)
                try:
                    version = (await self._api.request("GET", f"{self._pods}?limit=1"))["metadata"]
                    marker = {"metadata": {"generateName": "later-"}}
                    await self._api.request("POST", self._pods.replace("/pods", "/configmaps"), marker)
                    await asyncio.to_thread(self._cluster.restart_api_server)
                    await self._delete_pods(chance, 0)
                finally:
                    hub.send_signal(signal.SIGCONT)
            await asyncio.to_thread(self._check_has_expired, version["resourceVersion"])

    def _check_has_expired(self, version: str) -> None:
        with self._cluster.core.list_namespaced_pod(
            self._hub.namespace,
            watch=True,
            resource_version=version,
            timeout_seconds=1,
            _preload_content=False,
        ) as response:
            if json.loads(response.readline() or "{}").get("object", {}).get("code") != 410:
                raise RuntimeError("The API server can still resume a watch from before its restart.")

    async def _delete_pods(self, chance: random.Random, seconds: float) -> None:
        pods = [pod for pod in await self._api.items(self._pods) if _is_live(pod)]
        for pod in chance.sample(pods, min(len(pods), chance.randint(1, 3))):
            await self._delete(pod)

    async def delete_a_jobs_pod(self, chance: random.Random) -> None:
        """The other faults seldom meet a job that has retries."""
        wanted = {ask.job for ask in self._history.asks if ask.retries}
        running = await self._api.items(f"{self._pods}?fieldSelector=status.phase%3DRunning")
        if pods := [pod for pod in running if pod["metadata"]["labels"].get(JOB) in wanted]:
            await self._delete(chance.choice(pods))
            self.done["delete a job's pod"] += 1

    async def _delete(self, pod: Object) -> None:
        self._history.struck.add(pod["metadata"]["uid"])
        options = {"preconditions": {"uid": pod["metadata"]["uid"]}}
        await self._api.request(
            "DELETE", f"{self._pods}/{pod['metadata']['name']}", options, ignore=(404, 409)
        )

    async def _lock_ledger(self, chance: random.Random, seconds: float) -> None:
        file = self._hub.folder / LEDGER
        with closing(sqlite3.connect(file, 60, isolation_level=None, check_same_thread=False)) as ledger:
            async with self._turns["hub"]:  # a frozen hub may be holding the lock
                await asyncio.to_thread(ledger.execute, "BEGIN EXCLUSIVE")
            began = time.time()
            await asyncio.sleep(seconds)
        # A new hub cannot know what has been spent of the budgets, and so grants nothing.
        if any(began < kill for kill in self._history.kills):
            self._history.delays.append((began, time.time()))

    async def _break_policy(self, chance: random.Random, seconds: float) -> None:
        # The last would raise every limit, if the hub took the half of it that is right.
        self._hub.set_policy(chance.choice(["", "limits: [", "limits: {default: {gpus: 99}}\nqeue: {}"]))
        began = time.time()
        await asyncio.sleep(seconds)
        self._hub.set_policy(self._lab.policy())
        if any(began < kill for kill in self._history.kills):  # a new hub has no good policy to go on with
            self._history.delays.append((began, time.time()))


def _is_live(pod: Object) -> bool:
    return pod["status"]["phase"] in ("Pending", "Running")

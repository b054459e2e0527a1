"""What users do, over the hub's API. Like people, they try again while the hub is away."""

import asyncio
import json
import random
import time
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any

import aiohttp

from gpuspawner.sandbox.api import Object

from .history import Ask, History
from .lab import SECOND_SERVER

Slot = tuple[str, str]  # a user, and a server's name

_PATIENCE = 300
_AWAY = (aiohttp.ClientError, OSError, TimeoutError)
_CHOICES = [("a100", 1)] * 6 + [("a100", 2)] * 3 + [("a100", 4), ("a100", 8)]
_CHOICES += [("t4", 1)] * 3 + [("t4", 2)] + [("slice", 1)] * 2


class HubAway(Exception):
    """It has not answered for so long that the soak cannot go on."""


class Users:
    def __init__(self, session: aiohttp.ClientSession, history: History, longest_job: float) -> None:
        self._session, self._history, self._longest_job = session, history, longest_job
        self._turns: dict[Slot, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._jobs: dict[str, list[Ask]] = defaultdict(list)
        self._away_at = 0.0  # when the hub last failed to answer
        self.servers: dict[Slot, Ask] = {}
        self.complaints: list[str] = []
        self.done: Counter[str] = Counter()

    async def call(self, method: str, path: str, body: Object | None = None) -> tuple[int, Any]:
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            with suppress(*_AWAY):
                async with self._session.request(method, f"/hub/api/{path}", json=body) as response:
                    text = await response.text()
                    return response.status, json.loads(text) if text.startswith("{") else {}
            self._away_at = time.time()
            await asyncio.sleep(0.5)
        raise HubAway(f"The hub did not answer {method} {path} for {_PATIENCE} s.")

    async def operate(self, user: str, chance: random.Random) -> None:
        """One operation. Which it is depends on what the user has at the moment."""
        kind = chance.choices(
            ["first", "second", "fickle", "race", "submit", "cancel"], [50, 8, 10, 5, 20, 7]
        )[0]
        first, second = (user, ""), (user, SECOND_SERVER)
        if kind == "race":
            self.done["two spawns and a job at once"] += 1
            slots = [self._replace(slot, _options(chance)) for slot in (first, second)]
            await asyncio.gather(*slots, self._submit(user, chance))
        elif kind == "cancel" and self._jobs[user]:
            self.done["cancel a job"] += 1
            await self.end_job(self._jobs[user].pop(), cancel=True)
        elif kind in ("submit", "cancel"):
            self.done["submit a job"] += 1
            await self._submit(user, chance)
        else:
            slot = second if kind == "second" or (second in self.servers and chance.random() < 0.5) else first
            async with self._turns[slot]:
                if slot in self.servers:
                    self.done["stop or cancel a server"] += 1
                    await self.stop(slot)
                elif kind == "fickle":
                    self.done["spawn and cancel at once"] += 1
                    await self.spawn(slot, _options(chance), watch=False)
                    await asyncio.sleep(chance.random() ** 2)
                    await self.stop(slot)
                else:
                    self.done["spawn"] += 1
                    await self.spawn(slot, {"profile": "cpu"} if chance.random() < 0.1 else _options(chance))

    async def _replace(self, slot: Slot, options: Object) -> None:
        async with self._turns[slot]:
            if slot not in self.servers:
                await self.spawn(slot, options)

    async def spawn(self, slot: Slot, options: Object, watch: bool = True) -> None:
        self.servers[slot] = ask = Ask(*slot, time.time())
        self._history.asks.append(ask)
        status, _ = await self.call("POST", _path(slot), options)
        event = await self._first_news(slot) if watch and status < 300 else {}
        ask.in_line = "html_message" in event and not (event.get("ready") or event.get("failed"))
        if event.get("failed") and self._away_at > ask.asked:
            await self.stop(slot)  # it may have a place kept
        elif event.get("failed"):
            ask.dropped, ask.over = event["message"], time.time()
            del self.servers[slot]

    async def _first_news(self, slot: Slot) -> Object:
        """The event that says it waits, has its GPUs, is ready or has failed. Empty if the hub goes first."""
        with suppress(*_AWAY):
            async with self._session.get(f"/hub/api/{_path(slot)}/progress") as response:
                async for line in response.content:
                    event = json.loads(line[5:]) if line.startswith(b"data:") else {}
                    if event.keys() & {"html_message", "failed", "ready"} or event.get("progress", 0) >= 10:
                        return event
            return {}
        self._away_at = time.time()
        return {}

    async def state(self, slot: Slot) -> str:
        """`ready`, `pending`, `kept` or `gone`, as the hub tells it."""
        if not (model := await self._model(slot)):
            # After a restart it is only a kept place, until the keeper starts it again.
            _, queue = await self.call("GET", "gpu/queue")
            if any((row["user"], row["server"]) == slot for row in queue.get("waiting", ())):
                return "kept"
            model = await self._model(slot)
        return "gone" if not model else "ready" if model["ready"] else "pending"

    async def _model(self, slot: Slot) -> Object:
        return (await self.call("GET", f"users/{slot[0]}"))[1]["servers"].get(slot[1], {})

    async def stop(self, slot: Slot, gives_up: bool = False) -> None:
        """With `gives_up`, a request that still waits has waited in vain."""
        ask, deadline = self.servers[slot], time.monotonic() + _PATIENCE
        if (state := await self.state(slot)) == "gone":
            ask.dropped = (await self._first_news(slot)).get("message", "The hub has no trace of it.")
        else:
            ask.withdrawn = not gives_up
        while True:
            if state != "gone" and (await self.call("DELETE", _path(slot)))[0] != 204:
                await asyncio.sleep(1)
            if state == "kept" or self._away_at > ask.asked:
                await self.call("DELETE", f"gpu/queue?user={slot[0]}&server={slot[1]}")
            if not await self._model(slot):
                break
            if time.monotonic() > deadline:
                self.complaints.append(f"The hub did not stop {ask} in {_PATIENCE} s.")
                break
            state = "pending"
        ask.over = time.time()
        del self.servers[slot]

    async def _submit(self, user: str, chance: random.Random) -> None:
        order = {"command": ["sleep", f"{chance.uniform(0, self._longest_job):.1f}"], **_options(chance)}
        asked = time.time()
        status, job = await self.call("POST", f"gpu/jobs?user={user}", order)
        if status == 201:
            self._jobs[user].append(ask := Ask(user, "", asked, job["id"], in_line=True))
            self._history.asks.append(ask)

    def open_jobs(self) -> list[Ask]:
        return [ask for asks in self._jobs.values() for ask in asks if ask.over is None]

    async def end_job(self, ask: Ask, cancel: bool) -> None:
        """Note how it has ended, or else `cancel` it."""
        status, job = await self.call("GET", f"gpu/jobs/{ask.job}")
        if status == 200 and not job["cause"] and cancel:
            status, job = await self.call("DELETE", f"gpu/jobs/{ask.job}")
            ask.withdrawn = True
        if status == 404 or job.get("state") == "failed":
            ask.dropped = job["message"]
        if status == 404 or job.get("cause"):
            ask.over = time.time()


def _options(chance: random.Random) -> Object:
    profile, gpus = chance.choice(_CHOICES)
    return {"profile": profile, "gpus": gpus}


def _path(slot: Slot) -> str:
    return f"users/{slot[0]}/servers/{slot[1]}" if slot[1] else f"users/{slot[0]}/server"

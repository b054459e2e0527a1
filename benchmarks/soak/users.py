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

from .history import NO_TRACE, Ask, History
from .lab import HAMI, POOL, PROFILE_CARDS, SECOND_SERVER, SHARES

Slot = tuple[str, str]  # a user, and a server's name

_PATIENCE = 300
_AWAY = (aiohttp.ClientError, OSError, TimeoutError)
_CHOICES = [("a100", 1)] * 6 + [("a100", 2)] * 3 + [("a100", 4), ("a100", 8)]
_CHOICES += [("t4", 1)] * 3 + [("t4", 2)] + [("slice", 1)] * 2 + [("h100", 1)] * 4 + [("h100", 2)]
_CHOICES += [
    (HAMI, 1),
    *((share, 1) for share in SHARES),
    *((share, 1) for share in SHARES),
    (POOL, 1),
    (POOL, 1),
]
_BACKLOG = 6  # with so many jobs open, a user cancels one and submits none
# It takes a while to save its work, and then exits with 0, which must not count as success.
_SAVES = "trap 'sleep {saving:.1f}; exit 0' TERM; sleep {running:.1f} & wait"


class HubAway(Exception):
    """It has not answered for so long that the soak cannot go on."""


class Users:
    def __init__(self, session: aiohttp.ClientSession, history: History, longest_job: float) -> None:
        self._session, self._history, self._longest_job = session, history, longest_job
        self.turns: dict[Slot, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._jobs: dict[str, list[Ask]] = defaultdict(list)
        self.away_at = 0.0  # when the hub last failed to answer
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
            self.away_at = time.time()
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
            slots = [self.replace(slot, _options(chance)) for slot in (first, second)]
            await asyncio.gather(*slots, self._submit(user, chance))
        elif (kind == "cancel" and self._jobs[user]) or (
            kind == "submit" and self._backlog(user) >= _BACKLOG
        ):
            self.done["cancel a job"] += 1
            await self._cancel(self._jobs[user].pop(), whole_sweep=chance.random() < 0.5)
        elif kind in ("submit", "cancel"):
            self.done["submit a job"] += 1
            await self._submit(user, chance)
        else:
            slot = second if kind == "second" or (second in self.servers and chance.random() < 0.5) else first
            async with self.turns[slot]:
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

    def _backlog(self, user: str) -> int:
        return sum(ask.over is None for ask in self._jobs[user])

    async def replace(self, slot: Slot, options: Object) -> None:
        async with self.turns[slot]:
            if slot not in self.servers:
                await self.spawn(slot, options)

    async def spawn(self, slot: Slot, options: Object, watch: bool = True) -> None:
        self.servers[slot] = ask = Ask(*slot, time.time(), **size_of(options))
        self._history.asks.append(ask)
        status, _ = await self.call("POST", _path(slot), options)
        event = await self._first_news(slot) if watch and status < 300 else {}
        ask.in_line = "html_message" in event and not (event.get("ready") or event.get("failed"))
        if event.get("failed") and self.away_at > ask.asked:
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
        self.away_at = time.time()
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
        ask.left = time.time()
        if (state := await self.state(slot)) == "gone":
            ask.dropped = (await self._first_news(slot)).get("message", NO_TRACE)
        else:
            ask.withdrawn = not gives_up
        while True:
            if state != "gone" and (await self.call("DELETE", _path(slot)))[0] != 204:
                await asyncio.sleep(1)
            if state == "kept" or self.away_at > ask.asked:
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
        script = _SAVES.format(
            running=chance.uniform(0, self._longest_job), saving=chance.uniform(0, self._longest_job / 2)
        )
        order = {"command": ["sh", "-c", script], "preemptible": chance.random() < 0.3, **_options(chance)}
        order |= {"retries": chance.choice([0, 1, 2]), "request_id": f"{chance.getrandbits(64):x}"}
        order["preemptible"] &= order["profile"] != POOL  # it would wait for someone else to start a node
        order |= _shape(chance, order)
        needs = {}
        if self._jobs[user] and chance.random() < 0.4:
            key, other = chance.choice(["after", "after", "after_any"]), self._jobs[user][-1]
            order[key], needs[key] = [other.sweep or other.job], self._with_its_sweep(other)
        asked = time.time()
        status, job = await self.call("POST", f"gpu/jobs?user={user}", order)
        if status != 201:
            return
        same = {key: order[key] for key in ("preemptible", "retries", "max_running", "nodes") if key in order}
        same |= {"sweep": job["id"] if "each" in order else None, **needs, **size_of(order)}
        ids = [f"{job['id']}-{n + 1}" for n in order["each"]["n"]] if "each" in order else [job["id"]]
        asks = [Ask(user, "", asked, job_id, True, **same) for job_id in ids]
        self._jobs[user] += asks
        self._history.asks += asks

    def _with_its_sweep(self, ask: Ask) -> list[Ask]:
        return [one for one in self._history.asks if one.sweep == ask.sweep] if ask.sweep else [ask]

    async def _cancel(self, ask: Ask, whole_sweep: bool) -> None:
        runs = [one for one in self._with_its_sweep(ask) if one.over is None] if whole_sweep else []
        if ask.sweep and runs:
            for run in runs:
                run.left, run.withdrawn = time.time(), True
            await self.call("DELETE", f"gpu/jobs/{ask.sweep}")
        await self.end_job(ask, cancel=True)
        if ask.over is None:  # the hub was not ready, or the job is still stopping
            self._jobs[ask.user].append(ask)

    async def read_the_queue(self) -> None:
        """Note what the hub tells its users: what is promised, who is warned, and whom GPUs are taken for."""
        while True:
            _, queue = await self.call("GET", "gpu/queue")
            now, jobs = time.time(), {ask.job: ask for ask in self.open_jobs()}
            for row in queue.get("running", ()):
                if pod := self._history.pods.get(row["id"]):
                    pod.promised |= not row["borrowed"]
                    if row["warning"] or pod.deleted is None:
                        pod.warned_of = row["stop_reason"] if row["warning"] else None
                        is_taken = pod.warned_of in ("preempted", "maintenance")
                        pod.warned = (pod.warned or now) if is_taken else None
            for row in queue.get("waiting", ()):
                ask = jobs.get(row["job"]) if row["job"] else self.servers.get((row["user"], row["server"]))
                if ask and row["code"] == "taking_back":
                    ask.nominated.append(now)
            if any(row["units"] and row["code"] == "restoring_queue" for row in queue.get("waiting", ())):
                self._history.restoring.append(now)
            await asyncio.sleep(1)

    async def follow_jobs(self) -> None:
        """Ask about each job whose command has succeeded, so that few are left to ask about at the end."""
        while True:
            succeeded = {pod.job for pod in self._history.pods.values() if pod.exit_code == 0}
            for ask in self.open_jobs():
                if ask.job in succeeded:
                    await self.end_job(ask, cancel=False)
            await asyncio.sleep(2)

    def open_jobs(self) -> list[Ask]:
        return [ask for asks in self._jobs.values() for ask in asks if ask.over is None]

    async def end_job(self, ask: Ask, cancel: bool) -> None:
        """Note how it has ended, or else `cancel` it."""
        status, job = await self.call("GET", f"gpu/jobs/{ask.job}")
        if status == 200 and not job["cause"] and cancel:
            ask.left = time.time()
            status, job = await self.call("DELETE", f"gpu/jobs/{ask.job}")
            ask.withdrawn = True
        if status == 404 or job.get("state") == "failed":
            ask.dropped = job["message"]
        if status == 404 or job.get("cause"):
            ask.over, ask.cause = time.time(), job.get("cause")


def _shape(chance: random.Random, order: Object) -> Object:
    """What makes some orders sweeps, and gives some several nodes or no GPU."""
    shape: Object = {}
    if (draw := chance.random()) < 0.1:
        shape = {"profile": "cpu", "gpus": None, "preemptible": False}
    elif draw < 0.3:
        shape = {"profile": chance.choice(["t4", "a100"]), "gpus": 1, "nodes": 2}
    if chance.random() < 0.2:
        runs = list(range(chance.choice([2, 2, 3, 3, 4, 10])))
        shape |= {"command": [*order["command"], "{n}"], "each": {"n": runs}}
        shape |= {"max_running": chance.choice([None, 1, 2])}
    return shape


def size_of(options: Object) -> Object:
    return {
        "profile": options["profile"],
        "cards": PROFILE_CARDS[options["profile"]] * (options.get("gpus") or 1) * options.get("nodes", 1),
    }


def _options(chance: random.Random) -> Object:
    profile, gpus = chance.choice(_CHOICES)
    return {"profile": profile, "gpus": gpus}


def _path(slot: Slot) -> str:
    return f"users/{slot[0]}/servers/{slot[1]}" if slot[1] else f"users/{slot[0]}/server"

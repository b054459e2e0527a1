"""The one user with a real JupyterLab, whose variable has to outlast each pause, switch and stop."""

import asyncio
import itertools
import random
import time
from contextlib import suppress

import websocket

from gpuspawner.sandbox.api import Object
from tests.support.kernels import Notebook

from .admins import Admins
from .history import History, Recall
from .lab import PAUSER
from .users import Users

_PROFILES = ["a100", "t4"]
_PATIENCE = 120  # seconds for each step, not counting outages
_WAYS = ("pause", "switch", "stay idle")
# The server cannot check a token while the hub is away, and may be stopped at any moment.
_NO_ANSWER = (AssertionError, OSError, ValueError, websocket.WebSocketException)


class Pauser:
    def __init__(self, users: Users, admins: Admins, notebook: Notebook, history: History) -> None:
        self._users, self._pause, self._notebook, self._history = users, admins.pause, notebook, history
        self._options: Object = {"profile": _PROFILES[0]}

    async def run(self, chance: random.Random) -> None:
        last: tuple[str, str] | None = None  # the pod in which the variable was set, and its value
        for way in itertools.cycle(_WAYS):
            if not (pod := await self._start()):
                break
            if last and last[0] != pod and (found := await self._run(pod, "print(kept)")):
                self._history.recalls.append(Recall(*last, found, time.time()))
                last = None
            if last is None:
                value = str(chance.getrandbits(32))
                if await self._run(pod, f"kept = {value}; print(kept)") == value:
                    last = pod, value
            await self._leave(pod, way)
        await self._stop()

    async def _ask(self, method: str, route: str, body: Object | None = None) -> Object:
        return (await self._users.call(method, f"gpu/{route}?user={PAUSER}", body))[1]

    def _pod(self) -> str | None:
        pods = self._history.pods.values()
        return next((p.uid for p in pods if p.user == PAUSER and p.ran and not (p.deleted or p.ended)), None)

    async def _goes_on(self, since: float, what: str) -> bool:
        """After a second. False if the operations have ended, or if this has taken too long."""
        if self._history.uptime(since, time.time()) > _PATIENCE:
            self._users.complaints.append(f"{PAUSER} could not {what}: {await self._ask('GET', 'pause')}")
            return False
        return await self._pause(1)

    async def _start(self) -> str | None:
        """The uid of its pod."""
        since = time.time()
        while await self._goes_on(since, "start"):
            now = await self._ask("GET", "pause")
            if now.get("state") == "running" and (pod := self._pod()):
                self._options = now["options"]
                return pod
            if now.get("waiting"):
                since = time.time()
            elif now.get("state") == "paused":
                await self._ask("POST", "resume")
            elif now.get("state", "stopped") == "stopped":
                await self._users.call("POST", f"users/{PAUSER}/server", self._options)
        return None

    async def _run(self, pod: str, cell: str) -> str | None:
        """None if the pod goes first."""
        since = time.time()
        while self._pod() == pod:
            with suppress(*_NO_ANSWER):
                output = await asyncio.to_thread(self._notebook.run, cell)
                if output and self._pod() == pod:
                    return output
            if not await self._goes_on(since, "run a cell"):
                break
        return None

    async def _leave(self, pod: str, way: str) -> None:
        """Returns once the pod has gone. A request is sent again if the hub has lost it or called it off."""
        since, other = time.time(), next(p for p in _PROFILES if p != self._options["profile"])
        while await self._goes_on(since, way) and self._pod() == pod:
            now = await self._ask("GET", "pause")
            if now.get("waiting"):
                since = time.time()
            elif now.get("state") == "running" and not now["switch"] and way in ("pause", "switch"):
                body = {"profile": other} if way == "switch" else None
                await self._users.call("POST", f"gpu/{way}?user={PAUSER}&id={pod}", body)

    async def _stop(self) -> None:
        since = time.time()
        while self._history.uptime(since, time.time()) < _PATIENCE:
            now = await self._ask("GET", "pause")
            if now.get("state") in ("stopped", "paused") and not (now["switch"] or now["waiting"]):
                return
            for route in ("switch", "queue"):
                await self._ask("DELETE", route)
            await self._users.call("DELETE", f"users/{PAUSER}/server")
            await asyncio.sleep(1)
        self._users.complaints.append(f"{PAUSER} could not stop.")

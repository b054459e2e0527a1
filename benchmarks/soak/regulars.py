"""Those who leave a server running until the hub stops it: one is idle, and one has a small budget."""

import asyncio
import random

import aiohttp

from .admins import Admins
from .history import History
from .lab import SLEEPER, SPENDER, Lab
from .users import Users

_REST_SECONDS = 10


class Regulars:
    def __init__(
        self, users: Users, admins: Admins, exporter: aiohttp.ClientSession, lab: Lab, history: History
    ) -> None:
        self._users, self._exporter, self._lab, self._history = users, exporter, lab, history
        self._pause = admins.pause

    async def run(self, chance: random.Random) -> None:
        await asyncio.gather(*(self._outstay(user, chance) for user in (SLEEPER, SPENDER)))

    async def _outstay(self, user: str, chance: random.Random) -> None:
        users, slot = self._users, (user, "")
        while await self._pause(chance.uniform(0, _REST_SECONDS)):
            await users.spawn(slot, {"profile": chance.choice(["a100", "t4"])})
            while slot in users.servers and await users.state(slot) != "gone" and await self._pause(2):
                pass
            if slot in users.servers:
                await users.stop(slot)

    async def keep_gpus_busy(self) -> None:
        """To the exporter, each new pod is idle."""
        busy = self._lab.busy
        while True:
            live = (pod for pod in self._history.pods.values() if pod.ended is None and pod.ran and pod.cards)
            for user in busy & {pod.user for pod in live}:
                async with self._exporter.post(f"users/{user}", data="90"):
                    pass
            await asyncio.sleep(2)

"""The order of the checks and saves of servers that start a waiter only together."""

import asyncio
import logging
from types import SimpleNamespace

import pytest

from gpuspawner.controller.tasks import Supervisor
from gpuspawner.hub.enforcement.early_pauses import EarlyPauses, Pausable
from gpuspawner.model.pausing import Report


class Servers:
    """Stands where the saver does. Those that are `lossy` refuse, and a save lasts until `finish` is set."""

    def __init__(self, lossy=""):
        self.lossy, self.calls, self.held, self.told, self.finish = lossy, [], set(), [], asyncio.Event()
        log, notices = logging.getLogger(), SimpleNamespace(send=lambda user, *text: self.told.append(user))
        self.pauses = EarlyPauses(self, notices, Supervisor(log), log)

    async def check(self, spawner):
        self.calls.append(f"check {spawner.name}")
        return Report(outcome="losses" if spawner.name in self.lossy else "whole")

    async def pause_if_whole(self, spawner, quiet_seconds, stop):
        self.calls.append(f"save {spawner.name}")
        await self.finish.wait()
        self.held |= {spawner.name} - set(self.lossy)
        return spawner.name in self.held

    def saved(self, spawner):
        return spawner.name in self.held

    async def round(self, names, quiet_since=0):
        spawners = [SimpleNamespace(name=n, full_name=n, user=SimpleNamespace(name=n)) for n in names]
        self.pauses.advance([Pausable(one.name, one, quiet_since, 600, "of that") for one in spawners])
        await asyncio.sleep(0)


@pytest.mark.parametrize(("lossy", "saves"), [("", ["save a", "save b"]), ("b", [])])
def test_none_is_paused_until_all_are_known_to_be_whole(lossy, saves):
    async def play():
        servers = Servers(lossy)
        for _ in range(4):
            await servers.round("ab")
        assert servers.calls == ["check a", "check b", *saves]

    asyncio.run(play())


def test_a_server_is_leaving_while_it_is_saved_and_for_as_long_as_that_stands():
    async def play():
        servers = Servers()
        await servers.round("a")
        assert servers.pauses.is_leaving("a") and not servers.told
        servers.finish.set()
        await asyncio.sleep(0)
        assert servers.pauses.is_leaving("a") and servers.told == ["a"]
        servers.held.clear()  # the keeper did not come in time
        assert not servers.pauses.is_leaving("a")
        await servers.round("a")
        assert servers.calls == ["save a", "save a"]

    asyncio.run(play())


def test_a_refusal_stands_until_something_has_run():
    async def play():
        servers = Servers(lossy="a")
        servers.finish.set()
        for quiet_since in (0, 0, 0, 700, 700):
            await servers.round("a", quiet_since)
        assert servers.calls == ["save a", "save a"] and not (servers.pauses.is_leaving("a") or servers.told)

    asyncio.run(play())

"""Servers that the last run of the hub left unfinished, and their return to the queue."""

import asyncio
import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlparse

from jupyterhub import orm
from jupyterhub.user import User, UserDict
from sqlalchemy.orm import Session

from ...model.annotations import TICKET
from ...model.scheduling import Json
from ...scheduler.allocator import Allocator
from ..state import TICKET_KEY, Spawner, Ticket, forget_ticket, state_mentions

_BRIEF_PAUSE = 5
_LONGEST_PAUSE = 60
_SLOWEST_RETRY = 300


class Resumption:
    """Holds the queue until those who waited before a restart are back in it."""

    def __init__(self, db: Session | None, allocator: Allocator, keeper_interval: float) -> None:
        self._db, self._allocator, self._retry_seconds = db, allocator, 5 * keeper_interval
        rows = db.query(orm.Spawner.id).filter(state_mentions(TICKET_KEY)) if db else ()
        self._asked_at = {spawner_id: 0.0 for (spawner_id,) in rows}
        self._tries: Counter[int] = Counter()
        self._absent: set[int] = set()  # not yet back in line
        self._awaited: set[int] = set()  # those of them that the whole queue waits for
        self.wait_for(*self._asked_at)

    def expect(self, spawner_id: int) -> None:
        """A server that was running has been given a ticket. The queue does not wait for it."""
        self._asked_at[spawner_id], self._tries[spawner_id] = time.time(), 0

    def wait_for(self, *spawner_ids: int) -> None:
        self._absent.update(spawner_ids)
        self._awaited.update(spawner_ids)
        self._allocator.restoring = bool(self._awaited)
        asyncio.get_running_loop().call_later(_LONGEST_PAUSE, self.settle, *spawner_ids)

    def settle(self, *spawner_ids: int) -> None:
        """These are back in line, or will not be soon. Nothing is granted until that is so of all."""
        self._absent.difference_update(spawner_ids)
        self._go_on_without(*spawner_ids)

    def _go_on_without(self, *spawner_ids: int) -> None:
        self._awaited.difference_update(spawner_ids)
        if self._allocator.restoring and not self._awaited:
            self._allocator.restoring = False
            self._allocator.on_room()

    async def until_back(self, spawner_ids: Collection[int]) -> None:
        """For a user's new request, which would take the limit that their kept places count on."""
        while not self._absent.isdisjoint(spawner_ids):
            await asyncio.sleep(0.1)

    async def until_jobs_are_back(self) -> None:
        """Only briefly. After that, the queue tells a request why it waits."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_BRIEF_PAUSE):
                while self._allocator.restoring_jobs:
                    await asyncio.sleep(0.02)

    def dormant(self) -> list[tuple[orm.Spawner, Ticket]]:
        """The hub's records of servers that have a ticket but are not starting, oldest first."""
        found = []
        for spawner_id in list(self._asked_at):
            record = self._db.get(orm.Spawner, spawner_id) if self._db else None
            ticket = Ticket.in_state(record.state) if record else None
            if record is None or ticket is None:
                del self._asked_at[spawner_id]
                self.settle(spawner_id)
            elif record.server is None:
                found.append((record, ticket))
        return sorted(found, key=lambda pair: pair[1].arrived)

    def due(self, users: UserDict, max_wait: float) -> list[Json]:
        """The servers that the keeper should start now."""
        found = []
        for record, ticket in self.dormant():
            is_blocked = record.user.name in users.settings["authenticator"].blocked_users
            if is_blocked or time.time() - ticket.arrived > max_wait:
                forget_ticket(users[record.user], record)
            elif not _is_stopping(users[record.user], record) and self._is_due(record):
                found.append({"user": record.user.name, "server": record.name})
        return found

    def _is_due(self, record: orm.Spawner) -> bool:
        """Whether the keeper should try it now. One that it has tried in vain holds up no other user."""
        asked_at, now = self._asked_at[record.id], time.time()
        if asked_at and now - asked_at > self._retry_seconds / 2:
            self._go_on_without(record.id)
        if now - asked_at < min(self._retry_seconds * self._tries[record.id], _SLOWEST_RETRY):
            return False
        if not asked_at and record.id not in self._awaited:  # the hub was in doubt for all of the pause
            self.wait_for(record.id)
        self._tries[record.id] += 1
        self._asked_at[record.id] = now
        return True


def _is_stopping(user: User, record: orm.Spawner) -> bool:
    return record.name in user.spawners and user.spawners[record.name].pending == "stop"


async def poll_interrupted(spawner: Spawner, ticket: Ticket) -> int | None:
    """The hub's first poll of such a server.

    A pod that already runs is kept. Any other is removed, as its token is about to be revoked, and
    the keeper starts the spawn again.
    """
    await spawner.watch_pods()
    pod = spawner.current_pod
    if pod is None or pod["metadata"].get("annotations", {}).get(TICKET) != ticket.id:
        return 0
    if spawner.server and spawner.is_pod_running(pod):
        url, server = urlparse(spawner.url_of(pod)), spawner.server  # which the hub never learnt
        spawner.ticket, server.proto, server.ip, server.port = None, url.scheme, url.hostname, url.port
        spawner.save_state()
        return None
    await spawner.stop(now=True)
    return 0

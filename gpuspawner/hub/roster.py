"""Keep the names in the ledger those of the hub's users, through renames and deletions."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from jupyterhub import orm
from sqlalchemy.orm import Session

from ..controller.tasks import wait_for
from ..ledger.writer import Ledger, Unavailable
from ..model.annotations import Account
from ..model.usage.holders import Holder
from ..pacing import paced
from .accounts import account_of

_AT_ONCE = 200
_SECONDS = 600


class Roster:
    def __init__(self, db: Session | None, ledger: Ledger) -> None:
        self._db, self._ledger = db, ledger
        self._checked: set[str] = set()  # the holders, since a name last changed
        self._has_changed, self._lock = asyncio.Event(), asyncio.Lock()

    def note_change(self) -> None:
        self._checked = set()
        self._has_changed.set()

    async def keep_current(self) -> None:
        """Not only before a report, or someone who is renamed and then deleted would keep the older name.

        Nor only after a change, since KubeSpawner's pods can be tied to an account only before a rename.
        """
        while True:
            await wait_for(self._has_changed, _SECONDS)
            self._has_changed.clear()
            with suppress(Unavailable):
                await self.update()

    async def update(self) -> None:
        """Raises Unavailable."""
        async with self._lock:
            checked = self._checked
            due = [one for one in await self._ledger.holders() if one.id not in checked]
            async for first in paced(range(0, len(due) if self._db else 0, _AT_ONCE)):
                self._check(due[first : first + _AT_ONCE])
            checked.update(one.id for one in due)

    def _check(self, holders: list[Holder]) -> None:
        assert self._db
        accounts = {one.id: account for one in holders if (account := Account.parse(one.account))}
        ids = orm.User.id.in_([account.id for account in accounts.values() if account.id < 2**31])
        names = orm.User.name.in_([one.name for one in holders if one.id not in accounts])
        users = self._db.query(orm.User.id, orm.User.name, orm.User.created).filter(ids | names).all()
        by_id, by_name = {user.id: user for user in users}, {user.name: user for user in users}
        for one in holders:
            if account := accounts.get(one.id):
                user = by_id.get(account.id)
                is_theirs = user and account_of(user).is_same(account)
            else:  # a pod of KubeSpawner's is not that of a user who came after it
                user = by_name.get(one.name)
                is_theirs = user and account_of(user).created.timestamp() < one.since + 1
            if user and is_theirs:
                current = replace(one, name=user.name, account=str(account_of(user)), deleted=False)
            else:
                current = replace(one, deleted=True)
            if current != one:
                self._ledger.put(current)

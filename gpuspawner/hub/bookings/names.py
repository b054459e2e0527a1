"""Follow the accounts that bookings and grants are for, through renames and deletions."""

import asyncio
from collections.abc import Callable, Collection

from jupyterhub import orm
from jupyterhub.app import JupyterHub
from sqlalchemy import event

from ...model.annotations import Account
from ..accounts import account_of

AT_ONCE = 500  # older SQLite takes no more than 999 values in a query


def current_names(app: JupyterHub | None, accounts: Collection[str]) -> dict[str, str]:
    """The present name of each account that still exists."""
    parsed = {text: account for text in accounts if (account := Account.parse(text))}
    ids = sorted({account.id for account in parsed.values()})
    users: dict[int, orm.User] = {}
    for first in range(0, len(ids) if app else 0, AT_ONCE):
        assert app
        rows = app.db.query(orm.User.id, orm.User.name, orm.User.created)
        users |= {row.id: row for row in rows.filter(orm.User.id.in_(ids[first : first + AT_ONCE]))}
    return {
        text: user.name
        for text, account in parsed.items()
        if (user := users.get(account.id)) and account_of(user).is_same(account)
    }


def on_name_changes(callback: Callable[[], None]) -> None:
    """Call back just after a user is renamed or deleted. JupyterHub has no hook for a rename."""
    loop = asyncio.get_running_loop()

    def deleted(*_: object) -> None:
        loop.call_soon_threadsafe(callback)  # by when the change is committed

    def named(user: orm.User, *_: object) -> None:
        if user.id is not None:
            loop.call_soon_threadsafe(callback)

    event.listen(orm.User, "after_delete", deleted)
    event.listen(orm.User.name, "set", named)

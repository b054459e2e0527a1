"""A job that waits or runs is activity of its owner's."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from jupyterhub import orm
from sqlalchemy.orm import Session

from ...model.annotations import Owner
from ..accounts import holder_of
from ..state import HAS_JOBS_KEY, TICKET_KEY, state_mentions, with_values


def _servers_of(db: Session, owners: Iterable[Owner]) -> list[orm.Spawner]:
    """The rows of the servers whose activity these owners' jobs count as."""
    users = ((holder_of(db, owner), owner.server) for owner in owners)
    # A running job outlasts its named server.
    rows = (user.orm_spawners.get(server) or user.orm_spawners.get("") for user, server in users if user)
    return list(filter(None, rows))


class JobActivity:
    """Keeps the culler from deleting a user, or a named server, whose job waits or runs.

    Their servers are flagged in the hub's database, since after a restart the culler's first pass
    may come before the hub has read its jobs.
    """

    def __init__(self, db: Session, log: logging.Logger) -> None:
        self._db, self._log = db, log
        self._flagged = {
            row_id for (row_id,) in db.query(orm.Spawner.id).filter(state_mentions(HAS_JOBS_KEY))
        }
        # A server that was in the queue looks stopped until the keeper has resumed it.
        self._touch(
            db.query(orm.Spawner).filter(state_mentions(HAS_JOBS_KEY) | state_mentions(TICKET_KEY)).all()
        )

    def note(self, owners: Iterable[Owner] | None) -> None:
        """`owners` are all who have jobs, or None while that is unknown."""
        with self._saving():
            rows = self._db.query(orm.Spawner).filter(orm.Spawner.id.in_(self._flagged))
            flagged = rows.all() if self._flagged else []
            if owners is None:
                servers = [row for row in flagged if HAS_JOBS_KEY in (row.state or {})]
            else:
                servers = _servers_of(self._db, owners)
            self._flagged = set()
            for row in {*flagged} - {*servers}:
                row.state = with_values(row.state or {}, {HAS_JOBS_KEY: False})
            if flagged or servers:
                self._flag(servers)

    def add(self, owner: Owner) -> None:
        """This one has a job. The others are left as they are."""
        with self._saving():
            self._flag(_servers_of(self._db, [owner]))

    @contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            self._db.rollback()
            self._log.exception("The activity of jobs could not be saved")

    def _flag(self, servers: Sequence[orm.Spawner]) -> None:
        for row in servers:
            self._flagged.add(row.id)
            row.state = with_values(row.state or {}, {HAS_JOBS_KEY: True})
        self._touch(servers)

    def _touch(self, servers: Sequence[orm.Spawner]) -> None:
        now = datetime.now(UTC).replace(tzinfo=None)
        for row in servers:
            row.user.last_activity = now
            if row.name:  # the default server is only ever stopped, which its jobs outlast
                row.last_activity = now
        self._db.commit()

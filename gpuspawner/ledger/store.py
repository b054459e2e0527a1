"""The ledger's SQL. Every method blocks, so the hub calls them only through `Ledger`."""

import threading
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from sqlalchemy.dialects import postgresql, sqlite

from ..rules.reports import MAX_ROWS, Query
from ..rules.times import HOUR
from ..rules.usage import Record
from .tables import leases

_COLUMNS = [leases.c[field.name] for field in fields(Record)]
_migrating = threading.Lock()  # Alembic keeps its context in module globals


class Store:
    def __init__(self, url: str, hub: str) -> None:
        self._url, self._hub = url, hub
        self._engine: sa.Engine | None = None

    def _connect(self) -> sa.Engine:
        with _migrating:
            if self._engine is None:
                engine = _engine_for(self._url)
                config = Config()
                config.set_main_option(
                    "script_location", str(Path(__file__).parent / "migrations").replace("%", "%%")
                )
                with engine.begin() as connection:
                    config.attributes["connection"] = connection
                    command.upgrade(config, "head")
                self._engine = engine
            return self._engine

    def save(self, records: Sequence[Record]) -> None:
        engine = self._connect()
        insert = (sqlite if engine.dialect.name == "sqlite" else postgresql).insert(leases)
        latest = {column.name: insert.excluded[column.name] for column in _COLUMNS}
        with engine.begin() as connection:
            rows = [{**asdict(record), "hub": self._hub} for record in records]
            connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=latest), rows)

    def recent(self, since: float) -> list[Record]:
        """Those that are open, or ended after `since`."""
        query = sa.select(*_COLUMNS).where(
            leases.c.hub == self._hub, leases.c.end.is_(None) | (leases.c.end > since)
        )
        with self._connect().connect() as connection:
            return [Record(*row) for row in connection.execute(query)]

    def report(self, query: Query, now: float) -> list[dict[str, Any]]:
        """One row more than MAX_ROWS means that there are too many."""
        c, until = leases.c, min(query.until, now)
        end = sa.case((c.end < until, c.end), else_=until)
        start = sa.case((c.start > query.since, c.start), else_=query.since)
        hours = (end - start) * c.cards / HOUR
        if query.by == ("lease",):
            select = sa.select(*(c[name] for name in query.keys), hours.label("gpu_hours")).order_by(
                c.start, c.id
            )
        else:
            keys = [c[name] for name in query.by]
            total = sa.func.sum(hours).label("gpu_hours")
            select = (
                sa.select(*keys, total, sa.func.count().label("leases"))
                .group_by(*keys)
                .order_by(total.desc(), *keys)
            )
        select = select.where(c.hub == self._hub, end >= start, c.start < query.until)
        select = select.where(*(c[name] == value for name, value in query.only.items()))
        if query.owners is not None:
            accounts, names = [str(o.account) for o in query.owners], [o.user for o in query.owners]
            # By account, so that a new user of an old name does not see its history.
            select = select.where(c.account.in_(accounts) | (c.account.is_(None) & c.user.in_(names)))
        with self._connect().connect() as connection:
            return [dict(row) for row in connection.execute(select.limit(MAX_ROWS + 1)).mappings()]


def _engine_for(text: str) -> sa.Engine:
    url = sa.make_url(text)
    if url.get_backend_name() == "sqlite":
        return sa.create_engine(url, poolclass=sa.NullPool)
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg2")  # the driver in zero-to-jupyterhub's image
    if url.get_backend_name() != "postgresql":
        raise ValueError("GPUSpawner.ledger_url must start with sqlite:// or postgresql://")
    # Without keepalives, a write to a server that has vanished would hang for a quarter of an hour.
    timeouts = {"connect_timeout": 5, "keepalives_idle": 30, "tcp_user_timeout": 60_000}
    return sa.create_engine(url, pool_pre_ping=True, connect_args=timeouts)

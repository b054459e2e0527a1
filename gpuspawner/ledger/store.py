"""The ledger's SQL. Every method blocks, so the hub calls them only through `Ledger`."""

import threading
from collections.abc import Sequence
from dataclasses import asdict, fields
from functools import cache
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from sqlalchemy.dialects import postgresql, sqlite

from ..rules.usage.records import Record
from ..rules.usage.reports import Query
from ..rules.usage.stretches import Stretch
from .reporting import report, summing_up
from .tables import leases, stretches

Entry = Record | Stretch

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

    def save(self, entries: Sequence[Entry]) -> None:
        engine = self._connect()
        batches = {
            leases: [{**asdict(entry), "hub": self._hub} for entry in entries if isinstance(entry, Record)],
            stretches: [asdict(entry) for entry in entries if isinstance(entry, Stretch)],
        }
        with engine.begin() as connection:
            for table, rows in batches.items():
                if rows:
                    connection.execute(_upsert(table, engine.dialect.name), rows)
            changed = {entry.id if isinstance(entry, Record) else entry.lease for entry in entries}
            if changed:
                connection.execute(summing_up(), [{"lease_id": lease} for lease in changed])

    def recent(self, since: float) -> list[Record]:
        """Those that are open, or ended after `since`."""
        query = sa.select(*_COLUMNS).where(
            leases.c.hub == self._hub, leases.c.end.is_(None) | (leases.c.end > since)
        )
        with self._connect().connect() as connection:
            return [Record(*row) for row in connection.execute(query)]

    def report(self, query: Query, now: float) -> list[dict[str, Any]]:
        """One row more than MAX_ROWS means that there are too many."""
        with self._connect().connect() as connection:
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql("PRAGMA threads = 1")  # to sort while it reads
            return report(connection, self._hub, query, now)


@cache
def _upsert(table: sa.Table, dialect: str) -> sa.Insert:
    insert = (sqlite if dialect == "sqlite" else postgresql).insert(table)
    latest = {c.name: insert.excluded[c.name] for c in table.c if c.name != "hub"}
    upsert: sa.Insert = insert.on_conflict_do_update(index_elements=["id"], set_=latest)
    return upsert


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

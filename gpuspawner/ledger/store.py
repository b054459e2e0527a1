"""The ledger's SQL. Every method blocks, so the hub calls them only through `Ledger`."""

import json
import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from datetime import tzinfo
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from ..model.usage.holders import Holder
from ..model.usage.marks import Mark
from ..model.usage.prices import PriceList
from ..model.usage.queries import Query
from ..model.usage.records import Record
from ..model.usage.reports import Report
from ..model.usage.spells import Spell
from ..model.usage.stretches import Stretch
from . import totals
from .engines import engine_for, file_of
from .holders import all_holders, enrol, update_holders
from .notes import Note
from .prices import add_prices
from .reporting import Reporter
from .statements import summing_up, upsert
from .tables import holders, leases, marks, notes, prices, spans, spells, stretches
from .tallying import Source

Entry = Record | Stretch | Mark | Note | Spell | PriceList | Holder

_CARRIED_OVER = "carried over"
_COLUMNS = [leases.c[field.name] for field in fields(Record)]
_migrating = threading.Lock()  # Alembic keeps its context in module globals


class Store:
    """One hub's rows in the ledger's database, which is migrated on first use."""

    def __init__(
        self,
        url: str | sa.URL,
        hub: str,
        options: Mapping[str, Any] | None = None,
        carry_over: Path | None = None,
        log: logging.Logger | None = None,
    ) -> None:
        """`options` are for the engine. `carry_over` is a SQLite file in which the ledger may have been."""
        self._url, self._hub, self._options = url, hub, options or {}
        self._old_file, self._log = carry_over, log or logging.getLogger(__name__)
        self._engine: sa.Engine | None = None
        self._writing = threading.Lock()  # or totals could be stored just after the write that outdates them

    def _connect(self) -> sa.Engine:
        with _migrating:
            if self._engine is None:
                engine = engine_for(self._url, self._options)
                config = Config()
                config.set_main_option(
                    "script_location", str(Path(__file__).parent / "migrations").replace("%", "%%")
                )
                with engine.begin() as connection:
                    config.attributes["connection"] = connection
                    command.upgrade(config, "head")
                old, own = self._old_file, file_of(engine.url)
                if old and old.exists() and not (own and own.samefile(old)):
                    with engine.begin() as connection:
                        self._carry_over(old, connection)
                self._engine = engine
            return self._engine

    def _carry_over(self, old: Path, connection: sa.Connection) -> None:
        """Copy missing rows from an older ledger file, which is read again only if it changes."""
        version, dialect = json.dumps(old.stat().st_mtime_ns), connection.dialect.name
        if self._notes(connection).get(_CARRIED_OVER) == version:
            return
        connection.execute(spans.delete())  # for every hub, since the file may have any hub's leases
        try:
            for table, rows in _pages_of(old):
                connection.execute(upsert(table, dialect, overwrite=False), rows)
                if table is leases:
                    enrol(connection, rows)
        except _Damaged as error:
            self._log.error("Cannot carry over %s, so the leases in it are not counted: %s", old, error)
            return
        connection.execute(upsert(notes, dialect), {"hub": self._hub, "id": _CARRIED_OVER, "value": version})
        self._log.info("Carried the usage ledger over from %s, which is no longer used", old)

    def _notes(self, connection: sa.Connection) -> dict[str, str]:
        rows = connection.execute(sa.select(notes.c.id, notes.c.value).where(notes.c.hub == self._hub))
        return {row.id: row.value for row in rows}

    def notes(self) -> dict[str, str]:
        with self._connect().connect() as connection:
            return self._notes(connection)

    def save(self, entries: Sequence[Entry]) -> None:
        engine = self._connect()
        batches = {
            leases: [{**asdict(entry), "hub": self._hub} for entry in entries if isinstance(entry, Record)],
            stretches: [asdict(entry) for entry in entries if isinstance(entry, Stretch)],
            marks: [asdict(entry) for entry in entries if isinstance(entry, Mark)],
            notes: [{**asdict(entry), "hub": self._hub} for entry in entries if isinstance(entry, Note)],
            spells: [{**asdict(entry), "hub": self._hub} for entry in entries if isinstance(entry, Spell)],
        }
        price_lists = [entry for entry in entries if isinstance(entry, PriceList)]
        with self._writing, engine.begin() as connection:
            totals.withdraw_before_writing(connection, self._hub, batches)
            for price_list in sorted(price_lists, key=lambda one: one.at):
                if (since := add_prices(connection, self._hub, price_list)) is not None:
                    totals.withdraw(connection, self._hub, since)
            enrol(connection, [*batches[leases], *batches[spells]])
            update_holders(connection, self._hub, [entry for entry in entries if isinstance(entry, Holder)])
            for table, rows in batches.items():
                if rows:
                    connection.execute(upsert(table, engine.dialect.name), rows)
            changed = {row["id"] for row in batches[leases]} | {row["lease"] for row in batches[stretches]}
            if changed:
                connection.execute(summing_up(), [{"lease_id": lease} for lease in changed])

    def recent(self, since: float) -> list[Record]:
        """The leases that are open, or ended after `since`."""
        query = sa.select(*_COLUMNS).where(
            leases.c.hub == self._hub, leases.c.end.is_(None) | (leases.c.end > since)
        )
        with self._connect().connect() as connection:
            return [Record(*row) for row in connection.execute(query)]

    def open_spells(self) -> list[Spell]:
        query = sa.select(*(spells.c[field.name] for field in fields(Spell)))
        with self._connect().connect() as connection:
            rows = connection.execute(query.where(spells.c.hub == self._hub, spells.c.end.is_(None)))
            return [Spell(*row) for row in rows]

    def holders(self) -> list[Holder]:
        with self._connect().connect() as connection:
            return all_holders(connection, self._hub)

    def sum_more(self, zone: tzinfo, now: float) -> bool:
        """Make the next totals that are missing, of a month at most. False if none are."""
        engine = self._connect()
        with self._writing, engine.begin() as connection:
            return totals.sum_more(Source(connection, self._hub, now), zone)

    def report(self, query: Query, now: float) -> Report:
        """Raises TooLong."""
        with self._connect().connect() as connection:
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql("PRAGMA threads = 1")  # to sort while it reads
            return Reporter(Source(connection, self._hub, now), query).report()


class _Damaged(Exception):
    """The old file cannot be read, whatever the state of the ledger."""


def _pages_of(file: Path) -> Iterator[tuple[sa.Table, list[dict[str, Any]]]]:
    try:
        with engine_for(sa.URL.create("sqlite", database=str(file)), {}).connect() as connection:
            for table in (holders, leases, stretches, marks, notes, prices, spells):
                if sa.inspect(connection).has_table(table.name):
                    for rows in connection.execute(table.select()).mappings().partitions(1000):
                        yield table, [dict(row) for row in rows]
    except sa.exc.DBAPIError as error:
        raise _Damaged(error.orig) from None

"""The ledger as the hub sees it: it never blocks, and keeps what it could not write until it can."""

import asyncio
import json
import logging
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import asdict
from datetime import tzinfo
from pathlib import Path
from typing import Any, TypeVar

from tenacity import AsyncRetrying, RetryCallState, wait_fixed

from ..model.usage.holders import Holder
from ..model.usage.marks import Mark
from ..model.usage.prices import PriceList
from ..model.usage.queries import Query
from ..model.usage.records import Record
from ..model.usage.reports import Report, TooLong
from ..model.usage.spells import Spell
from ..model.usage.stretches import Stretch
from .notes import Note, Notes
from .store import Entry, Store

T = TypeVar("T")

_RETRY_SECONDS = 2
_BATCH_SECONDS = 0.25  # so that a burst of spawns shares its writes
_REPORT_SECONDS = 20
_SUMMING_SECONDS = 10
# A field that tells each kind of entry from those after it, in the spool.
_KINDS: dict[str, Callable[..., Entry]] = {
    "value": Note,
    "prices": PriceList,
    "deleted": Holder,
    "kind": Spell,
    "at": Mark,
    "lease": Stretch,
}


class Unavailable(Exception):
    """The database cannot answer just now."""


def _in_thread(work: Callable[..., T], *args: Any) -> "asyncio.Future[T]":
    """Run `work` in a daemon thread, so that a hung database cannot fill a pool or keep the hub alive."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work(*args))
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True, name="gpuspawner-ledger").start()
    return asyncio.wrap_future(future)


def _entry(row: dict[str, Any]) -> Entry:
    return next((kind for field, kind in _KINDS.items() if field in row), Record)(**row)


class Ledger:
    """Writes entries to the store in the background, and to a spool file while the store is away."""

    def __init__(
        self, store: Store, spool: Path, log: logging.Logger, earlier_spool: Path | None = None
    ) -> None:
        """`spool` holds what the database has not taken, in case the hub restarts meanwhile."""
        self._store, self._spool, self._log = store, spool, log
        self._spools = list(dict.fromkeys([earlier_spool or spool, spool]))
        self.notes = Notes(self.put)
        self._unsaved: dict[str, Entry] = {}
        self._spooled: dict[str, Entry] = {}
        self._left: list[Entry] | None = None  # in the spool by an earlier hub, once that has been read
        self._opening = asyncio.Lock()
        self._dirty, self._saved = asyncio.Event(), asyncio.Event()
        self._saved.set()
        self._reports = asyncio.Semaphore(2)
        self.problem: str | None = None  # for admins

    def put(self, record: Entry) -> None:
        self._unsaved[record.id] = record
        self._saved.clear()
        self._dirty.set()

    async def leftovers(self) -> list[Entry]:
        """What an earlier hub left in the spool. It is given only once, since it goes out of date."""
        await self._take_over()
        left, self._left = self._left or [], []
        return left

    async def _take_over(self) -> None:
        """Save each entry that an earlier hub left, unless this hub has a newer one."""
        async with self._opening:
            if self._left is None:
                self._left = await self._read_spools()

    async def _read_spools(self) -> list[Entry]:
        for spool in self._spools:
            try:
                rows = json.loads(await _in_thread(spool.read_bytes))
                entries = [_entry(row) for row in rows]
            except FileNotFoundError:
                continue
            except (OSError, TypeError, ValueError) as error:
                self._log.error("Cannot read %s, so the leases in it are not counted: %s", spool, error)
                continue
            self._spooled |= {entry.id: entry for entry in entries}
        found = list(self._spooled.values())
        for entry in found:
            if not (entry.id in self._unsaved or self.notes.has_written(entry.id)):
                self.put(entry)
        return found

    async def load_notes(self) -> None:
        """Read the stored notes, waiting for the database if need be. Those in the spool are newer."""
        unsaved = {entry.id: entry.value for entry in self._unsaved.values() if isinstance(entry, Note)}
        self.notes.load(await self._retry(lambda: _in_thread(self._store.notes)) | unsaved)

    async def recent(self, since: float) -> list[Record]:
        """The leases that are open or ended after `since`, waiting for the database if need be."""
        return await self._retry(lambda: _in_thread(self._store.recent, since))

    async def open_spells(self) -> list[Spell]:
        """Those with no end once every known entry is written, waiting for the database if need be."""
        await self._saved.wait()
        return await self._retry(lambda: _in_thread(self._store.open_spells))

    async def keep_summing(self, stated_zone: Callable[[], tzinfo | None]) -> None:
        """Keep the totals that make reports quick. Reports are right without them, so this can wait."""
        while True:
            await asyncio.sleep(_SUMMING_SECONDS)
            while (zone := stated_zone()) and not self.problem:
                await self._saved.wait()
                if not await _in_thread(self._store.sum_more, zone, time.time()):
                    break

    async def _retry(self, work: Callable[[], Awaitable[T]]) -> T:
        """Repeat `work` until the database takes it, and keep `problem` up to date meanwhile."""

        def failed(state: RetryCallState) -> None:
            self._note(state.outcome.exception() if state.outcome else None)

        async for attempt in AsyncRetrying(wait=wait_fixed(_RETRY_SECONDS), after=failed):
            with attempt:
                answer = await work()
        self._note(None)
        return answer

    async def keep_writing(self) -> None:
        await self._take_over()  # first, since prices are stored in order, and a failure rewrites the spool
        while True:
            await self._dirty.wait()
            batch = await self._retry(self._save)
            self._unsaved = {i: record for i, record in self._unsaved.items() if batch.get(i) is not record}
            if self._spooled:
                await self._update_spool()
            if not self._unsaved:
                self._saved.set()
            await asyncio.sleep(_BATCH_SECONDS)

    async def _save(self) -> dict[str, Entry]:
        """Write all that is unsaved and return it. If the database is slow or fails, spool it."""
        self._dirty.clear()
        batch = dict(self._unsaved)
        saving = _in_thread(self._store.save, list(batch.values()))
        while not (await asyncio.wait([saving], timeout=_RETRY_SECONDS))[0]:
            await self._update_spool()
        if saving.exception():
            await self._update_spool()
        saving.result()
        return batch

    async def _update_spool(self) -> None:
        if self._spooled != self._unsaved:
            records = dict(self._unsaved)
            with suppress(OSError):  # with the disk full too, they are still in memory
                await _in_thread(self._write_spool, list(records.values()))
                self._spooled = records

    def _write_spool(self, records: list[Entry]) -> None:
        if records:
            partial = self._spool.with_suffix(".part")
            partial.write_text(json.dumps([asdict(record) for record in records]))
            partial.replace(self._spool)
        for spool in self._spools:
            if not records or spool.resolve() != self._spool.resolve():
                spool.unlink(missing_ok=True)

    def _note(self, error: BaseException | None) -> None:
        problem = None
        if error:
            cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
            problem = (
                f"The usage ledger cannot be used ({cause}); what it misses is filled in when it is back."
            )
        if problem and not self.problem:
            self._log.error("%s", problem)
        elif self.problem and not problem:
            self._log.info("The usage ledger is back.")
        self.problem = problem

    async def report(self, query: Query, now: float) -> Report:
        """Raises Unavailable or TooLong."""
        return await self._read(self._store.report, query, now)

    async def holders(self) -> list[Holder]:
        """Raises Unavailable."""
        return await self._read(self._store.holders)

    async def _read(self, work: Callable[..., T], *args: Any) -> T:
        """Read once every known entry is written, for someone who is waiting for the answer."""
        if self.problem:
            raise Unavailable
        try:
            async with asyncio.timeout(_REPORT_SECONDS):
                await self._saved.wait()
                await self._reports.acquire()
                running = _in_thread(work, *args)
                running.add_done_callback(lambda _: self._reports.release())
                return await asyncio.shield(running)
        except TooLong:
            raise
        except Exception as error:
            self._log.warning("A usage report failed: %r", getattr(error, "orig", error))
            raise Unavailable from error

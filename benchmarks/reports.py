"""Usage reports over a million leases, from SQLite and from PostgreSQL."""

import asyncio
import logging
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import psutil
import sqlalchemy as sa

from gpuspawner.ledger import tables
from gpuspawner.ledger.engines import engine_for
from gpuspawner.ledger.holders import enrol
from gpuspawner.ledger.store import Store
from gpuspawner.ledger.writer import Ledger
from gpuspawner.model.annotations import Account
from gpuspawner.model.times import DAY, HOUR
from gpuspawner.model.usage.periods import day_of
from gpuspawner.model.usage.prices import PriceList
from gpuspawner.model.usage.queries import Query, Scope, read_query
from gpuspawner.model.usage.reports import as_json
from gpuspawner.model.usage.spells import Spell
from gpuspawner.model.usage.stretches import extended
from tests.support.postgresql import PostgreSQL

from . import results

_LEASES, _RUNNING, _USERS, _GROUPS, _DAYS = 1_000_000, 100, 2000, 40, 3 * 365
_BATCH = 10_000
_TYPES = ("A100", "T4", "H100")
_ZONE = ZoneInfo("Europe/Berlin")
_ACCOUNTS = [Account(number, datetime(2020, 1, 1, tzinfo=UTC)) for number in range(_USERS)]


def _rows(now: float) -> Iterator[dict[sa.Table, list[dict[str, Any]]]]:
    """Leases last two hours on average, and were measured throughout. One in ten waited, or was borrowed."""
    chance, accounts = random.Random(0), list(map(str, _ACCOUNTS))
    for first in range(0, _LEASES, _BATCH):
        rows: dict[sa.Table, list[dict[str, Any]]] = {
            table: [] for table in (tables.leases, tables.stretches, tables.marks, tables.spells)
        }
        for number in range(first, first + _BATCH):
            lease, user, gpu = f"{number:036}", chance.randrange(_USERS), chance.choice(_TYPES)
            start, busy = now - _DAYS * (1 - number / _LEASES) * DAY, chance.random()
            is_running = number >= _LEASES - _RUNNING
            end = now if is_running else min(now, start + chance.expovariate(1 / (2 * HOUR)))
            both = {"id": lease, "hub": "hub", "user": f"user-{user}", "account": accounts[user], "seen": end}
            both |= {
                "group": f"group-{user % _GROUPS}",
                "profile": gpu.lower(),
                "gpu_type": gpu,
                "cards": 1.0,
            }
            rows[tables.leases].append(
                both
                | {"server": "", "model": gpu, "units": 1, "node": "node", "pod": f"lab/jupyter-{user}"}
                | {"start": start, "end": None if is_running else end, "reason": "stopped"}
                | {"measured": end - start, "used": busy * (end - start), "reclaimable": 0.0}
            )
            rows[tables.stretches] += map(asdict, extended(None, lease, start, end, busy, False, _ZONE))
            if number % 10 == 0:
                rows[tables.marks].append({"id": lease, "lease": lease, "at": 0.0, "borrowed": "lent"})
                rows[tables.spells].append(both | {"kind": "wait", "start": start - 600, "end": start})
        yield rows


def _fill(url: str, now: float) -> Store:
    """Straight into the tables, which is several times quicker than saving as a hub does."""
    store, began = Store(url, "hub"), now - _DAYS * DAY
    prices = [PriceList(str(n), began + n * 180 * DAY, "EUR", {"A100": 1 + n}, began) for n in range(6)]
    store.save([*prices, *(Spell(gpu, "capacity", gpu, 40, began, now) for gpu in _TYPES)])
    with engine_for(url, {}).begin() as connection:
        for batch in _rows(now):
            for table, rows in batch.items():
                connection.execute(table.insert(), rows)
            enrol(connection, batch[tables.leases])
    return store


def _queries(now: float) -> dict[str, Query]:
    def ago(days: int) -> str:
        return day_of(now - days * DAY, _ZONE).isoformat()

    def query(by: str, **more: str) -> Query:
        return read_query({"by": by, **more}, _ZONE)

    month, leader = ago(45)[:7], Scope(frozenset({"group-1"}), (_ACCOUNTS[2],))
    return {
        "by user": query("user"),
        "by user, from one odd hour to another": query(
            "user", since=f"{ago(1050)}T09:30", until=f"{ago(40)}T17:00"
        ),
        "by user, one month": query("user", month=month),
        "by group and type": query("group,type"),
        "by month and group": query("month,group"),
        "by day": query("day"),
        "by day, the last 30": query("day", since=ago(29)),
        "demand by week and type": query("week,type", report="demand"),
        "a leader's, by user": replace(query("user"), scope=leader),
        "a leader's, by day": replace(query("day"), scope=leader),
        "one user's leases": replace(query("lease"), scope=Scope(accounts=(_ACCOUNTS[2],))),
        "every lease of a month": query("lease", month=month),
        "by month and user": query("month,user"),
    }


async def _measure(ledger: Ledger, query: Query, now: float) -> tuple[float, float, int]:
    """The time that it took, the longest that the loop went without a turn meanwhile, and its rows."""

    async def answer() -> Any:
        report = await ledger.report(query, now)
        await asyncio.to_thread(as_json, report, query)
        return report

    began = last = time.perf_counter()
    report, longest = asyncio.create_task(answer()), 0.0
    while not report.done():
        await asyncio.sleep(0.005)
        longest, last = max(longest, time.perf_counter() - last), time.perf_counter()
    rows = len(report.result().table["gpu_hours"])
    assert rows
    return last - began, longest, rows


def _cpu_seconds(server: psutil.Process | None) -> float:
    """Of this process and of a database server's. On a busy machine, it says more than the clock does."""
    seconds = time.process_time()
    for process in [server, *server.children()] if server else ():
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds


def _run_on(name: str, url: str, rounds: int, server: psutil.Process | None = None) -> None:
    store = _fill(url, now := time.time())
    _analyse(url)
    began = time.perf_counter()
    while store.sum_more(_ZONE, now):
        pass
    results.figure(f"{name}: making the totals of {_LEASES:,} leases", [time.perf_counter() - began], None)
    _analyse(url)
    _time_reports(name, store, now, rounds, server)


def _time_reports(name: str, store: Store, now: float, rounds: int, server: psutil.Process | None) -> None:
    stalls: list[float] = []
    for title, query in _queries(now).items():
        ledgers = (Ledger(store, Path("never written"), logging.getLogger()) for _ in range(rounds))
        began = _cpu_seconds(server)
        times, longest, rows = zip(
            *(asyncio.run(_measure(each, query, now)) for each in ledgers), strict=True
        )
        results.figure(f"{name}: {title} ({rows[0]:,} rows)", times, 0.5)
        results.figure("  its CPU time", [(_cpu_seconds(server) - began) / rounds], None)
        stalls += longest
    results.figure(f"{name}: longest stall in those reports", [max(stalls)], 0.1)


def _analyse(url: str) -> None:
    """As PostgreSQL's autovacuum would have by the time that a ledger had grown so."""
    if url.startswith("postgresql"):
        with engine_for(url, {}).begin() as connection:
            connection.exec_driver_sql("ANALYZE")


def run(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        _run_on("SQLite", f"sqlite:///{folder}/ledger.sqlite", rounds)
    with closing(PostgreSQL()) as server:
        server.start()
        pid = int((server.folder / "data/postmaster.pid").read_text().split()[0])
        _run_on("PostgreSQL", server.url, rounds, psutil.Process(pid))

"""The marks that say when a lease was borrowed reach the report, through a restart and the spool."""

import asyncio
import json
import logging
from dataclasses import asdict
from fractions import Fraction

from benchmarks.scrape import HUB, offline_hub
from gpuspawner.controller.borrowing import Borrowing
from gpuspawner.ledger.store import Store
from gpuspawner.ledger.writer import Ledger
from gpuspawner.model.annotations import LEASE, Lease, Terms
from gpuspawner.model.times import HOUR, iso
from gpuspawner.model.usage.marks import Mark
from gpuspawner.model.usage.queries import Query
from gpuspawner.sandbox.nodes import A100, gpu_node
from gpuspawner.scheduler.memory import Memory

from .builders import GPU, person, pod, policy

START = 1000 * HOUR


def started_hub(ledger):
    hub = offline_hub([gpu_node("a", A100, 1)], policy())
    inventory, owner = hub.view.inventory, person().owner
    lease = Lease(
        "l", owner, Fraction(1), *inventory.offers, hub_namespace=HUB.namespace, terms=Terms("lent")
    )
    notes = owner.annotations() | {LEASE: lease.annotation()}
    manifest = pod("p", "a", {GPU: "1"}, namespace=HUB.namespace, annotations=notes)
    manifest["status"]["startTime"] = iso(START)
    inventory.add(manifest)
    hub.accountant._ledger = ledger
    hub.accountant._saw(*next(iter(inventory.notebooks.items())))
    return hub.allocator, Borrowing(hub.admission, hub.accountant, ledger)


def test_only_the_hours_with_a_mark_count_whatever_a_restart_forgets(tmp_path):
    async def story():
        ledger = Ledger(Store(f"sqlite:///{tmp_path}/db", "hub"), tmp_path / "spool", logging.getLogger())
        writing = asyncio.create_task(ledger.keep_writing())
        allocator, borrowing = started_hub(ledger)
        borrowing.record(START + HOUR)
        allocator.memory = promised = Memory({"l": Terms()})
        borrowing.record(START + 2 * HOUR)
        allocator, borrowing = started_hub(ledger)
        borrowing.record(START + 3 * HOUR)  # before the terms have been recalled
        allocator.memory = promised
        borrowing.record(START + 4 * HOUR)
        allocator.memory = Memory({"l": Terms("grant")})
        borrowing.record(START + 9 * HOUR)
        report = await ledger.report(Query(), START + 10 * HOUR)
        writing.cancel()
        return report.rows

    (row,) = asyncio.run(story())
    assert (row["gpu_hours"], row["borrowed_hours"]) == (10, 2 + 1)


def test_a_mark_comes_back_from_the_spool(tmp_path):
    (spool := tmp_path / "spool").write_text(json.dumps([asdict(mark := Mark.of("uid", 5, None))]))
    ledger = Ledger(Store("sqlite://", "hub"), spool, logging.getLogger())
    assert asyncio.run(ledger.leftovers()) == [mark]

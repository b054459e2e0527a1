"""What the last release stored opens whole. tests/golden/README.md describes the files."""

import asyncio
import json
import logging
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict
from datetime import datetime
from fractions import Fraction

import pytest

from gpuspawner.ledger.opening import open_ledger
from gpuspawner.ledger.store import Store
from gpuspawner.model.cluster.objects import read_claim, read_pod
from gpuspawner.model.homes.marks import Adoption
from gpuspawner.model.jobs.records import read_record
from gpuspawner.model.policy.text import read_policy
from gpuspawner.model.usage.marks import Mark
from gpuspawner.model.usage.queries import Query
from gpuspawner.model.usage.reports import presented
from tests.support.release import GOLDEN, golden

HUB = "golden/jupyterhub"


def by_name(file):
    return pytest.mark.parametrize("stored", golden(file), ids=lambda stored: stored["metadata"]["name"])


def fields_of(old, new):
    """`new` without the fields that `old` did not have yet."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: fields_of(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(fields_of, old, new))
    return new


def assert_is_owner(owner, stored):
    notes = stored["metadata"]["annotations"]
    read = {"hub": owner.hub, "user": owner.user, "server": owner.server, "account": str(owner.account)}
    assert read == {field: notes[f"gpuspawner/{field}"] for field in read}


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_every_key_of_a_policy_means_what_it_did():
    policy = read_policy((GOLDEN / "policy.yaml").read_bytes(), "policy.yaml").policy
    old, new = golden("policy.json"), json.loads(json.dumps(policy.model_dump(), default=str))
    assert fields_of(old, new) == old


@by_name("claims.json")
def test_a_claim_keeps_its_owner_and_its_adoption(stored):
    claim, notes = read_claim(stored), stored["metadata"]["annotations"]
    if "gpuspawner/account" in notes:
        assert_is_owner(claim.owner, stored)
    else:
        assert (claim.owner.user, claim.owner.account) == (notes["hub.jupyter.org/username"], None)
    if old := json.loads(notes.get("gpuspawner/adoption", "null")):
        assert asdict(Adoption.of(claim)) == {
            **old,
            "at": datetime.fromisoformat(old["at"]),
            "replaces": False,
        }
    else:
        assert Adoption.of(claim) is None


@by_name("pods.json")
def test_a_pod_keeps_its_owner_and_its_lease(stored):
    lease, old = (
        read_pod(stored).notebook.lease,
        json.loads(stored["metadata"]["annotations"]["gpuspawner/lease"]),
    )
    assert_is_owner(lease.owner, stored)
    assert fields_of(old, asdict(lease)) == {**old, "cards": Fraction(old["cards"]), "groups": {"vision"}}
    assert lease.job == stored["metadata"]["labels"].get("gpuspawner/job")


@by_name("job-records.json")
def test_a_job_record_keeps_every_field(stored):
    (record, owner), old = read_record(stored), json.loads(stored["data"]["job.json"])
    assert_is_owner(owner, stored)
    assert fields_of(old, record.model_dump()) == old


def rows_of(file, table):
    with closing(sqlite3.connect(file)) as database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute(f"SELECT * FROM gpuspawner_{table} ORDER BY id")]


@pytest.fixture
def ledger_file(tmp_path):
    with closing(sqlite3.connect(file := tmp_path / "gpuspawner.sqlite")) as database:
        database.executescript((GOLDEN / "ledger.sql").read_text())
    return file


@pytest.mark.parametrize(
    "opened", ["gpuspawner.sqlite", "elsewhere.sqlite"], ids=["migrated", "carried over"]
)
def test_a_ledger_keeps_every_row_and_gives_the_same_report(ledger_file, opened):
    old = {table: rows_of(ledger_file, table) for table in ("leases", "stretches")}
    file = ledger_file.with_name(opened)
    store = Store(f"sqlite:///{file}", HUB, carry_over=ledger_file)

    records = sorted(map(asdict, store.recent(0)), key=lambda record: record["id"])
    in_records = [
        {key: row[key] for key in row.keys() - {"hub", "measured", "used", "reclaimable"}}
        for row in old["leases"]
    ]
    assert len(records) == 5 and fields_of(in_records, records) == in_records
    assert fields_of(old, {table: rows_of(file, table) for table in old}) == old

    report = presented(store.report(Query(by=("lease",)), now=max(row["seen"] for row in old["leases"]))).rows
    ended = [row for row in golden("routes.json")["GET gpu/usage?by=lease"]["rows"] if row["end"]]
    assert len(ended) == 2 and fields_of(ended, [row for row in report if row["end"]]) == ended


def test_an_old_ledger_takes_marks_and_its_report_only_gains_columns_at_the_end(ledger_file):
    store, query = Store(f"sqlite:///{ledger_file}", HUB), Query(by=("lease",))
    ended = min((record for record in store.recent(0) if record.end), key=lambda record: record.start)
    store.save([Mark.of(ended.id, 0, "lent")])

    report, old = store.report(query, now=ended.end + 1), golden("routes.json")["GET gpu/usage?by=lease"]
    assert list(report.columns[: len(old["columns"])]) == old["columns"]
    (row,) = [row for row in report.rows if row["borrowed_hours"]]
    assert (row["start"], row["borrowed_hours"]) == (ended.start, row["gpu_hours"])


def test_a_spool_is_read_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(GOLDEN / "ledger-spool.json", "gpuspawner-unsaved.json")
    ledger = open_ledger("", HUB, "sqlite:///jupyterhub.sqlite", {}, logging.getLogger())
    old, entries = golden("ledger-spool.json"), asyncio.run(ledger.leftovers())
    assert fields_of(old, list(map(asdict, entries))) == old

"""The ledger and its reports, on real SQLite and PostgreSQL."""

import asyncio
import contextlib
import csv
import json
import logging
import os
import sqlite3
from dataclasses import asdict, replace
from zoneinfo import ZoneInfo

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext

from gpuspawner.controller.policy_source import PolicySource
from gpuspawner.ledger.engines import engine_for
from gpuspawner.ledger.store import Store
from gpuspawner.ledger.tables import leases, metadata, stretches
from gpuspawner.ledger.writer import Ledger
from gpuspawner.model.policy.text import Host
from gpuspawner.model.times import DAY, HOUR
from gpuspawner.model.usage.marks import Mark
from gpuspawner.model.usage.queries import read_query
from gpuspawner.model.usage.records import Record
from gpuspawner.model.usage.reports import HOURS, LENDING, presented
from gpuspawner.model.usage.stretches import extended
from tests.support import wait_for
from tests.support.bills import BILLING, at, ledger_of, past_lease, past_prices
from tests.support.forking import run_module
from tests.support.manifests import env_of, pod_of
from tests.support.postgresql import PostgreSQL
from tests.support.queueing import backdate, cli, join, queue, usage

POLICY = {"limits": {"default": {"gpus": 2}}}
TWO, ONE = {"profile": "a100-40gb", "gpus": 2}, {"profile": "a100-40gb"}


@pytest.fixture(scope="module")
def postgresql():
    with contextlib.closing(PostgreSQL()) as server:
        server.start()
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    is_sqlite = request.param == "sqlite"
    return f"sqlite:///{tmp_path}/ledger.sqlite" if is_sqlite else request.getfixturevalue("postgresql").url


def test_the_migrations_make_the_tables_that_the_code_uses(url):
    assert Store(url, "nobody").recent(0) == []
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg2:"), poolclass=sa.NullPool)
    with engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "gpuspawner_version"})
        assert compare_metadata(context, metadata) == []


def as_hubs_database(url):
    """As zero-to-jupyterhub sets it: with the password in the environment."""
    parsed = sa.make_url(url.replace("postgresql:", "postgresql+psycopg2:").replace("ledger.", "hub."))
    config = (
        f"c.JupyterHub.db_url = {str(parsed._replace(password=None))!r}\nc.JupyterHub.upgrade_db = True\n"
    )
    return config + f"import os; os.environ['PGPASSWORD'] = {parsed.password or ''!r}"


def lose_working_folder(hub):
    for path in hub.folder.glob("gpuspawner*"):
        path.unlink()


def test_by_default_gpu_hours_last_as_long_as_the_hubs_database_and_an_old_file_is_carried_over(
    start_hub, url
):
    hub = start_hub(POLICY, as_hubs_database(url))
    hub.add_user("ada", ["vision"])
    assert hub.spawn("ada", TWO).ready
    node = pod_of(hub, "ada")["spec"]["nodeName"]
    backdate(hub, "ada", 90)
    hub.kill()
    lose_working_folder(hub)
    write_released_ledger(hub.folder / "gpuspawner.sqlite", f"{hub.namespace}/jupyterhub")
    hub.start()
    wait_for(lambda: hub.server("ada").get("ready"))
    hub.stop("ada")
    (lease,) = wait_for(lambda: [row for row in usage(hub, by="lease", user="ada") if row["end"]])
    expected = {
        "user": "ada",
        "group": "vision",
        "profile": "a100-40gb",
        "gpu_type": "A100 40 GB",
        "node": node,
    }
    assert (expected | {"units": 2, "cards": 2, "reason": "stopped"}).items() <= lease.items()
    assert round(lease["gpu_hours"], 1) == 3.0
    hub.kill()
    lose_working_folder(hub)
    (hub.folder / "upgrade.py").write_text(as_hubs_database(url))
    upgrade = run_module("jupyterhub", "upgrade-db", "-f", "upgrade.py", env=os.environ, cwd=hub.folder)
    assert upgrade.returncode == 0, upgrade.stderr
    hub.start()
    assert [[row[key] for key in ("user", *HOURS, "leases", *LENDING)] for row in usage(hub)] == [
        ["ada", *(lease[key] for key in HOURS), 1, 0, 0, 0],
        ["earlier", 1, 1, 0.5, 0, 1, 0, 0, 0],
    ]


def write_released_ledger(path, hub):
    """With the first version's tables, and one lease of an hour that was half used."""
    config = Config()
    config.set_main_option("script_location", "gpuspawner.ledger:migrations")
    lease = Record(hub, "earlier", None, "", None, "p", "A100", "A100", 1, 1, "n", "ns/p", 0, HOUR, HOUR)
    with sa.create_engine(f"sqlite:///{path}", poolclass=sa.NullPool).begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "1")
        connection.execute(leases.insert(), asdict(lease) | {"hub": hub, "measured": HOUR, "used": HOUR / 2})
        connection.execute(stretches.insert(), asdict(extended(None, hub, 0, HOUR, 0.5, False)[0]))
    return lease


def test_a_released_ledger_is_migrated_in_place_with_each_account_under_its_latest_name(url):
    if url.startswith("postgresql"):  # the other tests' database has been migrated already
        with engine_for(url, {"isolation_level": "AUTOCOMMIT"}).connect() as connection:
            connection.exec_driver_sql("CREATE DATABASE released")
        url = url.rpartition("/")[0] + "/released"
    first = past_lease("ada", "1@2025-01-01T00:00:00+00:00", "nlp", "T4", 1, "03-01T10:00Z", "03-01T11:00Z")
    renamed = past_lease("lovelace", first.account, "nlp", "T4", 2, "10-01T10:00Z", "10-01T11:00Z")
    config = Config()
    config.set_main_option("script_location", "gpuspawner.ledger:migrations")
    with engine_for(url, {}).begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "1")
        for lease in (renamed, first, replace(first, id="KubeSpawner's", user="bob", account=None)):
            connection.execute(leases.insert(), asdict(lease) | {"hub": "hub"})

    rows = Store(url, "hub").report(read_query({}), at("12-01T00:00Z")).rows
    assert [(row["user"], row["gpu_hours"]) for row in rows] == [("lovelace", 3), ("bob", 1)]


def test_an_old_file_is_carried_over_once_and_never_over_what_is_newer(url, tmp_path):
    old, until_half = tmp_path / "old.sqlite", read_query({"until": "1970-01-01T00:30Z"})
    lease = write_released_ledger(old, "moved")
    content, store = old.read_bytes(), Store(url, "moved", carry_over=old)
    assert store.recent(0) == [lease] and store.report(until_half, DAY).rows[0]["used_hours"] == 0.25
    store.save([newer := replace(lease, reason="stopped")])
    assert Store(url, "moved", carry_over=old).recent(0) == [newer] and old.read_bytes() == content
    os.utime(old, (0, 0))  # as after going back to the earlier version for a while
    assert Store(url, "moved", carry_over=old).recent(0) == [newer]


def test_an_old_file_that_is_damaged_is_reported_and_does_not_keep_the_ledger_shut(url, tmp_path, caplog):
    (old := tmp_path / "old.sqlite").write_text("not a database" * 100)
    assert Store(url, "damaged", carry_over=old).recent(0) == []
    assert f"Cannot carry over {old}" in caplog.text


@pytest.mark.parametrize("text", ["", "# limits: {}\n", "limits: [", None])
def test_the_last_good_policy_outlasts_a_restart_whatever_became_of_its_file(url, tmp_path, text):
    path, log = tmp_path / "policy.yaml", logging.getLogger()

    async def start():
        ledger = Ledger(Store(url, str(tmp_path)), tmp_path / "spool", log)
        source = PolicySource(str(path), {}, Host(), ledger.notes, log)
        writing = asyncio.create_task(ledger.keep_writing())
        await source.refresh()
        await ledger.load_notes()
        await source.recall()
        await ledger.report(read_query({}), 0)
        writing.cancel()
        return source

    def spoil():
        path.unlink(missing_ok=True) if text is None else path.write_text(text)

    spoil()
    assert asyncio.run(start()).not_ready
    path.write_text("limits: {users: {zoë: {gpus: 0}}}", "utf-16")
    good = asyncio.run(start())
    spoil()
    for _ in range(2):
        source = asyncio.run(start())
        assert (source.policy, source.not_ready, source.loaded_at) == (good.policy, None, good.loaded_at)
        assert "the last good one stays in force" in source.problem


def check_outage(hub, break_it, mend_it):
    assert hub.spawn("before", ONE).ready
    assert wait_for(lambda: usage(hub))
    break_it()
    hub.stop("before")
    assert hub.spawn("during", TWO).ready
    assert "you already hold 2" in hub.spawn("during", ONE, "more").message
    hub.stop("during")
    spool = hub.folder / "gpuspawner-unsaved.json"
    wait_for(lambda: spool.exists() and spool.read_text().count('"stopped"') == 2)
    hub.kill()
    hub.start()
    assert hub.spawn("after", ONE).ready
    wait_for(
        lambda: any("ledger cannot be used" in p for p in hub.api("GET", "gpu/profiles").json()["problems"]),
    )
    assert hub.api("GET", "gpu/usage").status_code == 503
    hub.set_policy({"limits": {"default": {"gpu_hours": 1}}})
    assert hub.spawn("budgeted", ONE).code == "budgets_unreadable"
    mend_it()
    rows = wait_for(lambda: usage(hub, by="lease"))
    assert {row["user"]: row["reason"] for row in rows} == {
        "before": "stopped",
        "during": "stopped",
        "after": None,
    }
    assert len(rows) == 3 and not spool.exists()


def test_an_unreachable_database_blocks_nothing_and_is_filled_in_afterwards(start_hub, postgresql):
    hub = start_hub(POLICY, f"c.GPUSpawner.ledger_url = {postgresql.url!r}")
    check_outage(hub, postgresql.stop, postgresql.start)
    assert postgresql.url.split(":")[2].split("@")[0] not in hub.log()


def test_a_locked_database_blocks_nothing_and_is_filled_in_afterwards(start_hub):
    hub = start_hub(POLICY)
    with contextlib.closing(sqlite3.connect(hub.folder / "gpuspawner.sqlite", isolation_level=None)) as other:
        check_outage(hub, lambda: other.execute("BEGIN EXCLUSIVE"), lambda: other.execute("ROLLBACK"))


FORMULA = "=cmd|calc"


@pytest.fixture(scope="module")
def used_hub(start_module_hub):
    hub = start_module_hub(POLICY)
    hub.add_user("ada", ["vision"])
    for user, options, minutes in [("ada", TWO, 60), (FORMULA, {"profile": "h100-3g-40gb"}, 70)]:
        assert hub.spawn(user, options).ready
        backdate(hub, user, minutes)
    join(hub, "waiter", {"profile": "h100-3g-40gb"})
    return hub


def hours(rows, key="user"):
    return {row[key]: round(row["gpu_hours"], 1) for row in rows}


def test_reports_go_by_user_group_type_and_date(used_hub):
    assert hours(usage(used_hub)) == {"ada": 2.0, FORMULA: 0.5}
    assert hours(usage(used_hub, by="group"), "group") == {"vision": 2.0, None: 0.5}
    assert hours(usage(used_hub, by="Type", user="ada"), "gpu_type") == {"A100 40 GB": 2.0}
    assert usage(used_hub, until="2020-01-01") == usage(used_hub, since="2999-01-01") == []
    for query, words in [("by=colour", "cannot be by 'colour'"), ("since=03/04/26", "write a date such as")]:
        response = used_hub.api("GET", f"gpu/usage?{query}")
        assert response.status_code == 400 and words in response.json()["message"]


def test_demand_has_the_clusters_capacity_and_the_time_waited_across_a_restart(used_hub):
    def demand():
        rows = usage(used_hub, report="demand", by="type") or ()
        return {row["gpu_type"]: row for row in rows}

    wanted = "H100 slice 3g.40gb"
    before = wait_for(lambda: (rows := demand())[wanted]["waited_hours"] and rows)
    assert [name for name, row in before.items() if row["waited_hours"]] == [wanted]
    assert [row for row in before.values() if row["capacity_hours"] and not row["gpu_hours"]]
    assert wanted in cli(used_hub, used_hub.admin_token, "usage", "--demand").stdout

    store = ledger_of(used_hub)
    earlier = store.open_spells()
    used_hub.restart()
    wait_for(lambda: len(now := store.open_spells()) == len(earlier) and set(now).isdisjoint(earlier))
    assert demand()[wanted]["capacity_hours"] >= before[wanted]["capacity_hours"]


def test_a_notebooks_own_token_sees_its_user_and_nobody_else(used_hub):
    token = env_of(pod_of(used_hub, "ada")["spec"]["containers"][0])["JUPYTERHUB_API_TOKEN"]
    assert hours(json.loads(cli(used_hub, token, "usage", "--json").stdout)["rows"]) == {"ada": 2.0}
    assert "No GPU use was found" in cli(used_hub, token, "usage", "--user", FORMULA).stdout
    status = cli(used_hub, token, "status").stdout
    assert "You hold 2 of the 2 GPUs allowed." in status and "Requests in line: 1" in status
    assert FORMULA not in status and "waiter" not in status


def test_access_follows_the_tokens_scopes_and_not_the_admin_flag(used_hub):
    def admins_token(*scopes):
        return used_hub.token("admin", list(scopes))

    for route in ("gpu/usage", "gpu/queue"):
        assert used_hub.api("GET", route, "").status_code == 403
        assert used_hub.api("GET", route, admins_token("read:users:name")).status_code == 403
    assert usage(used_hub, admins_token("read:users:activity!user")) == []
    leader = admins_token("read:users:activity!group=vision")
    assert hours(usage(used_hub, leader)) == {"ada": 2.0}
    assert [row["user"] for row in queue(used_hub, leader)["running"]] == ["ada"]
    assert used_hub.api("POST", "gpu/duties").status_code == 403
    assert used_hub.api("DELETE", "gpu/queue?user=waiter", used_hub.token("ada")).status_code == 403


def test_the_commands_print_tables_and_spreadsheet_safe_csv(used_hub):
    token = used_hub.admin_token
    rows = list(
        csv.reader(cli(used_hub, token, "usage", "--csv", "--by", "user", "--by", "type").stdout.splitlines())
    )
    assert [row[:2] for row in rows] == [
        ["user", "gpu_type"],
        ["ada", "A100 40 GB"],
        [f"'{FORMULA}", "H100 slice 3g.40gb"],
    ]
    assert "Total: 2.5" in cli(used_hub, token, "usage").stdout
    assert "is in use." in cli(used_hub, token, "status").stdout
    refused = cli(used_hub, "", "status")
    assert refused.returncode == 1 and "JUPYTERHUB_API_TOKEN" in refused.stderr


def test_used_hours_go_to_their_own_day_and_are_cut_with_the_period(url):
    store, noon = Store(url, "by-day"), 20_000.5 * DAY  # on 2024-10-04
    lease = Record("by-day", "ada", None, "", None, "p", "A100", "A100", 2, 2, "n", "ns/p", noon, noon)
    busy = extended(None, lease.id, noon, noon + 18 * HOUR, 0.5, False)
    spare = extended(None, lease.id, noon + 40 * HOUR, noon + 44 * HOUR, 0, True)
    for _ in range(2):
        store.save([*busy, lease, *spare])

    def report(**arguments):
        rows = presented(store.report(read_query(arguments), noon + 48 * HOUR)).rows
        return [(row.get("day"), *(row[key] for key in HOURS), row.get("leases")) for row in rows]

    assert report() == [(None, 96, 44, 18, 8, 1)] and report(by="lease") == [(None, 96, 44, 18, 8, None)]
    assert report(by="day,user") == [
        ("2024-10-04", 24, 24, 12, 0, 1),
        ("2024-10-05", 48, 12, 6, 0, 1),
        ("2024-10-06", 24, 8, 0, 8, 1),
    ]
    assert report(by="day", since="2024-10-05T03:00Z", until="2024-10-05") == [("2024-10-05", 42, 6, 3, 0, 1)]


def test_borrowed_hours_follow_the_marks_and_a_lease_is_taken_back_on_one_day(url):
    store, noon = Store(url, "lending"), 20_000.5 * DAY
    kept = Record("kept", "ada", None, "", None, "p", "A100", "A100", 2, 2, "n", "ns/p", noon, noon)
    lent = replace(kept, id="lent", end=noon + 20 * HOUR, reason="preempted")
    job = replace(kept, id="job", user="bob", cards=1)
    drained = replace(kept, id="drained", user="eve", end=noon + HOUR, reason="maintenance")
    # The third is the second again, as a hub writes it after a restart.
    changes = [(2, None), (10, "reservation"), (11, "reservation")]
    marks = [Mark.of("lent", noon + hours * HOUR, kind) for hours, kind in changes]
    store.save(
        [kept, lent, job, drained, Mark.of("lent", 0, "lent"), Mark.of("job", 0, "preemptible"), *marks]
    )

    def report(**arguments):
        query = read_query(arguments)
        found = store.report(query, noon + 24 * HOUR)
        assert all(tuple(row) == found.columns for row in found.rows)
        return [tuple(row[key] for key in (found.columns[0], *LENDING)) for row in presented(found).rows]

    assert report() == [("ada", 24, 0, 1), ("bob", 24, 24, 0), ("eve", 0, 0, 1)]
    assert report(by="group") == [(None, 48, 24, 2)]
    assert report(by="lease", user="ada") == [("ada", 24, 0, 1), ("ada", 0, 0, 0)]
    assert report(by="day", user="ada") == [("2024-10-04", 8, 0, 0), ("2024-10-05", 16, 0, 1)]
    assert report(user="ada", since="2024-10-04T13:00Z", until="2024-10-04T23:00Z") == [("ada", 4, 0, 0)]


def test_a_months_bill_outlasts_renames_deletions_a_new_price_and_the_end_of_summer_time(start_hub, url):
    hub = start_hub(POLICY | BILLING, f"c.GPUSpawner.ledger_url = {url!r}")

    def account_of(user, group):
        """From a real lease, which falls outside the month."""
        hub.add_user(user, [group])
        assert hub.spawn(user, ONE).ready
        account = pod_of(hub, user)["metadata"]["annotations"]["gpuspawner/account"]
        hub.stop(user)
        return account

    ada, cy, bob = account_of("ada", "nlp"), account_of("cy", "vision"), account_of("bob", "nlp")
    assert hub.api("PATCH", "users/ada", json={"name": "lovelace"}).ok
    assert hub.api("POST", "groups/nlp/users", json={"users": ["cy"]}).ok
    assert hub.api("DELETE", "users/bob").ok
    new_bob, store = account_of("bob", "nlp"), ledger_of(hub, url)  # SQLite gives him the same id
    store.save(
        [
            past_prices("09-01T00:00+02:00", A100=1.2, T4=0.3),
            past_prices("10-15T12:00+02:00", A100=1.5, T4=0.3),
            # 2 cards for the 4 hours after midnight, at 1.20, make 9.60.
            past_lease("ada", ada, "nlp", "A100", 2, "09-30T22:00+02:00", "10-01T04:00+02:00"),
            # 2 hours at 1.20 and 3 at 1.50 make 6.90.
            past_lease("lovelace", ada, "nlp", "A100", 1, "10-15T10:00+02:00", "10-15T15:00+02:00"),
            # From noon to noon is 25 hours, which at 1.50 make 37.50.
            past_lease("bob", bob, "nlp", "A100", 1, "10-25T12:00+02:00", "10-26T12:00+01:00"),
            # A quarter of a card for the 4 hours before midnight, at 0.30, makes 0.30.
            past_lease("bob", new_bob, "nlp", "T4", 0.25, "10-31T20:00+01:00", "11-01T08:00+01:00"),
            # 4 cards for 10 hours, at 1.20, make 48.
            past_lease("cy", cy, "vision", "A100", 4, "10-10T00:00+02:00", "10-10T10:00+02:00"),
        ]
    )
    hub.set_policy(POLICY | BILLING | {"prices": {"A100": 100}})
    leader = hub.token("admin", ["read:users:activity!group=nlp"])

    def bill(token, *columns, **query):
        return [[row[name] for name in columns] for row in usage(hub, token, month="2025-10", **query)]

    for _ in ("from the leases", "from the totals"):
        columns = "user", "deleted", "gpu_hours", "cost"
        expected = [["bob", True, 25, 37.5], ["lovelace", False, 13, 16.5], ["bob", False, 1, 0.3]]
        assert bill(leader, *columns) == bill(None, *columns, group="nlp") == expected
        assert bill(None, "group", "cost", by="group") == [["vision", 48], ["nlp", 54.3]]
        assert bill(leader, "group", "cost", by="group") == [["nlp", 54.3]]
        assert bill(leader, "cost", group="vision") == bill(leader, "cost", user="cy") == []
        assert (bill(None, "cost", user="bob"), bill(None, "cost", user=bob)) == ([[0.3]], [[37.5]])
        while store.sum_more(ZoneInfo("Europe/Berlin"), at("12-01T00:00+01:00")):
            pass
    printed = cli(hub, leader, "usage", "--month", "2025-10").stdout
    assert "bob (deleted)" in printed and "Total: 39.00 GPU-hours\nCost: 54.30 EUR" in printed
    months = cli(hub, leader, "usage", "--by", "month", "--until", "2025-11-30", "--csv").stdout
    assert [(row["month"], row["cost"]) for row in csv.DictReader(months.splitlines())] == [
        ("2025-09", "4.8"),
        ("2025-10", "54.3"),
        ("2025-11", "0.6"),
    ]

    assert hub.spawn("lovelace", TWO).ready
    live = wait_for(lambda: [row for row in usage(hub, by="lease") if not row["end"] and row["cost"] > 0.01])
    assert live[0]["cost"] <= (live[0]["gpu_hours"] + 0.0001) * 100
    assert [row["leases"] for row in usage(hub, user="lovelace")] == [4]

"""Reports agree with a count of every half hour, whether or not the ledger has its totals yet."""

import asyncio
import json
import logging
import random
from collections import Counter, defaultdict
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from gpuspawner.ledger import reporting
from gpuspawner.ledger.store import Store
from gpuspawner.ledger.writer import Ledger
from gpuspawner.model.annotations import Account
from gpuspawner.model.reasons import Refused
from gpuspawner.model.times import DAY, HOUR
from gpuspawner.model.usage.marks import Mark
from gpuspawner.model.usage.prices import PriceList
from gpuspawner.model.usage.queries import Scope, read_query
from gpuspawner.model.usage.records import Record
from gpuspawner.model.usage.reports import TooLong, as_csv, as_json, file_name
from gpuspawner.model.usage.spells import Spell
from gpuspawner.model.usage.stretches import extended

from .builders import BORN

STEP = HOUR / 2
BEGAN = datetime(2025, 9, 20, tzinfo=UTC).timestamp()
NOW, RAISED = BEGAN + 200 * DAY, BEGAN + 33.25 * DAY
PRICES = [
    PriceList("first", BEGAN + 20 * DAY, "EUR", {"A100": 1.2}, BEGAN + 11 * DAY),
    PriceList("second", RAISED, "EUR", {"A100": 2, "T4": 0.5}, 0),
]
ACCOUNTS = {name: Account(number, BORN) for number, name in enumerate(["ada", "bob", "cy"])}
# The clocks change at midnight in Santiago, and by half an hour on Lord Howe Island.
ZONES = ["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"]
QUERIES = [
    {"by": "user"},
    {"by": "month,group"},
    {"by": "week,type", "since": "2025-10-01", "until": "2026-01-02"},
    {"by": "day,user", "month": "2025-10"},
    {"by": "week,month", "group": "nlp"},
    {"by": "type", "user": "ada", "since": "2025-10-23T03:30", "until": "2026-04-05"},
]


def lease(name, start, end, user="ada", group="nlp", gpu="A100", cards=1):
    account = str(ACCOUNTS[user])
    return Record(name, user, account, "", group, "p", gpu, gpu, 1, cards, "n", "ns/p", start, start, end)


def some_leases(chance, count):
    for number in range(count):
        start = BEGAN + chance.randrange(int(199 * DAY / STEP)) * STEP
        end = start + chance.choice([1, 7, 48, 100, 600]) * STEP
        who = chance.choice(list(ACCOUNTS)), chance.choice(["nlp", "vision", None])
        yield lease(str(number), start, end if end < NOW else None, *who, chance.choice(["A100", "T4"]), 0.25)


def entries_of(leases, zone):
    """Each is half used throughout, and borrowed after its first hour."""
    for one in leases:
        yield from (one, Mark.of(one.id, one.start + HOUR, "lent"))
        yield from extended(None, one.id, one.start, one.end or NOW, 0.5, False, zone)


def counted(leases, asked, zone, is_visible=lambda one: True):
    """Goes through each lease by the half hour, and reads the wall clock each time."""
    sums, ids = defaultdict(Counter), defaultdict(set)
    for one in filter(is_visible, leases):
        for moment in range(int(one.start), int(one.end or NOW), int(STEP)):
            clock = datetime.fromtimestamp(moment, zone)
            text, monday = clock.isoformat(), clock.date() - timedelta(clock.weekday())
            keys = {"day": text[:10], "week": str(monday), "month": text[:7], "type": one.gpu_type}
            keys |= {"user": one.user, "group": one.group}
            is_asked = all(asked.get(key, keys[key]) == keys[key] for key in ("month", "user", "group"))
            if is_asked and text >= asked.get("since", "") and text[:10] <= asked.get("until", "9"):
                prices = PRICES[moment >= RAISED].prices if moment >= PRICES[0].first_at else {}
                key, hours = tuple(keys[name] for name in asked["by"].split(",")), one.cards / 2
                sums[key].update(
                    held=hours,
                    borrowed=hours * (moment >= one.start + HOUR),
                    cost=hours * prices.get(one.gpu_type, 0),
                )
                ids[key].add(one.id)
    return {
        key: pytest.approx((its["held"], its["held"] / 2, its["borrowed"], its["cost"], len(ids[key])))
        for key, its in sums.items()
    }


def reported(store, asked, zone, **more):
    query = replace(read_query(asked, zone), **more)
    names = "gpu_hours", "used_hours", "borrowed_hours", "cost", "leases"
    return {
        tuple(map(row.get, query.by)): tuple(map(row.get, names)) for row in store.report(query, NOW).rows
    }


def sum_all(store, zone):
    steps = 0
    while store.sum_more(zone, NOW):
        steps += 1
    return steps


@pytest.fixture
def store(tmp_path):
    return Store(f"sqlite:///{tmp_path}/ledger", "hub")


@pytest.mark.parametrize("name", ZONES)
def test_every_report_is_right_before_the_totals_with_them_and_after_late_news(store, name):
    zone, chance = ZoneInfo(name), random.Random(name)
    leases = [*some_leases(chance, 25), lease("open", NOW - 9 * DAY, None)]

    def check(zone=zone):
        for asked, rows in zip(QUERIES, expected, strict=True):
            assert rows and reported(store, asked, zone) == rows, asked

    store.save([*PRICES, *entries_of(leases, zone)])
    expected = [counted(leases, asked, zone) for asked in QUERIES]
    check()
    assert sum_all(store, UTC)  # totals of another zone's days must not be used
    check()
    assert sum_all(store, zone)
    check()

    late = lease("late", BEGAN + 35 * DAY, BEGAN + 38 * DAY, "bob")
    leases[-1:] = [replace(leases[-1], end=NOW - 8 * DAY), late]
    store.save([leases[-2]])
    store.save(list(entries_of([late], zone)))
    expected = [counted(leases, asked, zone) for asked in QUERIES]
    check()
    assert sum_all(store, zone)
    check()

    scope = Scope(frozenset({"nlp"}), (ACCOUNTS["cy"],))
    for asked in QUERIES[:2]:
        visible = counted(leases, asked, zone, lambda one: one.group == "nlp" or one.user == "cy")
        assert reported(store, asked, zone, scope=scope) == visible


def test_late_marks_readings_and_first_prices_reach_days_that_were_summed_but_a_heartbeat_costs_nothing(
    store,
):
    store.save([running := lease("a", NOW - 5 * DAY, None)])
    for entry, column, expected in [
        (Mark.of("a", 0, "lent"), "borrowed_hours", 120),
        (extended(None, "a", running.start, running.start + HOUR, 1, False)[0], "used_hours", 1),
        (PriceList("p", NOW, None, {"A100": 2}, NOW - 3 * DAY), "cost", 144),
    ]:
        sum_all(store, UTC)
        store.save([entry])
        assert store.report(read_query({}), NOW).rows[0][column] == pytest.approx(expected)
    sum_all(store, UTC)
    unsummed_day = extended(None, "a", NOW - DAY, NOW, 1, False)
    store.save([replace(running, seen=NOW), Mark.of("a", 0, "lent"), *unsummed_day])
    assert not sum_all(store, UTC)


def test_leases_that_start_in_one_second_are_listed_by_their_ends_and_then_by_run(store):
    ends = {"d": BEGAN, "c": BEGAN, "b": BEGAN + 1, "a": None}
    runs = {"d": 2, "c": 3, "b": 1, "a": 1}
    store.save([replace(lease(i, BEGAN, ends[i]), pod=f"ns/gpujob-abcdef-run{runs[i]}-xxxxx") for i in ends])
    rows = store.report(read_query({"by": "lease"}, UTC), NOW).rows
    assert [(row["job"][-1], row["end"]) for row in rows] == [(str(runs[i]), ends[i]) for i in ends]


def test_amounts_in_two_currencies_are_never_added_up(store):
    changes = [(0, None), (1, "DEM"), (2, "EUR")]
    lists = [PriceList(str(n), BEGAN + n * DAY, currency, {"A100": 1}, BEGAN) for n, currency in changes]
    store.save([*lists, lease("a", BEGAN, BEGAN + 3 * DAY)])

    def bill(**asked):
        answer = json.loads(as_json(store.report(query := read_query(asked), NOW), query))
        return [(row["cost"], row["currency"]) for row in answer["rows"]], answer["cost"]

    assert bill() == ([(48, "DEM"), (24, "EUR")], None)
    assert bill(until="2025-09-21") == ([(48, "DEM")], 48)


@pytest.mark.parametrize("has_totals", [False, True])
def test_shares_lending_and_waiting_are_set_against_the_capacity_that_was_recorded(store, has_totals):
    monday = datetime(2025, 10, 6, tzinfo=UTC).timestamp()
    waiter = {"group": "course", "user": "cy", "account": str(ACCOUNTS["cy"]), "profile": "p"}
    store.save(
        [
            lease("a", monday - 7 * DAY, monday + 7 * DAY, cards=2),
            Spell("four", "capacity", "A100", 4, monday, NOW),
            Spell("spare", "capacity", "T4", 4, monday, NOW),
            Spell("lent", "lent", "A100", 2, monday, NOW, monday + 10 * HOUR, "vision"),
            Spell("wait", "wait", "A100", 4, monday - HOUR, NOW, monday + 2 * HOUR, **waiter),
        ]
    )
    assert not has_totals or sum_all(store, UTC)

    def rows(*columns, **asked):
        query = read_query({"since": "2025-09-29", "until": "2025-10-12", **asked})
        return [tuple(map(row.get, (*query.by, *columns))) for row in store.report(query, NOW).rows]

    assert rows("capacity_share", "lent_hours", by="group") == [("nlp", 0.25, 0), ("vision", 0, 20)]
    assert rows("capacity_share", by="user,type") == [("ada", "A100", 0.5)]
    assert rows("capacity_hours", "gpu_hours", "waited_hours", "waited_gpu_hours", report="demand") == [
        ("2025-09-29", "A100", 0, 336, 1, 4),
        ("2025-10-06", "A100", 672, 336, 2, 8),
        ("2025-10-06", "T4", 672, 0, 0, 0),
    ]


@pytest.mark.parametrize("by", ["lease", "day"])
def test_a_report_with_too_many_rows_is_refused_and_not_cut_short(store, monkeypatch, by):
    monkeypatch.setattr(reporting, "MAX_ROWS", 2)
    store.save([lease(str(n), BEGAN + n * DAY, BEGAN + n * DAY + HOUR) for n in range(3)])
    assert len(store.report(read_query({"by": by, "until": "2025-09-21"}), NOW).rows) == 2
    with pytest.raises(TooLong):
        store.report(read_query({"by": by}), NOW)


def test_a_csv_and_its_file_name_the_period(store):
    store.save([lease("a", BEGAN, NOW)])
    month = read_query({"month": "2025-10", "by": "type", "group": 'n"lp'}, ZoneInfo("Europe/Berlin"))
    assert file_name(month) == "gpu-usage-2025-10-n-lp-by-type.csv"
    header, row = as_csv(store.report(month := replace(month, only={}), NOW), month).splitlines()
    assert header.endswith(",period,timezone") and row.endswith(",2025-10-01 to 2025-10-31,Europe/Berlin")
    assert row.startswith("A100,745.0,")
    assert file_name(read_query({"since": "2025-10-02"})) == "gpu-usage-since-2025-10-02-by-user.csv"


@pytest.mark.parametrize(
    ("asked", "code"),
    [
        ({"month": "2026-13"}, "bad_field"),
        ({"month": "2026-12-01"}, "bad_field"),
        ({"month": "2026-12", "until": "2026-12-05"}, "month_and_range"),
        ({"report": "demand", "by": "user"}, "bad_demand_key"),
        ({"report": "bill"}, "bad_field"),
    ],
)
def test_a_query_that_could_be_read_two_ways_is_refused(asked, code):
    with pytest.raises(Refused, match=code):
        read_query(asked)


def test_a_price_from_an_outage_keeps_its_time_though_the_next_hub_states_it_first(store, tmp_path):
    store.save([PriceList("old", BEGAN, None, {"A100": 1}, BEGAN), lease("a", BEGAN, BEGAN + 3 * HOUR)])
    raised = PriceList("raised", BEGAN + HOUR, None, {"A100": 10}, BEGAN)
    (spool := tmp_path / "spool").write_text(json.dumps([asdict(raised)]))

    async def restart():
        ledger = Ledger(store, spool, logging.getLogger())
        writing = asyncio.create_task(ledger.keep_writing())
        ledger.put(replace(raised, id="restated", at=NOW))
        await ledger.holders()  # by when that is written
        assert await ledger.leftovers() == [raised]
        report = await ledger.report(read_query({}), NOW)
        writing.cancel()
        return report.rows[0]["cost"]

    assert asyncio.run(restart()) == pytest.approx(1 + 2 * 10)


def test_what_is_lent_of_a_model_with_several_types_is_no_type_in_demand(store):
    store.save(
        [
            Spell("four", "capacity", "A100 40 GB", 4, BEGAN, NOW),
            Spell("lent", "lent", "A100", 2, BEGAN, NOW, group="vision"),
        ]
    )
    rows = store.report(read_query({"report": "demand", "by": "type"}), NOW).rows
    assert [row["gpu_type"] for row in rows] == ["A100 40 GB"]

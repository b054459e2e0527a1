"""Budgets, deadlines, rank, holds and estimates, on an injected clock."""

from dataclasses import replace
from fractions import Fraction
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuspawner.model.annotations import Lease
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.devices.gpu_types import GpuType
from gpuspawner.model.times import DAY, HOUR, parse_duration
from gpuspawner.model.usage.queries import read_query
from gpuspawner.model.usage.records import Record, Usage, recent_use
from gpuspawner.sandbox.nodes import T4, gpu_node
from gpuspawner.scheduler.admission.budgets import charged_to, measure
from gpuspawner.scheduler.allocations import Allocation
from gpuspawner.scheduler.deadlines import deadline_for
from gpuspawner.scheduler.queue.backfill import next_hold, time_to_drain
from gpuspawner.scheduler.queue.cycle import least_lease, serve
from gpuspawner.scheduler.queue.entries import Waiter, rank
from gpuspawner.scheduler.queue.estimates import SimulatedLease, SimulatedNode, estimate
from gpuspawner.scheduler.snapshot import Snapshot

from .builders import GPU, person, pod, policy, request

NOW = 100 * DAY


def lease(start, end=None, cards=1.0):
    return Record("id", "ada", None, "", None, "p", "A100", "A100", 1, cards, "n", "ns/p", start, start, end)


leases = st.lists(
    st.builds(
        lambda ago, length, cards: lease(NOW - ago * HOUR, min(NOW, NOW + (length - ago) * HOUR), cards),
        st.integers(1, 300),
        st.integers(1, 50),
        st.sampled_from([0.25, 1, 4]),
    ),
    min_size=1,
    max_size=5,
)


@given(leases, st.integers(1, 40))
def test_a_spent_budget_recovers_when_it_says_and_no_sooner(records, hours):
    budget = measure(records, hours, policy(), NOW)
    in_window = sum(r.cards * max(0, r.end - max(r.start, NOW - 7 * DAY)) for r in records)
    assert budget.used == pytest.approx(in_window / HOUR)
    if not budget.left:
        assert measure(records, hours, policy(), NOW + budget.recovers_in).left > 0
        assert (
            budget.recovers_in < 1 or not measure(records, hours, policy(), NOW + budget.recovers_in - 1).left
        )


def test_only_the_part_of_a_lease_inside_the_window_counts():
    assert measure([lease(NOW - 8 * DAY, cards=2)], 1000, policy(), NOW).used == 2 * 7 * 24


def test_use_counts_half_after_a_half_life():
    records = [lease(NOW - HOUR, NOW)]
    assert recent_use(records, 7 * DAY, NOW) == pytest.approx(1, rel=0.01)
    assert recent_use(records, 7 * DAY, NOW + 7 * DAY) == pytest.approx(0.5, rel=0.01)


@pytest.mark.parametrize(("age", "stops_in"), [(40, None), (45, 15), (600, 15)])
def test_a_time_limit_always_gives_its_notice(age, stops_in):
    limited = policy(profiles=[{"slug": "p", "gpu": {}, "max_run_time": "1h"}])
    record = lease(NOW - age * 60)
    first = deadline_for(record, [], None, limited, NOW)
    assert (first and (first.at - NOW) / 60) == stops_in
    assert deadline_for(record, [], first, limited, NOW + 60) == first
    assert deadline_for(record, [], first, policy(), NOW + 60) is None


def test_waiting_outweighs_both_use_and_priority_in_the_end():
    queue = policy(queue={"priorities": {"staff": 1}, "aging": "1h"}).queue
    heavy = Waiter("a", request(replace(person(), recent_use=10**6)), None, 0)

    def staff(arrived):
        return Waiter("b", request(person("bob", ["staff"])), None, arrived)

    assert rank(staff(1.9 * HOUR), queue) < rank(heavy, queue) < rank(staff(2 * HOUR), queue)


def test_a_hold_moves_then_lapses_then_comes_back_for_longer():
    queue, hold, story, time = policy(queue={"hold": "4h"}).queue, None, [], 0
    for _ in range(4):
        hold = next_hold(hold, [(("a", "gpu"), 1), (("b", "gpu"), 2)], queue, time)
        story.append((hold.placement and hold.placement[0], (hold.until - time) / HOUR))
        time = hold.until
    assert story == [("a", 4), ("b", 4), (None, 1), ("a", 8)]


def test_a_node_drains_sooner_with_new_leases_or_a_near_time_limit_than_with_one_old_lease_or_a_tenant():
    new = time_to_drain(3, [one_gpu(NOW - HOUR, None)] * 3 + [one_gpu(0, None)], NOW)
    limited = time_to_drain(1, [one_gpu(NOW - DAY / 2, NOW + 60)], NOW)
    old, tenant = time_to_drain(1, [one_gpu(NOW - DAY / 2, None)], NOW), time_to_drain(1, [], NOW)
    assert limited < new < old < tenant


def test_an_estimate_never_passes_a_time_limit():
    ((low, high),) = estimate(
        [SimulatedNode(0, (SimulatedLease(1, 0, HOUR),))], [SimulatedLease(1)], [HOUR] * 20
    )
    assert low < high == HOUR


def test_most_real_waits_fall_inside_the_estimate():
    random, inside = Random(1), 0
    for _ in range(200):
        history = [random.expovariate(1) for _ in range(200)]
        leases = tuple(SimulatedLease(1, age=random.random()) for _ in range(4))
        ends = [random.expovariate(1) for _ in leases]  # these have no memory of their age
        for _ in range(3):
            wait = min(ends)
            ends[ends.index(wait)] += random.expovariate(1)
        low, high = estimate([SimulatedNode(0, leases)], [SimulatedLease(1)] * 3, history)[2]
        inside += low <= wait <= high
    assert 0.8 < inside / 200 < 0.97  # the range allows for bursts, which these do not have


@pytest.mark.parametrize("history", [[], [HOUR] * 20])
def test_time_limits_give_a_figure_however_long_the_line(history):
    lease = SimulatedLease(1, 0, HOUR)
    assert estimate([SimulatedNode(0, (lease,))], [lease] * 150, history)[-1] == (0, 150 * HOUR)


@pytest.mark.parametrize("history", [[], [8 * HOUR] * 20])
def test_every_node_counts_for_a_long_line(history):
    nodes = [SimulatedNode(0, (SimulatedLease(1, 0, HOUR),))] * 60
    found = estimate(nodes, [SimulatedLease(1, 0, 2 * HOUR)] * 61, history)
    assert [high for _, high in found] == [HOUR] * 60 + [3 * HOUR]


def test_gpus_of_other_tenants_give_no_estimate():
    assert estimate([SimulatedNode(0, (SimulatedLease(1),))], [SimulatedLease(2)], [1.0] * 20) == [None]


@pytest.mark.parametrize("text", ["90m", "1h30m", "1.5 Hours", "5400s"])
def test_durations_read_in_any_spelling(text):
    assert parse_duration(text) == 5400


@pytest.mark.parametrize("text", [90, "90", "0s", "1 month", "-1h", ""])
def test_a_duration_needs_a_unit_that_is_clear(text):
    with pytest.raises(ValueError, match="with its unit"):
        parse_duration(text)


def test_a_date_range_takes_in_the_whole_of_its_last_day():
    query = read_query({"since": "2026-03-31", "until": "2026-03-31"})
    assert query.until - query.since == DAY


def one_gpu(began, ends):
    return Allocation(Lease("", person().owner, Fraction(1), GpuType(GPU)), "n", {GPU: 1}, began, ends)


def one_pass(nodes, requests, **content):
    now = Snapshot(policy(**content), Inventory.of(nodes))
    waiters = [Waiter(str(n), asked, least_lease(asked, now), n) for n, asked in enumerate(requests)]
    outcome = serve(waiters, {}, now)
    return {waiter.id: assignment.node for waiter, assignment in outcome.grants}, outcome.statuses


def needing(user, memory, count=1):
    return request(person(user), count, {"containers": [{"resources": {"requests": {"memory": memory}}}]})


def test_a_node_that_could_never_take_a_request_is_not_held_for_it():
    nodes = [gpu_node("big", memory="512Gi"), gpu_node("small", memory="128Gi"), pod("p", "big", {GPU: 1})]
    granted, statuses = one_pass(
        nodes, [needing("a", "300Gi", 4), needing("b", "1Gi")], limits={"default": {"gpus": 4}}
    )
    assert (statuses["0"].hold.placement[0], granted) == ("big", {"1": "small"})


def test_a_hold_keeps_memory_as_well_as_gpus():
    nodes = [gpu_node("n", memory="512Gi"), pod("p", "n", {GPU: 1, "memory": "120Gi"})]
    assert one_pass(nodes, [needing("a", "450Gi"), needing("b", "120Gi")])[0] == {}


def test_waiting_for_a_groups_total_of_one_model_does_not_block_another_model():
    members = [person(name, ["team"]) for name in "abc"]
    requests = [request(who, model=model) for who, model in zip(members, ["A100", "A100", "T4"], strict=True)]
    limits = {"groups": {"team": {"total_gpus": 2, "total_gpus_by_model": {"A100": 1}}}}
    assert one_pass([gpu_node("a100"), gpu_node("t4", T4)], requests, limits=limits)[0] == {
        "0": "a100",
        "2": "t4",
    }


def test_waiters_share_one_sum_of_their_groups_use_until_a_lease_the_policy_or_the_time_changes(monkeypatch):
    usage, sums, member = Usage(), [], replace(person(), groups=frozenset({"lab"}))
    of_group = usage.charged_to
    monkeypatch.setattr(usage, "charged_to", lambda group: sums.append(group) or of_group(group))

    def is_spent(now=NOW, hours=2, **budgets):
        rules = policy(limits={"groups": {"lab": {"total_gpu_hours": hours}}}, budgets=budgets)
        return bool(charged_to("lab", member, rules, usage, now).out_of_budget)

    usage.put(running := replace(lease(NOW - HOUR), group="lab"))
    assert not any(is_spent(NOW + waiter / 1000) for waiter in range(200)) and len(sums) == 1
    assert is_spent(hours=1) and is_spent(weights={"A100": 2}) and not is_spent(hours=1, window="30m")
    assert is_spent(NOW + HOUR) and not is_spent()
    usage.put(replace(running, cards=2))
    assert is_spent()

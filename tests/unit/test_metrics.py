"""The metrics' bounds and corner cases, on the real allocator with no hub."""

import time
from dataclasses import replace

import pytest
from kubespawner import KubeSpawner

from benchmarks.scrape import add_leases, offline_hub
from gpuspawner.controller.metrics import MOST_NAMES, OTHER
from gpuspawner.hub.pods.configured import configured_slugs
from gpuspawner.model.calendar.records import Booking, Grant
from gpuspawner.model.cluster.karpenter import POOL_LABEL
from gpuspawner.model.reasons import Reason
from gpuspawner.sandbox.nodes import A100, T4, Card, gpu_node, node

from .builders import person, policy, request

ONE_PROFILE = policy(profiles=[{"slug": "p", "gpu": {}}])


def samples(hub, name, **labels):
    found = (sample for family in hub.metrics.collect() for sample in family.samples)
    return [s for s in found if s.name == f"gpuspawner_{name}" and labels.items() <= s.labels.items()]


def total(hub, name, **labels):
    return sum(sample.value for sample in samples(hub, name, **labels))


def test_a_cluster_of_oddities_has_a_bounded_number_of_series_and_true_totals():
    many = range(2 * MOST_NAMES)
    cards = [Card(f"Odd-{number}", 8192, "ampere", (8, 0)) for number in many]
    nodes = [gpu_node(card.product.lower(), card, 1, labels={POOL_LABEL: "p"}) for card in cards]
    nodes += [node(f"bare-{number}", labels={"nvidia.com/gpu.present": "true"}) for number in many]
    hub = offline_hub(nodes, policy())
    add_leases(hub.view.inventory, 50)

    assert len(samples(hub, "node_fault")) == len(samples(hub, "node_empty")) == MOST_NAMES
    assert len(samples(hub, "gpu_units", state="free")) == MOST_NAMES + 1
    assert len(samples(hub, "queue_length")) == MOST_NAMES + 1
    assert total(hub, "gpu_nodes", state="no_plugin") == total(hub, "gpu_units") == len(many)
    assert total(hub, "leases") == total(hub, "gpu_units", state="held") == 50


def test_a_grant_is_reserved_until_it_is_given_back_and_a_second_try_is_no_second_wait():
    hub = offline_hub([gpu_node("a", A100, 2)], ONE_PROFILE)
    allocator, arrived = hub.allocator, time.time() - 1000
    first = allocator.join(request(), lambda: None, arrived)
    assert total(hub, "gpu_units", state="reserved") == 1

    allocator.release(first.outcome)
    assert total(hub, "gpu_units", state="free") == 2
    second = allocator.join(request(), lambda: None, arrived, front=True, setback=Reason("gpu_taken"))

    assert second.outcome.assignment.node == "a"
    assert [total(hub, "wait_seconds_bucket", profile="p", le=le) for le in ("900.0", "+Inf")] == [0, 1]


def test_a_assumption_that_has_lapsed_is_free_again():
    hub = offline_hub([gpu_node("a", A100, 1)], ONE_PROFILE)
    hub.allocator.join(request(), lambda: None, time.time()).outcome.lapses_at = time.time() - 1
    assert total(hub, "gpu_units", state="free") == 1


def test_a_profile_that_the_policy_does_not_name_is_not_named():
    hub = offline_hub([gpu_node("a", A100, 1)], policy(profiles=[{"slug": "q", "gpu": {}}]))
    for name in ("ada", "bob"):
        hub.allocator.join(request(person(name)), lambda: None, time.time())

    for name in ("queue_length", "wait_seconds_count"):
        assert {s.labels["profile"]: s.value for s in samples(hub, name)} == {"q": 0, OTHER: 1}


def test_a_job_is_in_the_queue_but_its_wait_is_not_the_longest():
    hub, now = offline_hub([gpu_node("a", A100, 1)], ONE_PROFILE), time.time()
    hub.allocator.join(request(), lambda: None, now)
    hub.allocator.join(request(person("bob")), lambda: None, now - 100)
    hub.allocator.join(replace(request(person("eve")), job="j"), lambda: None, now - 10_000)

    assert total(hub, "queue_length") == 2
    assert 100 <= total(hub, "queue_longest_wait_seconds") < 10_000


def by(hub, name, label):
    found = {sample.labels[label] for sample in samples(hub, name) if sample.value}
    return {value: total(hub, name, **{label: value}) for value in found}


def test_what_is_kept_for_a_reservation_or_for_maintenance_is_not_free():
    nodes = [*(gpu_node(name, T4, 4) for name in "abc"), gpu_node("d", A100, 4)]
    hub, now = offline_hub(nodes, policy(profiles=[{"slug": "p", "gpu": {"model": "A100"}}])), time.time()
    reserved = Booking(id="r", name="adas", start=now, end=now + 3600, users=("ada",), profile="p", count=3)
    starts = {"a": now, "b": now + 7200, "c": now + 10**6}
    repairs = [Booking(id=name, node=name, start=at, end=at + 3600) for name, at in starts.items()]
    grants = [Grant(user="bob", gpus=8, until=now + 3600), Grant(user="eve", gpus=8, until=now - 1)]
    hub.allocator.book([reserved, *repairs], grants)
    hub.allocator.join(request(model="A100"), lambda: None, now)

    assert by(hub, "gpu_units", "state") == {"reserved": 4 + 4 + 3, "free": 5}
    assert by(hub, "maintenance_nodes", "state") == {"down": 1, "draining": 1, "planned": 1}
    assert [total(hub, name, profile="p") for name in ("reserved_units", "reserved_claimed_units")] == [3, 1]
    assert total(hub, "grants") == 1
    assert "ada" not in str([sample.labels for f in hub.metrics.collect() for sample in f.samples])


def test_a_guarantee_is_missing_later_for_maintenance_and_now_when_a_node_is_lost():
    limits = {"groups": {"vision": {"gpus": 4, "guaranteed": {"A100": 6}}}}
    hub, now = offline_hub([gpu_node(name, A100, 4) for name in "ab"], policy(limits=limits)), time.time()
    hub.allocator.join(request(person(groups=["vision"]), 2), lambda: None, now)
    assert [
        total(hub, f"guaranteed_{part}cards", group="vision", model="A100")
        for part in ("", "used_", "missing_")
    ] == [6, 2, 0]
    assert hub.problems.shortfalls() == []

    hub.allocator.book([Booking(id="m", node="b", start=now + 10**6, end=now + 2 * 10**6)], [])
    assert "with b in maintenance" in hub.problems.shortfalls()[0]
    assert by(hub, "guaranteed_missing_cards", "when") == {"later": 2}

    hub.view.inventory.set_node(("", "b"), None)
    assert "the working nodes are 2 short" in hub.problems.shortfalls()[0]
    assert by(hub, "guaranteed_missing_cards", "when") == {"now": 2}

    hub.view.inventory.knows_nodes = False
    assert samples(hub, "guaranteed_missing_cards") == hub.problems.shortfalls() == []


def test_many_guarantees_have_a_bounded_number_of_series_and_a_true_total():
    groups = {f"g{number}": {"guaranteed": {"A100": 1}} for number in range(MOST_NAMES + 20)}
    hub = offline_hub([gpu_node("a", A100, 4)], policy(limits={"groups": groups}))

    assert len(samples(hub, "guaranteed_cards")) == MOST_NAMES + 1
    assert total(hub, "guaranteed_missing_cards") == len(groups) - 4


def test_a_fault_of_ours_is_logged_once_and_leaves_the_page_up(caplog):
    hub = offline_hub([], policy())
    hub.admission.source = None

    assert samples(hub, "granting") == []
    assert samples(hub, "refusals_total")
    assert caplog.text.count("could not be worked out") == 1


@pytest.mark.parametrize(
    ("profile_list", "named"),
    [([{"display_name": "Big GPU"}], {"big-gpu"}), ([], {"a100-40gb"}), ([{"no": "name"}], {"a100-40gb"})],
    ids=["configured", "default", "malformed"],
)
def test_without_profiles_in_the_policy_the_hubs_own_or_the_default_ones_are_named(profile_list, named):
    class Configured:
        with_defaults = KubeSpawner._get_initialized_profile_list

    Configured.profile_list = profile_list
    hub = offline_hub([gpu_node("a", A100, 1)], policy(), configured_slugs(Configured()))

    assert {sample.labels["profile"] for sample in samples(hub, "queue_length")} == {*named, OTHER}

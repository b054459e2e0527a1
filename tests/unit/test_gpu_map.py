"""The map of the cluster, and the policy's summary beside it."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuspawner.diagnostics.gpu_map import Painter, Use, has_gpus, pods_by_node
from gpuspawner.messages.policy_summary import summary
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.sandbox.dra import card_device, mig_device, resource_slice
from gpuspawner.sandbox.nodes import A100, GPU_TAINT, H100, L4, default_nodes, gpu_node, node

from .builders import GPU, pod, policy


def paint(manifests, ours=None, reserved=None, names_tenants=True, knows_all_pods=True, **rules):
    inventory = Inventory.of(manifests)
    inventory.knows_all_pods = knows_all_pods
    painter = Painter(inventory, policy(**rules), ours or {}, reserved or {}, names_tenants)
    pods = pods_by_node(inventory)
    return [
        painter.node(node, pods.get(node.name, ())) for node in inventory.nodes.values() if has_gpus(node)
    ]


def states(node):
    return Counter(b["state"] for row in node["gpus"] for b in row["blocks"] for _ in range(b["units"]))


def a100(healthy=4, ready="True", cordoned=False, taints=()):
    node = gpu_node("n", A100, 4, taints=taints)
    node["status"]["allocatable"][GPU] = str(healthy)
    node["status"]["conditions"][0]["status"] = ready
    node["spec"]["unschedulable"] = cordoned
    return node


OWN_TAINT = {"key": "team", "effect": "NoSchedule"}


@pytest.mark.parametrize(
    ("node", "options", "expected", "is_problem"),
    [
        (a100(taints=[GPU_TAINT]), {}, {"free": 4}, False),
        (a100(healthy=3), {}, {"free": 3, "unhealthy": 1}, True),
        (a100(healthy=0), {}, {"unhealthy": 4}, True),
        (a100(ready="Unknown"), {}, {"unhealthy": 4}, True),
        (a100(cordoned=True), {}, {"closed": 4}, False),
        (a100(taints=[OWN_TAINT]), {}, {"closed": 4}, False),
        (a100(taints=[OWN_TAINT]), {"gpu_taints": ["team"]}, {"free": 4}, False),
        (a100(), {"knows_all_pods": False}, {"unknown": 4}, False),
        (a100(), {"reserved": {"n": {GPU: 3}}}, {"reserved": 3, "free": 1}, False),
    ],
)
def test_what_nobody_holds_is_free_only_if_it_could_be_had(node, options, expected, is_problem):
    (drawn,) = paint([node], **options)
    assert states(drawn) == expected
    assert bool(drawn["problems"]) == is_problem
    assert bool(drawn["notes"]) == ("closed" in expected)


def test_holders_and_tenants_are_named_only_to_those_who_may_know():
    manifests = [a100(), *(pod(name, "n", {GPU: "1"}) for name in "abc"), pod("d", "n", {GPU: "1"}, "Failed")]
    ours = {("other", "a"): Use("idle", "lease-a"), ("other", "b"): Use()}
    assert paint(manifests, ours)[0]["gpus"][0]["blocks"] == [
        {"state": "idle", "units": 1, "holder": "lease-a"},
        {"state": "held", "units": 1},
        {"state": "tenant", "units": 1, "pod": "other/c"},
        {"state": "free", "units": 1},
    ]
    assert "other/c" not in str(paint(manifests, ours, names_tenants=False))


@given(st.integers(0, 4), st.integers(0, 4), st.integers(0, 8))
def test_each_gpu_is_drawn_once(healthy, taken, reserved):
    pods = [pod(f"p{i}", "n", {GPU: "1"}) for i in range(taken)]
    counts = states(paint([a100(healthy), *pods], reserved={"n": {GPU: reserved}})[0])
    assert counts.total() == 4 and counts["tenant"] == taken
    assert counts["free"] == max(0, healthy - taken - reserved)


def test_nodes_are_grouped_by_what_they_have_and_one_without_its_plugin_still_shows():
    bare = gpu_node("bare")
    for amounts in ("capacity", "allocatable"):
        del bare["status"][amounts][GPU]
    assert {node["name"]: node["group"] for node in paint([*default_nodes(), bare])} == {
        "a100-1": "A100 40 GB",
        "a100-2": "A100 40 GB",
        "h100-mig": "H100 slices",
        "t4-shared": "Shared T4 16 GB",
        "bare": "No usable GPU",
    }


def test_a_node_with_several_models_is_grouped_under_each_and_only_the_sliced_one_has_slices():
    devices = [card_device("a", L4), card_device("b", H100), mig_device("c", H100, "1g.10gb")]
    (drawn,) = paint([node("n"), resource_slice("n", devices)])
    assert sorted(drawn["group"].split(" and ")) == ["H100 slices", "L4 24 GB"]


def test_the_summary_states_guarantees_reservations_and_taking_back():
    lesson = {"name": "ml", "groups": ["course"], "profile": "a", "count": 4, "timezone": "Europe/Berlin"}
    facts = dict(
        summary(
            policy(
                profiles=[{"slug": "a", "gpu": {}}],
                limits={"groups": {"vision": {"gpus": 4, "guaranteed": {"A100": 4}}}},
                preemption={"min_run_time": "4h"},
                reservations=[lesson | {"when": "Thu,Tue 10:00-12:00", "until": "2027-03-31"}],
            )
        )
    )
    assert facts["Group vision"] == "4 GPUs each; 4 A100 GPUs guaranteed"
    assert (
        facts["Weekly ml"] == "4 GPUs of a for course; Tue, Thu 10:00-12:00 (Europe/Berlin); until 2027-03-31"
    )
    assert facts["Taking back"].startswith("10 minutes after a warning; work that has run for 4 hours")
    assert facts["Bookings"].startswith("by admins only")


@pytest.mark.parametrize(
    ("withheld", "expected"),
    [
        ({"booked": 2}, {"booked": 2, "reserved": 1, "free": 1}),
        ({"booked": 1, "maintenance": 4}, {"booked": 1, "maintenance": 3}),
    ],
)
def test_gpus_that_the_calendar_keeps_free_are_not_drawn_as_free(withheld, expected):
    inventory = Inventory.of([a100()])
    inventory.knows_all_pods = True
    reserved = {"n": {GPU: 1 + sum(withheld.values())}}
    kept = {("n", GPU, state): units for state, units in withheld.items()}
    assert (
        states(Painter(inventory, policy(), {}, reserved, True, kept).node(inventory.nodes["n"], ()))
        == expected
    )


def test_the_summary_states_limits_and_reclaim_but_no_overrides():
    facts = dict(
        summary(
            policy(
                profiles=[{"slug": "a", "kubespawner_override": {"environment": {"KEY": "secret"}}}],
                limits={"default": {"gpu_hours": 20}, "groups": {"vision": {"gpus": 4, "total_gpus": 12}}},
                idle={"enforce": True, "window": "3h"},
            )
        )
    )
    assert facts["Default limit"] == "1 GPU and 20 GPU-hours each"
    assert facts["Group vision"] == "4 GPUs each; 12 GPUs together"
    assert facts["Idle GPUs"].startswith("paused after 10 minutes if someone waits")
    assert "otherwise warned when under 5% for 3 hours" in facts["Idle GPUs"]
    assert "secret" not in str(facts)
    assert dict(summary(policy()))["Idle GPUs"].startswith("only reported")

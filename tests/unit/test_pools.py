"""Pools and their ceilings, as pure rules."""

from dataclasses import replace

import pytest
from click.testing import CliRunner

from gpuspawner.cli import main
from gpuspawner.model.calendar.records import Booking
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.cluster.objects import key_of
from gpuspawner.model.reasons import Reason
from gpuspawner.sandbox.nodes import T4, gpu_node, node
from gpuspawner.scheduler.admission.availability import availability
from gpuspawner.scheduler.admission.decision import decide
from gpuspawner.scheduler.admission.pools import has_lost_its_room, pool_types
from gpuspawner.scheduler.allocations import STUCK_SECONDS, Allocation
from gpuspawner.scheduler.allocator import Allocator
from gpuspawner.scheduler.queue.cycle import Outcome
from gpuspawner.scheduler.queue.timers import next_cycle_at
from gpuspawner.scheduler.queue.withholding import drain
from gpuspawner.scheduler.request import Assignment, VolumeAffinity
from gpuspawner.scheduler.snapshot import Snapshot
from tests.support.autoscaling import node_pool

from .builders import GPU, HUB, person, pod, policy, request

ROOMY = policy(limits={"default": {"gpus": 100}})
ZONE = "topology.kubernetes.io/zone"


def rule(key, *values, operator="In"):
    return {"key": key, "operator": operator, "values": list(values)}


def pool_of(group, *requirements, taints=True):
    pool = node_pool("gpu", families=(), requirements=requirements, gpus=None)
    pool["spec"]["template"]["spec"]["nodeClassRef"]["group"] = group
    pool["spec"]["template"]["spec"]["taints"] *= taints
    return pool


@pytest.mark.parametrize(
    ("pool", "slugs"),
    [
        (node_pool("gpu", families=("g5", "p4d"), gpus=8), {"a10g", "a100-40gb"}),
        (node_pool("gpu", families=("g5", "p4d"), gpus=4), {"a10g"}),
        (node_pool("cpu", families=("m5",), gpus=None), set()),
        (pool_of("karpenter.k8s.aws", taints=False), set()),
        (pool_of("karpenter.k8s.aws", rule("karpenter.k8s.aws/instance-gpu-name", "z900")), {"z900"}),
        (node_pool("gpu", families=("gr6", "g5g"), gpus=8), {"l4", "t4g"}),
        (node_pool("gpu", families=("g7", "g7e"), gpus=8), {"rtx-pro-4500-32gb", "rtx-pro-6000"}),
        (pool_of("karpenter.k8s.aws", rule("karpenter.k8s.aws/instance-category", "gr")), {"l4"}),
        (pool_of("karpenter.k8s.aws", rule("kubernetes.io/arch", "arm64")), {"t4g"}),
        (
            pool_of("karpenter.k8s.aws", rule("karpenter.k8s.aws/instance-generation", "5")),
            {"a10g", "h100-80gb", "h200"},
        ),
        (pool_of("eks.amazonaws.com", rule("eks.amazonaws.com/instance-gpu-name", "l4")), {"l4"}),
        (pool_of("karpenter.azure.com", rule("karpenter.azure.com/sku-gpu-name", "T4")), {"t4"}),
    ],
)
def test_a_pool_offers_the_gpus_that_its_requirements_allow(pool, slugs):
    assert {gpu.slug for gpu in pool_types(ROOMY, Inventory.of([pool]))} == slugs


@pytest.mark.parametrize(("key", "value"), [("family", "p6-b300"), ("gpu-name", "b300")])
def test_a_b300_node_has_eight_gpus(key, value):
    pool = pool_of("karpenter.k8s.aws", rule(f"karpenter.k8s.aws/instance-{key}", value))
    assert [(gpu.model, n) for gpu, n in pool_types(ROOMY, Inventory.of([pool])).items()] == [("b300", 8)]


@pytest.mark.parametrize("replicas", [0, 2])
def test_a_static_pool_starts_no_node(replicas):
    pool = node_pool("gpu")
    pool["spec"]["replicas"] = replicas
    assert availability(request(), Snapshot(ROOMY, Inventory.of([pool]))).state == "none"


@pytest.mark.parametrize(
    ("family", "labels"),
    [
        ("g5", {"gpu-name": "a10g"}),
        ("p4de", {"gpu-name": "a100", "family": "p4de"}),
        ("p3dn", {"gpu-name": "v100", "family": "p3dn"}),
    ],
)
def test_a_pod_does_not_select_on_the_memory_figure_which_aws_revises(family, labels):
    assignment = decide(
        request(), Snapshot(ROOMY, Inventory.of([node_pool("gpu", families=(family,), gpus=8)]))
    )
    selector = {key.removeprefix("karpenter.k8s.aws/instance-"): v for key, v in assignment.offer.selector}
    assert selector == {"karpenter.sh/nodepool": "gpu", **labels}


def test_auto_mode_is_selected_by_its_own_labels():
    inventory = Inventory.of([pool_of("eks.amazonaws.com", rule("eks.amazonaws.com/instance-family", "g6"))])
    assert ("eks.amazonaws.com/instance-gpu-name", "l4") in decide(
        request(), Snapshot(ROOMY, inventory)
    ).offer.selector


@pytest.mark.parametrize(
    ("selector", "starts"),
    [
        ({ZONE: "a"}, True),
        ({ZONE: "c"}, False),
        ({"team": "x"}, True),
        ({"nvidia.com/gpu.product": "Tesla-T4"}, False),
    ],
)
def test_only_labels_that_the_autoscaler_knows_beforehand_can_start_a_node(selector, starts):
    inventory = Inventory.of([node_pool("gpu", requirements=[rule(ZONE, "a", "b")], labels={"team": "x"})])
    found = availability(request(spec={"nodeSelector": selector}), Snapshot(ROOMY, inventory))
    assert found.state == ("new node" if starts else "none")


def claim(name, capacity, requested):
    return {
        "kind": "NodeClaim",
        "metadata": {"name": name, "labels": {"karpenter.sh/nodepool": "gpu"}},
        "spec": {"resources": {"requests": {GPU: requested}}},
        "status": {"capacity": {GPU: capacity}},
    }


@pytest.mark.parametrize(
    ("claims", "ours", "count", "admitted"),
    [
        ([], 3, 1, True),
        ([], 4, 1, False),
        ([claim("big", 4, 1)], 1, 2, True),
        ([claim("theirs", 4, 4)], 0, 1, False),
        ([claim("small", 1, 1)], 1, 2, False),
    ],
)
def test_nodes_on_their_way_count_towards_the_ceiling(claims, ours, count, admitted):
    now = Snapshot(
        ROOMY, Inventory.of([node_pool("gpu", gpus=4), *claims]), reserved={"pool:gpu": {GPU: ours}}
    )
    answer = decide(request(count=count), now)
    assert isinstance(answer, Assignment) if admitted else answer.retryable


@pytest.mark.parametrize(("kinds", "warned"), [(("on-demand",), False), (("on-demand", "spot"), True)])
def test_one_who_must_wait_is_warned_if_the_pool_has_spot_nodes(kinds, warned):
    inventory = Inventory.of([node_pool("gpu", gpus=1, capacity_types=kinds)])
    found = availability(request(), Snapshot(ROOMY, inventory, reserved={"pool:gpu": {GPU: 1}}))
    assert (found.state, found.spot) == ("busy", warned)


def test_a_request_larger_than_any_node_under_the_ceiling_is_refused_for_good():
    answer = decide(request(count=4), Snapshot(ROOMY, Inventory.of([node_pool("gpu", gpus=2)])))
    assert not answer.retryable and answer == Reason(
        "too_many_for_a_node", gpu="T4 16 GB", scope=None, count=4
    )


def test_check_warns_that_a_time_sliced_profile_never_scales_up(tmp_path):
    (tmp_path / "p.yaml").write_text(
        "pools: [{name: gpu, model: T4, labels: {pool: gpu}, max_gpus: 2}]\n"
        "profiles: [{slug: shared, gpu: {model: T4, sharing: time-slicing}}, {slug: whole, gpu: {model: T4}}]\n"
    )
    output = CliRunner().invoke(main, ["check", str(tmp_path / "p.yaml")]).output
    assert output.count("never starts a node") == 1 and "The profile shared" in output


def held_for_four(four_gpus, ceiling, affinities=()):
    """One of its GPUs is taken, and the pool may start a node of one GPU, but none of four."""
    inventory = Inventory.of([four_gpus, node_pool("gpu", gpus=ceiling), pod("other", "held", {GPU: 1})])
    allocator = Allocator(inventory, HUB, lambda: (ROOMY, None), lambda: 100)
    allocator.join(request(person("large"), 4), lambda: None, 0)
    assert allocator.held_nodes == ["held"]
    return allocator, allocator.join(
        replace(request(person("small")), affinities=affinities), lambda: None, 1
    )


def test_a_grant_of_a_new_node_is_not_moved_to_a_held_one():
    allocator, small = held_for_four(gpu_node("held", T4, 4), ceiling=2)
    assignment, _ = allocator.confirm(small.waiter.request, small.outcome)
    assert (assignment.node, assignment.pool.name) == (None, "gpu")


def pools_own_node():
    alone = decide(request(), Snapshot(ROOMY, Inventory.of([node_pool("gpu")])))
    member = gpu_node("held", T4, 4)
    member["metadata"]["labels"] |= dict(alone.offer.selector) | {ZONE: "a"}
    return member


def test_a_home_in_another_zone_gets_a_new_node_and_takes_no_room_on_the_held_one():
    home = VolumeAffinity(
        ({"matchExpressions": [rule(ZONE, "b")]},),
        Reason("volume_elsewhere", claim=None, place="zone", names=["b"]),
    )
    allocator, small = held_for_four(pools_own_node(), ceiling=6, affinities=(home,))
    assert list(allocator.granted().reserved) == [small.outcome.assignment.pool.key]


def test_no_node_is_started_for_a_pod_that_the_scheduler_would_put_on_a_held_one():
    _, small = held_for_four(pools_own_node(), ceiling=6)
    assert small.outcome is None and small.status.reason.code == "pool_held"


@pytest.mark.parametrize("is_filled", [False, True])
def test_a_grant_whose_node_is_scaled_down_or_filled_still_counts_towards_the_ceiling(is_filled):
    idle = pools_own_node()
    idle["status"]["allocatable"][GPU] = idle["metadata"]["labels"]["nvidia.com/gpu.count"] = "1"
    inventory = Inventory.of([idle, node_pool("gpu", gpus=1 + is_filled)])
    allocator = Allocator(inventory, HUB, lambda: (ROOMY, None), lambda: 100)
    assert allocator.join(request(person("first")), lambda: None, 0).outcome.assignment.node == "held"
    if is_filled:
        inventory.add(pod("other", "held", {GPU: 1}))
    else:
        inventory.set_node(key_of(idle), None)
    assert allocator.join(request(person("second")), lambda: None, 1).outcome is None


def test_a_pod_that_is_replaced_on_another_node_does_not_hide_that_a_grants_node_is_full():
    full, asked = pools_own_node(), request(count=4)
    snapshot = Snapshot(ROOMY, Inventory.of([full]))
    granted = decide(asked, snapshot)
    snapshot.inventory.add(pod("other", "held", {GPU: 1}))
    for name, has_lost in [("elsewhere", True), ("held", False)]:
        snapshot.add(replace(Allocation.of(asked, granted), node=name, pod=asked.pod))
        assert has_lost_its_room(asked, granted, snapshot) == has_lost


@pytest.mark.parametrize("node_is_seen", [False, True])
def test_a_pod_that_is_seen_before_its_new_nodes_gpus_counts_towards_the_ceiling(node_is_seen):
    rules = policy(pools=[{"name": "gpu", "model": "T4", "labels": {"pool": "gpu"}, "max_gpus": 1}])
    bare = node("new")
    bare["metadata"]["labels"]["pool"] = "gpu"
    inventory = Inventory.of([bare] * node_is_seen)
    snapshot, first = Snapshot(rules, inventory), request(person("first"))
    on_the_new_node = replace(Allocation.of(first, decide(first, snapshot)), node="new")
    snapshot.allocations.add(on_the_new_node)
    inventory.doubted_nodes = {} if node_is_seen else {"new": {first.pod}}
    assert decide(request(person("second")), snapshot).code == "pool_full"


@pytest.mark.parametrize(("starts_in", "grows"), [(-60, False), (60, False), (7200, True)])
def test_no_node_is_started_for_a_pod_that_would_take_the_room_which_maintenance_is_clearing(
    starts_in, grows
):
    snapshot = Snapshot(ROOMY, Inventory.of([pools_own_node(), node_pool("gpu", gpus=8)]), now=1000)
    holder = request(person("holder"), 4)
    snapshot.add(Allocation.of(holder, decide(holder, snapshot)))
    booking = Booking(id="m", start=1000 + starts_in, end=9000, node="held")
    drain(booking, snapshot, None)
    answer = decide(request(person("next")), snapshot)
    assert answer.pool if grows else answer.code == "node_in_maintenance"


def test_a_pool_waits_for_a_pod_that_is_leaving_a_held_node_but_not_for_one_that_is_stuck():
    snapshot = Snapshot(ROOMY, Inventory.of([pools_own_node(), node_pool("gpu", gpus=8)]), now=1000)
    holder = request(person("holder"), 4)
    snapshot.add(replace(Allocation.of(holder, decide(holder, snapshot)), gone_by=1000))
    snapshot.hold("held", {GPU: 4})
    assert decide(request(person("next")), snapshot).code == "pool_held"
    assert next_cycle_at([], Outcome(held_room=snapshot.held_room), (), snapshot) == 1060
    snapshot.now += STUCK_SECONDS
    assert decide(request(person("next")), snapshot).pool

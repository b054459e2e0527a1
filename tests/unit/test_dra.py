"""ResourceSlices and ResourceClaims, read into the records that a device plugin's nodes and pods have."""

import json
from dataclasses import replace
from fractions import Fraction
from itertools import permutations

import pytest
from click.testing import CliRunner

from gpuspawner.cli.inventory import command
from gpuspawner.model.annotations import KUBESPAWNER_USER, LEASE, HubIdentity, Lease
from gpuspawner.model.cluster.failed_gpus import FailedGpu
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.cluster.leases import lease_of
from gpuspawner.model.devices.gpu_types import CLAIMED, IMPLICIT, VISIBLE, GpuType
from gpuspawner.model.scheduling import selects
from gpuspawner.model.sources import claim_templates
from gpuspawner.model.sources.asking import ask_source
from gpuspawner.sandbox.dra import card_device, cards_slice, device_classes, mig_device, resource_slice
from gpuspawner.sandbox.dumps import read_dump
from gpuspawner.sandbox.nodes import A100, H100, T4, gpu_node, node
from gpuspawner.scheduler.admission.availability import gpu_totals
from gpuspawner.scheduler.admission.decision import decide
from gpuspawner.scheduler.pods.placement import exposures, place
from gpuspawner.scheduler.quota import caps, over_limit
from gpuspawner.scheduler.request import Assignment, Size
from gpuspawner.scheduler.snapshot import Snapshot

from .builders import GPU, person, pod, policy, request

CLUSTER = [node("d"), cards_slice("d", H100, 4)]


def claim(name, *devices, pods=(), notes=None, **result):
    results = [{"driver": "gpu.nvidia.com", "pool": "d", "device": one, **result} for one in devices]
    users = [{"resource": "pods", "name": one, "uid": one} for one in pods]
    return {
        "kind": "ResourceClaim",
        "metadata": {"name": name, "namespace": "other", "annotations": notes},
        "status": {"allocation": {"devices": {"results": results}}, "reservedFor": users},
    }


def totals(*manifests):
    return [(gpu.name, total, free) for gpu, total, free in gpu_totals(Inventory.of(manifests))]


def notebook(name, notes):
    manifest = pod(name, "d", {"cpu": 1}, annotations=notes, labels={"component": "singleuser-server"})
    manifest["spec"]["resourceClaims"] = [{"name": "gpu"}]
    return manifest


def leased(name, gpu, cards):
    owner = person().owner
    return notebook(
        name, owner.annotations() | {LEASE: Lease("id", owner, Fraction(cards), gpu).annotation()}
    )


def test_slices_give_the_types_that_the_plugin_would():
    devices = [card_device("gpu-0", H100), *(mig_device(f"m{n}", H100, "1g.10gb") for n in range(2))]
    devices += [
        mig_device("m3", H100, "1g.10gb+me"),
        {"name": "v", "attributes": {"type": {"string": "vfio"}}},
    ]
    read = Inventory.of([node("d", resources={GPU: 0}), resource_slice("d", devices)]).nodes["d"]
    assert [(o.type.slug, o.units, o.type.cards, o.type.memory_mib) for o in read.offers] == [
        ("h100-80gb", 1, 1, 81559),
        ("h100-1g-10gb", 2, Fraction(1, 7), 9984),
        ("h100-1g-10gb-me", 1, Fraction(1, 7), 9984),
    ]
    assert (read.offers[0].compute, read.offers[0].driver, read.problems) == ((9, 0), (580, 105, 8), ())


def test_only_a_pools_newest_slices_count_and_a_tainted_card_is_withdrawn():
    devices = [card_device(f"gpu-{n}", H100) for n in range(3)]
    devices[0]["taints"], devices[1]["taints"] = [{"effect": "NoSchedule"}], [{"effect": "None"}]
    inventory = Inventory.of([resource_slice("d", devices, 2), *CLUSTER, claim("c", "gpu-0")])
    assert gpu_totals(inventory)[0][1:] == (2, 2) and inventory.nodes["d"].withdrawn == ((GPU, 1),)


@pytest.mark.parametrize("change", [{"driver": "compute-domain.nvidia.com"}, {"nodeName": None}])
def test_other_slices_are_no_gpus(change):
    other = cards_slice("d", H100, 4)
    assert not totals(node("d"), other | {"spec": other["spec"] | change})
    assert not totals(node("d"), other | {"apiVersion": "resource.k8s.io/v1beta2"})


def test_two_models_on_one_node_are_counted_apart():
    both = resource_slice("d", [card_device("gpu-0", T4), card_device("gpu-1", A100)])
    assert totals(node("d"), both, claim("c", "gpu-1")) == [("T4 16 GB", 1, 1), ("A100 40 GB", 1, 0)]
    assert decide(request(resource=GPU), Snapshot(policy(), Inventory.of([node("d"), both]))).node == "d"


@pytest.mark.parametrize(
    ("others", "free"),
    [
        ([claim("c", "gpu-0", "gpu-1")], 2),
        ([claim("c", "gpu-0", pods=["a", "b"]), pod("a", "d", {}), pod("b", "d", {})], 3),
        ([claim("c", "gpu-0"), claim("e", "gpu-0")], 3),
        ([claim("c", "gpu-0", adminAccess=True), claim("e", "gone")], 4),
        ([claim("c", "gpu-0"), claim("c")], 4),
    ],
)
def test_a_card_is_taken_once_by_whatever_claims_hold_it(others, free):
    assert totals(*CLUSTER, *others) == [("H100 80 GB", 4, free)]


def test_slices_that_are_made_on_demand_take_up_their_card():
    card = card_device("gpu-0", H100)
    part = {"consumesCounters": [{"counterSet": "gpu-0"}]}
    parts = [mig_device(name, H100, "1g.10gb") | part for name in "ab"]
    for one in parts:
        one["attributes"]["parentUUID"] = card["attributes"]["uuid"]
    cluster = node("d"), resource_slice("d", [card, card_device("gpu-1", H100), *parts])
    assert totals(*cluster, claim("c", "a"), claim("e", "b")) == [("H100 80 GB", 2, 1)]


def test_a_mapped_resource_is_counted_once_in_any_order():
    mapped = pod("a", "d", {GPU: 2})
    mapped["status"]["extendedResourceClaimStatus"] = {"requestMappings": [{"resourceName": GPU}]}
    for order in permutations([*CLUSTER, mapped, claim("c", "gpu-0", "gpu-1", pods=["a"])]):
        assert totals(*order) == [("H100 80 GB", 4, 2)]


def test_a_leased_pod_counts_from_its_creation_and_its_claim_never_does():
    (gpu,) = Inventory.of(CLUSTER).offers
    ours, its = leased("a", gpu, 2), claim("c", "gpu-0", "gpu-1", pods=["a"], notes={LEASE: "id"})
    assert [totals(*CLUSTER, *some)[0][2] for some in ([ours], [ours, its], [its])] == [2, 2, 4]


@pytest.mark.parametrize("how", ["tainted", "removed"])
def test_a_leased_card_that_is_withdrawn_is_missed_only_once_and_frees_nothing(how):
    (gpu,), devices = Inventory.of(CLUSTER).offers, [card_device(f"gpu-{n}", H100) for n in range(2)]
    devices[0]["taints"] = [{"effect": "NoSchedule"}]
    ours, its = leased("a", gpu, 1), claim("c", "gpu-0", pods=["a"], notes={LEASE: "id"})
    for order in permutations([node("d"), resource_slice("d", devices[how == "removed" :]), ours, its]):
        inventory = Inventory.of(order)
        assert gpu_totals(inventory)[0][1:] == (1, 1)
    snapshot, held = Snapshot(policy(), inventory), inventory.pods["other", "a"]
    snapshot.hold("d", held.requests, -1)  # as if it were taken back
    assert (held.gpus, snapshot.free_units(inventory.nodes["d"], GPU)) == ({GPU: 1}, 1)


def test_another_vendors_plugin_does_not_hide_a_nodes_devices():
    with_graphics = node("d", resources={"gpu.intel.com/i915": 1})
    found = totals(with_graphics, cards_slice("d", H100, 4))
    assert len(found) == 2 and ("H100 80 GB", 4, 4) in found
    with_graphics["status"]["allocatable"] = {
        **with_graphics["status"]["allocatable"],
        "gpu.intel.com/i915": "0",
    }
    (problem,) = Inventory.of([with_graphics, cards_slice("d", H100, 4)]).nodes["d"].problems
    assert "gpu.intel.com/i915" in problem


def test_a_leased_card_stays_taken_when_its_node_loses_or_gains_another_model():
    alone, both = [card_device("gpu-0", H100)], [card_device("gpu-0", H100), card_device("gpu-1", T4)]
    for before, after in ((alone, both), (both, alone)):
        inventory = Inventory.of([node("d"), resource_slice("d", before)])
        inventory.add(leased("a", next(gpu for gpu in inventory.offers if gpu.is_model("H100")), 1))
        for devices in (after, before):
            inventory.add(resource_slice("d", devices))
            assert [free for gpu, _, free in gpu_totals(inventory) if gpu.is_model("H100")] == [0]
        assert len(inventory.pods) == 1


def test_a_server_from_before_the_upgrade_holds_the_gpus_of_its_claim():
    old, hub = notebook("a", {KUBESPAWNER_USER: "ada"}), HubIdentity("hub", "jupyterhub", "other")
    for order in permutations([*CLUSTER, old, claim("c", "gpu-0", "gpu-1", pods=["a"])]):
        inventory = Inventory.of(order)
        lease = lease_of(key := ("other", "a"), inventory.pods[key], hub, inventory)
        assert (lease.cards, lease.type.name, gpu_totals(inventory)[0][2]) == (2, "H100 80 GB", 2)
    inventory.add(old | {"status": {"phase": "Succeeded"}})
    inventory.add(claim("c"))
    assert not inventory.requested


def test_a_sites_own_claim_takes_its_card_once_and_counts_towards_every_models_limit():
    unknown = GpuType.of_resource(CLAIMED)
    sharers = leased("a", unknown, 1), leased("b", unknown, 1), claim("c", "gpu-0", pods=["a", "b"])
    assert totals(*CLUSTER, *sharers)[0][2] == 3
    limits, (gpu,) = (
        policy(limits={"default": {"gpus": 4, "gpus_by_model": {"H100": 1}}}).limits,
        Inventory.of(CLUSTER).offers,
    )
    assert over_limit(
        list(caps(limits, person(), [Lease("id", person().owner, Fraction(1), unknown)])), gpu, 1
    )


def test_a_plugins_pod_is_kept_off_dra_nodes_and_a_claim_needs_no_such_help():
    inventory = Inventory.of([*CLUSTER, node("plain", resources={GPU: 1}), gpu_node("t4", T4)])

    def rules(gpu):
        asked = request()
        answer = decide(replace(asked, only=gpu), Snapshot(policy(), inventory))
        place(asked.spec, asked, answer, inventory, policy())
        return json.dumps(
            asked.spec["affinity"]["nodeAffinity"].get("requiredDuringSchedulingIgnoredDuringExecution")
        )

    assert rules(inventory.nodes["d"].offers[0].type) == "null"
    assert '"NotIn", "values": ["d"]' in rules(inventory.nodes["plain"].offers[0].type)


def test_a_claim_is_kept_off_a_node_that_counts_the_same_model_under_another_name():
    both = resource_slice("mixed", [card_device("gpu-0", T4), card_device("gpu-1", H100)])
    inventory = Inventory.of([*CLUSTER, node("mixed"), both])
    for gpu, offers in inventory.offers.items():
        asked = replace(request(), only=gpu)
        place(asked.spec, asked, decide(asked, Snapshot(policy(), inventory)), inventory, policy())
        if gpu.is_model("H100"):
            assert {name for name in inventory.nodes if selects(asked.spec, name, {})} == offers.keys()


def test_a_failed_card_closes_its_node_to_all_claims_though_another_is_tainted():
    devices = [card_device(f"gpu-{n}", H100) for n in range(3)]
    devices[0]["taints"] = [{"effect": "NoSchedule"}]
    inventory = Inventory.of([node("d"), resource_slice("d", devices)])
    for device, closed in zip(devices, ([], ["d"]), strict=False):
        inventory.set_failed_gpus([FailedGpu(device["attributes"]["uuid"]["string"], "d", "0", 79, 0)])
        assert inventory.quarantined_nodes(GPU) == inventory.quarantined_nodes(CLAIMED) == closed


def test_a_container_that_names_a_device_class_sees_no_other_card():
    limits = {f"{IMPLICIT}gpu.nvidia.com": 1}
    asked = replace(request(), spec={"containers": [{"resources": {"limits": limits}}]})
    assert not list(exposures(asked.spec))
    place(asked.spec, asked, Assignment(Size()), Inventory(), policy())
    assert asked.spec["containers"][0]["env"] == [{"name": VISIBLE, "value": "void"}]


@pytest.mark.parametrize(
    ("gpu", "scheduler", "stays"),
    [
        (GpuType(GPU, source="dra"), "campus-user-scheduler", False),
        (GpuType(GPU, source="hami"), "campus-user-scheduler", False),
        (GpuType(CLAIMED), "campus-user-scheduler", False),
        (GpuType(GPU), "campus-user-scheduler", True),
        (GpuType(GPU, source="dra"), "volcano", True),
    ],
)
def test_only_a_plugins_gpus_are_left_to_the_user_scheduler(gpu, scheduler, stays):
    manifest = pod("a", None, {GPU: 1})
    manifest["spec"]["schedulerName"] = scheduler
    ask_source(manifest, gpu, "id")
    assert ("schedulerName" in manifest["spec"]) is stays


def test_each_container_gets_its_own_gpus_and_an_init_container_may_use_them_all():
    def container(name, count):
        return {"name": name, "resources": {"limits": {GPU: count, "cpu": 1}}}

    spec = {"initContainers": [container("init", 4)], "containers": [container("a", 2), container("b", 1)]}
    template = claim_templates.ask_by_claim({"spec": spec}, *Inventory.of(CLUSTER).offers, "id")
    assert [one["exactly"]["count"] for one in template["spec"]["spec"]["devices"]["requests"]] == [2, 1, 1]
    assert [c["resources"] for c in (*spec["initContainers"], *spec["containers"])] == [
        {"limits": {"cpu": 1}, "claims": [{"name": "gpuspawner", **use}]}
        for use in ({}, {"request": "gpus-0"}, {"request": "gpus-1"})
    ]


def test_a_claim_counts_for_the_most_that_it_may_get():
    requests = [
        {"exactly": {"deviceClassName": "gpu", "allocationMode": "All"}},
        {"firstAvailable": [{"deviceClassName": "gpu"}, {"deviceClassName": "gpu", "count": 2}]},
        {"exactly": {"deviceClassName": "nic", "count": 5}},
    ]
    assert (
        claim_templates.most_gpus({"devices": {"requests": requests}}, {"gpu": True, "nic": False}, 8) == 10
    )
    rules = ["device.driver == 'gpu.amd.com'", "true", 'device.driver=="compute-domain.nvidia.com"']
    rules.append("device.attributes['dra.net'].rdma")
    classes = [{"spec": {"selectors": [{"cel": {"expression": rule}}]}} for rule in rules]
    assert list(map(claim_templates.may_be_gpus, classes)) == [True, True, False, False]


def test_inventory_and_the_demo_read_a_dump(tmp_path):
    items = [*CLUSTER, *device_classes(), pod("a", "d", {}), claim("c", "gpu-0", pods=["a"])]
    (file := tmp_path / "dump.json").write_text(json.dumps({"items": items}))
    result = CliRunner().invoke(command, ["--from", str(file), "--json"])
    (row,) = json.loads(result.output)["types"]
    assert (row["profile"], row["source"], row["total"], row["free"]) == ("h100-80gb", "DRA", 4, 3)
    dump = read_dump(file.read_bytes())
    assert (len(dump.devices), dump.taken) == (3, {("other", "c"): (("d", "gpu-0"),)})

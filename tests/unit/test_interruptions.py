"""Why a pod went, and when it is given up."""

import pytest

from gpuspawner.controller.following import departure
from gpuspawner.lifecycle.workload import Workload
from gpuspawner.model.cluster.interruptions import interruption, is_stranded
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.sandbox.nodes import gpu_node

from .builders import GPU, person, pod

SPOT = {"karpenter.sh/capacity-type": "spot"}
LEAVING = [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]


def silent():
    node = gpu_node("n")
    node["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    return node


def seen(nodes, evicted):
    manifest = pod("ada", "n", {GPU: 1}, annotations=person().owner.annotations())
    if evicted:
        manifest["metadata"]["deletionTimestamp"] = "2026-01-01T12:00:00Z"
        manifest["status"]["conditions"] = [{"type": "DisruptionTarget", "status": "True"}]
    inventory = Inventory.of([*nodes, manifest])
    return inventory.notebooks["other", "ada"], inventory


@pytest.mark.parametrize(
    ("nodes", "evicted", "reason", "stranded"),
    [
        ([gpu_node("n")], False, None, False),
        ([gpu_node("n")], True, "evicted", False),
        ([gpu_node("n", taints=LEAVING)], True, "node removed", False),
        ([gpu_node("n", taints=LEAVING, labels=SPOT)], True, "node interrupted", False),
        ([silent()], False, "node lost", False),
        ([silent()], True, "node lost", True),
        ([], False, "node lost", True),
    ],
)
def test_the_node_gives_the_reason_and_a_silent_one_is_waited_for(nodes, evicted, reason, stranded):
    assert (interruption(*seen(nodes, evicted)), is_stranded(*seen(nodes, evicted))) == (reason, stranded)


def test_a_hub_that_may_not_see_nodes_takes_none_for_lost():
    running, inventory = seen([], False)
    inventory.knows_nodes = False
    assert (interruption(running, inventory), is_stranded(running, inventory)) == (None, False)


@pytest.mark.parametrize("nodes", [[], [silent()]])
def test_nothing_is_given_up_or_started_again_while_the_news_of_its_node_may_be_old(nodes):
    going, inventory = seen(nodes, True)
    job = Workload("job", "job", 0, pod=going, pod_is_gone=True)
    assert departure(job, None, inventory, 0).cause == "node lost"
    inventory.doubted_nodes["n"] = set()
    assert (interruption(going, inventory), is_stranded(going, inventory)) == (None, False)
    assert departure(job, None, inventory, 0) is None

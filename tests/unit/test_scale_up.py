"""What autoscalers say, in the words of their source, and what a user is told of it."""

from datetime import UTC, datetime

import pytest

from gpuspawner.diagnostics import scale_up
from gpuspawner.messages.reasons import sentence
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.cluster.karpenter import Pool, read_pool
from gpuspawner.sandbox.nodes import node
from tests.support.autoscaling import node_pool

POOL = read_pool(node_pool("gpu"))
DECLARED = Pool("gpu", {"pool": "t4"}, ())
DETAIL = ", requirements=karpenter.sh/nodepool In [gpu], resources={cpu: 3}"
SOLD_OUT = f"no instance type has the required offering{DETAIL}"
FULL = "all available instance types exceed limits for nodepool (NodePool={})"
ELSEWHERE = "incompatible requirements, key karpenter.sh/nodepool"


def karpenter(*causes):
    return {"reason": "FailedScheduling", "message": f"Failed to schedule pod, {'; '.join(causes)}"}


def autoscaler(cause):
    return {"reason": "NotTriggerScaleUp", "message": f"pod didn't trigger scale-up: 1 {cause}"}


def nominated(name):
    return {"reason": "Nominated", "message": f"Pod should schedule on: nodeclaim/{name}"}


@pytest.mark.parametrize(
    ("event", "words"),
    [
        (karpenter(ELSEWHERE, FULL.format("gpu")), "The pool gpu has reached its limit"),
        (karpenter("node limits have been exhausted for nodepool (NodePool=gpu)"), "reached its limit"),
        (karpenter(FULL.format("gpu-2"), ELSEWHERE, SOLD_OUT), "now (no instance type has the required offering)"),
        (karpenter(ELSEWHERE, f"no instance type has enough resources{DETAIL}"), "server (no instance type has enough resources)"),
        (autoscaler("max node group size reached"), "reached its limit"),
        (autoscaler("max node group size reached, 1 in backoff after failed scale-up"), "no such GPU to give"),
        ({"reason": "FailedScaleUp", "message": "Node scale up failed: GCE quota exceeded"}, "quota for this GPU"),
    ],
)  # fmt: skip
def test_a_refusal_gives_this_pools_cause_until_a_node_is_planned(event, words):
    ours, other = (POOL, DECLARED) if event["reason"] == "FailedScheduling" else (DECLARED, POOL)
    assert words in sentence(scale_up.verdict(ours, Inventory(), [event]))
    assert scale_up.verdict(ours, Inventory(), [event, nominated("gpu-a")]) is None
    assert scale_up.verdict(other, Inventory(), [event]) is None


def test_the_schedulers_complaint_and_a_home_that_is_still_being_made_are_no_refusal():
    scheduler = {"reason": "FailedScheduling", "message": "0/1 nodes are available: 1 Insufficient cpu"}
    home = autoscaler("pod has unbound immediate PersistentVolumeClaims")
    assert scale_up.verdict(POOL, Inventory(), [scheduler]) is None
    assert scale_up.verdict(DECLARED, Inventory(), [home]) is None


def claim(name, error=None):
    launch = {"status": "Unknown", "reason": error} if error else {"status": "True"}
    return {
        "kind": "NodeClaim",
        "metadata": {"name": name, "labels": {"karpenter.sh/nodepool": "gpu"}},
        "spec": {"resources": {"requests": {"nvidia.com/gpu": 1}}},
        "status": {"conditions": [{"type": "Launched", **launch}]},
    }


@pytest.mark.parametrize(
    ("before", "after", "events", "fails"),
    [
        ([], [claim("a", "Unauthorized")], [], True),
        ([claim("a", "Unauthorized")], [], [], True),
        ([claim("a", "Unauthorized")], [claim("a")], [], False),
        ([claim("theirs")], [claim("a", "VCPULimitExceeded")], [], True),
        ([], [claim("a"), claim("b", "VCPULimitExceeded")], [nominated("b")], True),
        ([], [claim("a"), claim("b", "VCPULimitExceeded")], [nominated("a")], False),
        ([], [claim("a", "RequestLimitExceeded")], [nominated("a")], False),
    ],
)
def test_a_claim_that_fails_is_told_to_the_pods_that_it_holds_up(before, after, events, fails):
    inventory = Inventory.of(before)
    launches = scale_up.Launches(POOL, inventory)
    for manifest in after:
        inventory.add(manifest)
    assert bool(launches.error(events)) == fails


@pytest.mark.parametrize(
    ("name", "minute", "code", "quota"),
    [
        ("gpu-x7k2p", 29, "VcpuLimitExceeded", True),
        ("gpu-x7k2p", 29, "MaxSpotInstanceCountExceeded", True),
        ("gpu-x7k2p", 29, "InsufficientInstanceCapacity", False),
        ("gpu-x7k2p", 10, "VcpuLimitExceeded", False),
        ("gpu-big-x7k2p", 29, "VcpuLimitExceeded", False),
    ],
)
def test_only_a_recent_quota_error_of_this_pool_explains_a_stock_out(name, minute, code, quota):
    event = {
        "involvedObject": {"name": name},
        "lastTimestamp": f"2026-01-01T12:{minute}:00Z",
        "message": f"NodeClaim {name} event: creating instance, with fleet error(s), {code}: no",
    }
    assert bool(scale_up.quota_behind(POOL, [event], datetime(2026, 1, 1, 12, 30, tzinfo=UTC))) == quota


def test_a_pools_cpu_node_is_not_taken_for_a_gpu_node_that_has_joined():
    member = {"karpenter.sh/nodepool": "gpu"}
    assert scale_up.stage(POOL, Inventory.of([node("cpu", labels=member)])) == scale_up.REQUESTED
    joined = node("new", labels={**member, "karpenter.k8s.aws/instance-gpu-name": "t4"})
    assert "has joined" in scale_up.stage(POOL, Inventory.of([joined]))


def test_events_of_one_second_are_read_in_the_order_that_they_were_written():
    def event(version, **time):
        return {"metadata": {"resourceVersion": str(version)}, **time}

    events = [
        event(12, lastTimestamp="2026-01-01T00:00:00Z"),
        event(9, eventTime="2026-01-01T00:00:01.900000Z"),
        event(10, lastTimestamp="2026-01-01T00:00:01Z"),
    ]
    assert scale_up.in_order(reversed(events)) == events


def newest_first(*events):
    """Written in the order given, within one second."""
    second = {"lastTimestamp": "2026-01-01T00:00:00Z"}
    return [{**e, **second, "metadata": {"resourceVersion": str(n)}} for n, e in enumerate(events)][::-1]


def test_the_last_word_of_one_second_decides_however_the_events_are_listed():
    refused, planned = karpenter(SOLD_OUT), nominated("a")
    assert scale_up.verdict(POOL, Inventory(), newest_first(planned, refused)).code == "cloud_out_of_stock"
    assert scale_up.verdict(POOL, Inventory(), newest_first(refused, planned)) is None


def test_a_pod_follows_the_claim_that_it_was_last_nominated_for():
    launches = scale_up.Launches(POOL, Inventory.of([claim("a"), claim("b", "VCPULimitExceeded")]))
    assert "VCPULimitExceeded" in launches.error(newest_first(nominated("a"), nominated("b")))
    assert launches.error(newest_first(nominated("b"), nominated("a"))) is None

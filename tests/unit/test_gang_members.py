"""Which pod stands for a job on several nodes, and what its network policy opens."""

from dataclasses import replace

import pytest

from gpuspawner.kube.gang_manifests import network_policy
from gpuspawner.messages.endings import ending_before_signal, ending_of
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.cluster.members import Member, Members
from gpuspawner.model.cluster.objects import Failure, Notebook, Pod
from gpuspawner.sandbox.nodes import T4, gpu_node

from .builders import GPU, person


@pytest.fixture
def cluster():
    return Inventory.of(gpu_node(name, T4, 1) for name in ("n0", "n1"))


def member(rank, code=None, gone=False, bound=True, **fields):
    notebook = Notebook(person().owner, None, (), False, None, None, job="j", marks_sigterm=True, rank=rank)
    notebook = replace(notebook, started=100 if bound else None, pending=not bound)
    if code is not None:
        notebook = replace(notebook, failure=Failure("Exited", ""), exit=(code, "Error"), ended=150)
    pod = Pod(f"u{rank}", f"n{rank}" if bound else None, {GPU: 1}, replace(notebook, **fields))
    return Member(("ns", f"p{rank}"), replace(pod, requests={}) if code is not None else pod, gone)


def seen(*members):
    gang = Members("lease", 2)
    for one in members:
        gang.saw(one)
    return gang


def silence(cluster, name):
    cluster.set_node(("", name), replace(cluster.nodes[name], closed="not ready"))


def test_it_is_as_far_as_its_slowest_pod_and_nothing_until_all_are_seen(cluster):
    assert seen(member(0)).standing(cluster) is None
    for slow in (member(1, bound=False), member(1, pending=True)):
        assert seen(member(0), slow).standing(cluster) == slow
    assert seen(member(0, 0), member(1)).standing(cluster).is_live
    assert seen(member(0, 0), member(1, 0)).standing(cluster).has_succeeded


def test_the_first_to_fail_is_blamed_unless_the_cluster_took_another(cluster):
    assert seen(member(0), member(1, 3), member(0, 1)).standing(cluster).notebook.exit[0] == 3
    evicted = member(1, terminating=True, disrupted=True)
    assert seen(member(0, 1), evicted).standing(cluster) == evicted
    silence(cluster, "n1")
    assert seen(member(0), member(1)).standing(cluster) == member(0)  # it may only be the kubelet
    lost = seen(member(0, 1), member(1)).standing(cluster)
    assert (lost.key[1], lost.is_gone, lost.interruption) == ("p1", True, "node lost")


def test_a_failure_at_the_deadline_is_the_time_limit_and_counts_once_the_last_has_saved(cluster):
    limit = {"deadline": 50, "time_limit": 60}
    gang = seen(member(0, **limit), member(1, 1, **limit))
    assert gang.standing(cluster).is_live
    gang.saw(member(0, 143, terminating=True, **limit))
    assert ending_of(gang.standing(cluster).notebook, None).cause == "time limit"
    early = seen(member(0), member(1, 1, deadline=51, time_limit=60))
    assert ending_of(early.standing(cluster).notebook, None).cause == "failed"


def test_a_pod_that_goes_before_another_has_a_node_ends_nothing(cluster):
    gang = seen(member(1, bound=False), member(0, 143, terminating=True, disrupted=True))
    assert gang.has_broken_up(cluster) and gang.standing(cluster) is None
    assert not seen(member(1), member(0, 143, terminating=True)).has_broken_up(cluster)


def test_one_that_is_taken_back_has_gone_only_with_its_last_pod_and_no_crash_fails_it(cluster):
    gang = seen(member(0, terminating=True), member(1, 1))
    assert gang.last_to_go(cluster).is_live
    gang.saw(member(0, 1, terminating=True))
    last = gang.last_to_go(cluster)
    assert not last.is_gone and ending_before_signal(last.notebook) is None
    gang.saw(member(0, 1, gone=True, terminating=True))
    assert gang.last_to_go(cluster).is_gone
    silence(cluster, "n1")
    forced = seen(member(0, 143, gone=True), member(1, gone=True))
    assert forced.last_to_go(cluster).pod.node == "n1"  # which may still be running it


@pytest.mark.parametrize(
    ("selector", "types", "is_opened"),
    [
        ({"matchLabels": {"component": "singleuser-server"}}, ["Ingress", "Egress"], True),
        ({}, ["Egress"], True),
        ({"matchExpressions": [{"key": "component", "operator": "Exists"}]}, ["Egress"], True),
        ({"matchLabels": {"component": "singleuser-server"}}, ["Ingress"], False),
        ({"matchLabels": {"component": "hub"}}, ["Ingress", "Egress"], False),
    ],
)
def test_egress_to_its_peers_is_opened_only_where_it_was_limited(selector, types, is_opened):
    labels = {"gpuspawner/job": "j", "component": "singleuser-server"}
    template = {"metadata": {"labels": labels}, "spec": {"subdomain": "s"}}
    job = {"metadata": {"name": "n", "uid": "u", "labels": labels}, "spec": {"template": template}}
    spec = network_policy(job, [{"spec": {"podSelector": selector, "policyTypes": types}}])["spec"]
    assert ("Egress" in spec["policyTypes"], "egress" in spec) == (is_opened, is_opened)
    assert spec["ingress"] == [{"from": [{"podSelector": {"matchLabels": {"gpuspawner/job": "j"}}}]}]

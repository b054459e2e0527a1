"""Failed cards and lost nodes, as pure rules."""

from dataclasses import replace

import pytest

from gpuspawner.diagnostics.gpu_map import Painter
from gpuspawner.kube.books import Books, Incidents, books_of
from gpuspawner.model.cluster.failed_gpus import FailedGpu, after_readings, on_their_nodes, put_back
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.cluster.lost_nodes import MAX_LOST_NODES, LostNode, LostWork, dismissing, with_loss
from gpuspawner.model.devices.dcgm import Reading
from gpuspawner.model.scheduling import selects
from gpuspawner.sandbox.nodes import A100, T4, gpu_node, mig_node
from gpuspawner.scheduler.admission.decision import decide
from gpuspawner.scheduler.pods.placement import place
from gpuspawner.scheduler.snapshot import Snapshot
from tests.support.autoscaling import node_pool

from .builders import GPU, policy, request
from .department import DAY, HOUR, Department

CARD = FailedGpu("GPU-a", "n", "0", 79, 10)
SLICE = "nvidia.com/mig-1g.10gb"


def reading(xid, uuid="GPU-a", at=20, **more):
    return Reading(uuid, at, "n", "0", xid=xid, **{"memory_used_mib": 0, **more})


def test_only_a_hardware_error_fails_a_card_and_its_slices_count_once():
    slices = [reading(79, at=10, slice=name) for name in (None, "1", "2")]
    assert after_readings([], [reading(31, "GPU-b"), *slices]) == (replace(CARD, slices=2),)


@pytest.mark.parametrize(
    ("xid", "later", "stays"),
    [
        (79, [], True),  # the exporter is down
        (79, [reading(0, "GPU-b")], True),
        (79, [reading(45)], True),  # the clean-up after it
        (79, [reading(None, memory_used_mib=None)], True),
        (79, [reading(0, at=5)], True),
        (48, [reading(0)], True),  # the exporter was restarted
        (79, [reading(0)], False),
        (79, [reading(None)], False),
    ],
)
def test_a_card_stays_failed_until_it_is_known_to_have_been_reset(xid, later, stays):
    assert bool(after_readings([replace(CARD, xid=xid)], later)) is stays


def test_a_card_that_is_put_back_fails_again_only_by_a_new_error():
    back = put_back([CARD], CARD.uuid)
    assert after_readings(after_readings(back, []), [reading(79)]) == back != (CARD,)
    assert after_readings(back, [reading(48)]) == (replace(CARD, xid=48, at=20),)
    assert after_readings(after_readings(back, [reading(0)]), [reading(79)]) == (replace(CARD, at=20),)


def test_a_failure_finds_its_node_where_the_exporter_gives_its_own_pod_as_the_host():
    metadata = {"name": "exporter-x7", "namespace": "gpu", "uid": "1"}
    exporter = {"kind": "Pod", "metadata": metadata, "spec": {"nodeName": "n", "containers": [{"name": "x"}]}}
    inventory = Inventory.of([gpu_node("n", A100, 4), exporter])
    readings = on_their_nodes(
        [replace(reading(79, at=10), node="exporter-x7")], inventory.nodes, inventory.hosts_of
    )
    assert after_readings([], readings) == (CARD,)


def offering(node, **allocatable):
    node["status"]["allocatable"] |= {name: str(units) for name, units in allocatable.items()}
    return node


def mixed():
    node = mig_node("n", {"1g.10gb": 4})
    for amounts in ("capacity", "allocatable"):
        node["status"][amounts][GPU] = "2"
    return node


@pytest.mark.parametrize(
    ("node", "slices", "closed"),
    [
        (gpu_node("n", A100, 8), 0, {GPU}),
        (offering(gpu_node("n", A100, 8), **{GPU: 7}), 0, set()),
        (offering(gpu_node("n", T4, 2, replicas=4), **{GPU: 7}), 0, {GPU}),
        (offering(gpu_node("n", T4, 2, replicas=4), **{GPU: 4}), 0, set()),
        (mixed(), 2, {SLICE}),
        (mixed(), 0, {GPU, SLICE}),
        (offering(mixed(), **{SLICE: 3}), 2, {SLICE}),
        (offering(mixed(), **{SLICE: 2}), 2, set()),
    ],
)
def test_whatever_could_give_a_pod_the_card_is_closed_until_the_plugin_withdraws_it(node, slices, closed):
    inventory = Inventory()
    inventory.set_failed_gpus([replace(CARD, slices=slices)])
    inventory.add(node)
    assert inventory.nodes["n"].quarantined == closed
    drawn = Painter(inventory, policy(), {}, {}, True).node(inventory.nodes["n"], ())
    free = [row for row in drawn["gpus"] if any(block["state"] == "free" for block in row["blocks"])]
    assert len(free) == len(drawn["gpus"]) - len(closed)


def test_running_work_stays_and_new_work_waits_until_the_card_is_back():
    lab = Department({"n": 4})
    ada = lab.ask("ada")
    lab.inventory.set_failed_gpus([CARD])
    bob = lab.ask("bob")
    assert (lab.running, lab.warned, bob.code) == ([ada], [], "nodes_closed")
    lab.inventory.set_failed_gpus([])
    lab.settle()
    assert bob.node == "n"


@pytest.mark.parametrize("knows_nodes", [True, False])
def test_the_pod_itself_rules_the_node_out_as_kubernetes_places_it(knows_nodes):
    inventory = Inventory.of(gpu_node(name, A100, 4) for name in ("n", "other") if knows_nodes)
    inventory.knows_nodes = knows_nodes
    inventory.set_failed_gpus([CARD, replace(CARD, uuid="GPU-b", node="Not a name")])
    asked, labels = request(), gpu_node("n", A100, 4)["metadata"]["labels"]
    place(asked.spec, asked, decide(asked, Snapshot(policy(), inventory)), inventory, policy())
    assert [selects(asked.spec, name, labels) for name in ("n", "other")] == [False, True]
    assert "Not a name" not in repr(asked.spec)


def test_no_node_is_started_while_its_pod_would_land_on_the_failed_card():
    inventory = Inventory.of([node_pool("gpu", families=("g4dn",), gpus=8)])
    new = decide(request(), Snapshot(policy(), inventory))
    node = gpu_node("n", T4, 1, labels={key: value for key, value in new.offer.selector if value})
    inventory.add(node)
    inventory.set_failed_gpus([CARD])
    assert decide(request(), Snapshot(policy(), inventory)).code == "pool_has_failed_gpu"
    node["spec"]["unschedulable"] = True
    inventory.add(node)
    assert decide(request(), Snapshot(policy(), inventory)).pool == new.pool


def loss(at, how, *users, node="n"):
    work = tuple(LostWork(user, user, None, "", None, 1, "T4") for user in users)
    return LostNode(f"{node} {at}", node, at, how, work)


def after(*losses, known=()):
    for one in losses:
        known = with_loss(known, one)
    return known


def test_a_node_that_fails_and_is_deleted_days_later_is_one_loss():
    events = (
        loss(0, "failed", "ada"),
        loss(9, "failed", "bob"),
        loss(9, "failed", "bob"),
        loss(3 * DAY, "left"),
    )
    assert after(*events) == (loss(0, "failed_and_left", "ada", "bob"),)


def test_a_later_loss_of_the_same_name_is_news_of_its_own():
    first, second = loss(0, "left", "ada"), loss(2 * HOUR, "left", "bob")
    assert after(first, second) == (second, first)


def test_what_was_dismissed_is_not_told_again():
    known = dismissing(after(loss(0, "left", "ada")), "n 0", None)
    assert after(loss(5, "left_unseen", "ada"), loss(6, "left", "ada"), known=known) == known
    assert known[0].is_dismissed


def test_empty_nodes_never_crowd_out_lost_work():
    empty = (loss(number, "left", node=f"n{number}") for number in range(1, 2 * MAX_LOST_NODES))
    known = after(loss(0, "left", "ada"), *empty)
    assert len(known) == MAX_LOST_NODES and known[-1].work


def test_both_are_stored_whole():
    series = books_of("1a2b3c4d")
    books = Books(incidents=Incidents((CARD,), dismissing([loss(0, "left", "ada")], "n 0", "1@2026")))
    assert series.read(series.next_secret(books)).incidents == books.incidents

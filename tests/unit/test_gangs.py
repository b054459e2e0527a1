"""Jobs on several nodes in the scheduler: whole or not at all, and whole against every limit."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from gpuspawner.messages.reasons import sentence
from gpuspawner.model.annotations import LEASE, read_lease
from gpuspawner.model.cluster.objects import Notebook, Pod
from gpuspawner.model.usage.records import Usage, record_of
from gpuspawner.sandbox.nodes import A100, gpu_node
from gpuspawner.scheduler.admission.decision import decide
from gpuspawner.scheduler.forecast import estimate_waits
from gpuspawner.scheduler.request import SoleHome

from .builders import GPU
from .department import DAY, GRACE, HOUR, MINUTE, Department

PAIR = {"a": 4, "b": 4}
TRIO = {"a": 4, "b": 4, "c": 4}
VISION = {"vision": {"guaranteed": {"A100": 8}}}


def test_it_gets_different_nodes_of_one_type_and_the_size_of_the_tightest():
    small = gpu_node("b", A100, 8, cpu=16, memory="64Gi")
    lab = Department({"a": 8, "t1": 1, "b": small})
    gang = lab.ask("ada", 1, "any", nodes=2)
    assert gang.nodes == ["a", "b"]
    assert gang.pod.requests["cpu"] == 1800  # nine tenths of an eighth of the smaller node


def test_it_waits_whole_and_its_nodes_are_held_against_small_requests():
    lab = Department(PAIR, gpus=8)
    first, gang = lab.ask("u1"), lab.ask("ada", 4, nodes=2)
    assert not gang.pods and gang.code == "too_few_nodes_free"
    assert "2 nodes with 4 A100" in sentence(gang.place.status.reason)
    lab.wait(1)
    small = lab.ask("u2")
    assert small.place and lab.allocator.held_nodes == ["a", "b"]
    lab.end(first)
    assert gang.nodes == ["a", "b"] and small.place


def test_a_short_job_may_use_a_held_node_until_the_last_has_drained():
    lab = Department(PAIR, gpus=8)
    lab.ask("u1", seconds=30 * MINUTE)
    gang, began = lab.ask("ada", 4, nodes=2), lab.now
    assert lab.ask("u2", 4, seconds=20 * MINUTE).node == "b"
    assert lab.ask("u3", seconds=40 * MINUTE).place
    lab.wait(HOUR)
    assert gang.starts == [began + 30 * MINUTE]


def test_a_hold_runs_out_and_keeps_the_node_that_did_drain():
    lab = Department(TRIO, gpus=8)
    lab.ask("u1", 4), lab.ask("u2", 4)
    gang = lab.ask("ada", 4, nodes=2)
    lab.wait(1)
    small, first = lab.ask("u3"), set(lab.allocator.held_nodes)
    lab.wait(lab.policy.queue.hold)
    assert first & set(lab.allocator.held_nodes) == {"c"} and len(lab.allocator.held_nodes) == 2
    lab.wait(lab.policy.queue.hold)
    assert small.node == "c" and gang.place


def test_it_holds_nothing_on_a_type_that_has_too_few_nodes():
    lab = Department({"a": 1, "b": 1, "t1": 1})
    lab.ask("u1")
    assert lab.ask("ada", 1, "any", nodes=2).place and lab.ask("u2", 1, "any").node == "t1"


@pytest.mark.parametrize(
    ("count", "nodes", "code"),
    [(4, 3, "too_few_nodes"), (4, 4, "over_limit"), (1, 4, "too_few_nodes")],
)
def test_one_that_could_never_fit_is_refused(count, nodes, code):
    lab = Department({**PAIR, "c": 2, "t1": 4}, gpus=12)
    assert lab.ask("ada", count, nodes=nodes).code == code and not lab.waiting


def test_no_node_is_started_for_it():
    pool = {"name": "cloud", "model": "A100", "gpus_per_node": 4, "max_gpus": 20, "labels": {"p": "x"}}
    lab = Department({"a": 4}, gpus=8, pools=[pool])
    lab.ask("u1", 4)
    assert lab.form("u2", 4).pool
    assert "no node is started" in sentence(lab.form("ada", 4, nodes=2))


def test_a_home_for_one_node_is_refused():
    lab = Department(PAIR)
    asked = replace(lab.request("ada", nodes=2), home=SoleHome(("ns", "home"), False))
    reason = decide(asked, lab.allocator.granted())
    assert reason.code == "home_on_one_node" and not (reason.retryable or reason.keeps_place)


def test_it_counts_whole_against_limits_and_totals_after_a_restart_too():
    lab = Department(TRIO, groups={"nlp": {"total_gpus": 6}})
    lab.ask("nlp-ada", 2, nodes=2)
    for _ in range(2):
        assert lab.form("nlp-ada", job=True).code == "earlier_jobs_first"
        assert lab.form("nlp-bob", 1, nodes=3).code == "group_total_in_use"
        assert len(lab.form("nlp-bob", 1, nodes=2).nodes) == 2
        lab.restart()


def test_its_grant_counts_whole_and_once_while_its_pods_come_one_by_one():
    lab = Department(PAIR, gpus=8)
    granted = lab.allocator.join(lab.request("ada", 2, nodes=2), lambda: None, lab.now).outcome
    stored = {"annotations": {LEASE: granted.lease.annotation()}, "labels": {"gpuspawner/job": "w0"}}
    notebook = Notebook(
        granted.lease.owner, read_lease(stored, granted.lease.owner), (), False, None, None, job="w0"
    )
    for name, node in [("p0", None), ("p1", None), ("p1", "a"), ("p0", "b")]:
        lab.inventory.set_pod(("ns", name), pod := Pod(name, node, granted.assignment.needs, notebook))
        lab.allocator.saw(pod)
        now = lab.allocator.granted()
        assert [len(one.members) for one in now.allocations] == [2, 2]
        assert [now.free_on(node)[GPU] for node in lab.inventory.nodes.values()] == [2, 2]
    assert not lab.allocator.promised()


def test_one_member_taken_back_takes_all_and_what_that_frees_costs_nobody_else():
    lab = Department(TRIO, groups=VISION, preemption={"over_limit": True})
    gang, other = lab.ask("u1", 4, nodes=2, preemptible=True), lab.ask("u2", 4, preemptible=True)
    ada = lab.ask("vision-ada", 4)
    assert other.stops and not gang.stops  # one node's work is cheaper than two
    bob, eve = lab.ask("vision-bob", 4), lab.ask("eve", 4)
    lab.wait(GRACE)
    assert ada.node and bob.node and eve.node and len(gang.stops) == 1 and gang.place


def test_a_gang_takes_back_the_fewest_and_only_if_it_then_starts():
    lab = Department({**TRIO, "d": 4}, groups=VISION, gpus=8, preemption={"over_limit": True})
    singles = [lab.ask(f"u{n}", 2, preemptible=True) for n in range(4)]
    theirs = lab.ask("u9", 4, nodes=2, preemptible=True)
    ada, asked = lab.ask("vision-ada", 4, nodes=2), lab.now
    assert theirs.stops and not any(work.stops for work in singles)
    lab.restart()
    lab.wait(GRACE)
    assert ada.starts == [asked + GRACE] and lab.terms(ada).borrowed is None

    lab = Department(PAIR, gpus=8, preemption={"over_limit": True})
    _, spare = lab.ask("u1", 4), lab.ask("u2", 4, preemptible=True)
    assert lab.ask("ada", 4, nodes=2).place and not spare.stops


def test_it_is_borrowed_if_its_nodes_together_cut_into_a_guarantee():
    lab = Department(TRIO, groups=VISION, gpus=8)
    gang = lab.ask("u1", 4, nodes=2)  # either node alone could be spared
    assert lab.terms(gang).borrowed == "lent"
    lab.set_policy({"vision": {"guaranteed": {"A100": 4}}}, gpus=8)
    lab.settle()
    assert lab.terms(gang).borrowed is None


def test_it_keeps_off_a_node_with_maintenance_ahead_and_goes_whole_if_it_cannot():
    lab = Department(TRIO, gpus=8)
    lab.book(5 * DAY, node="a")
    gang = lab.ask("ada", 4, nodes=2)
    assert gang.nodes == ["b", "c"] and lab.terms(gang).borrowed is None
    lab.book(HOUR, node="c")
    lab.wait(HOUR)
    assert gang.stops and gang.nodes == ["a", "b"]


def test_its_estimate_is_the_wait_for_its_last_node():
    lab = Department(PAIR, gpus=8)
    lab.ask("u1", 4, seconds=HOUR), lab.ask("u2", 4, seconds=3 * HOUR)
    gang = lab.ask("ada", 4, nodes=2)
    running = [
        (work.pod, record_of(work.request.pod, work.pod, work.pod.notebook.lease, 0)) for work in lab.running
    ]
    found = estimate_waits(gang.place.status.placements, lab.allocator, running, Usage())
    assert found[gang.place.waiter.id] == (0, 3 * HOUR)


def test_a_grant_that_has_no_pod_yet_counts_in_an_estimate():
    lab = Department({"n1": 4}, gpus=8)
    _, second = (
        lab.allocator.join(lab.request(user, 4, seconds=HOUR), lambda: None, lab.now) for user in "ab"
    )
    assert estimate_waits(second.status.placements, lab.allocator, [], Usage()) == {
        second.waiter.id: (0, HOUR)
    }


class Watched(Department):
    """Checks the promises after every cycle."""

    def after_cycle(self):
        for work in self.warned:
            assert self.terms(work).borrowed or self.terms(work).min_run_time
        on_node, by_user = Counter(), Counter()
        for one in self.allocator.granted().allocations:
            on_node[one.node] += one.units
            by_user[one.lease.owner.user] += one.units * (not one.lease.terms.preemptible)
            assert len({member.node for member in one.members}) == one.lease.nodes
            assert len({(member.lease.type, member.lease.terms) for member in one.members}) == 1
        assert all(units <= self.inventory.nodes[name].allocatable[GPU] for name, units in on_node.items())
        assert max(by_user.values(), default=0) <= 8
        assert sum(units for user, units in by_user.items() if user.startswith("nlp")) <= 10


@pytest.mark.parametrize("seed", range(6))
def test_in_any_history_gangs_are_whole_within_limits_warned_and_served_in_the_end(seed):
    random = Random(seed)
    nodes = {name: random.choice([2, 4, 4]) for name in "abcde"[: random.randint(3, 5)]} | {"t1": 2, "t2": 2}
    groups = {"vision": {"guaranteed": {"A100": 4}}, "nlp": {"total_gpus": 10}}
    rules = {"over_limit": True, **({"min_run_time": "1h"} if seed % 2 else {})}
    lab = Watched(nodes, groups=groups, gpus=8, preemption=rules, jobs={"max_wait": "100d"})
    users = ["vision-ada", "vision-bob", "nlp-eve", "nlp-max", "u1", "u2", "u3"]
    for _ in range(45):
        match random.choices(["gang", "small", "end", "wait", "restart"], [3, 4, 3, 3, 1])[0]:
            case "gang" | "small" as kind:
                count = random.choice([1, 2, 4])
                lab.ask(
                    random.choice(users),
                    count,
                    "any" if count == 1 else "a100",
                    nodes=random.randint(2, 3) if kind == "gang" else 1,
                    seconds=random.choice([20 * MINUTE, HOUR, 3 * HOUR]),
                    preemptible=random.random() < 0.2,
                )
            case "end" if lab.running:
                lab.end(random.choice(lab.running))
            case "wait":
                lab.wait(random.choice([MINUTE, GRACE, HOUR]))
            case "restart":
                lab.restart()
        for work in lab.waiting:  # none waits while it could start
            if work.code == "too_few_nodes_free" and not lab.allocator.held_nodes:
                assert not hasattr(decide(work.request, lab.allocator.granted()), "node")
    lab.wait(6 * DAY)
    assert not lab.waiting and not lab.running
    gangs = [work for work in lab.work if work.request.nodes > 1]
    assert any(work.starts for work in gangs) and all(work.starts or work.refusal for work in gangs)


@pytest.mark.parametrize("seed", range(4))
def test_a_stream_of_small_jobs_does_not_starve_it(seed):
    random, lab = Random(seed), Department(TRIO, gpus=12)

    def keep_busy():
        while len(lab.waiting) < 4:
            lab.ask(f"u{len(lab.work)}", job=True)

    keep_busy()
    gang = lab.ask("ada", 4, nodes=2 + seed % 2)
    for _ in range(3):  # those ahead of it start in the first round, and end in the second
        for work in random.sample(lab.running, len(lab.running)):
            lab.wait(10)
            lab.end(work)
            keep_busy()
    assert gang.starts

"""The short cuts of a scheduling cycle give the answers that the long way gives."""

import weakref
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from random import Random

import pytest

from benchmarks.queue_pass import PASSES, measure
from gpuspawner.messages.reasons import sentence
from gpuspawner.model.annotations import Lease
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.devices.gpu_types import GpuType
from gpuspawner.sandbox.nodes import A100, T4, gpu_node, node
from gpuspawner.scheduler.admission.decision import decide
from gpuspawner.scheduler.admission.fit import filter_nodes
from gpuspawner.scheduler.admission.node_classes import candidates_for
from gpuspawner.scheduler.allocations import Allocation, Allocations
from gpuspawner.scheduler.attachments import Attachment, following
from gpuspawner.scheduler.queue.cycle import least_lease, serve
from gpuspawner.scheduler.queue.entries import Waiter
from gpuspawner.scheduler.request import Assignment, SoleHome
from gpuspawner.scheduler.snapshot import Snapshot

from .builders import GPU, as_job, person, pod, policy, request

NODES = [gpu_node("a1", A100, 4), gpu_node("a2", A100, 2), gpu_node("t1", T4, 2), node("cpu")]
NAMES = ["a1", "a2", "t1", "cpu"]
LIMITS = {"default": {"gpus": 4}, "groups": {"team": {"total_gpus": 4}}}


def member(name):
    return person(name, ["team"], members={"team": frozenset("ab")}) if name in "ab" else person(name)


def lease(name, cards=1):
    return Lease(name, member(name).owner, Fraction(cards), GpuType(GPU), groups=member(name).groups)


def at_home(name, count, model="A100"):
    return replace(request(member(name), count, model=model), home=SoleHome(("ns", name), one_pod=False))


def server_on(where, server="", user="c"):
    return Attachment(("ns", user), ("ns", "another"), where, server, None)


def attaching(name, where, server=""):
    """Another server of this user's, which has been granted and is about to attach their home."""
    return Allocation(lease(name, 0), None, {}, attachment=server_on(where, server, name))


def told(answer):
    return answer.node if isinstance(answer, Assignment) else sentence(answer)


@pytest.mark.parametrize("seed", range(2))
def test_remembering_the_last_cycle_changes_no_answer(seed):
    random, inventory, rules = Random(seed), Inventory.of(NODES), policy(limits=LIMITS)
    full = {"a1": 4, "a2": 2, "t1": 2}
    for name, units in full.items():
        inventory.add(pod(name, name, {GPU: units}))
    snapshot, cache, waiters, recalled = Snapshot(rules, inventory), None, [], 0
    for number, name in enumerate("abcdef"):
        asked = at_home(name, random.choice([1, 2]), random.choice(["A100", "T4"]))
        asked = as_job(asked, name) if number % 2 else asked
        waiters.append(Waiter(name, asked, least_lease(asked, snapshot), number))
    held, coming = [], []
    for _ in range(40):
        where, name = random.choice(list(full)), random.choice("abcdef")
        match random.randrange(5):
            case 0:
                inventory.add(pod(where, where, {GPU: full[where] - random.randrange(3)}))
            case 1:
                inventory.add(gpu_node("a2", A100, 2, taints=random.choice([[], [{"key": "x"}]])))
            case 2:
                held = [Allocation(lease(name, random.choice([1, 3, 4])), None, {})]
            case 3:
                coming = [attaching(n, random.choice(NAMES)) for n in "df"]
            case 4:
                snapshot = replace(snapshot, policy=random.choice([rules, rules, policy()]))
        snapshot = replace(snapshot, allocations=Allocations(held + coming))
        with_cache, without = serve(waiters, {}, snapshot, cache), serve(waiters, {}, snapshot)
        seen = [
            (
                [(waiter.id, told(answer)) for waiter, answer in outcome.grants + outcome.refusals],
                [(i, s.position, s.reason.label, s.placements, s.hold) for i, s in outcome.statuses.items()],
                [told(s.reason) for i, s in outcome.statuses.items() if i not in outcome.updated],
            )
            for outcome in (with_cache, without)
        ]
        assert seen[0] == seen[1]
        recalled += sum(
            bool(cache and cache.cache.entries.get(i) is s) for i, s in with_cache.cache.entries.items()
        )
        cache = with_cache
    assert recalled


def test_a_request_tied_to_a_node_learns_that_its_group_has_reached_its_total():
    inventory, rules = Inventory.of([*NODES, pod("p", "a1", {GPU: 4})]), policy(limits=LIMITS)
    waiters, outcome, labels = [Waiter("a", at_home("a", 1), lease("a"), 0)], None, []
    for held in ([], [Allocation(lease("b", 4), None, {})]):
        snapshot = Snapshot(rules, inventory, allocations=Allocations([attaching("a", "a1"), *held]))
        outcome = serve(waiters, {}, snapshot, outcome)
        labels.append(outcome.statuses["a"].reason.label)
    assert labels == ["busy", "group"]


def test_a_cycle_does_not_keep_earlier_ones_alive():
    snapshot = Snapshot(policy(), Inventory.of([*NODES, pod("p", "t1", {GPU: 2})]))
    waiters = [Waiter("c", at_home("c", 1, "T4"), lease("c"), 0)]
    outcome = serve(waiters, {}, snapshot)
    first = weakref.ref(outcome.cache)
    outcome = serve(waiters, {}, snapshot, outcome)
    assert outcome.cache.entries and first() is None


@pytest.mark.parametrize("where", NAMES)
@pytest.mark.parametrize("count", [1, 4])
def test_a_request_tied_to_a_node_is_told_what_a_visit_to_every_node_would_tell_it(where, count):
    snapshot = Snapshot(policy(limits=LIMITS), Inventory.of(NODES), reserved={"a1": Counter({GPU: 2})})
    for asked in (at_home("c", count), as_job(at_home("c", count), "j")):
        asked = following(asked, [server_on(where)])
        short, long = (find(asked, snapshot) for find in (candidates_for, filter_nodes))
        assert told(decide(asked, snapshot, short)) == told(decide(asked, snapshot, long))


def test_two_users_tied_to_one_node_are_each_told_of_their_own_server():
    inventory = Inventory.of([*NODES, pod("p", "a1", {GPU: 4})])
    snapshot = Snapshot(
        policy(), inventory, allocations=Allocations(attaching(n, "a1", f"of-{n}") for n in "cd")
    )
    waiters = [Waiter(n, at_home(n, 1), lease(n), 0) for n in "cd"]
    statuses = serve(waiters, {}, snapshot).statuses
    assert [statuses[n].reason.params["scope"].params["holder"][1] for n in "cd"] == ["of-c", "of-d"]


def test_the_benchmark_keeps_all_of_its_waiters_in_line():
    assert len(measure([gpu_node(f"n{n}", [A100, T4][n % 2], 8) for n in range(4)], 50, 10).later) == PASSES

"""A snapshot's arithmetic agrees with counting afresh, and a simulation leaves no trace."""

from collections import Counter
from copy import deepcopy
from dataclasses import replace
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuspawner.model.annotations import Lease
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.devices.gpu_types import GpuType
from gpuspawner.scheduler.allocations import Allocation, Allocations
from gpuspawner.scheduler.quota import caps
from gpuspawner.scheduler.snapshot import Snapshot

from .builders import GPU, person, policy

POLICY = policy(limits={"default": {"gpus": 4}, "groups": {"team": {"total_gpus": 4}}})
PEOPLE = [person(name, ["team"], members={"team": frozenset("ab")}) for name in "ab"] + [person("c")]
OWNERS = [*(who.owner for who in PEOPLE), replace(PEOPLE[0].owner, user="renamed")]
NODES = ["n1", "n2"]

nodes = st.sampled_from(NODES)
needs = st.dictionaries(st.sampled_from([GPU, "cpu"]), st.integers(0, 2))
cards = st.sampled_from([Fraction(1, 2), Fraction(1), Fraction(2)])
leases = st.builds(
    Lease,
    st.just(""),
    st.sampled_from(OWNERS),
    cards,
    st.just(GpuType(GPU)),
    groups=st.sampled_from([frozenset(), frozenset({"team"})]),
    job=st.sampled_from([None, "j"]),
)
allocations = st.builds(
    Allocation, leases, nodes | st.none(), needs, pod=st.sampled_from([None, ("ns", "p")])
)
changes = st.one_of(
    st.tuples(st.just("add"), allocations),
    st.tuples(st.just("remove"), st.integers(0, 9)),
    st.tuples(st.just("hold"), nodes, needs, st.sampled_from([1, -1])),
    st.tuples(st.just("hold_cards"), st.just(("team", None)), cards),
)
steps = st.recursive(
    st.lists(changes, max_size=5),
    lambda inner: st.lists(changes | st.tuples(st.just("simulate"), inner, st.lists(leases, max_size=1))),
    max_leaves=4,
)


def observe(snapshot):
    """All that a decision can read. The first person is asked about last, and so stays in the cache."""
    return (
        set(snapshot.allocations),
        [set(snapshot.allocations.by("node", node)) for node in NODES],
        [set(snapshot.replaced_by(("ns", "p"), who)) for who in PEOPLE],
        deepcopy((snapshot.reserved, snapshot.held_room, snapshot.held_cards)),
        [snapshot.caps(who) for who in [*PEOPLE, PEOPLE[0]]],
    )


def play(snapshot, steps, pods):
    for name, *arguments in steps:
        if name == "simulate":
            before = observe(snapshot)
            with snapshot.simulate(list(snapshot.allocations)[:1], waiting=arguments[1]):
                play(snapshot, arguments[0], pods)
            assert observe(snapshot) == before
        elif name != "remove":
            getattr(snapshot, name)(*arguments)
        elif present := list(snapshot.allocations):
            snapshot.remove(present[arguments[0] % len(present)])
        assert_adds_up(snapshot, pods)


def assert_adds_up(snapshot, pods):
    for node in NODES:
        expected = Counter(snapshot.held_room.get(node))
        for allocation in snapshot.allocations:
            expected.update(allocation.needs if allocation.node == node else {})
        for allocation in pods:  # the inventory has these already
            expected.subtract(allocation.needs if allocation.node == node else {})
        assert Counter(snapshot.reserved.get(node)) == expected
    for who in [*PEOPLE, PEOPLE[0]]:
        afresh = caps(POLICY.limits, who, snapshot.leases, {}, False, snapshot.waiting, snapshot.held_cards)
        assert snapshot.caps(who) == list(afresh)


@given(st.lists(allocations, max_size=4), steps, steps)
def test_changes_add_up_and_simulations_undo_theirs_at_any_depth(pods, lasting, simulated):
    snapshot = Snapshot(POLICY, Inventory(), allocations=Allocations(pods))
    play(snapshot, [*lasting, ("simulate", simulated, [])], pods)


def test_a_simulation_that_fails_is_undone_too():
    held = Allocation(Lease("", OWNERS[0], Fraction(1), GpuType(GPU)), "n1", {GPU: 1})
    snapshot = Snapshot(POLICY, Inventory(), allocations=Allocations([held]))
    before = observe(snapshot)
    with pytest.raises(KeyError), snapshot.simulate(without=[held]):
        assert snapshot.reserved == {"n1": {GPU: -1}}
        snapshot.remove(held)
    assert observe(snapshot) == before

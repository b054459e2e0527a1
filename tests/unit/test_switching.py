"""A switch in the queue: it counts as one with its server, and passes nobody."""

import random
from collections import Counter

import pytest

from gpuspawner.model.reasons import Refused
from gpuspawner.scheduler.holdings import Assumption
from gpuspawner.scheduler.idle_plan import Plan
from gpuspawner.scheduler.victims import Candidate

from .department import GRACE, MINUTE, Department


def is_granted(place):
    return isinstance(place.outcome, Assumption)


def test_a_user_at_their_limit_may_switch_but_not_past_it():
    lab = Department({"a": 4}, gpus=2)
    ada = lab.ask("ada", 2)
    with pytest.raises(Refused, match="over_limit"):
        lab.switch(ada, 4)
    assert is_granted(lab.switch(ada, 1))


@pytest.mark.parametrize("is_full", [True, False])
def test_the_two_servers_count_as_the_larger_of_them_while_it_waits_and_once_it_is_granted(is_full):
    lab = Department({"a": 2, "t": 4}, gpus=3)
    ada = lab.ask("ada", profile="any")
    if is_full:
        lab.ask("bob", 2 - (ada.node == "a"))
    assert is_granted(lab.switch(ada, 2)) != is_full
    assert lab.ask("ada", profile="any").pod
    assert lab.ask("ada", profile="any").code in ("limit_in_use", "limit_awaited")


def test_a_group_total_counts_them_as_one():
    lab = Department({"a": 4, "b": 4}, groups={"nlp": {"total_gpus": 3}})
    assert is_granted(lab.switch(lab.ask("nlp-ada"), 2))
    assert lab.ask("nlp-bob").pod and lab.ask("nlp-cy").code == "group_total_in_use"


def test_it_may_grow_into_its_own_gpu_and_nobody_gets_in_between():
    lab = Department({"a": 2})
    ada = lab.ask("ada")
    place, bob = lab.switch(ada, 2), lab.ask("bob")
    assert is_granted(place) and bob.place
    lab.move(ada, place)
    assert ada.pod.notebook.lease.cards == 2 and bob.place


def test_it_cannot_renew_its_lease_ahead_of_someone_who_waits_for_its_gpu():
    lab = Department({"a": 2})
    ada, bob, cy = lab.ask("ada"), lab.ask("bob"), lab.ask("cy")
    lab.wait(MINUTE)
    place = lab.switch(ada)
    assert not is_granted(place)
    lab.end(bob)
    assert cy.pod and is_granted(place)


def test_a_borrower_cannot_escape_a_preemption_by_switching():
    lab = Department({"a": 1}, groups={"nlp": {"guaranteed": {"A100": 1}}})
    ada, owner = lab.ask("ada"), lab.ask("nlp-bob")
    assert not is_granted(lab.switch(ada))
    lab.wait(GRACE)
    assert owner.pod and not ada.pod


def test_idle_servers_make_room_for_a_switch_but_never_its_own():
    lab = Department({"a": 2}, gpus=2)
    ada, bob = lab.ask("ada"), lab.ask("bob")
    place = lab.switch(ada, 2)
    plan = Plan(lab.allocator.granted(), (), [Candidate(w.name, w.pod.uid, 0) for w in (ada, bob)])
    plan.serve(place.waiter)
    assert plan.chosen == {bob.name}


@pytest.mark.parametrize("seed", range(12))
def test_no_order_of_switches_passes_a_limit_or_overfills_a_node(seed):
    dice, sizes = random.Random(seed), {"a": 4, "b": 2}
    groups = {"nlp": {"total_gpus": 4, "guaranteed": {"A100": 2}}}
    lab, switches, moves = Department(sizes, groups=groups, gpus=3), {}, 0
    for _ in range(150):
        server, action = dice.choice(lab.running or [None]), dice.random()
        if server is None or action < 0.25:
            lab.ask(dice.choice(["ada", "bob", "nlp-cy", "nlp-di"]), dice.choice([1, 2]))
        elif action < 0.35:
            lab.end(server)
        elif action < 0.45:
            lab.wait(dice.choice([MINUTE, GRACE]))
        elif server not in switches:
            try:
                switches[server] = lab.switch(server, dice.choice([1, 2]))
            except Refused as refused:
                assert refused.reason.label == "limit"
        elif is_granted(switches[server]):
            lab.move(server, switches.pop(server))
            moves += bool(server.pod)
        for gone in [one for one in switches if not one.pod]:
            lab.allocator.leave(switches.pop(gone))
        held = Counter()
        for work in lab.running:
            user = work.request.person.owner.user
            held.update(dict.fromkeys([user, work.node, *work.request.person.groups], work.request.count))
        assert all(count <= {**sizes, "nlp": 4}.get(name, 3) for name, count in held.items()), held
    assert moves

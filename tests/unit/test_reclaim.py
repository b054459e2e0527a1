"""Who is idle for too long, and who has to go for those who wait."""

from dataclasses import replace
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuspawner.model.annotations import Lease
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.policy.text import Host, PolicyError, read_policy
from gpuspawner.model.times import DAY
from gpuspawner.model.usage.idleness import Marks, idle_rule, verdict
from gpuspawner.model.usage.records import Record
from gpuspawner.model.usage.stretches import extended
from gpuspawner.sandbox.nodes import A100, T4, gpu_node
from gpuspawner.scheduler.allocations import Allocation, Allocations
from gpuspawner.scheduler.deadlines import Deadline, deadline_for
from gpuspawner.scheduler.idle_plan import Plan
from gpuspawner.scheduler.queue.cycle import least_lease, serve
from gpuspawner.scheduler.queue.entries import Waiter
from gpuspawner.scheduler.snapshot import Snapshot
from gpuspawner.scheduler.victims import Candidate, Tier

from .builders import GPU, person, pod, policy, request

LEASE = Record("uid", "ada", None, "", None, "debug", "A100", "A100", 1, 1, "n", "ns/p", 0, 0)
LIMITS = {"default": {"gpus": 4}, "groups": {"team": {"total_gpus": 2}}}


class Lab:
    """`holders` are by name: the node and the number of GPUs. Names that start with "team" are in it."""

    def __init__(self, nodes, **holders):
        self.nodes = [gpu_node(name, T4 if name == "t4" else A100, count) for name, count in nodes.items()]
        self.holders = holders

    def without(self, *gone):
        holders = {name: where for name, where in self.holders.items() if name not in gone}
        pods = [pod(name, node, {GPU: str(count)}) for name, (node, count) in holders.items()]
        inventory, held = Inventory.of([*self.nodes, *pods]), Allocations()
        for name, (node, count) in holders.items():
            who, gpu = someone(name), inventory.nodes[node].offers[0].type
            lease = Lease(name, who.owner, Fraction(count), gpu, groups=who.groups)
            held.add(Allocation(lease, node, inventory.pods["other", name].requests))
        return Snapshot(policy(limits=LIMITS), inventory, allocations=held)

    def waiter(self, name="w", count=1, model="A100"):
        wanted = request(someone(name), count, model=model)
        return Waiter(name, wanted, least_lease(wanted, self.without()), 0)

    def stops(self, idle, *waiters, leaving=(), unopened=(), warned=(), holds=None, whole=()):
        """`idle` are in the order in which they became so."""
        candidates = [
            Candidate(
                name,
                name,
                since,
                name in unopened,
                name in warned,
                Tier.PAUSABLE if name in whole else Tier.IDLE,
            )
            for since, name in enumerate(idle)
        ]
        plan = Plan(self.without(), set(leaving), candidates)
        for waiter in waiters:
            plan.serve(waiter, [holds[waiter.id]] if waiter.id in (holds or {}) else ())
        return plan.chosen


def someone(name):
    return person(name, ["team"] if name.startswith("team") else [])


FULL = Lab({"n1": 2, "n2": 2, "t4": 1}, a=("n1", 1), b=("n1", 1), c=("n2", 1), d=("n2", 1), t=("t4", 1))


def test_one_stop_for_each_waiter_and_the_longest_idle_first():
    assert FULL.stops("cabd") == set()
    assert FULL.stops("cabd", FULL.waiter()) == {"c"}
    assert FULL.stops("cabd", FULL.waiter("w1"), FULL.waiter("w2")) == {"c", "a"}


def test_a_server_that_was_never_opened_goes_first_but_a_warning_is_not_moved():
    assert FULL.stops("cabd", FULL.waiter(), unopened="d") == {"d"}
    assert FULL.stops("cabd", FULL.waiter(), unopened="d", warned="b") == {"b"}


def test_a_server_that_loses_nothing_goes_before_one_that_has_been_idle_longer():
    assert FULL.stops("cabd", FULL.waiter(), unopened="a", whole="d") == {"d"}
    assert FULL.stops("cdab", FULL.waiter(count=2), whole="b") == {"a", "b"}


def test_nobody_is_stopped_for_a_waiter_whom_it_would_not_start():
    assert FULL.stops("t", FULL.waiter()) == set()
    assert FULL.stops("ac", FULL.waiter(count=2)) == set()
    assert FULL.stops("acd", FULL.waiter(count=2)) == {"c", "d"}
    assert FULL.stops("ac", FULL.waiter("big", 2), FULL.waiter("small"), holds={"big": "n1"}) == {"c"}


def test_what_is_leaving_anyway_serves_the_first_waiter():
    assert FULL.stops("ab", FULL.waiter(), leaving="c") == set()
    assert FULL.stops("ab", FULL.waiter("w1"), FULL.waiter("w2"), leaving="c") == {"a"}


def test_one_large_server_serves_two_waiters_or_goes_in_place_of_two_small_ones():
    lab = Lab({"n1": 4}, a=("n1", 1), b=("n1", 1), c=("n1", 2))
    assert lab.stops("cab", lab.waiter("w1"), lab.waiter("w2")) == {"c"}
    assert lab.stops("abc", lab.waiter(count=2)) == {"c"}


@pytest.mark.parametrize("cards", [3, 4])
def test_a_waiter_at_the_groups_total_takes_from_a_member_only(cards):
    lab = Lab({"n1": cards}, a=("n1", 1), team1=("n1", 1), team2=("n1", 1))
    assert lab.stops(["a"], lab.waiter("team3")) == set()
    assert lab.stops(["a", "team2", "team1"], lab.waiter("team3")) == {"team2"}


@given(st.data())
def test_the_real_queue_starts_the_waiter_after_the_stops_and_needs_every_one(data):
    holders = {}
    for node in ("n1", "n2", "n3"):
        for count in data.draw(st.sampled_from([[1, 1, 1, 1], [2, 1, 1], [2, 2], [4], [1, 2]])):
            holders[f"{data.draw(st.sampled_from(['u', 'u', 'u', 'team']))}{len(holders)}"] = node, count
    lab = Lab({"n1": 4, "n2": 4, "n3": 4}, **holders)
    idle = data.draw(st.lists(st.sampled_from(sorted(holders)), unique=True))
    waiter = lab.waiter(data.draw(st.sampled_from(["w", "team"])), data.draw(st.sampled_from([1, 2, 4])))

    def starts(gone):
        return bool(serve([waiter], {}, lab.without(*gone)).grants)

    stops = lab.stops(idle, waiter, whole=data.draw(st.sets(st.sampled_from(sorted(holders)))))
    assert starts(stops) == starts(idle) and (starts(stops) or not stops)
    assert not any(starts(stops - {spared}) for spared in stops)


def test_a_profile_takes_what_it_leaves_out_from_the_policy():
    profiles = [{"slug": "debug", "gpu": {}, "idle": {"window": "10m", "max_keeps": 0}}]
    rules = policy(idle={"enforce": True, "threshold": "10%"}, profiles=profiles)
    own, other = idle_rule(LEASE, rules), idle_rule(replace(LEASE, profile="other"), rules)
    assert (own.enforce, own.threshold, own.window, own.max_keeps) == (True, 10, 600, 0)
    assert (other.window, other.max_keeps) == (7200, 2) and not policy().idle.enforce


def test_the_windows_and_what_sets_them_aside():
    rule = policy(idle={"exempt_groups": ["staff"]}).idle
    found = [verdict(seconds, rule, [], Marks(), 50) for seconds in (1799, 1800, 7200)]
    assert found == [None, "if wanted", "stop"]
    assert verdict(DAY, rule, ["staff"], Marks(), 50) is verdict(DAY, rule, [], Marks(1, 51), 50) is None


def test_an_idle_warning_keeps_its_time_while_it_has_any_cause_and_yields_to_an_earlier_limit():
    warned, again = Deadline(100, "idle", "someone waits"), Deadline(160, "idle", "it is long idle")
    assert deadline_for(LEASE, [], warned, policy(), 60, again) == replace(again, at=100)
    assert deadline_for(LEASE, [], warned, policy(), 60, None) is None
    limited = policy(profiles=[{"slug": "debug", "gpu": {}, "max_run_time": "60s"}])
    assert deadline_for(LEASE, [], warned, limited, 30, again).reason == "time limit"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("idle: {threshold: 0}", "idle.threshold: .* write a percentage above 0"),
        ("idle: {window: 30}", "idle.window: .* with its unit"),
        ("profiles: [{slug: a, gpu: {}, idle: {windo: 1h}}]", "did you mean window"),
        ("profiles: [{slug: a, idle: {window: 1h}}]", "idle needs a gpu"),
        ("idle: {enforce: true}", "idle.enforce: only the keeper"),
        ("profiles: [{slug: a, gpu: {}, idle: {enforce: true}}]", r"\[0\].idle.enforce: only the keeper"),
    ],
)
def test_mistakes_in_the_idle_rules_are_named(text, words):
    with pytest.raises(PolicyError, match=words):
        read_policy(text.encode(), "policy.yaml", Host(has_keeper=False))


def test_a_stretch_grows_until_a_gap_or_midnight():
    (first,) = extended(None, "uid", DAY - 100, DAY - 70, 1, False)
    evening, morning = extended(first, "uid", DAY - 70, DAY + 10, 0.5, True)
    assert evening == replace(first, end=DAY, used=65, reclaimable=70)
    assert (morning.start, morning.used) == (DAY, 5)
    (later,) = extended(morning, "uid", DAY + 500, DAY + 530, 0, False)
    assert len({first.id, morning.id, later.id}) == 3 and later.start == DAY + 500

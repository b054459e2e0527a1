"""A state machine over the real allocator, on a virtual clock.

`self.pods` is the cluster as it really is. The allocator hears of it through events that come late
and more than once, as a watch's do.
"""

import itertools
from collections import Counter, deque
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from gpuspawner.model.annotations import JOB, LEASE
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.cluster.objects import key_of, read_pod
from gpuspawner.model.reasons import Refused
from gpuspawner.sandbox.nodes import A100, T4, gpu_node, mig_node
from gpuspawner.scheduler.allocator import Allocator
from gpuspawner.scheduler.holdings import Assumption

from .builders import GPU, HUB, as_job, person, pod, policy, request

NODES = {"a1": ("A100", 4), "a2": ("A100", 2), "t4": ("T4", 2)}
CARDS = {"A100": Fraction(1), "T4": Fraction(1, 2)}
TEAM = frozenset({"ada", "bob"})
HOLD = 100
LONGEST_HOLD = 8 * HOLD


def node_manifest(name):
    return gpu_node(name, T4, 1, replicas=2) if name == "t4" else gpu_node(name, A100, NODES[name][1])


class Hub(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.time, self.nodes, self.pods, self.servers = 0.0, set(NODES), {}, 0
        self.set_limits(4, 5)
        self.waiting = []
        self.restart()

    def set_limits(self, each, total):
        self.each, self.total = each, total
        limits = {"default": {"gpus": each}, "groups": {"team": {"total_gpus": total}}}
        self.policy = policy(
            limits=limits, queue={"hold": f"{HOLD}s", "max_wait": "100d"}, jobs={"max_wait": "100d"}
        )

    def held(self, users):
        """Cards really held: by pods, and by grants whose pods are about to be made."""
        leases = [lease for lease, _ in self.pods.values()] + [
            assignment.lease for assignment in self.granted
        ]
        return sum(lease.cards for lease in leases if lease.owner.user in users)

    def really_free(self, name):
        taken = Counter()
        for lease, manifest in self.pods.values():
            taken[manifest["spec"]["nodeName"]] += lease.cards / lease.type.cards
        for assumption in self.granted:
            taken[assumption.assignment.node] += assumption.assignment.count
        return NODES[name][1] - taken[name]

    def serve(self):
        self.due = self.allocator.serve()
        for place in [place for place in self.waiting if place.outcome]:
            self.waiting.remove(place)
            if isinstance(assumption := place.outcome, Assumption):
                self.granted.append(assumption)
                # Promise 1, at the moment of each grant: a limit that is lowered later stops nobody.
                user = assumption.lease.owner.user
                assert self.held({user}) <= self.each
                assert user not in TEAM or self.held(TEAM) <= self.total
                assert self.really_free(assumption.assignment.node) >= 0

    @rule(
        user=st.sampled_from(["ada", "bob", "cy", "di", "ed"]),
        wish=st.sampled_from([("A100", 1), ("A100", 1), ("A100", 2), ("A100", 4), ("T4", 1)]),
        kind=st.sampled_from(["server", "job", "timed job"]),
    )
    def ask(self, user, wish, kind):
        self.servers += 1
        who = person(user, ["team"] if user in TEAM else [], f"s{self.servers}", {"team": TEAM})
        asked = request(who, wish[1], model=wish[0])
        if kind != "server":
            asked = as_job(asked, f"j{self.servers}", HOLD / 2 if kind == "timed job" else None)
        self.join(asked, self.time)
        self.serve()

    def join(self, asked, arrived, returning=False):
        try:
            self.waiting.append(self.allocator.join(asked, lambda: None, arrived, returning))
        except Refused as refused:
            assert refused.reason.label in ("limit", "none")

    @precondition(lambda self: self.granted)
    @rule(data=st.data(), cancelled=st.booleans())
    def create_pod(self, data, cancelled):
        assumption = self.granted.pop(data.draw(st.integers(0, len(self.granted) - 1)))
        lease, assignment = assumption.lease, assumption.assignment
        assumption.in_flight = True
        notes = {**lease.owner.annotations(), LEASE: lease.annotation()}
        manifest = pod(
            assumption.request.pod[1],
            assignment.node,
            {GPU: assignment.count},
            namespace="ns",
            annotations=notes,
            labels={JOB: lease.job} if lease.job else {},
        )
        self.pods[assumption.request.pod] = lease, manifest
        self.events.append((assumption.request.pod, manifest))
        if cancelled:  # while its pod is on the way
            self.allocator.release(assumption)
        self.serve()

    @precondition(lambda self: self.waiting or self.granted)
    @rule(data=st.data())
    def cancel(self, data):
        chosen = [*self.waiting, *self.granted][
            data.draw(st.integers(0, len(self.waiting) + len(self.granted) - 1))
        ]
        for _ in range(2):
            self.allocator.release(chosen) if isinstance(chosen, Assumption) else self.allocator.leave(chosen)
        (self.granted if isinstance(chosen, Assumption) else self.waiting).remove(chosen)
        self.serve()

    @precondition(lambda self: self.pods)
    @rule(data=st.data())
    def stop(self, data):
        key = data.draw(st.sampled_from(sorted(self.pods)))
        del self.pods[key]
        self.events.append((key, None))

    @precondition(lambda self: self.events)
    @rule(count=st.integers(1, 6), repeats=st.integers(1, 2))
    def deliver(self, count, repeats):
        for _ in range(min(count, len(self.events))):
            key, manifest = self.events.popleft()
            for _ in range(repeats):
                self.inventory.set_pod(key, seen := manifest and read_pod(manifest))
                self.allocator.saw(seen)
            self.serve()

    @rule(name=st.sampled_from(sorted(NODES)))
    def lose_or_regain_node(self, name):
        self.nodes ^= {name}
        if name in self.nodes:
            self.inventory.add(node_manifest(name))
        else:
            self.inventory.set_node(key_of(node_manifest(name)), None)
        self.serve()

    @rule(each=st.sampled_from([1, 2, 4, 6]), total=st.sampled_from([2, 4, 8]))
    def change_policy(self, each, total):
        self.set_limits(each, total)
        self.serve()

    @rule(seconds=st.sampled_from([1, HOLD, LONGEST_HOLD]))
    def wait(self, seconds):
        self.deliver(len(self.events), 1)  # a watch that is later than this counts as stale
        end = self.time + seconds
        while self.due and self.due <= end:
            self.time = self.due
            self.serve()
        self.time = end

    @rule()
    def restart(self):
        manifests = [manifest for _, manifest in self.pods.values()]
        self.inventory = Inventory.of([*map(node_manifest, self.nodes), *manifests])
        self.allocator = Allocator(self.inventory, HUB, lambda: (self.policy, None), lambda: self.time)
        self.events, self.granted, earlier, self.waiting = deque(), [], self.waiting, []
        self.allocator.restoring = True
        for place in reversed(earlier):
            self.join(place.waiter.request, place.waiter.arrived, returning=True)
        assert not any(isinstance(place.outcome, Assumption) for place in self.waiting)
        self.allocator.restoring = False
        self.serve()

    @invariant()
    def no_usable_gpu_is_free_unless_held_for_a_while_for_someone_ahead(self):
        """Promise 4."""
        if self.events:
            return
        held = set()
        with_a_claim = {p.waiter.least.owner.user for p in self.waiting if not p.waiter.request.job}
        for place in self.allocator.places.values():
            asked, hold = place.waiter.request, place.status.hold
            user, model = asked.person.owner.user, asked.profile.gpu.model
            cards = CARDS[model] * asked.count
            in_limits = self.held({user}) + cards <= self.each and (
                user not in TEAM or (self.held(TEAM) + cards <= self.total and "team" not in held)
            )
            # A job also leaves room for its owner's server, and for their job whose turn it is.
            in_limits &= not (asked.job and user in with_a_claim)
            if place.status.reason.label == "turn":
                with_a_claim.add(user)
            for name in self.nodes:
                fits = NODES[name][0] == model and self.really_free(name) >= asked.count
                assert not (in_limits and fits and name not in held)
            if hold and hold.placement:
                assert self.time <= hold.until <= self.time + LONGEST_HOLD
                held.add(hold.placement[0] or hold.placement[1])

    def teardown(self):
        """Nobody is passed over without end, and nothing leaks."""
        for name in set(NODES) - self.nodes:
            self.lose_or_regain_node(name)
        for _ in range(len(self.waiting) + 1):
            while self.granted:
                self.allocator.release(self.granted.pop())
            self.events.extend((key, None) for key in self.pods)
            self.pods.clear()
            self.deliver(len(self.events), 1)
            self.serve()
        assert not self.waiting
        assert len(self.allocator.granted().leases) == len(self.granted)


TestHub = Hub.TestCase
TestHub.settings = settings(stateful_step_count=60)


def lone_gpu():
    clock = [0.0]
    inventory = Inventory.of([gpu_node("a1", A100, 1)])
    return Allocator(inventory, HUB, lambda: (policy(), None), lambda: clock[0]), clock


def test_a_grant_whose_pod_may_still_appear_is_not_handed_on_until_it_cannot():
    allocator, clock = lone_gpu()
    first, second = (allocator.join(request(person(name)), lambda: None, 0) for name in ("ada", "bob"))
    first.outcome.in_flight = True
    allocator.release(first.outcome)
    due = allocator.serve()
    assert second.outcome is None
    clock[0] = due
    allocator.serve()
    assert isinstance(second.outcome, Assumption)


class OneUser:
    """Ada asks for servers in turn, beside others who hold GPUs."""

    def __init__(self, nodes, **limit):
        self.inventory, rules = Inventory.of(nodes), policy(limits={"default": limit})
        self.allocator = Allocator(self.inventory, HUB, lambda: (rules, None), lambda: 0)
        self._arrivals = itertools.count()

    def ask(self, user, server="", **gpu):
        asked = request(person(user, server=server), **gpu)
        return self.allocator.join(asked, lambda: None, next(self._arrivals))


def test_a_second_try_at_a_pod_does_not_cost_its_owners_other_server_its_place():
    lab = OneUser([gpu_node("a1", A100, 2), gpu_node("t4", T4, 1), pod("other", "t4", {GPU: 1})], gpus=2)
    allocator = lab.allocator
    waiting = allocator.join(request(person("ada", server="x"), model="T4"), lambda: None, 0)
    asked = request(person("ada"), model="A100")
    first = allocator.join(asked, lambda: None, 0).outcome
    allocator.expect_pod(first, True)  # and the answer is lost
    allocator.confirm(asked, first)
    allocator.serve()
    assert waiting.outcome is None and len(allocator.granted().leases) == 2


@pytest.mark.parametrize("is_granted_again", [False, True])
@pytest.mark.parametrize("arrived", [-1, 1])
def test_a_server_that_is_back_in_line_and_its_last_pod_count_as_one(arrived, is_granted_again):
    lab = OneUser([gpu_node("a1", A100, 1), gpu_node("t4", T4, 1)], gpus=2)
    inventory, allocator = lab.inventory, lab.allocator
    asked = request(person("ada"), model="A100")
    first = allocator.join(asked, lambda: None, arrived).outcome
    inventory.add(pod("other", "t4", {GPU: 1}))
    waiting = allocator.join(request(person("ada", server="x"), model="T4"), lambda: None, 0)
    allocator.expect_pod(first, True)
    allocator.release(first)  # and its pod may still be there
    pause = 0 if is_granted_again else 10
    allocator.restoring = True
    again = allocator.join(asked, lambda: None, arrived, returning=True, front=True, not_before=pause)
    allocator.restoring = False
    inventory.set_pod(key_of(pod("other", "t4", {})), None)
    allocator.serve()
    assert isinstance(waiting.outcome, Assumption)
    assert isinstance(again.outcome, Assumption) if is_granted_again else again.outcome is None


def test_a_waiters_earlier_pod_of_another_name_still_counts():
    lab = OneUser([gpu_node("a1", A100, 2), gpu_node("t4", T4, 1)], gpus=2)
    lab.ask("bob", model="T4")
    lab.allocator.join(replace(request(person("ada"), model="A100"), pod=("ns", "old")), lambda: None, 0)
    lab.ask("ada", model="T4")
    with pytest.raises(Refused, match="limit_awaited"):
        lab.ask("ada", "x", model="A100")


def test_a_grant_is_not_refused_afterwards_for_what_a_later_waiter_might_get():
    lab = OneUser([gpu_node("a1", A100, 1), gpu_node("t4", T4, 1)], gpus=2, gpus_by_model={"A100": 1})
    holder, _ = lab.ask("bob", model="A100"), lab.ask("cy", model="T4")
    first, any_gpu = lab.ask("ada", model="A100"), lab.ask("ada", "x")
    lab.allocator.release(holder.outcome)
    lab.allocator.serve()
    assignment, _ = lab.allocator.confirm(first.waiter.request, first.outcome)
    lab.allocator.serve()
    assert assignment.node == "a1" and any_gpu.outcome is None


def test_a_grant_that_a_hook_enlarges_may_not_take_the_limit_from_a_waiter():
    lab = OneUser([gpu_node("a1", A100, 2), gpu_node("t4", T4, 1)], gpus=2)
    lab.ask("bob", model="T4")
    granted, _ = lab.ask("ada", model="A100"), lab.ask("ada", "x", model="T4")
    with pytest.raises(Refused, match="limit_awaited"):
        lab.allocator.confirm(replace(granted.waiter.request, count=2), granted.outcome)


def test_nor_may_one_that_a_hook_gives_a_larger_slice():
    lab = OneUser([mig_node("m", {"1g.10gb": 1, "3g.40gb": 1}), gpu_node("t4", T4, 1)], gpus=1.2)
    lab.ask("bob", model="T4")
    lab.ask("ada", "x", model="T4")
    granted = lab.ask("ada", mig_profile="1g.10gb")
    with pytest.raises(Refused, match="limit_awaited"):
        lab.allocator.confirm(request(person("ada"), mig_profile="3g.40gb"), granted.outcome)


def test_a_waiting_share_does_not_count_as_a_whole_card_while_its_node_is_away():
    shared = gpu_node("t4", T4, 1, replicas=2)
    lab = OneUser([shared, gpu_node("a1", A100, 1)], gpus=1.5)
    for user, model in [("bob", "T4"), ("cy", "T4"), ("di", "A100")]:
        lab.ask(user, model=model)
    share, whole = lab.ask("ada", model="T4"), lab.ask("ada", "x", model="A100")
    lab.inventory.set_node(key_of(shared), None)
    lab.allocator.update(share, share.waiter.request)
    lab.allocator.serve()
    assert share.outcome is None and whole.outcome is None


@pytest.mark.parametrize("is_ahead", [False, True])
@pytest.mark.parametrize("order", [("early", "late"), ("late", "early")])
def test_of_two_servers_that_come_back_and_pass_a_limit_the_later_is_refused(order, is_ahead):
    allocator, _ = lone_gpu()
    allocator.restoring, places = True, {}
    for name in order:
        asked, arrived = request(person("ada", server=name)), -2 if name == "early" else -1
        front = is_ahead and name == "late"
        with suppress(Refused):
            places[name] = allocator.join(asked, lambda: None, arrived, returning=True, front=front)
    allocator.restoring = False
    allocator.serve()
    assert isinstance(places["early"].outcome, Assumption) and not allocator.places


@pytest.mark.parametrize("flag", ["restoring", "restoring_jobs"])
def test_after_a_restart_nothing_is_granted_until_everyone_is_back(flag):
    allocator, _ = lone_gpu()
    setattr(allocator, flag, True)
    late, early = (
        allocator.join(request(person(name)), lambda: None, arrived, returning=True)
        for name, arrived in [("ada", -1), ("bob", -2)]
    )
    setattr(allocator, flag, False)
    allocator.serve()
    assert late.outcome is None and isinstance(early.outcome, Assumption)

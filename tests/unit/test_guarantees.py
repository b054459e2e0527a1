"""Guarantees, lending, preemptible jobs and making way for large requests."""

from dataclasses import replace

import pytest

from gpuspawner.messages.terms import shortfall_text
from gpuspawner.model.usage.records import Usage
from gpuspawner.sandbox.nodes import A100, gpu_node
from gpuspawner.scheduler.booking import shortfalls
from gpuspawner.scheduler.forecast import estimate_waits

from .builders import GPU, pod
from .department import DAY, GRACE, HOUR, MINUTE, Department


def vision(nodes, cards=2, **rules):
    return Department(nodes, groups={"vision": {"guaranteed": {"A100": cards}}}, **rules)


def marks(lab, works):
    return [lab.terms(work).borrowed for work in works]


def test_a_lease_is_borrowed_only_where_the_guarantee_needs_its_gpu_and_the_form_says_so_first():
    lab, foreseen, others = vision({"a": 4}), [], []
    for n in range(4):
        foreseen.append(lab.form(f"u{n}").terms.borrowed)
        others.append(lab.ask(f"u{n}"))
    assert foreseen == marks(lab, others) == [None, None, "lent", "lent"]

    lab.end(others[0])
    assert marks(lab, others[1:]) == [None, None, "lent"]  # the older one is covered now
    lab.restart()
    assert marks(lab, others[1:]) == [None, None, "lent"]


def test_a_member_starts_when_the_grace_ends_and_ahead_of_those_who_waited_longer():
    lab = vision({"a": 4})
    others = [lab.ask(f"u{n}") for n in range(5)]
    assert lab.form("vision-ada").code == "taking_back"
    ada = lab.ask("vision-ada")
    (victim,) = lab.warned
    assert victim in others[2:4] and lab.allocator.cleared_at(ada.place) == lab.now + GRACE
    lab.wait(GRACE)
    assert ada.node and lab.terms(ada).borrowed is None and others[4].place


def test_a_restart_neither_restarts_the_grace_nor_moves_the_warning():
    lab = vision({"a": 2})
    lab.ask("u1"), lab.ask("u2")
    ada, asked = lab.ask("vision-ada"), lab.now
    warned = lab.warned
    lab.wait(GRACE / 2)
    lab.idle.update({work.pod.uid: 0 for work in lab.running if work not in warned})
    lab.restart()
    assert lab.warned == warned
    lab.wait(GRACE)
    assert ada.starts == [asked + GRACE]


def test_preemptible_work_goes_first_then_idle_work_then_jobs_then_servers():
    lab = vision({"a": 4}, 4, preemption={"over_limit": True})
    order = [lab.ask("u1", preemptible=True), lab.ask("u2"), lab.ask("u3", job=True), lab.ask("u4")]
    lab.idle[order[1].pod.uid] = lab.now
    for n in range(4):
        lab.ask(f"vision-{n}")
        assert [work for work in order if work.stops or lab.deadline(work)] == order[: n + 1]


def test_the_fewest_are_taken():
    lab = vision({"a": 8}, 8, gpus=8)
    large = [lab.ask("u1", 2), lab.ask("u2", 2)]
    lab.wait(MINUTE)
    for n in range(4):
        lab.ask(f"small{n}")
    lab.ask("vision-ada", 4)
    assert lab.warned == large


def test_nothing_is_taken_that_would_not_let_the_waiter_start():
    lab = Department({"a": 4})
    promised = lab.ask("u1")
    lab.set_policy(groups={"vision": {"guaranteed": {"A100": 4}}})
    borrower, ada = lab.ask("u2", 2), lab.ask("vision-ada", 4)
    assert marks(lab, [promised, borrower]) == [None, "lent"]
    assert not lab.warned and ada.code == "too_few_free"
    (short,) = shortfalls(lab.allocator.granted())
    assert (short.missing, short.is_structural) == (1, False)

    lab.end(promised)
    assert lab.warned == [borrower]


def test_the_warning_is_withdrawn_when_the_waiter_leaves_or_finds_room():
    lab = vision({"a": 3})
    first, *_ = [lab.ask(f"u{n}") for n in range(3)]
    ada = lab.ask("vision-ada")
    assert lab.warned
    lab.end(ada)
    assert not lab.warned
    ada = lab.ask("vision-ada")
    lab.end(first)
    assert ada.node and not lab.warned


def test_what_is_freed_early_is_kept_for_the_one_it_was_freed_for():
    lab = vision({"a": 2})
    quick, _ = lab.ask("u1", job=True, saves_in=1), lab.ask("u2")
    ada, other = lab.ask("vision-ada", 2), lab.ask("u3")
    lab.wait(GRACE - 1)
    assert quick.place and other.place and lab.form("u4").label == "busy"
    lab.wait(1)
    assert ada.node


def test_a_whole_node_stays_reclaimable_even_while_members_hold_single_gpus():
    lab = vision({"a": 4, "b": 4}, 4)
    works = [lab.ask(user) for n in range(4) for user in (f"vision-{n}", f"u{n}")]
    lab.end(*works[::2])
    ada = lab.ask("vision-ada", 4)
    lab.wait(GRACE)
    assert ada.node


def test_beyond_the_guarantee_a_member_is_like_anyone_else():
    lab = vision({"a": 3}, 1)
    lab.ask("vision-ada"), lab.ask("u1"), lab.ask("u2")
    assert lab.ask("vision-bob").code == "gpus_in_use" and not lab.warned


def test_a_guarantee_is_kept_when_the_queue_is_full_or_off():
    for queue in ({"max_length": 1}, {"enabled": False}):
        lab = vision({"a": 1}, 1, queue=queue)
        lab.ask("u1"), lab.ask("u2")
        assert lab.ask("u3").refusal
        ada = lab.ask("vision-ada")
        lab.wait(GRACE)
        assert ada.node


def test_other_models_are_not_borrowed_and_are_used_before_anything_is_taken():
    lab = vision({"a": 2, "t": 1})
    lab.ask("u1"), lab.ask("u2")
    ada = lab.ask("vision-ada", profile="any")
    assert ada.node == "t" and not lab.warned
    lab.end(ada)
    assert marks(lab, [lab.ask("u3", profile="any")]) == [None]


def test_other_tenants_and_lost_nodes_are_not_counted_on():
    lab = vision({"a": 2, "b": 2}, 3)
    lab.inventory.add(pod("theirs", "a", {GPU: 1}))
    assert marks(lab, [lab.ask("u1")]) == ["lent"] and not shortfalls(lab.allocator.granted())
    lab.inventory.set_node(("", "b"), None)
    (short,) = shortfalls(lab.allocator.granted())
    assert "vision is guaranteed 3 A100 GPUs, but the working nodes are 1 short" in shortfall_text(
        short, lab.now
    )


def test_a_pool_that_can_still_grow_covers_a_guarantee():
    pool = {"name": "p", "model": "A100", "labels": {"pool": "p"}, "max_gpus": 2, "gpus_per_node": 2}
    lab = vision({"a": 2}, pools=[pool])
    assert marks(lab, [lab.ask("u1"), lab.ask("u2")]) == [None, None]
    assert lab.form("vision-ada", 2).pool and not shortfalls(lab.allocator.granted())


def test_a_pool_covers_nothing_while_one_of_its_nodes_is_in_maintenance():
    pool = {"name": "p", "model": "A100", "labels": {"pool": "p"}, "max_gpus": 8, "gpus_per_node": 2}
    lab = vision({"a": gpu_node("a", A100, 2, labels={"pool": "p"})}, pools=[pool])
    assert not shortfalls(lab.allocator.granted())
    lab.book(HOUR, node="a")
    (shortfall,) = shortfalls(lab.allocator.granted())
    assert "with a in maintenance" in shortfall_text(shortfall, lab.now)
    lab.set_policy(pools=[pool])
    assert lab.book(HOUR, count=2) and not lab.book(4 * HOUR, count=2)


def test_preemptible_jobs_pass_the_limit_but_give_way_even_to_their_owner():
    lab = Department({"a": 3}, gpus=1, preemption={"over_limit": True})
    spare = [lab.wait(1) or lab.ask("ada", preemptible=True, saves_in=1) for _ in range(4)]
    assert [bool(work.node) for work in spare] == [True, True, True, False] and spare[
        3
    ].code == "no_spare_gpus"
    server = lab.ask("ada")
    lab.wait(1)
    assert server.node and sum(bool(work.stops) for work in spare) == 1
    assert lab.ask("ada").code == "limit_in_use"
    lab.end(server)
    assert all(work.node for work in spare[:3])  # the one that was taken back kept its seniority


def test_preemptible_jobs_leave_alone_the_gpus_that_someone_waits_for():
    lab = Department({"a": 2, "b": 2, "t": 1}, preemption={"over_limit": True})
    singles = [lab.ask(f"u{n}") for n in range(4)]
    lab.end(singles[0], singles[2])
    lab.ask("large", 2)
    assert lab.ask("ada", preemptible=True).code == "no_spare_gpus"
    assert lab.ask("ada", profile="any", preemptible=True).node == "t"


@pytest.mark.parametrize(
    ("rules", "code"),
    [({}, "preemptible_off"), ({"gpus": 0, "preemption": {"over_limit": True}}, "no_allowance")],
)
def test_preemptible_jobs_need_the_policy_and_some_allowance(rules, code):
    assert Department({"a": 2}, **rules).ask("ada", preemptible=True).refusal.code == code


MAKING_WAY = {"min_run_time": "4h", "after_waiting": "1h"}


@pytest.mark.parametrize(("asks_after", "starts_after"), [(0, 4 * HOUR), (5 * HOUR, 6 * HOUR)])
def test_smaller_leases_make_way_after_their_time_and_after_the_wait(asks_after, starts_after):
    lab = Department({"a": 2}, preemption=MAKING_WAY)
    began = lab.now
    lab.ask("u1"), lab.ask("u2")
    lab.wait(asks_after)
    large, small = lab.ask("large", 2), lab.ask("small")
    bounds = estimate_waits(large.place.status.placements, lab.allocator, [], Usage())[large.place.waiter.id]
    lab.wait(DAY)
    assert large.starts == [began + starts_after + GRACE] == [began + asks_after + bounds[1]]
    assert small.place and large.node  # nothing makes way for a request that is no larger


def test_a_lease_from_before_the_rule_or_within_a_guarantee_never_makes_way():
    lab = Department({"a": 2, "b": 2})
    lab.ask("u1"), lab.ask("u2")
    lab.set_policy(groups={"vision": {"guaranteed": {"A100": 2}}}, preemption=MAKING_WAY)
    lab.ask("vision-ada"), lab.ask("vision-bob")
    large = lab.ask("large", 2)
    lab.wait(DAY)
    assert large.place and len(lab.running) == 4


@pytest.mark.parametrize(
    "trouble",
    [
        lambda node: node["spec"].update(unschedulable=True),
        lambda node: node["spec"].update(taints=[{"key": "repair", "effect": "NoSchedule"}]),
        lambda node: node["status"]["allocatable"].update({GPU: "0"}),
        lambda node: node["status"]["allocatable"].update({GPU: "2"}),
    ],
    ids=["cordoned", "tainted", "plugin restarts", "cards unhealthy"],
)
def test_borrowers_stay_borrowers_through_their_nodes_passing_trouble(trouble):
    lab, node = vision({"a": 4}), gpu_node("a")
    others = [lab.ask(f"u{n}") for n in range(4)]
    trouble(node)
    for state in (node, gpu_node("a")):
        lab.inventory.add(state)
        lab.settle()
    assert marks(lab, others) == [None, None, "lent", "lent"]


@pytest.mark.parametrize(("is_being_stopped", "mark"), [(False, None), (True, "lent")])
def test_a_borrower_is_not_promised_its_gpu_once_its_stop_has_begun(is_being_stopped, mark):
    lab = vision({"a": 3})
    promised, *borrowers = (lab.ask(f"u{n}") for n in range(3))
    lab.ask("vision-ada")
    (victim,) = lab.warned
    lab.allocator.stops_at = {victim.pod.uid: lab.now + GRACE if is_being_stopped else None}.get
    lab.end(promised, *(one for one in borrowers if one is not victim))
    lab.settle()
    assert marks(lab, [victim]) == [mark]


def test_the_marks_go_when_the_guarantee_is_removed():
    lab = vision({"a": 2})
    others = [lab.ask("u1"), lab.ask("u2")]
    lab.ask("vision-ada")
    lab.set_policy()
    lab.settle()
    lab.wait(DAY)
    assert marks(lab, others) == [None, None] and not any(work.stops for work in others)


def test_a_member_of_two_groups_counts_towards_the_guarantee_that_has_room_for_the_request():
    groups = {"nlp": {"guaranteed": {"A100": 2}}, "vision": {"guaranteed": {"A100": 4}}}
    lab = Department({"a": 4, "b": 2}, groups=groups)
    lab.ask("nlp-vision-ada", 4), lab.ask("u1", 2)
    assert not shortfalls(lab.allocator.granted())
    bob = lab.ask("nlp-bob", 2)
    lab.wait(GRACE)
    assert bob.node


def test_nobody_gives_up_while_gpus_are_being_cleared_for_them():
    lab = vision({"a": 2}, queue={"max_wait": "5m"})
    lab.ask("u1", 2, job=True)
    ada, other = lab.ask("vision-ada", 2), lab.ask("u2")
    lab.wait(GRACE)
    assert ada.node and other.refusal.code == "waited_too_long"


def test_a_members_grant_keeps_its_promise_through_the_check_after_the_hooks():
    lab = Department({"a": 2}, groups={name: {"guaranteed": {"A100": 1}} for name in ("vision", "nlp")})
    asked = replace(lab.request("vision-ada"), pod=("ns", "ada"))
    ada = lab.allocator.join(asked, lambda: None, lab.now).outcome
    assert marks(lab, [lab.ask("vision-bob")]) == ["lent"]
    assert lab.allocator.confirm(asked, ada)[0].terms == ada.lease.terms

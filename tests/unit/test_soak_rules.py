"""The soak's checks of devices and of rules can fail, and excuse only what they should."""

from dataclasses import replace
from fractions import Fraction

import pytest

from benchmarks.soak import checks, devices, rules
from benchmarks.soak.history import Entry, FailedCard, Recall
from benchmarks.soak.lab import POOL, SLEEPER, SPENDER, Lab
from benchmarks.soak.timeline import timeline
from gpuspawner.model.policy.text import read_policy_dict

from .test_soak_checks import ASK, LAB, POD, history

ONE = replace(POD, cards=Fraction(1), node="t4-dra-0")


def lease(uid, user, start, end, **fields):
    return replace(ONE, uid=uid, user=user, created=start, bound=start, ended=end, **fields)


def ended(reason, uid="p"):
    return {uid: Entry("ada", 1, 10, 1010, reason)}


def test_uptime_leaves_out_each_outage_and_its_recovery_once():
    past = history(outages=[(0, 10), (50, 60), (200, 300)], delays=[(55, 70)])
    assert past.uptime(10, 100) == 35 + 25


def test_a_claim_that_is_left_is_a_leak():
    assert list(checks.leaks(history(left_behind=["claim c"])))


def test_a_pod_must_get_the_model_that_was_asked_for():
    assert not list(devices.wrong_models(history(ONE, asks=[replace(ASK, profile="t4")])))
    assert list(devices.wrong_models(history(ONE, asks=[replace(ASK, profile="a100")])))


@pytest.mark.parametrize(
    ("sixteenths", "fits"),
    [([10, 4, 10, 4], True), ([16, 4, 4, 4, 4], True), ([10, 10, 10], False), ([10, 10, 4, 4, 4], False)],
)
def test_shares_must_fit_card_by_card(sixteenths, fits):
    pods = [replace(POD, uid=str(n), node="v100-0", cards=Fraction(m, 16)) for n, m in enumerate(sixteenths)]
    assert bool(list(devices.overfilled_cards(history(*pods), Lab(60)))) != fits


@pytest.mark.parametrize(("count", "is_passed"), [(LAB.pool_gpus, False), (LAB.pool_gpus + 1, True)])
def test_no_pod_is_made_beyond_the_pools_ceiling(count, is_passed):
    pods = [replace(ONE, uid=str(n), server=str(n), node=None) for n in range(count)]
    asks = [replace(ASK, server=pod.server, profile=POOL) for pod in pods]
    assert bool(list(devices.ceiling_passed(history(*pods, asks=asks), LAB))) == is_passed


@pytest.mark.parametrize(
    ("listed", "start", "is_ignored"),
    [(100, 102, False), (100, 110, True), (100, 121, False), (None, 0, True)],
)
def test_a_failed_card_is_listed_and_closes_its_node(listed, start, is_ignored):
    past = history(lease("p", "ada", start, 200), failed_cards=[FailedCard(ONE.node, 95, listed, 120)])
    assert bool(list(devices.failures_ignored(past))) == is_ignored


@pytest.mark.parametrize(
    ("user", "seconds", "reason", "outages", "said"),
    [
        (SLEEPER, 25, "idle", [], None),
        (SLEEPER, 9, "paused when idle", [], None),
        (SLEEPER, 9, "idle", [], "after only"),
        (SPENDER, 25, "idle", [], "was busy"),
        (SLEEPER, 90, "stopped", [], "left alone"),
        (SLEEPER, 90, "idle", [(10, 60)], None),
        (SPENDER, 90, "stopped", [], None),
    ],
)
def test_only_idle_servers_are_stopped_and_on_time(user, seconds, reason, outages, said):
    past = history(lease("p", user, 1, 1 + seconds), ledger=ended(reason), outages=outages)
    assert [said in sentence for sentence in rules.idle_errors(past, LAB)] == [True] * bool(said)


REFUSED = replace(ASK, user=SPENDER, dropped="Your budget is used up; try again in a minute.")


@pytest.mark.parametrize(
    ("seconds", "again", "refused", "said"),
    [
        (15, 70, 20, None),
        (15, 20, None, "no budget left"),
        (8, None, None, "stopped with budget left"),
        (50, None, None, "ran on"),
        (15, None, 80, "refused with budget left"),
    ],
)
def test_a_budget_binds_when_it_is_used_up_and_only_then(seconds, again, refused, said):
    pods = [lease("p", SPENDER, 1, 1 + seconds), *([lease("q", SPENDER, again, again + 1)] if again else ())]
    past = history(*pods, ledger=ended("budget"), asks=[replace(REFUSED, asked=refused)] if refused else [])
    assert [said in sentence for sentence in rules.budget_errors(past, LAB)] == [True] * bool(said)


def test_a_rule_may_stop_a_server_but_not_a_job():
    dropped = replace(ASK, dropped="It was stopped.")
    assert not list(checks.harmed_work(history(POD, asks=[dropped], ledger=ended("idle"))))
    job = history(replace(POD, job="j"), asks=[replace(dropped, job="j")], ledger=ended("idle"))
    assert list(checks.harmed_work(job))


@pytest.mark.parametrize(("costs", "wrong"), [({"ada": 8.33}, 0), ({"ada": 8.36}, 1), ({"bob": 8.33}, 2)])
def test_a_bill_is_the_price_of_the_leases(costs, wrong):
    assert len(list(rules.wrong_costs(history(ONE, ledger=ended("stopped"), costs=costs)))) == wrong


@pytest.mark.parametrize(
    ("found", "struck", "is_lost"),
    [("42", set(), False), ("NameError", set(), True), ("NameError", {"p"}, False), ("41", {"p"}, True)],
)
def test_a_variable_is_lost_only_with_a_deleted_pod_and_is_never_stale(found, struck, is_lost):
    past = history(ONE, recalls=[Recall("p", "42", found, 1020)], struck=struck)
    assert bool(list(rules.lost_variables(past))) == is_lost


def test_the_timeline_tells_a_pods_story_in_order():
    lines = list(timeline(history(replace(ONE, created=9), asks=[ASK], kills=[500], ledger=ended("idle"))))
    steps = ["asked", "created", "bound", "FAULT", "ended on t4-dra-0: idle"]
    assert all(step in line for step, line in zip(steps, lines, strict=True))


@pytest.mark.parametrize("lab", [LAB, Lab(200, budget=20)])
def test_the_labs_policy_has_no_mistake(lab):
    assert (
        read_policy_dict(lab.policy(), "policy").policy.limits.users[SPENDER].gpu_hours == lab.budget / 3600
    )

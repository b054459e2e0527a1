"""Each of the soak's checks can fail, and excuses only what it should."""

from dataclasses import replace
from fractions import Fraction

import pytest

from benchmarks.soak import checks
from benchmarks.soak.history import Ask, Entry, History, PodLife
from benchmarks.soak.observer import note

POD = PodLife("p", "ada", "", None, Fraction(2), ("claim-ada",), 10, "n", bound=10, ran=True, ended=1010)
NEXT = replace(POD, uid="q", created=1010, bound=1010, ended=2010)
ASK = Ask("ada", "", 5, in_line=True)


def history(*pods, **fields):
    return History({pod.uid: pod for pod in pods}, **fields)


def test_a_limit_is_passed_by_the_shortest_overlap():
    limits = {"ada": ({"ada"}, 3), "bob": ({"bob"}, 2), "vision": ({"ada", "bob"}, 3)}
    early = replace(NEXT, created=1009.999, node=None, bound=None, ran=False)

    def found(second):
        return [sentence.split()[0] for sentence in checks.limits_passed(history(POD, second), limits)]

    assert found(NEXT) == []
    assert found(early) == ["ada", "vision"]
    assert found(replace(early, user="bob")) == ["vision"]


def test_a_claim_is_its_first_users():
    assert not list(checks.strangers(history(POD, NEXT)))
    assert list(checks.strangers(history(replace(NEXT, user="bob"), POD))) == [
        "bob mounted claim-ada, which is ada's."
    ]


@pytest.mark.parametrize(
    ("past", "leaked"),
    [
        (history(POD, asks=[replace(ASK, over=1000)]), False),
        (history(POD, asks=[replace(ASK, over=900)]), True),
        (history(POD, asks=[replace(ASK, over=900)], outages=[(890, 950), (960, 1000)]), False),
        (history(POD, asks=[replace(ASK, over=900)], outages=[(940, 1000)]), True),
        (history(replace(POD, ended=None)), True),
        (history(unfilled=Fraction(1, 7)), True),
    ],
)
def test_a_gpu_leaks_if_it_outlasts_its_request_or_cannot_be_had(past, leaked):
    assert bool(list(checks.leaks(past))) == leaked


@pytest.mark.parametrize(
    ("past", "lost"),
    [
        (history(POD, asks=[ASK]), False),
        (history(asks=[ASK]), True),
        (history(asks=[replace(ASK, withdrawn=True)]), False),
        (history(replace(POD, ran=False), asks=[ASK]), True),
        (history(replace(POD, ran=False), asks=[ASK], struck={"n"}), False),
        (history(POD, asks=[ASK, replace(ASK, asked=8)]), True),
        (history(POD, asks=[replace(ASK, job="j")]), True),
    ],
)
def test_a_waiter_is_lost_unless_it_ran_withdrew_or_had_its_pod_deleted(past, lost):
    assert bool(list(checks.lost_waiters(past))) == lost


def test_work_is_harmed_if_the_hub_gives_it_up_or_repeats_it():
    dropped = [replace(ASK, dropped="It failed.")]
    assert list(checks.harmed_work(history(POD, asks=dropped)))
    assert not list(checks.harmed_work(history(POD, asks=dropped, struck={"p"})))
    twice = history(replace(POD, job="j"), replace(NEXT, job="j"), asks=[replace(ASK, job="j")])
    assert list(checks.harmed_work(twice)) == ["ada's job j ran more than once."]


@pytest.mark.parametrize(
    ("ledger", "wrong"),
    [
        ({"p": Entry("ada", 2, 10, 1019)}, False),
        ({"p": Entry("ada", 2, 10, 1021)}, True),
        ({"p": Entry("ada", 2, 21, 1010)}, True),
        ({"p": Entry("bob", 2, 10, 1010)}, True),
        ({"p": Entry("ada", 2, 10, None)}, True),
        ({"other": Entry("ada", 2, 10, 1010)}, True),
        ({}, True),
    ],
)
def test_the_ledger_must_agree_within_a_hundredth(ledger, wrong):
    assert bool(list(checks.ledger_errors(history(POD, ledger=ledger)))) == wrong


def test_the_observer_reads_a_life_from_a_pods_changes():
    metadata = {"uid": "p", "labels": {}, "annotations": {"hub.jupyter.org/username": "ada"}}
    spec = {
        "containers": [{"resources": {"limits": {"nvidia.com/gpu": "2"}}}],
        "volumes": [{"emptyDir": {}}, {"persistentVolumeClaim": {"claimName": "claim-ada"}}],
    }
    pods = {}
    for now, node, phase in [(9, None, "Pending"), (10, "n", "Pending"), (11, "n", "Running")]:
        note(
            pods,
            "p",
            {"metadata": metadata, "spec": spec | {"nodeName": node}, "status": {"phase": phase}},
            now,
        )
    note(pods, "p", None, 1010)
    assert pods == {"p": replace(POD, created=9)}

"""Each of the soak's checks can fail, and excuses only what it should."""

from dataclasses import replace
from fractions import Fraction

import pytest

from benchmarks.soak import checks, guarantees, pipelines, preemptions
from benchmarks.soak.history import NO_TRACE, Ask, Booking, Entry, History, PodLife
from benchmarks.soak.lab import Lab
from benchmarks.soak.observer import note

POD = PodLife("p", "ada", "", None, Fraction(2), ("claim-ada",), 10, "n", bound=10, ran=True, ended=1010)
NEXT = replace(POD, uid="q", created=1010, bound=1010, ended=2010)
ASK = Ask("ada", "", 5, in_line=True)
LAB = Lab(16)  # owner0 is guaranteed 4 A100s and 2 H100s, and may hold 4 GPUs; guest0 has no guarantee
TAKEN = Entry("ada", 2, 10, 1010, "preempted")
GRANT = Booking("grant", "ada", 0, 0, 1500, cards=4, is_certain=True)
RESERVATION = Booking("reservation", "ada", 0, 5, 500, 2, "a100", is_certain=True)
MAINTENANCE = Booking("maintenance", "a100-0", 900, 1015, 1100, is_certain=True)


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
        (history(replace(POD, ran=False), asks=[ASK], struck={"p"}), False),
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


def test_a_pod_whose_removal_an_outage_held_up_lived_only_until_its_grace_was_over():
    notes = {"hub.jupyter.org/username": "ada"}
    metadata = {"uid": "p", "labels": {}, "annotations": notes, "deletionTimestamp": "1970-01-01T00:00:40Z"}
    pods = {"p": replace(POD, ended=None)}
    note(pods, "p", {"metadata": metadata, "spec": {}, "status": {"phase": "Running"}}, 39)
    note(pods, "p", None, 100)
    (finding,) = checks.ledger_errors(history(pods["p"], ledger={"p": Entry("ada", 2, 10, 100)}))
    assert finding.endswith("the pods lived for 62. Furthest off are p +118.")


def test_the_observer_reads_the_terms_the_attempt_and_the_signal():
    lease = '{"terms": {"borrowed": "lent", "min_run_time": 20}}'
    notes = {"hub.jupyter.org/username": "ada", "gpuspawner/lease": lease, "gpuspawner/attempt": "2"}
    metadata = {"uid": "p", "labels": {}, "annotations": notes, "deletionTimestamp": "1970-01-01T00:00:40Z"}
    exited = {"terminated": {"finishedAt": "1970-01-01T00:00:12Z", "exitCode": 143}}
    pods = {}
    for now, phase in [(10, "Running"), (11, "Running"), (12, "Failed")]:
        status = {"phase": phase, "containerStatuses": [{"state": exited}]}
        note(pods, "p", {"metadata": metadata, "spec": {"containers": []}, "status": status}, now)
    (pod,) = pods.values()
    assert (pod.borrowed, pod.min_run_time, pod.attempt, pod.deleted, pod.exit_code) == (
        "lent",
        20,
        2,
        10,
        143,
    )


@pytest.mark.parametrize(
    ("second", "fields", "passed"),
    [
        ({"borrowed": "lent"}, {}, ["ada", "vision"]),
        ({"borrowed": "preemptible", "job": "j"}, {"asks": [replace(ASK, job="j", preemptible=True)]}, []),
        ({"borrowed": "preemptible", "job": "j"}, {"asks": [replace(ASK, job="j")]}, ["ada", "vision"]),
        ({}, {"bookings": [GRANT]}, []),
        ({}, {"bookings": [replace(GRANT, end=600)]}, []),
        ({}, {"bookings": [replace(GRANT, end=400)]}, ["ada", "vision"]),
        ({}, {"bookings": [replace(GRANT, asked=600)]}, ["ada", "vision"]),
        ({"cards": 3}, {"bookings": [GRANT]}, ["ada"]),
        ({}, {"bookings": [replace(GRANT, subject="bob")]}, ["ada", "vision"]),
    ],
)
def test_only_a_preemptible_job_or_a_grant_in_force_passes_a_limit(second, fields, passed):
    limits = {"ada": ({"ada"}, 3), "vision": ({"ada", "bob"}, 3)}
    past = history(POD, replace(NEXT, created=500, **second), **fields)
    assert [sentence.split()[0] for sentence in checks.limits_passed(past, limits)] == passed


@pytest.mark.parametrize(
    ("said", "fields", "lost"),
    [
        ("Your reservation ended.", {"bookings": [RESERVATION]}, False),
        ("Your reservation ended.", {"bookings": [replace(RESERVATION, end=900)]}, True),
        ("It failed.", {"bookings": [RESERVATION]}, True),
        ("Your limit is 1 GPU.", {"bookings": [replace(GRANT, end=500)]}, False),
        ("Your limit is 1 GPU.", {"bookings": [GRANT]}, True),
        (NO_TRACE, {"bookings": [RESERVATION], "kills": [550]}, False),
        (NO_TRACE, {"bookings": [RESERVATION]}, True),
        (NO_TRACE, {"kills": [550]}, True),
    ],
)
def test_a_waiter_may_be_turned_away_when_its_reservation_or_grant_ends(said, fields, lost):
    past = history(asks=[replace(ASK, profile="a100", dropped=said, over=600)], **fields)
    assert bool(list(checks.lost_waiters(past))) == lost


OWED = Ask("owner0", "", 100, in_line=True, profile="h100", cards=Fraction(2))
OTHER = replace(OWED, server="x", asked=50, cards=Fraction(1), in_line=False)


@pytest.mark.parametrize(
    ("ask", "starts", "fields", "is_missed"),
    [
        (OWED, 113, {}, False),
        (OWED, 116, {}, True),
        (replace(OWED, left=110), None, {}, False),
        (replace(OWED, left=130), None, {}, True),
        (OWED, 130, {"outages": [(105, 120)]}, False),
        (OWED, 140, {"outages": [(105, 120)]}, True),
        (OWED, 140, {"outages": [(105, 120)], "restoring": [135]}, False),
        (OWED, 200, {"outages": [(105, 120)], "restoring": [135, 195]}, True),
        (OWED, 130, {"delays": [(105, 120)]}, False),
        (OWED, 130, {"losses": [("h100", 112, 118)]}, False),
        (OWED, 130, {"losses": [("t4", 112, 118)]}, True),
        (OWED, 130, {"bookings": [Booking("maintenance", "h100-0", 90, 110, 120)]}, False),
        (OWED, 130, {"asks": [OTHER]}, False),
        (OWED, 130, {"asks": [replace(OTHER, profile="a100", cards=Fraction(4))]}, False),
        (OWED, 130, {"asks": [replace(OTHER, profile="a100")]}, True),
        (OWED, 130, {"asks": [replace(OTHER, preemptible=True)]}, True),
        (replace(OWED, preemptible=True), 130, {}, False),
        (replace(OWED, user="guest0", profile="a100"), 130, {}, False),
        (
            replace(OWED, user="guest0", profile="a100"),
            130,
            {"bookings": [replace(RESERVATION, subject="guest0")]},
            True,
        ),
    ],
)
def test_a_guarantee_is_missed_after_the_grace_and_a_spawn(ask, starts, fields, is_missed):
    pods = [POD, replace(NEXT, user=ask.user, created=starts, bound=starts)] if starts else [POD]
    past = history(*pods, **fields | {"asks": [ask, *fields.get("asks", ())]})
    assert bool(list(guarantees.missed(guarantees.waits_owed(past, LAB), LAB))) == is_missed


@pytest.mark.parametrize(("retries", "waits"), [(1, 2), (2, 3)])
def test_a_lost_job_waits_again_only_if_it_has_a_retry_left(retries, waits):
    past = history(POD, NEXT, struck={"p", "q"})
    assert len(list(guarantees.waits(replace(ASK, job="j", retries=retries), [POD, NEXT], past))) == waits


LARGER = Ask("bob", "", 900, in_line=True, cards=Fraction(4))


@pytest.mark.parametrize(
    ("terms", "fields", "is_broken"),
    [
        ({}, {}, True),
        ({}, {"ledger": {"p": replace(TAKEN, reason="stopped")}}, False),
        ({"warned": 1000}, {"ledger": {"p": replace(TAKEN, reason="ended while the hub was down")}}, True),
        ({"borrowed": "lent"}, {}, False),
        ({"borrowed": "lent", "promised": True}, {}, True),
        ({}, {"bookings": [RESERVATION]}, False),
        ({}, {"bookings": [replace(RESERVATION, end=2000)]}, True),
        ({}, {"bookings": [replace(RESERVATION, profile="t4")]}, True),
        ({}, {"bookings": [replace(GRANT, cancelled=900)]}, False),
        ({}, {"bookings": [GRANT]}, True),
        ({}, {"asks": [LARGER]}, True),
        ({"min_run_time": 20}, {"asks": [LARGER]}, False),
        ({"min_run_time": 20, "bound": 1000}, {"asks": [LARGER]}, True),
        ({"min_run_time": 20}, {"asks": [replace(LARGER, cards=Fraction(2))]}, True),
        ({"min_run_time": 20}, {"asks": [replace(LARGER, asked=1008)]}, True),
        ({"min_run_time": 20}, {"asks": [replace(LARGER, left=950)]}, True),
        ({}, {"ledger": {"p": replace(TAKEN, reason="maintenance")}}, True),
        ({}, {"ledger": {"p": replace(TAKEN, reason="maintenance")}, "bookings": [MAINTENANCE]}, False),
    ],
)
def test_a_lease_is_taken_only_on_the_terms_that_it_was_given(terms, fields, is_broken):
    past = history(replace(POD, node="a100-0", **terms), **{"ledger": {"p": TAKEN}} | fields)
    assert bool(list(preemptions.broken_promises(past, LAB))) == is_broken


def test_two_jobs_take_turns_if_each_is_cleared_for_the_other():
    first, second = replace(POD, job="a", deleted=1006), replace(NEXT, job="b", deleted=2006)
    again = replace(first, uid="r", created=2010, bound=2010, deleted=None, ended=3010)

    def found(nominated, node="n"):
        asks = [replace(ASK, job="a", nominated=nominated), replace(ASK, job="b", nominated=[1007])]
        past = history(first, second, replace(again, node=node), asks=asks, ledger={"p": TAKEN, "q": TAKEN})
        return list(preemptions.taking_turns(past, LAB))

    assert found([2007]) == ["ada's job a and ada's job b preempted each other."]
    assert found([]) == found([1500]) == found([2007], node="other") == []


@pytest.mark.parametrize(
    ("first", "second", "fields", "said"),
    [
        ({}, {}, {}, None),
        ({}, {"bound": 1009}, {}, "at once"),
        ({}, {"attempt": 1}, {}, "as attempt 1 after attempt 1"),
        ({"exit_code": 0}, {}, {}, "after it had succeeded"),
        ({}, None, {}, "never ran to its end"),
        ({}, None, {"withdrawn": True}, None),
        ({}, {"exit_code": 137}, {}, "never ran to its end"),
        ({}, {}, {"over": None}, "never ran to its end"),
    ],
)
def test_a_job_that_is_taken_back_runs_again_once_and_to_its_end(first, second, fields, said):
    pods = [replace(POD, job="j", **{"exit_code": 143} | first)]
    if second is not None:
        pods.append(replace(NEXT, job="j", **{"attempt": 2, "exit_code": 0} | second))
    past = history(*pods, asks=[replace(ASK, job="j", **{"over": 3000} | fields)], ledger={"p": TAKEN})
    assert [said in sentence for sentence in preemptions.mishandled_jobs(past)] == [True] * bool(said)
    assert not list(checks.harmed_work(past))


def test_nothing_starts_on_a_node_in_maintenance():
    def found(created, booking=MAINTENANCE, outages=()):
        past = history(replace(NEXT, node="a100-0", created=created), bookings=[booking], outages=outages)
        return list(preemptions.started_in_maintenance(past))

    assert not found(1050, replace(MAINTENANCE, answered=1051))
    outage = [(MAINTENANCE.start - 5, 1050)]
    assert found(1050) and found(1070, outages=outage) and not found(1051, outages=outage)
    assert not (found(1100) or found(1050, replace(MAINTENANCE, cancelled=1040)))


def test_a_kill_is_counted_by_the_phases_that_it_met():
    past = history(replace(POD, warned=1000, deleted=1009), replace(NEXT, job="j", warned=2006, deleted=2005))
    met = [preemptions.phases_at(past, at) for at in (999, 1005, 2007, 1010.1, 2010.1, 2020)]
    assert met == [set(), *({phase} for phase in preemptions.PHASES), set()]


FIRST, SECOND = replace(POD, job="a", exit_code=0), replace(NEXT, job="b", exit_code=0)
A, B = replace(ASK, job="a", cause="succeeded"), replace(ASK, job="b")


@pytest.mark.parametrize(
    ("first", "second", "key", "wrong"),
    [
        (FIRST, SECOND, "after", False),
        (FIRST, replace(SECOND, created=900), "after", True),
        (FIRST, replace(SECOND, created=900), "after_any", True),
        (replace(FIRST, exit_code=1), SECOND, "after", True),
        (replace(FIRST, exit_code=1), SECOND, "after_any", False),
        (replace(FIRST, job="other"), SECOND, "after", True),
    ],
)
def test_a_dependent_starts_only_after_its_dependency(first, second, key, wrong):
    past = history(first, second, asks=[A, replace(B, **{key: [A]})])
    assert bool(list(pipelines.early_starts(past))) == wrong


def test_a_dependent_that_never_ran_is_lost_unless_its_dependency_failed():
    def lost(cause):
        dependent = replace(B, cause="not started", after=[replace(A, cause=cause)])
        return list(checks.lost_waiters(history(asks=[dependent])))

    assert lost("succeeded") and not lost("cancelled")


def test_a_sweep_keeps_to_its_throttle():
    runs = [replace(ask, sweep="s", max_running=1) for ask in (A, B)]
    assert not list(pipelines.throttles_passed(history(FIRST, SECOND, asks=runs)))
    assert list(pipelines.throttles_passed(history(FIRST, replace(SECOND, created=900), asks=runs)))


def test_a_lost_job_is_run_again_as_often_as_it_asked_and_only_then():
    lost, again = replace(FIRST, exit_code=143), replace(SECOND, job="a", attempt=2)
    ask, struck = replace(A, retries=1, cause="removed"), {"p", "q"}
    assert list(pipelines.missed_retries(history(lost, asks=[ask], struck=struck)))
    assert not list(pipelines.missed_retries(history(lost, again, asks=[ask], struck=struck)))
    assert list(
        pipelines.missed_retries(history(replace(lost, exit_code=1), again, asks=[ask], struck=struck))
    )
    assert not list(checks.harmed_work(history(lost, again, asks=[ask], struck=struck)))
    assert list(checks.harmed_work(history(lost, again, asks=[A], struck=struck)))
    assert list(checks.harmed_work(history(lost, again, asks=[ask])))


RANK_0 = replace(FIRST, lease="x", rank=0)
RANK_1 = replace(RANK_0, uid="r", rank=1, node="m")


@pytest.mark.parametrize(
    ("pods", "finding"),
    [
        ([RANK_0, RANK_1], None),
        ([replace(RANK_0, exit_code=143), replace(RANK_1, exit_code=143, ended=1000)], None),
        ([RANK_0, replace(RANK_1, node="n")], "two pods on one node"),
        (
            [
                replace(RANK_0, exit_code=143),
                replace(RANK_1, node="n", bound=1011, ended=1012, exit_code=None),
            ],
            None,
        ),
        ([RANK_0, replace(RANK_1, ran=False, exit_code=None)], "ran its command on only some"),
        ([replace(RANK_0, exit_code=143)], "held the GPUs of only some"),
        ([RANK_0, replace(RANK_1, exit_code=143, ended=100)], "held the GPUs of only some"),
        (
            [
                RANK_0,
                RANK_1,
                *(replace(p, uid=p.node, lease="y", attempt=2, bound=1000) for p in (RANK_0, RANK_1)),
            ],
            "Two attempts",
        ),
    ],
)
def test_a_job_on_several_nodes_runs_whole_or_not_at_all(pods, finding):
    found = list(pipelines.partial_gangs(history(*pods, asks=[replace(A, nodes=2)])))
    assert [finding in sentence for sentence in found] == ([True] if finding else [])


@pytest.mark.parametrize(
    ("struck", "again", "ask", "is_wrong"),
    [
        ("p", {}, {}, False),
        ("", {}, {}, True),
        ("p", {"exit_code": 0}, {}, True),
        ("p", {"attempt": 2}, {}, True),
        ("p", {}, {"retries": 1}, True),
        ("p", {}, {"over": None}, True),
    ],
)
def test_a_last_attempt_may_be_made_again_after_a_loss_if_its_runner_refuses_it(struck, again, ask, is_wrong):
    pods = replace(FIRST, exit_code=143), replace(SECOND, job="a", **{"exit_code": 125} | again)
    past = history(*pods, asks=[replace(A, dropped="removed", **{"over": 3000} | ask)], struck={struck})
    assert bool([*checks.harmed_work(past), *preemptions.mishandled_jobs(past)]) == is_wrong


@pytest.mark.parametrize(
    ("second", "ran_twice"),
    [
        ({"node": None, "bound": None, "ran": False}, False),
        ({"bound": 1011, "ended": 1012}, False),
        ({}, True),
    ],
)
def test_a_gang_that_never_had_all_its_nodes_has_not_run(second, ran_twice):
    first = [replace(RANK_0, exit_code=143), replace(RANK_1, exit_code=143, **second)]
    again = [replace(p, uid=f"next {p.rank}", lease="y", created=2000, bound=2000) for p in (RANK_0, RANK_1)]
    past = history(*first, *again, asks=[replace(A, nodes=2, over=3000)])
    assert bool([*checks.harmed_work(past)]) == bool([*preemptions.mishandled_jobs(past)]) == ran_twice

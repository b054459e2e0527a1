"""The rules of sweeps, dependencies and retries."""

import json
from dataclasses import replace

import pytest

from gpuspawner.lifecycle import events
from gpuspawner.lifecycle.effects import Do, Enqueue
from gpuspawner.lifecycle.transitions import step
from gpuspawner.lifecycle.workload import Phase
from gpuspawner.messages.endings import not_started, removed, sweep_ending
from gpuspawner.model.annotations import Account, Owner, parse_time
from gpuspawner.model.cluster.objects import Failure
from gpuspawner.model.jobs import blocking
from gpuspawner.model.jobs.endings import SUCCEEDED, Ending
from gpuspawner.model.jobs.orders import read_order
from gpuspawner.model.jobs.records import JobRecord
from gpuspawner.model.jobs.sweeps import (
    MOST_RUNS,
    RunOutcome,
    SweepRecord,
    dooms_the_rest,
    outcomes_data,
    read_sweep,
)
from gpuspawner.model.reasons import Reason, Refused
from gpuspawner.scheduler.deadlines import Deadline

from .builders import policy
from .lifecycle_builders import REQUEST, play, seen, until_created

JOB = JobRecord(
    id="abc234", command=["x"], cwd="~", env={}, options={}, time_limit=None, submitted=1, units=1
)
FAILED, CANCELLED = Ending(cause="failed", message="No.", exit_code=3), Ending(cause="cancelled", message="")
RUNNING = [*until_created("job"), seen("running")]


def order(command=("run", "{a}"), **fields):
    return read_order(json.dumps({"command": command, **fields}).encode())


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"each": {"a": []}}, "bad_field"),
        ({"each": {"a": "1,2"}}, "bad_field"),
        ({"each": {"a": [True]}}, "bad_field"),
        ({"each": {"a": [float("nan")]}}, "bad_field"),
        ({"each": {"a": ["\0"]}}, "bad_field"),
        ({"each": {"a": ["\ud800"]}}, "bad_field"),
        ({"each": {"a b": [1]}}, "bad_field"),
        ({"each": {"a": [1], "b": [1, 2]}}, "sweep_key_unused"),
        ({"each": {"a": [0] * (MOST_RUNS + 1)}}, "sweep_too_large"),
        ({"each": {f"k{n}": [0, 1] for n in range(1000)}}, "sweep_too_large"),
        ({"command": ["x", "{a}" * 1000], "each": {"a": ["y" * 1000]}}, "job_too_large"),
        ({"command": ["{a}"], "each": {"a": ["x", ""]}}, "job_no_command"),
        ({"command": ["{a}", "y"], "each": {"a": ["x.ipynb"]}}, "job_notebook_arguments"),
        ({"max_running": 2}, "max_running_needs_each"),
        ({"each": {"a": [1]}, "max_running": 0}, "bad_field"),
        ({"name": "a/b"}, "bad_field"),
        ({"name": "a\n"}, "bad_field"),
        ({"after": "lr"}, "bad_field"),
        ({"retries": -1}, "bad_field"),
        ({"signal_before": 5}, "bad_field"),
        ({"request_id": "x" * 65}, "bad_field"),
    ],
)
def test_a_bad_order_names_its_mistake(fields, code):
    with pytest.raises(Refused, match=code):
        order(**fields)


def test_values_are_text_in_words_and_other_braces_stay():
    asked = order(["t", "--lr={a}", "{b}", "{c} {{a}}"], each={"a": [0.1, 2], "b": ["{a} $x", ""]})
    sweep = SweepRecord(job=JOB.model_copy(update={"command": asked.command}), each=asked.each)
    assert [sweep.run(number).command[1:] for number in (1, 2, 3)] == [
        ["--lr=0.1", "{a} $x", "{c} {0.1}"],
        ["--lr=0.1", "", "{c} {0.1}"],
        ["--lr=2", "{a} $x", "{c} {2}"],
    ]


def test_the_largest_sweep_fits_its_config_map_and_opens_with_every_outcome():
    sweep = SweepRecord(
        job=JOB.model_copy(update={"command": ["x" * 32000]}), each={"a": list(range(MOST_RUNS))}
    )
    long = {"ending": FAILED.model_copy(update={"message": "é\n" * 2000}), "node": "n" * 253, "attempt": 2}
    outcome = RunOutcome.of(sweep.run(1).model_copy(update={**long, "started": 2, "output": "o" * 8000}))
    config_map = sweep.config_map(Owner("hub", "ada", Account(1, parse_time("2026-01-01"))))
    config_map["data"] |= outcomes_data(dict.fromkeys(range(1, MOST_RUNS + 1), outcome))
    assert sum(len(key) + len(text.encode()) for key, text in config_map["data"].items()) < 2**20
    opened, _, outcomes = read_sweep(config_map)
    last = opened.run(MOST_RUNS, outcomes[MOST_RUNS])
    assert (last.id, last.values, last.ending.exit_code, last.started) == ("abc234-1000", {"a": 999}, 3, 2)
    again = opened.run(1, outcomes[1].reopened())
    assert (again.attempt, again.ending, again.started) == (3, None, None)


def test_a_sweep_succeeds_only_if_all_its_runs_do():
    spent = not_started(Reason("no_allowance", limit=(0, None)))
    assert sweep_ending([SUCCEEDED] * 2).cause == "succeeded"
    assert "1 succeeded, 1 failed and 1 cancelled" in sweep_ending([FAILED, SUCCEEDED, CANCELLED]).message
    assert sweep_ending([spent] * 2) == spent
    assert dooms_the_rest(spent) and not dooms_the_rest(FAILED)


@pytest.mark.parametrize(
    ("key", "ending", "is_stopping", "code"),
    [
        ("after", None, False, "waits_for_jobs"),
        ("after", SUCCEEDED, False, None),
        ("after", FAILED, False, "dependency_failed"),
        ("after", CANCELLED, True, "dependency_failed"),
        ("after_any", None, False, "waits_for_jobs"),
        ("after_any", CANCELLED, True, "waits_for_jobs"),
        ("after_any", CANCELLED, False, None),
    ],
)
def test_a_dependency_blocks_until_it_ends_and_then_decides(key, ending, is_stopping, code):
    job, find = (
        JOB.model_copy(update={key: ["abc234"]}),
        {"abc234": JOB.model_copy(update={"ending": ending})}.get,
    )
    awaited = blocking.still_awaited(job, ["abc234"], find, lambda _: is_stopping)
    assert getattr(blocking.behind_dependencies(job, awaited, find), "code", None) == code


def test_a_sweep_has_one_run_in_line_until_its_type_is_known_and_then_a_window():
    def room(sweep, max_running=None, sweeps=1):
        return next(n for n in range(99) if blocking.behind_own_runs(sweep, max_running, n, n, sweeps))

    fixed = JOB.model_copy(update={"type_slug": "t4"})
    assert [room(JOB), room(fixed), room(fixed, 3), room(fixed, sweeps=100)] == [1, blocking.WINDOW, 3, 2]


def test_a_blocked_job_has_no_place_and_its_wait_begins_when_it_is_unblocked():
    blocked = [events.Submitted(), events.Blocked()]
    assert play("job", *blocked)[1] == []
    workload, effects = play("job", *blocked, 10**7, events.Unblocked(), events.Prepared(REQUEST))
    assert (workload.arrived, effects) == (10**7, [Enqueue(front=False)])


def test_a_job_without_gpus_is_blocked_while_its_home_is_elsewhere():
    home = Reason("waits_for_home", cause=Reason("home_attaching", holder=("job", "x")))
    workload, _ = play(
        "job", events.Submitted(), events.Prepared(replace(REQUEST, count=0)), events.Denied(home, policy())
    )
    assert (workload.phase, workload.not_before) == (Phase.BLOCKED, 0)


def changed(event, **fields):
    return replace(event, pod=replace(event.pod, notebook=replace(event.pod.notebook, **fields)))


OUT_OF_TIME = changed(seen("succeeded"), failure=Failure("DeadlineExceeded", ""))
NODE_LOST = events.Stop("node lost", removed("node lost"))
TAKEN_BACK = events.Warned(Deadline(100, "preempted", "of another"))


@pytest.mark.parametrize(
    ("news", "fields", "is_retried"),
    [
        ([seen("saved", "evicted")], {}, True),
        ([seen("gone", "node lost")], {}, True),
        ([NODE_LOST], {}, True),
        ([TAKEN_BACK, NODE_LOST], {}, True),
        ([changed(seen("crashed"), exit=(255, "Unknown"), marks_sigterm=True)], {}, True),
        ([OUT_OF_TIME], {"saves_at_limit": True}, True),
        ([OUT_OF_TIME], {}, False),
        ([NODE_LOST], {"retries": 0}, False),
        ([seen("crashed")], {}, False),
        ([seen("crashed just in time", "evicted")], {}, False),
        ([NODE_LOST, events.Stop("job: cancelled", CANCELLED)], {}, False),
    ],
)
def test_only_a_lost_attempt_is_retried(news, fields, is_retried):
    workload, effects = play("job", *RUNNING, *news, **{"retries": 1, **fields})
    assert (Do.REQUEUE in effects, workload.is_ending) == (is_retried, not is_retried)
    assert not workload.outcome or workload.outcome.ending.cause != "succeeded"


def test_a_loss_uses_up_a_retry_and_a_preemption_does_not():
    def left(*news):
        workload, _ = play("job", *RUNNING, *news, retries=2)
        return step(workload, events.Requeued(), 200)[0].retries

    assert (left(NODE_LOST), left(TAKEN_BACK, seen("gone"), events.Vacated())) == (1, 2)

"""What the hub makes of the keeper's reports over time, on a clock of the test's own."""

import asyncio
import json
import logging
from types import SimpleNamespace

import pytest

from gpuspawner.controller import activity
from gpuspawner.controller.earlier_warnings import EarlierWarnings
from gpuspawner.controller.sources import Sources
from gpuspawner.ledger.notes import Notes
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.cluster.objects import Pod
from gpuspawner.model.usage.quiet import Answer
from gpuspawner.model.usage.records import Record
from gpuspawner.scheduler.deadlines import IDLE, Deadline

from .builders import GPU, policy

KEY, POD = ("hub", "jupyter-ada"), Pod("uid", "n1", {GPU: 1}, None)
LEASE = Record("uid", "ada", None, "", None, "p", "A100", "A100", 1, 1, "n1", "hub/jupyter-ada", 900, 900)


class Scene:
    def __init__(self, monkeypatch):
        self.now, self.deadlines = 1000, {}
        monkeypatch.setattr(activity, "time", SimpleNamespace(time=lambda: self.now))
        self.saved = {}
        self.restart(0)

    def restart(self, seconds):
        self.now += seconds
        notes = Notes(lambda note: self.saved.update({note.id: note.value}))
        notes.load(self.saved)
        accountant = SimpleNamespace(running=lambda: [(KEY, POD, LEASE)])
        workloads = SimpleNamespace(deadline=self.deadlines.get, warn=self.deadlines.__setitem__)
        ledger, sources = (
            SimpleNamespace(put=lambda entry: None, notes=notes),
            Sources(30, None, (), frozenset(), 120),
        )
        self.activity = activity.Activity(
            sources, Inventory(), accountant, workloads, ledger, logging.getLogger()
        )
        self.warnings = EarlierWarnings(notes, self.activity)
        self.warnings.recall(0)

    def read(self, *loads):
        """One report every 30 seconds. Returns whether the last one counts as activity."""
        for load in loads:
            self.now += 30
            reading = {"uuid": "a", "at": self.now, "namespace": KEY[0], "pod": KEY[1], "utilisation": load}
            report = "\n".join(map(json.dumps, [{"problem": None}, reading])).encode()
            working = asyncio.run(self.activity.take(report, policy()))
        return working == [(KEY, POD)]

    def hear(self, quiet_seconds):
        """The server's answer, 30 seconds later. Returns since when the lease is idle."""
        self.now += 30
        answer = None if quiet_seconds is None else Answer(quiet_seconds, self.now, self.now)
        self.activity.hear(LEASE, answer, policy(idle={"pause_after": "1m"}))
        self.activity.save_answers({"uid"})
        return self.activity.idle_since("uid")


@pytest.fixture
def scene(monkeypatch):
    return Scene(monkeypatch)


def test_a_run_that_was_pausing_when_the_readings_stopped_is_kept_from_the_culler(scene):
    assert not scene.read(None)
    assert not scene.read(90, 0)
    assert scene.read(*[None] * 30)
    assert not scene.read(90, *[0] * 21, None)


def test_a_run_is_kept_from_the_culler_while_the_keeper_reports_nothing(scene):
    assert scene.read(90) and not scene.activity.presumed_at_work()
    scene.now += 3600
    assert [scene.activity.presumed_at_work() for _ in range(2)] == [[(KEY, POD)], []]


@pytest.mark.parametrize(("reason", "stays"), [(IDLE, False), ("budget", True)])
def test_work_cancels_an_idle_warning_with_no_round_of_duties(scene, reason, stays):
    scene.deadlines["uid"] = Deadline(2000, reason, "of that")
    scene.read(0)
    assert scene.deadlines["uid"]
    scene.read(90)
    assert bool(scene.deadlines["uid"]) == stays


def test_idle_time_outlasts_restarts_but_the_time_between_is_not_counted(scene):
    scene.read(0, 0, 0)
    for idle_for in (90, 120):
        scene.restart(300)
        scene.read(None)
        assert scene.activity.idle_since("uid") is None  # nothing is idle on old readings alone
        scene.read(0, 0)
        assert (scene.activity.idle_since("uid"), scene.activity.track("uid").idle_for) == (1030, idle_for)


def test_a_run_is_still_kept_from_the_culler_after_a_restart_without_readings(scene):
    scene.read(90, None)
    scene.restart(3600)
    assert scene.read(None)


@pytest.mark.parametrize(
    ("reason", "down", "loads", "expected"),
    [
        ("budget", 5000, [None], 2000),
        (IDLE, 300, [0], 2000 + 2 * 300 + 60),
        (IDLE, 300, [90, 0], None),
        (IDLE, 500, [0], None),  # over a quarter of an hour in all
    ],
)
def test_a_warning_outlasts_restarts_and_an_idle_one_keeps_the_grace_that_was_left(
    scene, reason, down, loads, expected
):
    scene.read(0, 0)
    scene.warnings.save({"uid": Deadline(2000, reason, "of that")}, True)
    scene.restart(down)
    scene.warnings.save({"uid": None}, reason == IDLE)
    scene.read(None)
    scene.restart(down)
    scene.read(*loads)
    assert getattr(scene.warnings.get("uid"), "at", None) == expected


def test_without_readings_the_server_says_whether_it_is_idle_but_its_use_stays_unknown(scene):
    assert [scene.hear(seconds) for seconds in (30, 60, None, 120, 0)] == [None, 1000, None, 1000, None]
    assert scene.hear(60) == 1120 and scene.activity.of("uid").state == "unknown"
    scene.now += 121
    assert scene.activity.idle_since("uid") is None  # nothing is idle on an old answer


def test_the_exporter_has_the_last_word_until_it_has_long_been_away(scene):
    scene.read(90)
    assert scene.hear(160) is None
    scene.read(*[None] * 27)
    assert scene.hear(1000) is None
    scene.read(None)
    assert scene.hear(1060) == 900
    scene.read(90)
    assert scene.activity.idle_since("uid") is None


@pytest.mark.parametrize(("quiet_seconds", "expected"), [(430, 2330), (100, None), (0, None)])
def test_a_warning_by_the_servers_word_outlasts_a_restart_unless_it_has_worked(
    scene, quiet_seconds, expected
):
    scene.hear(100)
    scene.warnings.save({"uid": Deadline(2000, IDLE, "of that")}, True)
    scene.restart(300)
    scene.hear(quiet_seconds)
    assert getattr(scene.warnings.get("uid"), "at", None) == expected


def test_work_that_only_the_server_knows_of_cancels_its_warning(scene):
    scene.hear(100)
    scene.deadlines["uid"] = Deadline(2000, IDLE, "of that")
    scene.hear(130)
    assert scene.deadlines["uid"]
    scene.hear(5)
    assert not scene.deadlines["uid"]

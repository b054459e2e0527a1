"""Which workload a pod belongs to, on the real controller with no cluster."""

import asyncio
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from benchmarks.scrape import offline_hub
from gpuspawner.controller.accounting import UNSEEN
from gpuspawner.controller.workloads import Observed
from gpuspawner.lifecycle.events import Created, Denied, Withdrawn
from gpuspawner.lifecycle.workload import Phase, Workload
from gpuspawner.model.reasons import Reason
from gpuspawner.model.times import DAY
from gpuspawner.model.usage.records import record_of
from gpuspawner.scheduler.deadlines import PREEMPTED, Deadline

from .builders import HUB, policy
from .lifecycle_builders import KEY, REQUEST, lease, pod_that_is


class Idle(Observed):
    """Takes none of the steps that it is told to."""

    def _do(self, effect):
        pass


class Scene:
    def __init__(self):
        self.hub = offline_hub([], policy(), identity=HUB)
        self.workloads = self.hub.workloads

    def add(self, kind):
        driver = Idle(
            Workload("id", kind, 0, Phase.STARTING, REQUEST), kind, self.hub.admission, self.hub.tasks
        )
        self.workloads.add(driver)
        return driver

    def show(self, key, pod):
        self.hub.view.inventory.set_pod(key, pod)
        self.hub.view.on_notebook(key, pod)


@pytest.fixture
def scene():
    return Scene()


@pytest.mark.parametrize("watch_is_first", [True, False])
def test_a_server_gets_its_pod_whether_the_watch_or_the_answer_comes_first(scene, watch_is_first):
    server = scene.add("server")
    steps = [lambda: server.handle(Created("uid")), lambda: scene.show(KEY, pod_that_is("new"))]
    for each in reversed(steps) if watch_is_first else steps:
        each()
    assert server.workload.pod.uid == "uid" and list(scene.workloads) == [server.workload]


def test_a_server_takes_no_other_pod_of_its_name(scene):
    server = scene.add("server")
    scene.show(KEY, pod_that_is("new", "earlier"))
    server.handle(Created("uid"))
    scene.show(KEY, None)
    assert (server.workload.phase, server.workload.pod) == (Phase.STARTING, None)


def test_late_news_of_a_withdrawn_pod_does_not_hide_a_jobs_next_one(scene):
    job, first, second = scene.add("job"), ("ns", "first"), ("ns", "second")
    scene.show(first, pod_that_is("new", "first", "id"))
    job.handle(Denied(Reason("gpus_in_use"), policy()))
    job.handle(Withdrawn(policy()))
    job.workload = Workload("id", "job", 0, Phase.STARTING, REQUEST)
    scene.show(first, pod_that_is("new", "first", "id"))
    assert job.workload.pod is None and scene.workloads.of("first").stop.reason == "did not start"
    scene.show(first, None)
    scene.show(second, pod_that_is("new", "second", "id"))
    assert job.workload.has_live_pod and list(scene.workloads) == [job.workload]


@pytest.mark.parametrize("kind", ["job", "server"])
def test_the_scheduler_knows_of_a_stop_before_the_pod_shows_it(scene, kind):
    driver, stops_at = scene.add(kind), scene.hub.admission.allocator.stops_at
    driver.handle(Created("uid" if kind == "server" else None))
    scene.show(KEY, pod_that_is("running", job="id" if kind == "job" else None))
    scene.workloads.warn("uid", Deadline(time.time() + 1000, PREEMPTED, grace=60))
    assert stops_at("uid") is None  # a warning can still lapse
    scene.workloads.warn("uid", Deadline(time.time() - 1, PREEMPTED, grace=60))
    if kind == "server":
        scene.workloads.stop("uid", "stopped")
    assert stops_at("uid") == pytest.approx(time.time() + 60 * (kind == "job"), abs=30)


def test_a_restored_job_takes_over_its_pod_with_its_warning(scene):
    scene.show(KEY, pod_that_is("running", job="id"))
    scene.workloads.warn("uid", warning := Deadline(50, "budget"))
    job = scene.add("job")
    scene.workloads.replay()
    assert (job.workload.phase, job.workload.deadline) == (Phase.RUNNING, warning)


def test_a_copy_of_a_jobs_pod_in_another_namespace_is_not_its_own(scene):
    job = scene.add("job")
    scene.show(("restored", KEY[1]), pod_that_is("succeeded", job="id"))
    assert job.workload.pod is None


def test_a_server_whose_node_was_lost_is_remembered_until_the_hub_has_stopped_it(scene):
    scene.show(KEY, pod_that_is("running"))
    scene.show(KEY, None)
    assert scene.workloads.at(KEY).stop.reason == "node lost"
    scene.workloads.forget(KEY)
    assert not list(scene.workloads)


def test_an_interrupted_server_that_the_hub_stops_first_is_dropped_with_its_pod(scene):
    scene.show(KEY, pod_that_is("running"))
    scene.show(KEY, pod_that_is("terminating"))
    scene.workloads.forget(KEY)
    assert scene.workloads.at(KEY).interrupted
    scene.show(KEY, None)
    assert not list(scene.workloads)


def test_a_pod_that_is_listed_before_its_dead_node_is_lost_with_it_and_not_just_evicted(scene):
    view, going = scene.hub.view, pod_that_is("terminating")
    view._set_pod(KEY, replace(going, notebook=replace(going.notebook, disrupted=True)))
    assert scene.workloads.at(KEY).stop is None
    view._doubts._settle("n1")
    assert scene.workloads.at(KEY).stop.reason == "node lost"


def close_unseen(accountant):
    asyncio.run(accountant._time_unseen(accountant._close_unseen()))


def test_until_its_events_are_read_a_pod_that_was_stopping_uses_up_no_more_budget(scene):
    accountant, seen = scene.hub.accountant, time.time()
    record = replace(
        record_of(KEY, pod_that_is("running"), lease(), seen), end=seen + 600, reason="preempted"
    )
    accountant.usage.put(record)
    assert accountant._close_unseen() == [record]
    assert accountant.usage.records[record.id] == replace(record, end=seen)


@pytest.mark.parametrize(("seen", "charged"), [(100, 300), (700, 700)])
def test_a_pod_that_is_seen_again_keeps_its_stored_end_unless_that_was_still_to_come(scene, seen, charged):
    accountant, stored = scene.hub.accountant, []
    accountant._ledger = SimpleNamespace(put=stored.append)
    record = replace(record_of(KEY, pod_that_is("running"), lease(), 0), start=0)
    accountant.usage.put(replace(record, end=300, seen=300, reason="job: failed"))
    accountant._load(replace(record, end=700, seen=seen, reason="preempted"))
    assert stored == [replace(record, end=charged, seen=charged, reason="preempted")]


@pytest.mark.parametrize(("age", "charged"), [(0, 100), (3600, 100), (2 * DAY, 700)])
def test_a_pod_that_was_stopping_when_the_hub_died_is_not_charged_for_the_rest_of_its_grace(
    scene, age, charged
):
    accountant, seen, stored = scene.hub.accountant, time.time() - age, []
    accountant._ledger = SimpleNamespace(put=stored.append)
    accountant._ended_at = lambda record, until: asyncio.sleep(0, 0)
    record = record_of(KEY, pod_that_is("running"), lease(), seen)
    accountant.usage.put(replace(record, start=seen - 100, end=seen + 600, reason="preempted"))
    close_unseen(accountant)
    after = accountant.usage.records[record.id]
    assert (round(after.end - after.start), after.reason) == (charged, "preempted")
    assert stored == [after] * (charged == 100)


@pytest.mark.parametrize("is_from_a_release", [False, True])
def test_a_lease_that_ended_unseen_keeps_the_kubelets_time_at_later_restarts(scene, is_from_a_release):
    accountant, seen = scene.hub.accountant, time.time() - 3600
    accountant._ledger = SimpleNamespace(put=lambda record: None)
    accountant._ended_at = lambda record, until: asyncio.sleep(0, seen + 3000)
    record = record_of(KEY, pod_that_is("running"), lease(), seen)
    accountant.usage.put(replace(record, end=seen + 3000, reason=UNSEEN) if is_from_a_release else record)
    for _ in range(2):
        close_unseen(accountant)
        assert accountant.usage.records[record.id].end == seen + 3000
        if not is_from_a_release:  # as when its cause is recalled
            accountant.usage.put(replace(accountant.usage.records[record.id], reason="preempted"))

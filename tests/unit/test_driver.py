"""The driver's effects on the real allocator. Each step that would do I/O waits until the test ends it."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

import pytest

from benchmarks.scrape import offline_hub
from gpuspawner.controller.driver import Driver
from gpuspawner.controller.following import Follower, departure
from gpuspawner.lifecycle import events
from gpuspawner.lifecycle.workload import Phase, Workload
from gpuspawner.messages.endings import removed
from gpuspawner.sandbox.nodes import A100, gpu_node
from gpuspawner.scheduler.deadlines import Deadline

from .builders import HUB, person, policy, request
from .lifecycle_builders import KEY, play, pod_that_is, seen


class Scripted(Driver):
    def __init__(self, hub, user, kind="server"):
        super().__init__(Workload(user, kind, time.time()), user, hub.admission, hub.tasks)
        self.answers = defaultdict(asyncio.get_running_loop().create_future)
        self.handle(events.Submitted())

    async def prepare(self):
        return request(person(self.name))

    async def recheck(self):
        await asyncio.Event().wait()

    async def create(self):
        await self.answers["hook"]
        await self.send_create(lambda: self.answers["create"])
        self.handle(events.Created())

    follow = signal = recheck

    async def withdraw(self):
        return True

    async def clean_up(self):
        pass

    def save(self):
        pass

    async def reaches(self, phase):
        await self.until(lambda workload: workload.phase is phase)
        return self


def scenario(test):
    async def run():
        hub = offline_hub([gpu_node("a", A100, 1)], policy(), identity=HUB)
        hub.tasks.keep_running("serve", hub.admission.serve_queue)
        async with asyncio.timeout(5):
            await test(hub)

    return lambda: asyncio.run(run())


def holders(hub):
    return [lease.owner.user for lease in hub.allocator.granted().leases]


@scenario
async def test_a_cancel_during_a_hook_ends_the_hook_and_hands_the_gpu_on(hub):
    first = await Scripted(hub, "ada").reaches(Phase.ADMITTED)
    second = await Scripted(hub, "bob").reaches(Phase.QUEUED)
    await first.stop()
    await second.reaches(Phase.ADMITTED)
    assert first.answers["hook"].cancelled() and holders(hub) == ["bob"]


@scenario
async def test_a_hook_that_swallows_its_cancel_gets_no_pod_even_in_a_branch_of_the_step(hub):
    class Stubborn(Scripted):
        async def create(self):
            await asyncio.wait([self.branch(self.build())])

        async def build(self):
            self.answers["begun"].set_result(asyncio.current_task())
            with suppress(asyncio.CancelledError):
                await self.answers["hook"]
            await self.send_create(lambda: self.answers["create"])

    driver = Stubborn(hub, "ada")
    branch = await driver.answers["begun"]
    await driver.stop()
    assert branch.cancelled() and driver.creating is None


@scenario
async def test_a_cancel_between_the_cycle_and_its_news_gives_the_gpu_back(hub):
    first = await Scripted(hub, "ada").reaches(Phase.ADMITTED)
    second = await Scripted(hub, "bob").reaches(Phase.QUEUED)
    first.handle(events.Stop("stopped"))
    hub.allocator.serve()
    assert holders(hub) == ["bob"] and second.workload.phase is Phase.QUEUED
    await second.stop()
    assert holders(hub) == []


@scenario
async def test_a_cancel_during_the_create_request_lets_it_finish_and_keeps_the_gpu_counted(hub):
    driver = Scripted(hub, "ada")
    driver.answers["hook"].set_result(None)
    await driver.reaches(Phase.STARTING)
    await driver.stop()
    assert not driver.creating.done() and holders(hub) == ["ada"]


@scenario
async def test_a_hook_that_waits_on_something_cancelled_fails_the_workload_and_does_not_hang(hub):
    driver = Scripted(hub, "ada")
    driver.answers["hook"].cancel()
    await driver.reaches(Phase.FINISHED)
    assert driver.workload.outcome.error and holders(hub) == []


@scenario
async def test_a_refusal_by_the_queue_itself_ends_the_workload(hub):
    await Scripted(hub, "ada").reaches(Phase.ADMITTED)
    hub.admission.source.policy = policy(queue={"enabled": False})
    refused = await Scripted(hub, "bob").reaches(Phase.FINISHED)
    assert refused.workload.outcome.refusal.code == "gpus_in_use" and not hub.allocator.places


@scenario
async def test_a_job_whose_node_is_deleted_ends_with_that_as_its_cause(hub):
    job = Scripted(hub, "ada", "job")
    job.answers["hook"].set_result(None)
    await job.reaches(Phase.STARTING)
    job.handle(events.PodSeen(KEY, pod_that_is("running")))  # on a node that the cluster does not have
    await Follower(job, None, None).look()
    assert (job.workload.outcome.ending.cause, job.workload.stop.reason) == ("node lost", "node lost")


@scenario
async def test_a_lost_node_is_reported_once_so_a_job_with_retries_keeps_them(hub):
    class Retried(Scripted):
        requeue = Scripted.recheck

        async def follow(self):
            follower = Follower(self, None, None)
            await follower.keep_looking(follower.look, 60)

    job = Retried(hub, "ada", "job")
    job.workload = replace(job.workload, retries=1)
    job.answers["hook"].set_result(None)
    job.answers["create"].set_result(None)
    await job.reaches(Phase.STARTING)
    job.handle(events.PodSeen(KEY, pod_that_is("running")))  # on a node that the cluster does not have
    await job.until(lambda workload: workload.phase is not Phase.RUNNING)
    assert job.workload.phase is Phase.REQUEUING


@scenario
async def test_a_job_that_is_warned_ahead_is_signalled_when_its_alarm_goes(hub):
    job = Scripted(hub, "ada", "job")
    job.answers["hook"].set_result(None)
    await job.reaches(Phase.STARTING)
    job.handle(events.PodSeen(KEY, pod_that_is("running")))
    due = time.time() + 0.2
    job.handle(events.Warned(Deadline(due + 600, "maintenance", grace=600)))
    await job.reaches(Phase.SAVING)
    assert time.time() >= due


@pytest.mark.parametrize(
    ("node", "states", "now", "event"),
    [
        ("ready", ["terminating"], 999, None),
        ("ready", ["terminating", "gone"], 100, events.Vacated),
        ("ready", [], 100, events.Vacated),
        ("silent", ["terminating"], 159, None),
        ("silent", ["terminating"], 161, events.Stop),
        ("silent", ["terminating", "gone"], 100, events.Stop),
        ("silent", [], 100, events.Stop),
        ("deleted", ["terminating"], 100, events.Stop),
        ("deleted", ["saved", "gone"], 100, events.Vacated),
    ],
)
def test_an_attempt_is_over_only_if_its_node_could_have_said_so(node, states, now, event):
    manifest = gpu_node("other" if node == "deleted" else "n1", A100, 1)
    if node == "silent":
        manifest["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    workload, _ = play("job", *map(seen, states), phase=Phase.SAVING)
    found = departure(workload, "n1", offline_hub([manifest], policy()).view.inventory, now)
    assert (found and type(found)) is event


@scenario
async def test_a_restored_job_whose_loss_is_noticed_before_its_turn_is_requeued_once(hub):
    class Restored(Scripted):
        requeues = 0

        def __init__(self):
            Driver.__init__(
                self, Workload("j", "job", 0, retries=2, bound_at=1), "ada", hub.admission, hub.tasks
            )
            self.answers = defaultdict(asyncio.get_running_loop().create_future)

        async def requeue(self):
            self.requeues += 1
            self.announce()
            await self.answers["stored"]
            return events.Requeued()

    job = Restored()
    job.handle(events.CreateSent())
    job.handle(events.Stop("job: removed", removed(None)))
    await job.until(lambda _: job.requeues)
    job.submit()
    job.answers["stored"].set_result(None)
    await job.reaches(Phase.ADMITTED)
    assert (job.requeues, job.workload.retries) == (1, 1)

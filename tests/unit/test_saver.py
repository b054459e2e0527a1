"""When the hub has a server save its kernels, and which losses a switch may accept."""

import asyncio
import logging
import time
from types import SimpleNamespace

import pytest

from gpuspawner.controller.tasks import Supervisor
from gpuspawner.hub.pausing import countdown, logins
from gpuspawner.hub.pausing.saver import PAUSED, Saver
from gpuspawner.hub.pausing.switch import Switch
from gpuspawner.model.pausing import Loss, PauseMarks, Report, SwitchOrder, Work
from gpuspawner.model.policy.schema import Policy
from gpuspawner.scheduler.deadlines import Deadline

LOG, ADMISSION = logging.getLogger(), SimpleNamespace(policy=Policy())
ROWS, TRAINING = Loss(name="rows", kind="variable", why=""), Loss(name="train.py", kind="program", why="")


class Server:
    """Both a running server's spawner, and the API by which the hub asks that server."""

    ready, full_name = True, "ada"

    def __init__(self, *losses):
        self.losses, self.is_busy, self.save_seconds, self.calls = list(losses), False, 0, []
        self.pause_marks, self.user_options = PauseMarks(), {}
        self.current_pod = {"metadata": {"uid": "first"}}
        self.saver = Saver(self, ADMISSION, Supervisor(LOG), LOG)

    def save_state(self):
        pass

    def can_save(self, spawner):
        return True

    async def work(self, spawner):
        self.calls.append("work")
        return Work(quiet_seconds=0, save_seconds=self.save_seconds)

    async def report(self, spawner, route, request):
        self.calls.append(route)
        if self.is_busy:
            return Report(outcome="busy")
        if self.losses and not (request.get("accept_losses") or request.get("forced_stop")):
            return Report(outcome="losses", losses=self.losses)
        return Report(outcome="saved" if route == "save" else "whole", losses=self.losses)

    async def release(self, spawner):
        self.calls.append("release")

    def switch(self):
        """Without its draft of a pod, which needs a hub."""
        switch = Switch.__new__(Switch)
        switch.order, switch.losses = SwitchOrder(options={}, arrived=0), []
        switch.spawner, switch._saver, switch.admission = self, self.saver, ADMISSION
        return switch


@pytest.fixture(autouse=True)
def without_tabs(monkeypatch):
    monkeypatch.setattr(logins, "park", lambda spawner: None)
    monkeypatch.setattr(logins, "bring_back", lambda spawner: None)


@pytest.mark.parametrize("pod", ["first", "the next"])
def test_a_restarted_hub_stops_only_the_pod_that_was_saved_and_saves_it_again(pod):
    async def play():
        server = Server()
        await server.saver.before_stop(server, Deadline(0, "idle", "it was idle"))
        saver = Saver(server, ADMISSION, Supervisor(LOG), LOG)
        server.current_pod["metadata"]["uid"] = pod
        saver.go_on_after_restart(server)
        if pod == "first":
            assert saver.to_stop() == {"first": server}
            await saver.before_stop(server, saver.saved(server).stop)
            assert server.calls == ["save", "save"] and "it was idle" in server.pause_marks.paused.message
        else:
            assert saver.to_stop() == {} and server.pause_marks == PauseMarks()

    asyncio.run(play())


@pytest.mark.parametrize("report", [None, Report(outcome="failed")])
def test_a_save_that_came_to_nothing_gets_no_more_time_at_the_stop(report):
    async def answer(*_):
        answers.append(report)
        return report

    async def play():
        await server.saver.save_for_stop(server, "", 5)
        assert server.saver.leaving() == {"first"}
        await server.saver.before_stop(server, Deadline(0, "idle"))

    server, answers = Server(), []
    server.report = answer
    asyncio.run(play())
    assert answers == [report]


def test_pauses_that_wait_for_a_cell_are_one():
    async def play():
        server = Server(ROWS)
        for accept_losses in (False, False, True):
            server.saver.pause_after_cell(server, Deadline(time.time(), PAUSED), accept_losses)
        await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()})
        assert server.calls == ["save"] and server.saver.to_stop() == {"first": server}

    asyncio.run(play())


def test_a_server_that_grows_after_its_warning_is_saved_earlier(monkeypatch):
    now = [0]

    async def pass_a_second(seconds):
        now[0] += 1
        server.save_seconds = 200 if now[0] > 30 else 10

    async def note_the_save(spawner, cause, seconds):
        began.append((now[0], seconds))
        server.ready = False

    server, deadline, began = Server(), Deadline(330, "budget", grace=3600), []
    server.saver.save_for_stop = note_the_save
    monkeypatch.setattr(countdown, "time", SimpleNamespace(time=lambda: now[0]))
    monkeypatch.setattr(countdown, "asyncio", SimpleNamespace(sleep=pass_a_second))
    workloads = SimpleNamespace(deadline=lambda lease: deadline)
    activity = SimpleNamespace(of=lambda lease: SimpleNamespace(memory_used_mib=0))
    clock = countdown.Countdown(server.saver, ADMISSION, workloads, activity, None)
    asyncio.run(clock._save_by(deadline, "first", server, lambda: False))
    assert began == [(130, 200)]


def test_agreeing_to_one_loss_does_not_agree_to_a_later_one():
    async def play():
        server = Server(ROWS, TRAINING)
        switch = server.switch()
        switch.order.agree_to([ROWS])
        assert (await switch._save()).code == "pause_would_lose"
        assert (switch.losses, server.calls) == ([TRAINING], ["check"])
        switch.order.agree_to(switch.losses)
        assert await switch._save() is None and server.saver.to_stop()

    asyncio.run(play())


def test_a_loss_that_comes_between_the_check_and_the_save_lets_the_kernels_go():
    async def check(spawner):
        return Report(outcome="losses", losses=[ROWS])

    server = Server(ROWS, TRAINING)
    server.saver.check, switch = check, server.switch()
    switch.order.agree_to([ROWS])
    assert asyncio.run(switch._save()).code == "pause_would_lose"
    assert server.calls == ["save", "release"] and not server.saver.to_stop()


def test_force_with_nothing_named_is_for_any_loss():
    switch = Server(ROWS).switch()
    switch.order.agree_to([])
    assert asyncio.run(switch._save()) is None

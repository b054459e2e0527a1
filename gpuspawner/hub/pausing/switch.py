"""A running server's request for other GPUs, from the queue until the next server has them."""

import asyncio
import time
import uuid
from dataclasses import replace
from typing import NoReturn

from ...controller.admission import Admission
from ...controller.driver import Driver
from ...controller.tasks import Supervisor
from ...lifecycle.workload import Workload
from ...model.pausing import Loss, Report, SwitchOrder
from ...model.reasons import Reason, Refused
from ...scheduler.deadlines import Deadline
from ...scheduler.request import Request
from ..delivery.supply import ClientSupply
from ..pods.builder import PodBuilder
from ..pods.spawner import PodSpawner
from .saver import SWITCHED, Saver, refusal

_TICK_SECONDS = 1
_LOOK_SECONDS = 5
_HAND_OVER_SECONDS = 180  # from the save, for the old pod to go and the next server to be asked for


class Switch(Driver):
    """It waits in line like a server, and keeps its grant while the kernels are saved, but makes no pod.

    The next server is an ordinary start, with the site's hooks. Its pod has the same name, so it may take
    this grant's room, as it may that of any earlier pod.
    """

    def __init__(
        self,
        order: SwitchOrder,
        spawner: PodSpawner,
        saver: Saver,
        client: ClientSupply,
        admission: Admission,
        tasks: Supervisor,
        resumed: bool = False,
    ) -> None:
        workload = Workload(uuid.uuid4().hex, "server", order.arrived, pinned=order.pinned)
        workload = replace(workload, was_admitted=order.granted, resumed=resumed, has_waited=resumed)
        super().__init__(workload, f"The switch of {spawner.full_name}", admission, tasks)
        self.order, self.spawner, self._saver = order, spawner, saver
        self.accepted = asyncio.Event()  # once its user has been told of what it would lose
        self.held_until: float | None = None  # for a running cell, or for an answer about new losses
        self.losses: list[Loss] = []  # that its user has yet to agree to
        self.is_moving = False
        self._obstacle: Reason | None = None
        # Not the server's own spawner, whose settings a profile would overwrite while it runs.
        self._draft = draft = type(spawner).beside(spawner.user, spawner.name)
        draft.clear_state()
        draft.user_options = dict(order.options)
        pod = admission.inventory.notebooks.get(key := (spawner.namespace, spawner.pod_name))
        lease = pod and admission.allocator.lease_of(key, pod)
        self._builder = PodBuilder(draft, draft.homes, client, self, replaces=lease.id if lease else "")

    @property
    def is_held_up(self) -> bool:
        return self._obstacle is not None

    async def prepare(self) -> Request:
        draft = self._draft
        await draft.run_auth_state_hook(await draft.user.get_auth_state())
        await draft.apply_group_overrides()
        request = await self._builder.prepare()
        home = self.spawner.home_claim
        if home and not (self._builder.home and self._builder.home.name == home):
            raise Refused(Reason("switch_other_home"))
        return request

    async def recheck(self) -> None:
        looking = self.tasks.start(f"check {self.spawner.full_name}", self._look_for_losses())
        try:
            await self._builder.keep_current()
        finally:
            looking.cancel()

    async def _look_for_losses(self) -> None:
        """Check for losses while it waits, so that its user can agree to them before the grant comes.

        A running cell may have hidden them when the switch was asked for.
        """
        await self.accepted.wait()
        while report := await self._saver.check(self.spawner):
            if report.outcome != "busy":
                self.losses = self.order.not_agreed(report.losses)
                if not self.losses:
                    return
            await asyncio.sleep(_LOOK_SECONDS)

    def force(self) -> None:
        self.order.agree_to(self.losses)
        self.losses = []
        self.save()

    async def create(self) -> None:
        await self.accepted.wait()
        self.save()
        self.held_until = time.time() + self.admission.policy.pause.busy_wait
        try:
            while obstacle := await self._save():
                self._obstacle, assumption = obstacle, self.workload.assumption
                if assumption and assumption.lease.id in self.admission.allocator.preemptions:
                    raise Refused(Reason("gpu_taken"))
                if time.time() >= self.held_until:
                    raise Refused(obstacle)
                await asyncio.sleep(_TICK_SECONDS)
        finally:
            self.held_until, self.losses, self._obstacle = None, [], None
        self.is_moving = True
        await asyncio.sleep(_HAND_OVER_SECONDS)
        raise Refused(Reason("switch_stalled"))

    async def _save(self) -> Reason | None:
        """None once the kernels are saved, and otherwise what keeps them from it for now."""
        saver, spawner = self._saver, self.spawner
        # The server remembers a check until a cell has run, and so repeats it cheaply.
        if (self.losses or self.order.agreed) and (obstacle := self._judge(await saver.check(spawner))):
            return obstacle
        report = await saver.save(spawner, Deadline(time.time(), SWITCHED), accept_losses=self.order.force)
        if obstacle := self._judge(report):
            await self.clean_up()  # a cell may have added a loss between the check and the save
            return obstacle
        # It was refused for losses, to which its user has agreed meanwhile.
        return None if report and report.outcome == "saved" else refusal(report)

    def _judge(self, report: Report | None) -> Reason | None:
        if report is None or report.outcome == "failed":
            raise Refused(refusal(report))
        if report.outcome == "busy":
            self.losses = []
            return Reason("still_busy", waited=self.admission.policy.pause.busy_wait)
        self.losses = self.order.not_agreed(report.losses)
        return Reason("pause_would_lose", losses=self.losses) if self.losses else None

    def save(self) -> None:
        self.order.granted, self.order.pinned = self.workload.assumption is not None, self.workload.pinned
        if self.spawner.pause_marks.switch is self.order and self.spawner.ready:
            self.spawner.save_state()

    async def clean_up(self) -> None:
        saved = self._saver.saved(self.spawner)
        if saved and saved.stop and saved.stop.reason == SWITCHED:
            await self._saver.release(self.spawner)

    async def _never(self) -> NoReturn:
        raise AssertionError("A switch makes no pod.")

    follow = withdraw = _never

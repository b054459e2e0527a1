"""Every switch that is under way, through the stop of its server and through a restart of the hub."""

import time
import uuid
from functools import partial

from jupyterhub import orm
from jupyterhub.user import UserDict
from sqlalchemy.orm import Session

from ...controller.admission import Admission
from ...controller.driver import Driver
from ...controller.notices import Notices
from ...controller.tasks import Supervisor
from ...lifecycle import events
from ...lifecycle.workload import Phase, Workload
from ...messages.reasons import sentence
from ...model.pausing import SwitchOrder
from ...model.reasons import Reason, Refused
from ...model.scheduling import Json
from ...model.wording import your_server
from ..delivery.supply import ClientSupply
from ..pods.spawner import PodSpawner
from ..servers.resumption import Resumption
from ..state import PAUSE_KEY, Ticket, state_mentions
from .saver import SWITCHED, Saver, note_problem, refusal
from .switch import Switch


class Switches:
    def __init__(
        self,
        db: Session | None,
        saver: Saver,
        resumption: Resumption,
        client: ClientSupply,
        admission: Admission,
        notices: Notices,
        tasks: Supervisor,
    ) -> None:
        self._db, self._saver, self._resumption, self._notices = db, saver, resumption, notices
        self._make = partial(Switch, saver=saver, client=client, admission=admission, tasks=tasks)
        self._by_server: dict[int, Switch] = {}  # by the id of the hub's record, which outlasts a spawner
        is_running = orm.Spawner.server_id.is_not(None)
        rows = db.query(orm.Spawner.id).filter(is_running, state_mentions(PAUSE_KEY)) if db else ()
        self._interrupted = {server for (server,) in rows}

    def of(self, record: orm.Spawner) -> Switch | None:
        return self._by_server.get(record.id)

    @property
    def is_any_moving(self) -> bool:
        return any(switch.is_moving for switch in self._by_server.values())

    async def request(self, spawner: PodSpawner, options: Json, force: bool) -> None:
        """Put a running server in line for other options. Raises Refused, and then nothing has changed."""
        self._saver.require(spawner)
        earlier = self.of(spawner.orm_spawner)
        if earlier and earlier.order.options == options:
            if force:
                earlier.force()
            return
        self._require_idle(spawner)
        switch = self._make(SwitchOrder(options=options, arrived=time.time()), spawner)
        try:
            switch.submit()
            await switch.until(lambda workload: workload.phase is not Phase.PREPARING)
            _raise_if_ended(switch.workload)
            await self._check(switch, force)
            _raise_if_ended(switch.workload)
            self._saver.require(spawner)
            self._require_idle(spawner)
        except BaseException:
            switch.handle(events.Stop(SWITCHED))
            raise
        self.cancel(spawner)
        self._adopt(switch)

    def _require_idle(self, spawner: PodSpawner) -> None:
        if self._saver.is_at_work_on(spawner):
            raise Refused(Reason("pause_under_way"))

    async def _check(self, switch: Switch, force: bool) -> None:
        """Refuse a switch with losses, unless it is forced. A running cell is none, as it is waited for."""
        report = await self._saver.check(switch.spawner)
        if report is None or report.outcome == "failed":
            raise Refused(refusal(report))
        losses = [loss for loss in report.losses if loss.kind != "cell"]
        if force:
            switch.order.agree_to(losses)
        elif losses:
            raise Refused(Reason("pause_would_lose", losses=losses))

    def _adopt(self, switch: Switch) -> None:
        spawner, server = switch.spawner, switch.spawner.orm_spawner.id
        self._by_server[server] = switch
        spawner.pause_marks.switch, spawner.pause_marks.problem = switch.order, None
        spawner.save_state()
        switch.listeners.append(lambda before, after: self._changed(switch, server, after))
        switch.accepted.set()

    def _changed(self, switch: Switch, server: int, workload: Workload) -> None:
        if self._by_server.get(server) is not switch:
            return
        if switch.place or workload.phase is not Phase.PREPARING:
            self._resumption.settle(server)
        if (outcome := workload.outcome) is None:
            return
        del self._by_server[server]
        spawner = switch.spawner
        if outcome.keeps_place:
            self._interrupted.add(server)
        elif spawner.ready and spawner.pause_marks.switch is switch.order:
            if outcome.error:
                switch.log.error("%s failed", switch.name, exc_info=outcome.error)
            spawner.pause_marks.switch, reason = None, outcome.refusal or Reason("hub_error")
            note_problem(spawner, reason)
            title = f"{your_server(spawner.name)} keeps its present GPUs"
            self._notices.send(spawner.user.name, title, sentence(reason))

    def cancel(self, spawner: PodSpawner) -> None:
        spawner.pause_marks.switch = None
        spawner.save_state()
        self._end(spawner.orm_spawner.id)

    def _end(self, server: int) -> None:
        if switch := self._by_server.pop(server, None):
            self._resumption.settle(server)
            switch.handle(events.Stop(SWITCHED))

    def after_stop(self, spawner: PodSpawner) -> None:
        """A switch that keeps its place becomes a ticket, for which the keeper starts the next server."""
        order, record = spawner.pause_marks.switch, spawner.orm_spawner
        switch, spawner.pause_marks.switch = self.of(record), None
        if not (order and order.keeps_place and switch and switch.is_moving):
            self._end(record.id)
        if order and order.keeps_place:
            profile = asked if isinstance(asked := order.options.get("profile"), str) else None
            spawner.ticket = Ticket(uuid.uuid4().hex, profile, order.arrived, order.granted, order.pinned)
            record.user_options = order.options
            spawner.save_state()
            self._resumption.expect(record.id)

    def hand_over(self, server: int, driver: Driver) -> None:
        """Keep the switch's grant until the next server has its own, so that nobody gets in between."""
        if (switch := self._by_server.get(server)) is None:
            return

        def end_once_decided(before: Workload, after: Workload) -> None:
            is_decided = after.phase not in (Phase.PREPARING, Phase.QUEUED)
            if is_decided and self._by_server.get(server) is switch:
                self._end(server)

        driver.listeners.append(end_once_decided)

    def restore(self, users: UserDict) -> None:
        """Go on with what the last hub had begun for servers that still run."""
        for server in list(self._interrupted):
            record = self._db.get(orm.Spawner, server) if self._db else None
            spawner = record and record.server and users[record.user].spawners[record.name]
            if spawner and spawner.pending:
                continue
            self._interrupted.remove(server)
            if spawner and spawner.pause_marks.paused:
                self._saver.go_on_after_restart(spawner)
            elif spawner and (order := spawner.pause_marks.switch) and server not in self._by_server:
                order.keeps_place = False
                self._resumption.wait_for(server)
                self._adopt(switch := self._make(order, spawner, resumed=True))
                switch.submit()


def _raise_if_ended(workload: Workload) -> None:
    if outcome := workload.outcome:
        raise outcome.error or Refused(outcome.refusal or Reason("request_withdrawn"))

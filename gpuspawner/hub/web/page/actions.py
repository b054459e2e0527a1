"""Stop a server, cancel a job, or move or remove a waiter."""

import json
import time

from jupyterhub.apihandlers.users import UserServerAPIHandler
from tornado.web import HTTPError

from ....controller.driver import Driver
from ....messages.reasons import sentence
from ....model.reasons import Reason, Refused
from ....scheduler.allocator import Place
from ....scheduler.deadlines import Deadline
from ...accounts import holder_of, orphans
from ...jobs.driver import Job
from ...jobs.sweep import Entry
from ...servers.refusals import SpawnRefused
from ...spawner import GPUSpawner
from ...state import Ticket, forget_ticket
from ..base import Handler
from .access import MANAGE, STOP, may_stop
from .journal import Action, is_own, read_action, record_action

_BY_ADMIN = "stopped by an admin"  # in the ledger


class ActionsHandler(Handler):
    async def post(self) -> None:
        if self.current_user is None:
            raise HTTPError(403, "Log in, or send a token.")
        try:
            action = read_action(self.request.body)
        except Refused as refused:
            raise SpawnRefused(refused.reason) from None
        if action.action in ("front", "back"):
            self._move(action)
        elif not may_stop(self, action.user, None if action.job else action.server):
            raise HTTPError(403, f"This needs the {STOP} scope for that user.")
        elif action.action == "cancel":
            self._cancel(action)
        elif action.action == "remove":
            self._remove(action)
        else:
            await self._stop(action)
        self.set_status(202 if self.get_status() == 202 else 200)  # 202 for a server that is slow to stop
        self.set_header("Content-Type", "application/json")
        self.finish(json.dumps({"done": action.action}))

    def _spawner(self, action: Action) -> GPUSpawner | None:
        user = self.find_user(action.user)
        return user.spawners[action.server] if user and action.server in user.orm_spawners else None

    def _job(self, action: Action) -> Entry | None:
        job = self.gpu.jobs.find(action.job)
        user = job and holder_of(self.db, job.owner)
        if job is None or action.user not in (job.owner.user, user and user.name):
            return None
        # The scope was checked for that name, which may since have gone to another account.
        return job if (user and user.name == action.user) or self.has_scope(STOP) else None

    def _place(self, action: Action) -> Place:
        spawner = None if action.job else self._spawner(action)
        driver = (
            (self.gpu.switches.of(spawner.orm_spawner) or spawner.driver) if spawner else self._job(action)
        )
        place = driver.place if isinstance(driver, Driver) else None
        if place is None or place.outcome is not None:
            raise HTTPError(409, "That request is not in line; it may have just started or left.")
        return place

    def _move(self, action: Action) -> None:
        if not self.has_scope(MANAGE):
            raise HTTPError(403, f"Moving a request passes other people, so it needs {MANAGE} for everyone.")
        self.gpu.admission.allocator.move(self._place(action), action.action == "front")
        record_action(self, action)

    def _cancel(self, action: Action) -> None:
        job = self._job(action)
        if job is None or (job.workload.is_ending if isinstance(job, Job) else job.record.ending):
            raise HTTPError(409, "That job is not running or waiting; it may have just ended.")
        cause = "you cancelled it" if is_own(self, action) else action.cause("cancelled it")
        job.cancel(f"{cause[0].upper()}{cause[1:]}.")
        record_action(self, action)
        if not is_own(self, action):
            title = f"Your job {action.job} was cancelled"
            self.gpu.notices.send(action.user, title, f"{title}: {cause}.")

    def _remove(self, action: Action) -> None:
        spawner, own = self._spawner(action), is_own(self, action)
        reason = Reason("left_queue") if own else Reason("removed_from_queue", note=action.note)
        if spawner and not spawner.active and Ticket.in_state(spawner.orm_spawner.state):
            forget_ticket(spawner.user, spawner.orm_spawner)
        else:
            self.gpu.admission.allocator.dismiss(self._place(action), reason)
        record_action(self, action)
        if not (spawner and spawner.ready):  # a switch tells its user by itself
            self._tell(action, spawner, "is out of the queue", sentence(reason))

    async def _stop(self, action: Action) -> None:
        spawner = self._spawner(action)
        if not (spawner and spawner.active):
            await self._stop_orphan(action)
            return
        if spawner.pending not in (None, "spawn"):
            raise HTTPError(409, "That server is stopping, or the hub is busy with it; wait a moment.")
        # Until it is ready, a pod of its name may be another's.
        starting = spawner.driver and spawner.driver.workload
        workload = self.gpu.workloads.at((spawner.namespace, spawner.pod_name)) if spawner.ready else starting
        if workload and workload.pod_uid and not is_own(self, action):
            self.gpu.workloads.stop(workload.pod_uid, _BY_ADMIN)
        record_action(self, action)
        stopped = Deadline(time.time(), _BY_ADMIN, action.cause("asked for it"))
        self._tell(action, spawner, "was stopped", stopped.afterwards)
        spawner.stopped_because = stopped.cause
        # The hub's own way, which also knows how to interrupt a start.
        await UserServerAPIHandler.delete(self, user_name=action.user, server_name=action.server)

    async def _stop_orphan(self, action: Action) -> None:
        admission, wanted = self.gpu.admission, (action.user, action.server)
        keys = [
            k for k, lease in orphans(self.db, admission) if (lease.owner.user, lease.owner.server) == wanted
        ]
        # The pod may be that of an earlier account of the same name.
        if not keys or not self.has_scope(MANAGE):
            raise HTTPError(409, "That server is not running; it may have just stopped.")
        uid = admission.inventory.notebooks[keys[0]].uid
        if not await self.gpu.duties.stop_orphan(keys[0], uid, _BY_ADMIN):
            raise HTTPError(503, "The cluster did not remove that pod; try again shortly.")
        record_action(self, action)

    def _tell(self, action: Action, spawner: GPUSpawner | None, news: str, sentence: str) -> None:
        """On the form and the page when its user is back, and by a notice now."""
        if spawner is None or is_own(self, action):
            return
        spawner.last_stop = sentence
        spawner.save_state()
        title = f"Your server {action.server}".strip() + f" {news}"
        self.gpu.notices.send(action.user, title, sentence)

"""Stop servers, cancel jobs, or move or remove waiters."""

import asyncio
import json
import time

from jupyterhub.apihandlers.users import UserServerAPIHandler
from tornado.web import HTTPError

from ....lifecycle.workload import Phase
from ....messages.reasons import sentence
from ....model.reasons import Reason, Refused
from ....model.scheduling import Json
from ....model.wording import your_server
from ....scheduler.deadlines import Deadline
from ...jobs.driver import Job
from ...jobs.sweep import Entry
from ...servers.refusals import SpawnRefused
from ...spawner import OutsideStop
from ...state import Ticket, forget_ticket
from ..base import Handler
from .access import MANAGE, STOP, may_stop
from .journal import is_own, read_action, record_action
from .targets import SERVER_GONE, Target, by_ids, by_names

_BY_ADMIN = "stopped by an admin"  # in the ledger
_STORING_SECONDS = 10
_NOT_IN_LINE = "That request is not in line; it may have just started or left."
_GONE = {
    "stop": SERVER_GONE,
    "cancel": "That job is not running or waiting; it may have just ended.",
    "undo": "That move can no longer be undone, as its requests have started, left or been moved again.",
}


class ActionsHandler(Handler):
    """An action is stored before it is confirmed, so that it outlasts a kill of the hub."""

    async def post(self) -> None:
        self.require_login()
        try:
            self.action = action = read_action(self.request.body)
        except Refused as refused:
            raise SpawnRefused(refused.reason) from None
        self._skipped: dict[str, HTTPError] = {}
        targets = self._targets()
        more = await self._move(targets) if action.is_move else await self._end_all(targets)
        await self.gpu.bookkeeper.deeds_stored()
        if len(self._skipped) == len(set(action.ids) or {""}):
            raise next(iter(self._skipped.values()))
        spawners = (target.spawner for target in targets.values() if action.action == "stop")
        self.set_status(202 if any(one and one.pending == "stop" for one in spawners) else 200)
        self.set_header("Content-Type", "application/json")
        skipped = [{"id": one, "message": error.log_message} for one, error in self._skipped.items()]
        self.finish(json.dumps({"done": action.action, "skipped": skipped, **more}))

    def _targets(self) -> dict[str, Target]:
        """By id. If the caller may not act on one of them, nothing is done to any."""
        action, refusal = self.action, HTTPError(403, f"This needs the {STOP} scope for that user.")
        if action.is_move and not self.has_scope(MANAGE):
            raise HTTPError(403, f"Moving a request passes other people, so it needs {MANAGE} for everyone.")
        if action.user:
            if not (action.is_move or may_stop(self, action.user, None if action.job else action.server)):
                raise refusal
            return {"": by_names(self, action.user, action.server, action.job)}
        targets = by_ids(self, action.ids)
        if not all(target.is_in_reach(self) for target in targets.values()):
            raise refusal
        self._skipped = {one: self._gone() for one in action.ids if one not in targets}
        return targets

    def _gone(self) -> HTTPError:
        return HTTPError(409, _GONE.get(self.action.action, _NOT_IN_LINE))

    async def _move(self, targets: dict[str, Target]) -> Json:
        action, allocator = self.action, self.gpu.admission.allocator
        moved = {
            one: (target, place)
            for one, target in targets.items()
            if (place := target.place) and (not action.move or place.is_moved_by(action.move))
        }
        self._skipped |= {one: self._gone() for one in targets if one not in moved}
        places, answer = [place for _, place in moved.values()], {}
        if action.move:
            allocator.undo_move(places)
        elif places:
            answer = {"move": allocator.move(places, action.action == "front")}
        for target, _ in moved.values():
            record_action(self, action, target)
        try:
            async with asyncio.timeout(_STORING_SECONDS):
                await asyncio.gather(*(one.waiter.store_move() for one, _ in moved.values() if one.waiter))
        except TimeoutError:
            raise HTTPError(
                503, "The move is made, but a restart would lose it; the hub keeps trying."
            ) from None
        return answer

    async def _end_all(self, targets: dict[str, Target]) -> Json:
        async def end(one: str, target: Target) -> None:
            try:
                if target.job:
                    await self._cancel(target, target.job)
                elif self.action.action == "remove":
                    await self._remove(target)
                elif self.action.action == "stop" and not target.is_request:
                    await self._stop(target)
                else:
                    raise self._gone()
            except HTTPError as error:
                self._skipped[one] = error

        # Those that wait go first, or they would get the GPUs of the others.
        in_turn = sorted(targets.items(), key=lambda item: item[1].place is None)
        await asyncio.gather(*(end(one, target) for one, target in in_turn))
        return {}

    async def _cancel(self, target: Target, job: Entry) -> None:
        if job.workload.is_ending if isinstance(job, Job) else job.record.ending:
            raise HTTPError(409, _GONE["cancel"])
        cause = "you cancelled it" if is_own(self, target) else self.action.cause("cancelled it")
        job.cancel(f"{cause[0].upper()}{cause[1:]}.")
        record_action(self, self.action, target)
        if not (is_own(self, target) or target.is_ownerless):
            title = f"Your job {job.record.id} was cancelled"
            self.gpu.notices.send(target.user, title, f"{title}: {cause}.")
        await job.until_ended(_STORING_SECONDS)

    async def _remove(self, target: Target) -> None:
        spawner, own = target.spawner, is_own(self, target)
        reason = Reason("left_queue") if own else Reason("removed_from_queue", note=self.action.note)
        if spawner and not spawner.active and Ticket.in_state(spawner.orm_spawner.state):
            forget_ticket(spawner.user, spawner.orm_spawner)
        elif target.place:
            self.gpu.admission.allocator.dismiss(target.place, reason)
        else:
            raise self._gone()
        record_action(self, self.action, target)
        if not (spawner and spawner.ready):  # a switch tells its user by itself
            self._tell(target, "is out of the queue", sentence(reason))
        if target.waiter:
            await target.waiter.until(lambda workload: workload.phase is Phase.FINISHED, _STORING_SECONDS)

    async def _stop(self, target: Target) -> None:
        if target.orphan:
            if not await self.gpu.duties.orphans.stop(*target.orphan, _BY_ADMIN):
                raise HTTPError(503, "The cluster did not remove that pod; try again shortly.")
            record_action(self, self.action, target)
            return
        if not ((spawner := target.spawner) and spawner.active):
            raise self._gone()
        if spawner.pending not in (None, "spawn"):
            raise HTTPError(
                409, "That server is already stopping, or the hub is busy with it; wait a moment."
            )
        # Until it is ready, a pod of its name may be another's.
        starting = spawner.driver and spawner.driver.workload
        workload = self.gpu.workloads.at((spawner.namespace, spawner.pod_name)) if spawner.ready else starting
        if not is_own(self, target):
            spawner.outside_stop = OutsideStop(cause := self.action.cause("asked for it"))
            self._tell(target, "was stopped", Deadline(time.time(), _BY_ADMIN, cause).afterwards)
            if workload and workload.pod_uid:
                self.gpu.workloads.stop(workload.pod_uid, _BY_ADMIN)
        record_action(self, self.action, target)
        # The hub's own way, which also knows how to interrupt a start.
        await UserServerAPIHandler.delete(self, user_name=target.user, server_name=target.server)

    def _tell(self, target: Target, news: str, sentence: str) -> None:
        """On the hub's pages when its user is back, and by a notice now."""
        if target.spawner is None or is_own(self, target):
            return
        target.spawner.last_stop = sentence
        target.spawner.save_state()
        title = f"{your_server(target.server)} {news}"
        self.gpu.notices.send(target.user, title, sentence)

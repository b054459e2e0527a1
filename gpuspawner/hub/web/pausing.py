"""The routes to pause, resume and switch a server."""

import asyncio
import json
import time
from contextlib import suppress
from typing import Any

from jupyterhub.user import User
from tornado.web import HTTPError

from ...model.reasons import Reason, Refused
from ...model.scheduling import Json
from ...scheduler.deadlines import Deadline
from ..pausing.saver import PAUSED, refusal
from ..servers.refusals import SpawnRefused
from ..spawner import GPUSpawner
from ..state import Ticket, forget_ticket, pause_marks_in
from .base import Handler
from .page.targets import SERVER_GONE, by_ids

_MAX_BYTES = 16 * 1024
_FLAGS = {"true": True, "1": True, "": True, "false": False, "0": False}


class _ServerHandler(Handler):
    """A route about the server in `?user=` and `?server=`. `?id=` rules out a later one of that name."""

    owner: User
    server: str

    def find_server(self, scope: str) -> GPUSpawner | None:
        """The server's spawner, or None if it is not active. The caller needs `scope` for it."""
        self.owner, self.server = self.find_user(self.asked_name()), self.get_argument("server", "")
        record = self.owner and self.owner.orm_spawners.get(self.server)
        # One answer for both, so that nobody learns which users exist.
        if self.owner is None or not (
            self.may(self.owner.orm_user, scope)
            or (record and self.get_scope_filter(scope)(record, "server"))
        ):
            raise HTTPError(403, f"This needs the {scope} scope for an existing user.")
        if record is None and self.server:
            raise SpawnRefused(Reason("no_such_server", server=self.server))
        spawner: GPUSpawner = self.owner.spawners[self.server]
        if shown := self.get_query_argument("id", None):
            target = by_ids(self, [shown]).get(shown)
            if not (target and target.spawner is spawner):
                raise HTTPError(409, SERVER_GONE)
        return spawner if spawner.active else None

    def read_body(self, *flags: str) -> Json:
        """The JSON body, with each of `flags` as true or false. A flag may also be given in the query."""
        if len(self.request.body) > _MAX_BYTES:
            raise SpawnRefused(Reason("pause_too_large"))
        body = self.get_json_body() if self.request.body.strip() else {}
        if not isinstance(body, dict):
            raise SpawnRefused(Reason("pause_not_object"))
        for flag in flags:
            body.setdefault(flag, _FLAGS.get(self.get_query_argument(flag, "false").lower()))
            if not isinstance(body[flag], bool):
                raise SpawnRefused(Reason("bad_flag", field=flag))
        return body

    def read_flags(self, *flags: str) -> list[bool]:
        body = self.read_body(*flags)
        if unknown := body.keys() - set(flags):
            raise SpawnRefused(Reason("unknown_flag", value=min(unknown), fields=flags))
        return [body[flag] for flag in flags]

    def details_of(self, refusal: Reason) -> Json:
        if (losses := refusal.params.get("losses")) is None:
            return {}
        return {"names": [loss.name for loss in losses], "losses": [loss.model_dump() for loss in losses]}

    def answer(self, status: int = 200, message: str | None = None) -> None:
        entry = self.gpu.status.server(self.owner, self.owner.orm_spawners[self.server])
        self.set_status(status)
        self.set_header("Content-Type", "application/json")
        told = entry["switch"] or entry["paused"] or {}
        self.finish(json.dumps({"message": message or told.get("message", ""), **entry}))


class PauseHandler(_ServerHandler):
    def get(self) -> None:
        self.find_server("read:servers")
        self.answer()

    async def post(self) -> None:
        spawner = self.find_server("delete:servers")
        force, wait = self.read_flags("force", "wait")
        await self.gpu.admission.source.refresh()
        try:
            self.gpu.saver.require(spawner)
            assert spawner
            if wait:
                self.gpu.saver.pause_after_cell(spawner, self._stop, force)
                self.answer(202, "Your server will be paused as soon as no cell is running.")
                return
            report = await self.gpu.saver.save(spawner, self._stop, interrupt=force, accept_losses=force)
            if report is None or report.outcome != "saved":
                raise Refused(refusal(report))
        except Refused as refused:
            raise SpawnRefused(refused.reason) from None
        if spawner.ready:  # or the keeper, or someone else, has begun to stop it
            await self.stop_single_user(self.owner, self.server)
        else:
            with suppress(TimeoutError):
                async with asyncio.timeout(self.slow_stop_timeout):
                    while spawner.pending:
                        await asyncio.sleep(0.05)
        self.answer(202 if spawner.pending else 200)

    @property
    def _stop(self) -> Deadline:
        return Deadline(
            time.time(), PAUSED, "" if self.caller == self.owner.name else "an administrator asked"
        )


class ResumeHandler(_ServerHandler):
    async def post(self) -> None:
        spawner = self.find_server("servers")
        (fresh,) = self.read_flags("fresh")
        record = self.owner.orm_spawners[self.server]
        if spawner and spawner.pending == "stop":
            raise SpawnRefused(Reason("pause_under_way"))
        if spawner is None and not Ticket.in_state(record.state):  # or it is on its way already
            if (paused := pause_marks_in(record.state).paused) is None:
                raise SpawnRefused(Reason("not_paused"))
            options = paused.options | ({"fresh": True} if fresh else {})
            await self.spawn_single_user(self.owner, self.server, options=options)
        elif fresh and not pause_marks_in(record.state).fresh:
            raise SpawnRefused(Reason("too_late_for_fresh"))
        self.answer(202, "Your server is starting afresh." if fresh else "Your server is being resumed.")

    async def delete(self) -> None:
        spawner = self.find_server("delete:servers")
        record = self.owner.orm_spawners[self.server]
        if not pause_marks_in(record.state).paused:
            raise SpawnRefused(Reason("not_resuming"))
        if spawner is None:
            forget_ticket(self.owner, record)
        elif spawner.driver and spawner.spawning and not spawner.driver.workload.has_run:
            spawner.driver.deny(Reason("left_queue"))
            await asyncio.wait([spawner.spawning], timeout=self.slow_stop_timeout)
        else:
            raise SpawnRefused(Reason("not_resuming"))
        self.answer()


class SwitchHandler(_ServerHandler):
    async def post(self) -> None:
        spawner = self.find_server("servers")
        options = self.read_body("force")
        force = options.pop("force")
        await self.gpu.admission.source.refresh()
        try:
            self.gpu.saver.require(spawner)
            assert spawner
            if not options:
                raise Refused(Reason("switch_needs_options"))
            await self.gpu.switches.request(spawner, options, force)
        except Refused as refused:
            self.gpu.metrics.refused(refused.reason)
            raise SpawnRefused(refused.reason) from None
        self.answer(202)

    def delete(self) -> None:
        spawner = self.find_server("delete:servers")
        if not (spawner and spawner.ready and spawner.pause_marks.switch):
            raise SpawnRefused(Reason("no_switch"))
        self.gpu.switches.cancel(spawner)
        self.answer(200, "The switch is cancelled, and your server keeps what it has.")


def routes() -> list[tuple[Any, ...]]:
    return [
        ("/api/gpu/pause", PauseHandler),
        ("/api/gpu/resume", ResumeHandler),
        ("/api/gpu/switch", SwitchHandler),
    ]

"""/hub/api/gpu/jobs/ID/exec: a WebSocket that is relayed to a command in the caller's own running job."""

import asyncio
import json
from contextlib import suppress
from typing import Any

from tornado.web import HTTPError
from tornado.websocket import WebSocketClosedError, WebSocketHandler

from gpuspawner_client.protocol import MESSAGE_BYTES, SILENT_SECONDS, Channel

from ...kube.api import NETWORK_ERRORS
from ...kube.execs import Program
from ...messages.reasons import sentence
from ...model.reasons import Reason, Refused
from ...model.wording import one_line
from ..accounts import owner_of
from ..jobs.driver import Job
from ..jobs.entrance import why_closed, why_cut_off
from ..servers.refusals import SpawnRefused
from .jobs import JobsHandler


class JobExecHandler(JobsHandler, WebSocketHandler):
    """Each direction holds one message at a time, so a slow reader slows the writer and fills nothing."""

    _accept_cookie_auth = False  # so no page, not even another user's on the hub's origin, can open it
    max_message_size = MESSAGE_BYTES
    ping_interval = None  # the client and the job exchange their own

    _program: Program
    _opened: asyncio.Event
    _silence: asyncio.Timeout | None = None

    async def get(self, job_id: str) -> None:
        if "Origin" in self.request.headers:  # Tornado's own check lets the hub's origin through
            raise HTTPError(403, "A web page cannot run commands in a job; use `gpuspawner jobs exec`.")
        job = await self._own_running_job(job_id)
        rank = self.rank_in(job) or 0
        if self.request.headers.get("Upgrade", "").lower() != "websocket":
            raise HTTPError(400, "This takes a WebSocket; have any proxy before the hub pass those on.")
        self._opened = asyncio.Event()
        try:
            async with self.gpu.entrance.entered(job, rank) as self._program:
                self.log.info("%r runs a command in their job %s", self.caller, job.record.id)
                relaying = asyncio.create_task(self._relay_output(job))
                try:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(SILENT_SECONDS) as self._silence:
                            await WebSocketHandler.get(self)
                finally:
                    self._silence = None
                    relaying.cancel()
                    self.close()
        except Refused as refused:
            raise SpawnRefused(refused.reason, "job") from None

    async def _own_running_job(self, id_or_name: str) -> Job:
        entry, _ = await self.job(id_or_name, "access:servers")
        # No scope lets anyone else in, since a job's variables are kept from admins too.
        user = self.current_user
        if self.caller is None or not owner_of(user, self.gpu.admission.hub).is_account(entry.owner):
            raise SpawnRefused(Reason("exec_not_yours"), "job")
        self.check_access(user, entry.owner.server)
        if reason := why_closed(entry):
            raise SpawnRefused(reason, "job")
        assert isinstance(entry, Job)
        return entry

    def open(self, *args: Any, **kwargs: Any) -> None:
        self.set_nodelay(True)
        self._opened.set()

    async def on_message(self, message: str | bytes) -> None:
        if isinstance(message, str) or not message:
            self.close(1003, "Send binary messages that begin with their channel.")
            return
        if self._silence and not self._silence.expired():
            self._silence.reschedule(asyncio.get_running_loop().time() + SILENT_SECONDS)
        with suppress(*NETWORK_ERRORS):  # the other direction says why
            await self._program.write(len(message).to_bytes(4) + message)

    async def _relay_output(self, job: Job) -> None:
        attempt, has_answered, message = job.record.attempt, False, b""
        await self._opened.wait()
        with suppress(WebSocketClosedError):
            with suppress(EOFError, *NETWORK_ERRORS):
                while message[:1] != bytes([Channel.END]):
                    if not 0 < (size := int.from_bytes(await self._program.read(4))) <= MESSAGE_BYTES:
                        break
                    message, has_answered = await self._program.read(size), True
                    await self.write_message(message, binary=True)
            if message[:1] != bytes([Channel.END]):
                complaint = one_line(self._program.errors.decode(errors="replace"))[-200:].replace(";", ",")
                reason = await why_cut_off(job, attempt, None if has_answered else complaint or "no reply")
                end = {"exit_code": None, "message": sentence(reason, "job"), "code": reason.code}
                await self.write_message(bytes([Channel.END]) + json.dumps(end).encode(), binary=True)
        # The client closes, once it has read all. Closing here could cut off what a slow one has not.


def routes() -> list[tuple[Any, ...]]:
    return [("/api/gpu/jobs/([^/]+)/exec", JobExecHandler)]

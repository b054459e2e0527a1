"""What runs for a job's pod, and the kubelet's port from which the API server reads its log or execs."""

import asyncio
import contextlib
import os
import shutil
import ssl
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from aiohttp import web

from ..model.annotations import JOB
from .api import Api, Object
from .credentials import Credentials
from .execs import Execs
from .ports import LOOPBACK, free_port
from .processes import Process
from .servers import STOP_GRACE, expanded, variables

_ROTATE_BYTES = 10 * 1024 * 1024  # a kubelet's default


def job_container(pod: Object) -> Object | None:
    return pod["spec"]["containers"][0] if JOB in pod["metadata"].get("labels", {}) else None


@contextlib.asynccontextmanager
async def command(container: Object, env: dict[str, str], home: Path, log: Path) -> AsyncIterator[Process]:
    """Run a job's container as a local process of whoever started the sandbox."""
    program, *arguments = (expanded(word, variables(container)) for word in container["args"])
    found = shutil.which(program, path=env["PATH"]) or program
    process = Process("A job", [found, *arguments], env=env, log=log, cwd=home)
    try:
        yield process
    finally:
        await asyncio.to_thread(process.stop, STOP_GRACE)


@dataclass
class _Log:
    """A container's log, which rotates as a kubelet's does. A line's time is when it was first read."""

    read: int = 0
    rotated: int = 0  # entries that are no longer there
    entries: list[tuple[datetime, bytes]] = field(default_factory=list)

    def catch_up(self, file: Path) -> None:
        with file.open("rb") as output:
            output.seek(self.read)
            new, now = output.readlines(), datetime.now(UTC)
            self.read = output.tell()
        self.entries += [(now, entry) for entry in new]
        if sum(len(entry) for _, entry in self.entries) > _ROTATE_BYTES:
            self.rotated, self.entries = self.rotated + len(self.entries), []

    def text(self, query: Mapping[str, str], sent: int | None = None) -> bytes:
        """`sent` counts the entries that a follower has had."""
        since = datetime.fromisoformat(query.get("sinceTime", "1970-01-01T00:00:00Z"))
        first = -int(query.get("tailLines", 0)) if sent is None else max(0, sent - self.rotated)
        parts, starts_a_line = [], first <= 0 or self.entries[first - 1][1].endswith(b"\n")
        for at, entry in self.entries[first:]:
            if at >= since:
                is_stamped = starts_a_line and query.get("timestamps") == "true"
                parts.append(f"{at:%Y-%m-%dT%H:%M:%S.%f}000Z ".encode() + entry if is_stamped else entry)
            starts_a_line = entry.endswith(b"\n")
        return b"".join(parts)


class Logs:
    """Serves pods' logs as a kubelet does, and only to the control plane."""

    def __init__(self, api: Api, credentials: Credentials, folder: Path) -> None:
        self._api, self._credentials, self._folder = api, credentials, folder
        self._port = free_port()
        self._logs: dict[Path, _Log] = {}
        self.in_use: set[Path] = set()  # the files of containers that still run

    def file_of(self, namespace: str, name: str) -> Path:
        return self._folder / f"{namespace}_{name}"[:200].replace(os.sep, "_")

    async def offer(self, node: str) -> None:
        status = {
            "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._port}},
        }
        await self._api.request("PATCH", f"/api/v1/nodes/{node}/status", {"status": status}, ignore=(404,))

    @contextlib.asynccontextmanager
    async def served(self, execs: Execs) -> AsyncIterator[None]:
        self._folder.mkdir(exist_ok=True)
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self._credentials.authority)
        tls.load_cert_chain(self._credentials.certificate, self._credentials.key)
        tls.verify_mode = ssl.CERT_REQUIRED
        app = web.Application()
        app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", self._answer)
        app.router.add_get("/exec/{namespace}/{pod}/{container}", execs.answer)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, LOOPBACK, self._port, ssl_context=tls).start()
            yield
        finally:
            await runner.cleanup()

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        file = self.file_of(request.match_info["namespace"], request.match_info["pod"])
        if not file.exists():
            raise web.HTTPBadRequest(text="the container has no log")
        found = self._logs.setdefault(file, _Log())
        found.catch_up(file)
        if request.query.get("follow") == "true":
            return await self._follow(request, file, found)
        log = found.text(request.query)
        return web.Response(
            body=log[: int(request.query.get("limitBytes", len(log)))], content_type="text/plain"
        )

    async def _follow(self, request: web.Request, file: Path, log: _Log) -> web.StreamResponse:
        response, sent, goes_on = web.StreamResponse(headers={"Content-Type": "text/plain"}), None, True
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            while goes_on:
                goes_on = file in self.in_use
                log.catch_up(file)
                text, sent = log.text(request.query, sent), log.rotated + len(log.entries)
                await response.write(text)
                await asyncio.sleep(0.05 * goes_on)
        return response

"""A kubelet's /exec, for jobs' pods: a local process with the container's variables, and no terminal."""

import asyncio
import contextlib
import json
from asyncio.subprocess import PIPE, Process
from collections.abc import Iterator

from aiohttp import web

_STDOUT, _STDERR, _STATUS = 1, 2, 3


class Execs:
    def __init__(self) -> None:
        self._containers: dict[tuple[str, str], tuple[dict[str, str], list[Process]]] = {}

    @contextlib.contextmanager
    def allowed(self, namespace: str, pod: str, env: dict[str, str]) -> Iterator[None]:
        """While its container runs. What was started in it ends with it."""
        started: list[Process] = []
        self._containers[namespace, pod] = env, started
        try:
            yield
        finally:
            del self._containers[namespace, pod]
            for process in started:
                with contextlib.suppress(ProcessLookupError):
                    process.kill()

    async def answer(self, request: web.Request) -> web.StreamResponse:
        found = self._containers.get((request.match_info["namespace"], request.match_info["pod"]))
        if found is None:
            raise web.HTTPNotFound(text="the container is not running")
        socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"], compress=False)
        await socket.prepare(request)
        process = await asyncio.create_subprocess_exec(
            *request.query.getall("command"),
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            env=found[0],
            cwd="/",
            start_new_session=True,
        )
        found[1].append(process)
        assert process.stdin
        sending = asyncio.create_task(_send_output(process, socket))
        try:
            async for message in socket:
                with contextlib.suppress(ConnectionError):
                    process.stdin.write(message.data[1:])
                    await process.stdin.drain()
        finally:
            process.stdin.close()  # a container runtime does no more than this
        await sending
        found[1].remove(process)
        return socket


async def _send_output(process: Process, socket: web.WebSocketResponse) -> None:
    async def send(channel: int, data: bytes) -> None:
        with contextlib.suppress(ConnectionError):
            await socket.send_bytes(bytes([channel]) + data)

    async def copy(stream: asyncio.StreamReader | None, channel: int) -> None:
        while stream and (data := await stream.read(32 * 1024)):
            await send(channel, data)

    await asyncio.gather(copy(process.stdout, _STDOUT), copy(process.stderr, _STDERR))
    await send(_STATUS, json.dumps({"status": "Failure" if await process.wait() else "Success"}).encode())
    await socket.close()

"""Start a program in a pod through the API server's pods/exec, and exchange bytes with it."""

import asyncio
import copy
from functools import cached_property
from typing import Any

import aiohttp
from kubernetes_asyncio.stream import WsApiClient

from .api import ApiError, path_of

_STDIN, _STDOUT = b"\0", b"\1"
_CONNECT_SECONDS = 20
_COMPLAINT_BYTES = 1000


class Program:
    """A program that runs in a pod. Both directions wait while the other end does not read."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket, self._unread = socket, bytearray()
        self.errors = b""  # the end of its standard error

    async def write(self, data: bytes) -> None:
        await self._socket.send_bytes(_STDIN + data)

    async def read(self, size: int) -> bytes:
        """Exactly that much of its standard output. Raises EOFError."""
        while len(self._unread) < size:
            message = await self._socket.receive()
            if message.type is not aiohttp.WSMsgType.BINARY:
                raise EOFError
            if message.data[:1] == _STDOUT:
                self._unread += message.data[1:]
            elif not self.errors or message.data[:1] == b"\2":  # or else Kubernetes's own account
                self.errors = (self.errors + message.data[1:])[-_COMPLAINT_BYTES:]
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data

    async def close(self) -> None:
        await self._socket.close()


class Execs:
    def __init__(self, configuration: Any) -> None:
        """`configuration` is that of the hub's kubernetes_asyncio client."""
        self._configuration = configuration

    @cached_property
    def _client(self) -> Any:
        """With connections of its own, so that open shells never use up those that start servers."""
        configuration = copy.copy(self._configuration)
        configuration.connection_pool_maxsize = 0
        return WsApiClient(configuration)

    async def start(self, namespace: str, pod: str, container: str, command: list[str]) -> Program:
        """Raises ApiError, or one of NETWORK_ERRORS."""
        query = [("container", container), *(("command", word) for word in command)]
        query += [(stream, "true") for stream in ("stdin", "stdout", "stderr")]
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                connecting = await self._client.call_api(
                    f"{path_of('pods', namespace, pod)}/exec",
                    "GET",
                    query_params=query,
                    auth_settings=["BearerToken"],
                    _preload_content=False,
                )
                return Program(await connecting)
        except aiohttp.WSServerHandshakeError as error:
            raise ApiError(error.status, "", f"the cluster answered {error.status}") from None

"""A WebSocket to the hub. The standard library has none, and the client may run on a Python with no more."""

import asyncio
import base64
import io
import os
import socket
import ssl
from http.client import HTTPConnection, HTTPException, parse_headers
from urllib.error import HTTPError
from urllib.parse import SplitResult, urlencode, urlsplit
from urllib.request import getproxies, proxy_bypass

from .hub_api import HubApi, Unreachable, refusal

_FINAL, _MASKED = 0x80, 0x80
_BINARY, _CLOSE, _PING, _PONG = 0x2, 0x8, 0x9, 0xA
_CONNECT_SECONDS = 60


class WebSocket:
    """It carries binary messages."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    def send(self, data: bytes, opcode: int = _BINARY) -> None:
        size, mask = len(data), os.urandom(4)
        code, width = (size, 0) if size < 126 else (126, 2) if size < 2**16 else (127, 8)
        head = bytes([_FINAL | opcode, _MASKED | code]) + (size.to_bytes(width, "big") if width else b"")
        masked = int.from_bytes(data, "big") ^ int.from_bytes((mask * (size // 4 + 1))[:size], "big")
        if not self._writer.is_closing():
            self._writer.write(head + mask + masked.to_bytes(size, "big"))

    async def receive(self) -> bytes:
        """Raises EOFError or OSError once it is closed."""
        message, read = b"", self._reader.readexactly
        while True:
            first, size = await read(2)
            if size >= 126:
                size = int.from_bytes(await read(2 if size == 126 else 8), "big")
            opcode, data = first & 0xF, await read(size)
            if opcode == _CLOSE:
                raise EOFError
            if opcode == _PING:
                self.send(data, _PONG)
            elif opcode != _PONG:
                message += data
                if first & _FINAL:
                    return message

    def close(self) -> None:
        self.send(b"", _CLOSE)
        self._writer.transport.abort()


async def connect(hub: HubApi, path: str, query: dict[str, str]) -> WebSocket:
    """Raises HubError."""
    try:
        return await asyncio.wait_for(_upgrade(hub, path, query), _CONNECT_SECONDS)
    except (OSError, EOFError, HTTPException, ValueError, asyncio.TimeoutError) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise Unreachable(f"Cannot reach the hub at {hub.url} ({cause}); try again shortly.") from None


async def _upgrade(hub: HubApi, path: str, query: dict[str, str]) -> WebSocket:
    url = urlsplit(f"{hub.url}/{path}")
    tls = (hub.tls or ssl.create_default_context()) if url.scheme == "https" else None
    reader, writer = await asyncio.open_connection(
        sock=await asyncio.to_thread(_socket_to, url), ssl=tls, server_hostname=url.hostname if tls else None
    )
    lines = [
        f"GET {url.path}?{urlencode(query)} HTTP/1.1",
        f"Host: {url.netloc}",
        f"Authorization: Bearer {hub.token}",
        "Connection: Upgrade",
        "Upgrade: websocket",
        "Sec-WebSocket-Version: 13",
        f"Sec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}",
    ]
    writer.write("\r\n".join([*lines, "", ""]).encode())
    head = io.BytesIO(await reader.readuntil(b"\r\n\r\n"))
    _, status, reason = head.readline().decode("latin-1").split(" ", 2)
    if status == "101":
        return WebSocket(reader, writer)
    headers = parse_headers(head)
    body = await reader.readexactly(int(headers.get("Content-Length", 0)))
    writer.close()
    raise refusal(HTTPError(url.geturl(), int(status), reason.strip(), headers, io.BytesIO(body)), path)


def _socket_to(url: SplitResult) -> socket.socket:
    """Connect through the proxy that the client's other requests take, if there is one."""
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    connection = HTTPConnection(host, port, timeout=30)
    if (named := getproxies().get(url.scheme)) and not proxy_bypass(url.netloc):
        proxy = urlsplit(named if "//" in named else f"//{named}")
        connection = HTTPConnection(proxy.hostname or "", proxy.port, timeout=30)
        connection.set_tunnel(host, port)
    connection.connect()
    return connection.sock

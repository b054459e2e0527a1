"""The client's own WebSocket against Tornado's, over TLS and through a proxy, as from a laptop."""

import asyncio
import random
import ssl

import pytest
import trustme
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application
from tornado.websocket import WebSocketHandler

from gpuspawner_client.hub_api import HubApi, HubError
from gpuspawner_client.websocket import connect


class Echo(WebSocketHandler):
    def on_message(self, message):
        self.kept = message
        self.ping(b"first")

    def on_pong(self, data):
        self.write_message(self.kept, binary=True) if self.kept != b"bye" else self.close()


async def copy(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()


def test_messages_of_each_size_come_back_and_an_unknown_certificate_is_refused(tmp_path, monkeypatch):
    authority, tls, tunnels = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    sockets = bind_sockets(0, "127.0.0.1")
    port = sockets[0].getsockname()[1]
    monkeypatch.setenv("JUPYTERHUB_API_URL", f"https://127.0.0.1:{port}/hub/api")
    monkeypatch.setenv("JUPYTERHUB_API_TOKEN", "secret")
    monkeypatch.setenv("no_proxy", "")

    async def tunnel(reader, writer):
        tunnels.append((await reader.readuntil(b"\r\n\r\n")).split()[:2])
        its_reader, its_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, its_writer), copy(its_reader, writer), return_exceptions=True)

    async def main():
        server = HTTPServer(Application([("/hub/api/gpu/echo", Echo)]), ssl_options=tls)
        server.add_sockets(sockets)
        proxy = await asyncio.start_server(tunnel, "127.0.0.1")
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        with pytest.raises(HubError, match="certificate verify failed"):
            await connect(HubApi(), "gpu/echo", {})
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        with pytest.raises(HubError, match="No GPU API is there"):
            await connect(HubApi(), "gpu/other", {})
        socket = await connect(HubApi(), "gpu/echo", {})
        for data in map(random.Random(0).randbytes, (0, 1, 125, 126, 65535, 65536)):
            socket.send(data)
            assert await socket.receive() == data
        socket.send(b"bye")
        with pytest.raises(EOFError):
            await socket.receive()
        socket.close(), server.stop(), proxy.close()

    asyncio.run(main())
    assert tunnels == [[b"CONNECT", f"127.0.0.1:{port}".encode()]] * 3

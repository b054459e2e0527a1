"""Keep browsers waiting while their kernels are being restored, saved or held."""

import asyncio
import contextlib
import functools
import json
from typing import Any

from jupyter_server.services.kernels.connection.base import (
    deserialize_binary_message,
    deserialize_msg_from_ws_v1,
)
from jupyter_server.utils import url_path_join

from .kernels import CELL, WIDGET, Kernel, Kernels
from .losses import Json

# A home that hangs must not keep everyone from starting a kernel.
LONGEST_WAIT = 30
_BINARY = "v1.kernel.websocket.jupyter.org"


class Gate:
    def __init__(self, app: Any, kernels: Kernels) -> None:
        self._kernels, self._log = kernels, app.log
        self.closed = False  # to every kernel; one that is being restored is closed by itself
        self.kernels_are_back = asyncio.Event()
        self.kernels_are_back.set()  # until there is something to wait for
        self.on_wait = lambda: None
        self._hold_requests(app)
        self._hold_messages(app.web_app.settings)

    def open(self) -> None:
        self.closed = False
        for kernel in self._kernels.all():
            self.let_through(kernel)

    def let_through(self, kernel: Kernel) -> None:
        while kernel.waiting and not (self.closed or kernel.restoring):
            _, send = kernel.waiting.pop(0)
            try:
                send()
            except Exception:
                self._log.warning("A request to a kernel could not be followed or sent", exc_info=True)

    def _hold_requests(self, app: Any) -> None:
        """Until the saved kernels exist again, a browser that asked for one would start another."""
        prefixes = tuple(url_path_join(app.base_url, "api", name) for name in ("sessions", "kernels"))
        find_handler = app.web_app.find_handler

        def find_waiting_handler(request: Any, **options: Any) -> Any:
            delegate = find_handler(request, **options)
            if not self.kernels_are_back.is_set() and request.path.startswith(prefixes):
                delegate.headers_received = functools.partial(wait, delegate.headers_received)
            return delegate

        async def wait(headers_received: Any, *args: Any) -> None:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self.kernels_are_back.wait(), LONGEST_WAIT)
            if (result := headers_received(*args)) is not None:
                await result

        app.web_app.find_handler = find_waiting_handler

    def _hold_messages(self, settings: Json) -> None:
        gate, base = self, settings["kernel_websocket_connection_class"]

        class GatedConnection(base):  # type: ignore[misc, valid-type]
            def handle_incoming_message(self, message: Any) -> None:
                gate._pass(self, message, functools.partial(super().handle_incoming_message, message))

            def handle_outgoing_message(self, stream: Any, parts: Any) -> None:
                # A new kernel's first cell can end before our own subscription to it is in place.
                if getattr(stream, "channel", stream) == "shell":
                    gate._note_reply(self.kernel_id, parts)
                super().handle_outgoing_message(stream, parts)

        settings["kernel_websocket_connection_class"] = GatedConnection

    def _pass(self, connection: Any, message: Any, forward: Any) -> None:
        try:
            header, is_cell = _read(connection, message)
            kernel = self._kernels.get(connection.kernel_id)
        except Exception:  # Jupyter deals with a bad message, or a kernel that is gone, as it always does
            forward()
            return
        if header["msg_type"] not in (CELL, WIDGET, "comm_open", "comm_close"):
            forward()
            return

        def send() -> None:
            try:
                if header["msg_type"] in (CELL, WIDGET) and getattr(connection, "channels", True):
                    kernel.send(header, is_cell)
            finally:
                forward()

        kernel.waiting.append((is_cell, send))
        self.let_through(kernel)
        if kernel.waiting and is_cell:
            self.on_wait()

    def _note_reply(self, kernel_id: str, parts: list[bytes]) -> None:
        if (kernel := self._kernels.known(kernel_id)) and kernel.is_watched:
            with contextlib.suppress(Exception):  # the reply must reach the browser, whatever its form
                kernel.end(kernel.parent_of(parts))


def _read(connection: Any, message: Any) -> tuple[Json, bool]:
    """A request's header, and whether it is a cell and not some extension's silent request."""
    if getattr(connection, "subprotocol", None) == _BINARY:
        parts = deserialize_msg_from_ws_v1(message)[1]
        header = json.loads(parts[0])
        content = json.loads(parts[3]) if header["msg_type"] == CELL else {}
    else:
        whole = deserialize_binary_message(message) if isinstance(message, bytes) else json.loads(message)
        header, content = whole["header"], whole["content"]
    header = {key: header.get(key) for key in ("msg_id", "msg_type", "session", "subshell_id")}
    return header, header["msg_type"] == CELL and not content.get("silent")

"""Join this terminal, or these pipes, to a command in a running job."""

import asyncio
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import click

from ..hub_api import HubApi, HubError
from ..protocol import CHUNK_BYTES, MESSAGE_BYTES, SILENT_SECONDS, Channel
from ..tables import printable
from ..websocket import WebSocket, connect
from .job_output import path_of, say

_ALIVE_SECONDS = 10
_BROKEN_PIPE = 141


class NotRun(click.ClickException):
    """The command has no exit code of its own, so this has one that few commands use."""

    exit_code = 125

    def __init__(self, error: HubError) -> None:
        super().__init__(printable(error))


def is_in_a_cell() -> bool:
    """A cell's `!` makes a terminal, but nobody can type in it."""
    return "JPY_PARENT_PID" in os.environ and os.isatty(0)


def refuse_shell_in_cell(command: tuple[str, ...]) -> None:
    if is_in_a_cell() and not command:
        raise click.UsageError("Nobody can type in a cell; open a terminal, or give a command after --.")


def has_terminal() -> bool:
    return os.name == "posix" and all(map(os.isatty, (0, 1, 2))) and not is_in_a_cell()


def leave_on_signals() -> None:
    """So that the terminal is restored, and whatever else is due at the end is done."""
    for name in ("SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))


def run_in(hub: HubApi, job_id: str, request: dict[str, Any], is_terminal: bool, rank: int = 0) -> int:
    """Returns the command's exit code. Raises HubError."""
    terminal = {**_size(), "type": os.environ.get("TERM")} if is_terminal else None
    start = json.dumps({**request, "terminal": terminal}).encode()
    if len(start) >= MESSAGE_BYTES:
        raise HubError("A command may be at most 64 KiB; put its arguments in a file.")

    async def run() -> dict[str, Any]:
        socket = await connect(hub, f"{path_of(job_id)}/exec", {"rank": str(rank)})
        try:
            return await _Session(socket, is_terminal).run(start)
        finally:
            socket.close()

    end = asyncio.run(run())
    if end["exit_code"] is None:
        raise HubError(end["message"], end)
    if end.get("message"):
        say(end["message"])
    return int(end["exit_code"])


class _Session:
    def __init__(self, socket: WebSocket, is_terminal: bool) -> None:
        self._socket, self._is_terminal = socket, is_terminal
        self._loop = asyncio.get_running_loop()
        self._wanted = threading.Semaphore(0)  # the chunks of input that the job has asked for
        self._is_interrupted = False

    def _send(self, channel: Channel, data: bytes = b"") -> None:
        """From any thread, or a signal's handler."""
        with suppress(RuntimeError):  # it is over
            self._loop.call_soon_threadsafe(self._socket.send, bytes([channel]) + data)

    def _stay_alive(self) -> None:
        self._send(Channel.ALIVE)
        self._loop.call_later(_ALIVE_SECONDS, self._stay_alive)

    async def run(self, start: bytes) -> dict[str, Any]:
        self._send(Channel.START, start)
        self._stay_alive()
        with ExitStack() as until_the_end:
            has_begun = False
            while True:
                channel, data = await self._receive()
                if channel == Channel.END:
                    return dict(json.loads(data))
                if channel == Channel.MORE:
                    self._wanted.release()
                    if not has_begun:
                        has_begun = True
                        self._take_input(until_the_end)
                elif channel in (Channel.STDOUT, Channel.STDERR):
                    try:  # in a thread, as a pager may take its time
                        await asyncio.to_thread(_write, channel, data)
                    except BrokenPipeError:
                        return {"exit_code": _BROKEN_PIPE}
                    except OSError as error:
                        raise HubError(
                            f"Cannot write the output ({error.strerror}); send it elsewhere."
                        ) from None

    async def _receive(self) -> tuple[int, bytes]:
        try:
            message = await asyncio.wait_for(self._socket.receive(), SILENT_SECONDS)
        except (EOFError, OSError, asyncio.TimeoutError):
            raise HubError(
                "The connection to the hub was lost, as it is when the hub restarts, and that hangs up "
                "what you ran; try again shortly."
            ) from None
        return message[0], message[1:]

    def _take_input(self, until_the_end: ExitStack) -> None:
        until_the_end.enter_context(_handled(signal.SIGINT, self._interrupt))
        if self._is_terminal and os.name == "posix" and os.isatty(0):
            until_the_end.enter_context(_raw_terminal())
            until_the_end.enter_context(_handled(signal.SIGWINCH, self._resize))
            self._resize()
        threading.Thread(target=self._copy_input, daemon=True).start()

    def _copy_input(self) -> None:
        data = b"?"
        while data and self._wanted.acquire():
            data = b""
            with suppress(OSError):
                data = b"" if is_in_a_cell() else os.read(0, CHUNK_BYTES)
            self._send(Channel.STDIN, data)

    def _resize(self) -> None:
        self._send(Channel.RESIZE, json.dumps(_size()).encode())

    def _interrupt(self) -> None:
        """The second time, it does not wait for the command."""
        if self._is_interrupted:
            sys.exit(130)
        self._is_interrupted = True
        self._send(Channel.INTERRUPT)


def _write(file: int, data: bytes) -> None:
    while data:
        data = data[os.write(file, data) :]


def _size() -> dict[str, int]:
    columns = rows = 0
    for file in (1, 0):
        with suppress(OSError):
            columns, rows = os.get_terminal_size(file)
    return {"rows": rows or 24, "columns": columns or 80}


@contextmanager
def _handled(number: int, handle: Callable[[], None]) -> Iterator[None]:
    before = signal.signal(number, lambda *_: handle())
    try:
        yield
    finally:
        signal.signal(number, before)


@contextmanager
def _raw_terminal() -> Iterator[None]:
    import termios  # Windows has neither
    import tty

    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)  # which keeps what was typed ahead
    try:
        yield
    finally:
        with suppress(termios.error):  # it has been closed
            termios.tcsetattr(0, termios.TCSADRAIN, before)

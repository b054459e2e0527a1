"""Starts the commands of `gpuspawner jobs exec`, with the job's own user, folder and variables.

Kubernetes would start them as the pod began, before the image's entrypoint, and never hang them up.
Given a command, it is the whole of an interactive job. It needs nothing but the standard library of 3.8.
The messages are described in the client's protocol.py; here each has its length before it.
"""

import fcntl
import hashlib
import hmac
import json
import os
import queue
import select
import shutil
import signal
import socket
import struct
import subprocess
import sys
import termios
import threading
import time
from contextlib import suppress
from typing import Any, Callable, NoReturn

STDIN, STDOUT, STDERR, END, RESIZE, INTERRUPT, START, MORE, ALIVE = range(9)
CHUNK_BYTES = 32 * 1024
WINDOW = 8  # chunks of input that may be on their way, so that unread input never holds up an interrupt
SILENT_SECONDS = 60  # after which a client has vanished, or is not coming
IDLE_SECONDS = 30 * 60  # that an interactive job may sit at its prompt
SHELL = ["shell"]


def in_background(function: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


def users_shell() -> "list[str]":
    return [next(filter(shutil.which, (os.environ.get("SHELL") or "bash", "bash")), "sh")]


def session_of(leader: int) -> "list[int]":
    """The processes that it has started, and that still run."""
    found = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as stat:
            state, _, _, session = stat.read().rpartition(b")")[2].split()[:4]
            found += [pid] if int(session) == leader != pid and state != b"Z" else []
    return found


class Session:
    """One connection, and the command that it asks for."""

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(None)
        self._connection, self._sending = connection, threading.Lock()
        self._input: queue.Queue[bytes] = queue.Queue()
        self._terminal: int | None = None
        self.child: Any = None
        self.has_exited, self.is_closed = False, threading.Event()
        self.used_at = time.monotonic()

    def receive(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not select.select([self._connection], [], [], SILENT_SECONDS)[0]:
                raise EOFError
            if not (more := self._connection.recv(size - len(data))):
                raise EOFError
            data += more
        return data

    def message(self) -> "tuple[int, bytes]":
        data = self.receive(int.from_bytes(self.receive(4), "big"))
        return data[0], data[1:]

    def send(self, kind: int, data: bytes = b"", if_free: bool = False) -> None:
        if self._sending.acquire(blocking=not if_free):
            with suppress(OSError):  # which the reading thread notices too
                self._connection.sendall(struct.pack("!IB", len(data) + 1, kind) + data)
            self._sending.release()

    def end(self, code: "int | None", message: "str | None" = None) -> None:
        self.send(END, json.dumps({"exit_code": code, "message": message}).encode())

    def start(self, command: "list[str]", terminal: Any) -> None:
        if terminal:
            self._terminal, its_end = os.openpty()
            try:
                self._resize(terminal)
                self.child = subprocess.Popen(
                    command,
                    stdin=its_end,
                    stdout=its_end,
                    stderr=its_end,
                    env={**os.environ, "TERM": terminal.get("type") or "xterm"},
                    start_new_session=True,
                    preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
                )
            finally:
                os.close(its_end)
            os.set_blocking(self._terminal, False)
            stdin, outputs = os.dup(self._terminal), {os.dup(self._terminal): STDOUT}
        else:
            (its_in, stdin), (stdout, its_out), (stderr, its_err) = os.pipe(), os.pipe(), os.pipe()
            outputs = {stdout: STDOUT, stderr: STDERR}
            try:
                self.child = subprocess.Popen(
                    command, stdin=its_in, stdout=its_out, stderr=its_err, start_new_session=True
                )
            finally:
                for end in (its_in, its_out, its_err, *(() if self.child else (stdin, *outputs))):
                    os.close(end)
            os.set_blocking(stdin, False)
        for _ in range(WINDOW):
            self.send(MORE)
        in_background(self._copy_input, stdin)
        in_background(self._copy_output, outputs, bool(terminal))

    def _resize(self, size: Any) -> None:
        if self._terminal is not None:
            packed = struct.pack("4H", size["rows"], size["columns"], 0, 0)
            fcntl.ioctl(self._terminal, termios.TIOCSWINSZ, packed)

    def listen(self) -> None:
        while self._input.qsize() <= WINDOW:
            kind, data = self.message()
            if kind == STDIN:
                self.used_at = time.monotonic()
                self._input.put(data)
            elif kind == RESIZE:
                self._resize(json.loads(data))
            elif kind == INTERRUPT:
                self.signal(signal.SIGINT)
            elif kind == ALIVE:
                self.send(ALIVE, if_free=True)  # output that is waiting says as much
        raise ValueError("more input than was asked for")

    def _copy_input(self, stdin: int) -> None:
        with suppress(OSError):  # it reads no more
            while data := self._input.get():
                while data and not self.is_closed.is_set():
                    if select.select([], [stdin], [], 0.5)[1]:
                        with suppress(BlockingIOError):
                            data = data[os.write(stdin, data) :]
                self.send(MORE)
            if os.isatty(stdin) and not self.is_closed.is_set():
                os.write(stdin, b"\x04")
        os.close(stdin)

    def _copy_output(self, outputs: "dict[int, int]", is_terminal: bool) -> None:
        """Pipes are read to their end. A terminal, which programs in the background keep open, is not."""
        reading, last_reads = list(outputs), 100
        while reading and last_reads and not self.is_closed.is_set():
            has_exited = is_terminal and self.child.poll() is not None
            ready = select.select(reading, [], [], 0.1)[0]
            if has_exited:
                last_reads = last_reads - 1 if ready else 0
            for output in ready:
                data = b""
                with suppress(OSError):
                    data = os.read(output, CHUNK_BYTES)
                if data:
                    self.used_at = time.monotonic()
                    self.send(outputs[output], data)
                else:
                    reading.remove(output)
        for output in outputs:
            os.close(output)
        code = self.child.wait()
        self.has_exited |= not self.is_closed.is_set()
        self.end(code if code >= 0 else 128 - code)

    def signal(self, number: int) -> None:
        if self.child and not self.has_exited:
            with suppress(OSError):
                os.killpg(self.child.pid, number)

    def close(self) -> None:
        self.is_closed.set()
        self.signal(signal.SIGHUP)
        self._input.put(b"")
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        with self._sending:
            self._connection.close()
        if self._terminal is not None:
            os.close(self._terminal)


class Server:
    def __init__(self, key: str, command: "list[str]") -> None:
        self._key, self._command = key.encode(), command
        self._claim = threading.Lock()
        self.sessions: set[Session] = set()
        self.own: Session | None = None  # the one that an interactive job lasts for

    def accept(self) -> None:
        """The socket is no file, so it needs no folder. Only the key gets in, as pods may share a network."""
        name = hashlib.sha256(self._key).hexdigest()[:32] + os.environ.get("GPUSPAWNER_RANK", "")
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(f"\0gpuspawner-{name}")
        listener.listen(16)
        while True:
            in_background(self._serve, Session(listener.accept()[0]))

    def _serve(self, session: Session) -> None:
        try:
            if hmac.compare_digest(session.receive(len(self._key)), self._key):
                self.sessions.add(session)
                self._start(session)
                session.listen()
        except (EOFError, OSError):
            pass
        except (ValueError, TypeError, LookupError, AttributeError, struct.error):
            session.end(None, "The job did not understand the client; use the hub's own gpuspawner command.")
        finally:
            self.sessions.discard(session)
            session.close()

    def _start(self, session: Session) -> None:
        kind, data = session.message()
        asked = json.loads(data if kind == START else b"")
        command = asked.get("command") or users_shell()
        if asked.get("attach"):
            if not (self._command and self._claim.acquire(blocking=False)):
                session.end(None, "This job has no shell waiting; use `gpuspawner jobs exec`.")
                return
            self.own, command = session, users_shell() if self._command == SHELL else self._command
        try:
            session.start(command, asked.get("terminal"))
        except OSError as error:
            session.has_exited = True
            code = 127 if isinstance(error, FileNotFoundError) else 126
            session.end(code, f"Cannot run {command[0]} in the job ({error.strerror}); check its name.")

    def last_as_long_as_the_shell(self) -> None:
        signals, until = [], time.monotonic() + SILENT_SECONDS
        signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
        while not (self.own and (self.own.child or self.own.is_closed.is_set())):
            if signals or time.monotonic() > until:
                give_up("Nobody came for this shell, so it was ended.")
            time.sleep(0.05)
        own = self.own
        while not own.is_closed.wait(0.1):
            if signals:
                self._let_it_save(own)
            if self._command != SHELL or len(self.sessions) > 1:
                own.used_at = time.monotonic()
            if time.monotonic() - own.used_at > IDLE_SECONDS:
                if not session_of(own.child.pid):
                    own.has_exited = True
                    own.end(0, "The shell sat at its prompt for 30 minutes, so it was ended.")
                    break
                own.used_at = time.monotonic()
        own.is_closed.wait(5)  # the end of the job would cut off its last words
        if not own.has_exited:
            give_up("The shell's client has gone, so it was ended.")

    def _let_it_save(self, own: Session) -> NoReturn:
        notice = b"\r\ngpuspawner: This job is being stopped, once its programs have exited.\r\n"
        in_background(own.send, STDERR, notice)  # its client may not be reading
        for pid in [*session_of(own.child.pid), own.child.pid]:
            with suppress(OSError):
                os.kill(pid, signal.SIGTERM)
        while session_of(own.child.pid) or (self._command != SHELL and own.child.poll() is None):
            time.sleep(0.2)
        own.is_closed.wait(0.5)
        os._exit(0)


def give_up(sentence: str) -> NoReturn:
    print(f"gpuspawner: {sentence}", flush=True)
    os._exit(125)


def main() -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):  # a command inherits what is ignored
        signal.signal(number, signal.SIG_DFL)
    server = Server(os.environ.pop("GPUSPAWNER_EXEC_KEY"), sys.argv[1:])
    in_background(server.accept)
    if sys.argv[1:]:
        server.last_as_long_as_the_shell()
    else:
        os.read(0, 1)  # until the runner has gone
    os._exit(0)


main()

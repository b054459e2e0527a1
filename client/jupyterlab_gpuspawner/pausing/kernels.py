"""Follow what each kernel is doing, message by message.

Jupyter's own `execution_state` is whatever the kernel said last, so a request on the control channel or
in a subshell makes a kernel look idle in the middle of a cell.
"""

import contextlib
import functools
import os
import time
import uuid
from collections import deque
from collections.abc import Callable
from typing import Any

from .losses import Json
from .processes import Process

# Names the sender of our own requests.
OUR_SESSION = f"gpuspawner-{uuid.uuid4()}"
# The requests that run the user's code.
CELL, WIDGET = "execute_request", "comm_msg"


class Kernel:
    def __init__(self, id: str, manager: Any, kernels: "Kernels") -> None:
        self.id, self.manager, self._kernels = id, manager, kernels
        self.pid: int | None = None
        self.process: Process | None = None
        self.worked_at = time.monotonic()
        self.changes = 0  # rises whenever its variables may have changed
        self.runs = 0  # rises whenever it is given code to run
        self.restoring = False
        self.resumed_from = ""  # the id of the state that this start made it for
        self.has_restored_names = False  # and has done nothing since
        self.was_reset = False  # restarted or shut down on request
        self.saved_bytes = 0
        self.calls: dict[str, Any] = {}  # our own that have not ended: their stream, by message id
        self.waiting: list[tuple[bool, Callable[[], None]]] = []  # at the gate: whether a cell, and its send
        self._queued: dict[str, Json] = {}  # headers, by message id
        self._begun: dict[str, Json] = {}
        self._sent: deque[str] = deque(maxlen=1000)
        self._ended: deque[str] = deque(maxlen=100)
        self._stream: Any = None
        self._ports: list[int] = []
        self._signer: Any = None

    @property
    def sessions(self) -> list[Json]:
        return self._kernels.sessions_of(self.id)

    @property
    def notebook(self) -> str | None:
        return next((session["path"] for session in self.sessions), None)

    @property
    def name(self) -> str:
        return self.notebook or f"kernel {self.id[:8]}"

    @property
    def connection_file(self) -> str:
        return os.path.basename(getattr(self.manager, "connection_file", "")) or self.id

    @property
    def memory(self) -> int:
        return self.process.memory if self.process else 0

    @property
    def is_watched(self) -> bool:
        return self._stream is not None

    @property
    def running(self) -> list[str]:
        """The message ids of the cells and widget callbacks that are running."""
        return [id for id, header in self._begun.items() if header.get("msg_type") in (CELL, WIDGET)]

    @property
    def serving(self) -> bool:
        return bool(self._begun)

    @property
    def unanswered(self) -> int:
        """How many cells the kernel has been sent, and has not finished."""
        return len({*self.running, *self._queued})

    @property
    def cells(self) -> int:
        return self.unanswered + sum(is_cell for is_cell, _ in self.waiting)

    @property
    def at_work(self) -> bool:
        return bool(self.cells) or self.restoring

    def refresh(self) -> None:
        """Notice a restart, after which the kernel has another process and perhaps other ports."""
        pid = getattr(getattr(self.manager, "provisioner", None), "pid", None)
        if pid != self.pid:
            self.pid, self.process, self.worked_at = pid, None, time.monotonic()
            self.changes += 1
            self._queued.clear()
            self._begun.clear()
            self._drop_calls()
        # A kernel behind a gateway has no ports, and stays unwatched.
        if pid and (ports := list(self.manager.ports)) != self._ports:
            self.close()
            self._ports, self._signer = ports, self.new_signer()
            self._stream = self.manager.connect_iopub()
            self._stream.on_recv(self._hear)

    def close(self) -> None:
        self._drop_calls()
        if self._stream is not None:
            self._stream.close()
            self._stream = None

    def new_signer(self) -> Any:
        signer = self.manager.session.clone()
        signer.session = OUR_SESSION
        return signer

    def parent_of(self, parts: list[bytes]) -> Json:
        """The header of the request that a message from the kernel answers."""
        return self._signer.unpack(self._signer.feed_identities(parts)[1][2]) or {}

    def send(self, header: Json, is_cell: bool) -> None:
        """Called just before a browser's request to run code goes to the kernel."""
        self.refresh()
        self._sent.append(header["msg_id"])
        if header["msg_type"] == CELL:
            self._queued[header["msg_id"]] = header
        self._change(is_cell)

    def end(self, request: Json) -> None:
        id = request.get("msg_id", "")
        header = self._begun.pop(id, None) or self._queued.get(id)
        self._queued.pop(id, None)
        self._ended.append(id)
        if header and header.get("msg_type") in (CELL, WIDGET):
            self.worked_at = time.monotonic()
            self.changes += 1
        if header or id in self.calls:
            self._kernels.on_served(self, id in self.calls or request.get("msg_type") == CELL)
        self.calls.pop(id, None)

    def _drop_calls(self) -> None:
        while self.calls:
            self.calls.popitem()[1].close(linger=0)

    def _change(self, is_cell: bool) -> None:
        self.changes, self.runs = self.changes + 1, self.runs + 1
        self._kernels.on_change(self, is_cell)

    def _hear(self, parts: list[bytes]) -> None:
        header, request, _, content = self._signer.feed_identities(parts)[1][1:5]
        kind = self._signer.unpack(header).get("msg_type")
        if kind not in ("status", "execute_input") or not (request := self._signer.unpack(request)):
            return
        id = request.get("msg_id", "")
        if kind == "status" and self._signer.unpack(content).get("execution_state") == "idle":
            self.end(request)
        elif request.get("session") != OUR_SESSION and id not in self._ended:
            self._begin(id, request)
            # From a client that talks to the kernel directly, such as `jupyter console --existing`.
            if id not in self._sent and request.get("msg_type") in (CELL, WIDGET):
                self._change(is_cell=kind == "execute_input")

    def _begin(self, id: str, request: Json) -> None:
        if request.get("msg_type") == CELL:
            # A shell runs one cell at a time, and each client's in order. So any before this one has
            # ended, even if the message that said so was dropped.
            shell = request.get("subshell_id")
            earlier = [*self._begun.items()]
            if id in self._queued:
                queued = list(self._queued.items())[: list(self._queued).index(id)]
                earlier += [each for each in queued if each[1].get("session") == request.get("session")]
            for other, header in earlier:
                if other != id and header.get("msg_type") == CELL and header.get("subshell_id") == shell:
                    self._begun.pop(other, None)
                    self._queued.pop(other, None)
        self._begun[id] = request


class Kernels:
    """The server's kernels. Jupyter has no events for what is needed here, so its methods are wrapped."""

    def __init__(self, app: Any) -> None:
        self.manager, self._sessions, self._log = app.kernel_manager, app.session_manager, app.log
        self._kernels: dict[str, Kernel] = {}
        self.ended_at = 0.0  # when a kernel was last shut down
        self.on_change: Callable[[Kernel, bool], None] = lambda kernel, is_cell: None
        self.on_served: Callable[[Kernel, bool], None] = lambda kernel, all_threads: None
        self.on_reset: Callable[[Kernel], None] = lambda kernel: None
        self._wrap("start_watching_activity", after=self._started)
        self._wrap("shutdown_kernel", before=self._reset)
        self._wrap("restart_kernel", before=self._reset)

    def get(self, id: str) -> Kernel:
        manager = self.manager.get_kernel(id)
        if id not in self._kernels or self._kernels[id].manager is not manager:
            self._kernels[id] = Kernel(id, manager, self)
        self._kernels[id].refresh()
        return self._kernels[id]

    def all(self) -> list[Kernel]:
        ids = self.manager.list_kernel_ids()
        for id in self._kernels.keys() - ids:
            self._kernels.pop(id).close()
            self.ended_at = time.monotonic()
        return [self.get(id) for id in ids]

    def known(self, id: str) -> Kernel | None:
        return self._kernels.get(id)

    def sessions_of(self, id: str) -> list[Json]:
        """A kernel's sessions, a notebook's first. The manager's own methods are coroutines; this is not."""
        rows = self._sessions.cursor.connection.execute(
            "SELECT session_id, path, name, type FROM session WHERE kernel_id=?"
            " ORDER BY type != 'notebook', rowid",
            (id,),
        )
        return [dict(zip(("id", "path", "name", "type"), row, strict=True)) for row in rows]

    def _started(self, id: str) -> None:
        if not (kernel := self.get(id)).is_watched:
            return
        # Our own calls are not the user's activity, which the hub and its culler go by.
        stream = kernel.manager._activity_stream
        record = stream._recv_callback
        stream.on_recv(lambda parts: kernel.parent_of(parts).get("session") == OUR_SESSION or record(parts))

    def _reset(self, id: str) -> None:
        if kernel := self.known(id):
            self.on_reset(kernel)

    def _wrap(
        self,
        name: str,
        before: Callable[[str], None] | None = None,
        after: Callable[[str], None] | None = None,
    ) -> None:
        def call(hook: Callable[[str], None] | None, id: str) -> None:
            try:
                if hook:
                    hook(id)
            except Exception:  # the kernel must work even if pausing does not
                self._log.warning("gpuspawner cannot follow kernel %s", id, exc_info=True)

        with contextlib.suppress(AttributeError):
            method = getattr(self.manager, name)

            @functools.wraps(method)
            def wrapped(kernel_id: str, *args: Any, **options: Any) -> Any:
                call(before, kernel_id)
                result = method(kernel_id, *args, **options)
                call(after, kernel_id)
                return result

            setattr(self.manager, name, wrapped)

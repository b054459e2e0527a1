"""Ask a kernel to check, save or restore itself, and wait for its answer."""

import asyncio
import json
import shutil
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from jupyter_core.utils import ensure_async

from gpuspawner_kernel.calls import source

from . import places
from .kernels import Kernel
from .losses import Json

POLL_SECONDS = 0.02
# A kernel with nothing else to do that has not begun by then is hung.
BEGIN_SECONDS = 10

# Runs on the control thread, beside a running cell. If that cell catches the interrupt, ipykernel would go
# on to the cells queued behind it. This has it abort them instead, until our next request or the deadline.
_ABORT_QUEUE = """
import time
from IPython import get_ipython
kernel = get_ipython().kernel
abort, handlers = kernel._send_abort_reply, kernel.shell_handlers
execute, until = handlers["execute_request"], [time.monotonic() + %r]
def abort_or_execute(stream, identities, request):
    if request["header"].get("session") == %r:
        until[0] = 0
    if time.monotonic() < until[0]:
        return abort(stream, request, identities)
    if handlers["execute_request"] is abort_or_execute:
        handlers["execute_request"] = execute
    return execute(stream, identities, request)
handlers["execute_request"] = abort_or_execute
"""


class NoAnswer(Exception):
    """Its text is a clause that says why."""


class Died(NoAnswer):
    """The kernel's process ended."""


class OutOfTime(NoAnswer):
    """The time for the check or the save ran out."""


async def ask(
    kernel: Kernel, action: str, request: Json, is_late: Callable[[], bool], patience: float = BEGIN_SECONDS
) -> Json:
    """The kernel's answer. It has `patience` seconds to begin, and may go on until `is_late()`."""
    scratch = places.new_scratch()
    answer, started = scratch / "answer", scratch / "answer.started"
    code, watch = source(action, {**request, "answer": str(answer)}), _Watch(kernel, is_late, patience)
    try:
        with _Channel(kernel, "shell") as shell:
            kernel.calls[shell.execute(code)] = shell.stream
            while True:
                # The reply is read first, as the answer is written before it.
                reply, shell.reply = shell.reply, None
                if answer.exists():
                    return dict(json.loads(answer.read_bytes()))
                if reply and reply.get("status") != "aborted":
                    raise NoAnswer(f"the kernel gave no answer ({reply.get('ename', 'it may be remote')})")
                if reply:  # along with the cells behind one that failed
                    kernel.calls[shell.execute(code)] = shell.stream
                await watch.wait(has_begun=started.exists(), own=shell.id)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


async def is_ipython(kernel: Kernel, is_late: Callable[[], bool], patience: float = BEGIN_SECONDS) -> bool:
    watch = _Watch(kernel, is_late, patience)
    with _Channel(kernel, "shell") as shell:
        shell.send("kernel_info_request", {})
        while shell.reply is None:
            await watch.wait(has_begun=False)
    # Jupyter asks the same before it opens a kernel's first websocket, and would wait behind our call.
    if not hasattr(kernel.manager, "_kernel_info_future"):
        kernel.manager._kernel_info_future = Future()
        kernel.manager._kernel_info_future.set_result(shell.reply)
    return shell.reply.get("implementation") == "ipython"


async def interrupt(kernel: Kernel, is_late: Callable[[], bool]) -> None:
    """Interrupt the running cell, and wait until it and those behind it have ended."""
    watch = _Watch(kernel, is_late, BEGIN_SECONDS)
    with _Channel(kernel, "control") as control:
        code = _ABORT_QUEUE % (BEGIN_SECONDS, control.session)
        control.execute(f"__import__('builtins').exec({code!r}, {{}})")
        # A cell that holds the GIL keeps the control thread waiting too.
        until = time.monotonic() + 2
        while control.reply is None and time.monotonic() < until:
            await watch.wait(has_begun=False)
    interrupted: set[str] = set()
    await ensure_async(kernel.manager.interrupt_kernel())
    interrupted.update(kernel.running)
    while kernel.unanswered:
        await watch.wait(has_begun=False)
        if not interrupted.issuperset(kernel.running):
            interrupted.update(kernel.running)
            await ensure_async(kernel.manager.interrupt_kernel())


class _Watch:
    """Ends a wait for a kernel that has died, is hung, or has run out of time."""

    def __init__(self, kernel: Kernel, is_late: Callable[[], bool], patience: float) -> None:
        self._kernel, self._pid, self._is_late, self._patience = kernel, kernel.pid, is_late, patience
        self._free_since = time.monotonic()

    async def wait(self, has_begun: bool, own: str = "") -> None:
        kernel = self._kernel
        kernel.refresh()
        if kernel.pid != self._pid or not await ensure_async(kernel.manager.is_alive()):
            raise Died("the kernel died")
        if self._is_late():
            raise OutOfTime("there was not enough time")
        if has_begun or kernel.calls.keys() - {own}:  # an earlier call of ours is not a hang
            self._free_since = time.monotonic()
        if time.monotonic() - self._free_since > self._patience:
            raise NoAnswer("the kernel does not respond")
        await asyncio.sleep(POLL_SECONDS)


class _Channel:
    """A connection of our own to a kernel, for one request at a time."""

    def __init__(self, kernel: Kernel, name: str) -> None:
        self._kernel, self._signer = kernel, kernel.new_signer()
        self.session: str = self._signer.session
        self.id, self._is_left = "", False
        self.reply: Json | None = None
        self.stream = getattr(kernel.manager, f"connect_{name}")()
        self.stream.on_recv(self._hear)

    def send(self, kind: str, content: Json) -> None:
        self.id = self._signer.send(self.stream, kind, content)["header"]["msg_id"]

    def execute(self, code: str) -> str:
        options = {"silent": True, "store_history": False, "stop_on_error": False, "allow_stdin": False}
        self.send("execute_request", {"code": code, "user_expressions": {}, **options})
        return self.id

    def _hear(self, parts: list[bytes]) -> None:
        message = self._signer.deserialize(self._signer.feed_identities(parts)[1])
        self.reply = message["content"]
        self._kernel.end(message["parent_header"])
        if self._is_left:
            self.stream.close(linger=0)

    def __enter__(self) -> "_Channel":
        return self

    def __exit__(self, *_: Any) -> None:
        # A call outlasts its answer while it holds the kernel, and its reply tells when it has ended.
        self._is_left = True
        if self.id not in self._kernel.calls:
            self.stream.close(linger=0)

"""Background tasks that never fail in silence."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

_RESTART_SECONDS = 5


class Supervisor:
    """Owns the hub's background tasks. JupyterHub cancels them all when it shuts down."""

    def __init__(self, log: logging.Logger) -> None:
        self.log = log
        self._tasks: set[asyncio.Task[Any]] = set()  # the loop holds tasks only weakly

    def start(self, what: str, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Do `work` once, and log its failure. `what` completes "Could not ..."."""
        task = asyncio.create_task(work, name=what)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    def keep_running(self, what: str, work: Callable[[], Awaitable[object]]) -> None:
        """Start `work` again each time that it fails."""
        self.start(what, self.until_it_returns(what, work))

    async def until_it_returns(self, what: str, work: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await work()
            except Exception:
                self.log.exception("Could not %s; trying again in %d s", what, _RESTART_SECONDS)
                await asyncio.sleep(_RESTART_SECONDS)

    def _ended(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.log.error("Could not %s", task.get_name(), exc_info=error)


class Turns:
    """Lets its callers go on one by one, so that work for all of them at once does not stall the hub."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    async def take(self) -> None:
        async with self._lock:
            await asyncio.sleep(0)


async def wait_for(event: asyncio.Event, seconds: float | None) -> None:
    """Wait until the event is set, or the time is up."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()

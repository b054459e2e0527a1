"""Runs inside a hub under test: it times the event loop, and can feed the hub a recording."""

import asyncio
import gc
import json
import threading
import time
from itertools import islice
from typing import Any

from jupyterhub.apihandlers.base import APIHandler
from jupyterhub.app import JupyterHub

_TICK = 0.002
_stalls: list[tuple[float, float]] = []  # each whole, and without its full garbage collections
_collections: list[float] = []  # when those of this turn began and ended
_tasks: list[asyncio.Task[None]] = []


def _note_collection(phase: str, details: dict[str, int]) -> None:
    if details["generation"] == 2 and threading.current_thread() is threading.main_thread():
        _collections.append(time.thread_time())


async def _time_the_loop() -> None:
    """In the loop's own CPU time, which other processes on the machine do not lengthen."""
    while getattr(JupyterHub.instance(), "tornado_application", None) is None:
        await asyncio.sleep(_TICK)
    while True:
        before = time.thread_time()
        _collections.clear()
        await asyncio.sleep(_TICK)
        if (took := time.thread_time() - before) > _TICK:
            _stalls.append((took, took - sum(_collections[1::2]) + sum(_collections[::2])))


class Probe(APIHandler):
    def get(self) -> None:
        """The longest stall since it was last asked. With `?both=1`, also the longest but for collections."""
        longest = [max(column) for column in zip((_TICK, _TICK), *_stalls, strict=True)]
        self.finish(json.dumps(longest if self.get_argument("both", None) else longest[0]))
        _stalls.clear()

    def delete(self) -> None:
        """How long a full garbage collection takes, which any hub has now and then."""
        began = time.thread_time()
        gc.collect()
        self.finish(json.dumps(time.thread_time() - began))

    async def post(self) -> None:
        """Take a file of objects, one a line, as the pages of a list are taken."""
        from gpuspawner.hub.wiring import current_services

        watches = current_services().admission.view._watches
        with open(self.get_json_body()["file"]) as file:
            while page := list(islice(file, 100)):
                for manifest in map(json.loads, page):
                    watches[f"{manifest['kind'].lower()}s"]._put(manifest)
                await asyncio.sleep(2 * _TICK)


def install(c: Any) -> None:
    c.JupyterHub.extra_handlers = [*c.JupyterHub.get("extra_handlers", []), ("/api/probe", Probe)]
    gc.callbacks.append(_note_collection)
    _tasks.append(asyncio.create_task(_time_the_loop()))

"""Looks for what a pickle would not show: threads, files, and values that depend on the process."""

from __future__ import annotations

import asyncio
import itertools
import os
import sys
import threading
import zlib
from typing import Any, Iterator

from .problems import loss

# Their threads only serve the kernel, or wait for work, and start again when they are needed.
_HOUSEKEEPERS = (
    *("ipykernel", "IPython", "zmq", "debugpy", "pydevd", "_pydev", "tqdm", "joblib", "loky"),
    *("multiprocessing", "concurrent.futures.process", "torch.utils.data", "torch._inductor"),
)
_MOST_PATHS = 5000


def threads() -> list[dict[str, str]]:
    frames, found = sys._current_frames(), []
    del frames[threading.get_ident()]  # a cycle, which would keep every variable alive after the call
    for thread in threading.enumerate():
        if thread is threading.main_thread() or thread.ident not in frames:
            continue
        frame: Any = frames[thread.ident]
        modules = []
        while frame:
            modules.append(str(frame.f_globals.get("__name__")))
            frame = frame.f_back
        # ipykernel wraps the run() of every thread. What is left has the thread's own function last.
        modules = [name for name in modules if name not in ("threading", "ipykernel.ipkernel")]
        idle = modules == ["concurrent.futures.thread"] or (modules and modules[-1].startswith(_HOUSEKEEPERS))
        if "__main__" in modules or not (idle or type(thread).__module__.startswith(_HOUSEKEEPERS)):
            found.append(loss(thread.name, "a running thread", "thread"))
    return found


def tasks(namespace: dict[str, Any]) -> list[dict[str, str]]:
    """Coroutines of the notebook's that run on the kernel's event loop."""
    try:
        running = asyncio.all_tasks() - {asyncio.current_task()}
    except RuntimeError:  # this call is not on an event loop
        return []
    frames = [getattr(task.get_coro(), "cr_frame", None) for task in running]
    names = sorted(frame.f_code.co_name for frame in frames if frame and frame.f_globals is namespace)
    return [loss(name, "a running asyncio task", "thread") for name in names]


def paths(strings: list[str], values: list[Any]) -> set[str]:
    texts = [
        str(value) for value in values if type(value) is str or type(value).__module__.startswith("pathlib")
    ]
    texts = [text for text in [*texts, *strings[::-1]] if len(text) < 4096]
    words = [word.strip("'\"") for text in texts for word in text.split()]  # of shell commands
    candidates = dict.fromkeys([*texts, *(word for word in words if word.startswith(("/", "~/")))])
    existing = (
        os.path.expanduser(text)
        for text in itertools.islice(candidates, _MOST_PATHS)
        if text.strip("/.~") and "\0" not in text
    )
    return {os.path.abspath(path) for path in existing if os.path.exists(path)}


def possible_ids(value: Any, depth: int = 3) -> Iterator[int]:
    """A sample of the keys, in and near the top of a variable, that are large enough to be addresses."""
    kind = type(value)
    if issubclass(kind, (dict, set, frozenset)):
        base: Any = next(base for base in (dict, set, frozenset) if issubclass(kind, base))
        yield from (key for key in _sample(base.__iter__(value)) if type(key) is int and key > 1 << 24)
    if not depth:
        return
    if issubclass(kind, dict):
        parts = _sample(dict.values(value))
    elif kind in (list, tuple):
        parts = value[:8]
    elif kind.__module__ == "__main__" and kind.__dictoffset__:
        parts = list(object.__getattribute__(value, "__dict__").values())
    else:
        return
    for part in parts:
        yield from possible_ids(part, depth - 1)


def _sample(items: Any) -> list[Any]:
    return list(itertools.islice(items, 8))


def set_order(value: Any) -> int | None:
    """A set's order follows its history and the process's hash seed, and neither can be restored."""
    if type(value) not in (set, frozenset):
        return None
    first = [one for one in itertools.islice(value, 1000) if type(one) in (str, bytes, int, float, tuple)]
    return zlib.crc32(ascii(first).encode())

"""Keeps a saved state from being restored after later work."""

from __future__ import annotations

import contextlib
import os
import time
from typing import Any

_marks: set[str] = set()


def hold(path: str, seconds: float) -> None:
    """No cell can run until this returns. An interrupt that was meant for the last cell does not end it."""
    end = time.monotonic() + seconds
    while True:
        with contextlib.suppress(KeyboardInterrupt):
            while os.path.exists(path) and time.monotonic() < end:
                time.sleep(0.02)
            return


def unlink_before_next_work(shell: Any, path: str) -> None:
    _marks.add(path)
    callbacks = shell.events.callbacks["pre_run_cell"]
    if _unlink in callbacks:
        return
    callbacks.insert(0, _unlink)
    handlers = getattr(getattr(shell, "kernel", None), "shell_handlers", {})
    if handle := handlers.get("comm_msg"):

        def handle_widget_message(*args: Any) -> Any:
            _unlink()
            return handle(*args)

        handlers["comm_msg"] = handle_widget_message


def _unlink(info: Any = None) -> None:
    for path in list(_marks):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
            folder = os.open(os.path.dirname(path), os.O_RDONLY)
            try:
                with contextlib.suppress(OSError):  # some file systems cannot sync a folder
                    os.fsync(folder)
            finally:
                os.close(folder)
        _marks.discard(path)

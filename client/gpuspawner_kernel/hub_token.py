"""Finds the hub's token in what is about to be written."""

from __future__ import annotations

import functools
import os

WHY = "a copy of the hub's token"
_NAMES = ("JUPYTERHUB_API_TOKEN", "JPY_API_TOKEN")
_CHUNK = 1 << 20


@functools.lru_cache(maxsize=None)
def environment_at_start() -> dict[str, str]:
    """Linux keeps this as it was, whatever has been done to os.environ."""
    try:
        with open("/proc/self/environ", "rb") as file:
            pairs = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0") if entry]
    except OSError:
        return dict(os.environ)
    return {name: value for name, _, value in pairs}


def values() -> set[str]:
    """JupyterHub accepts no token of under 8 characters, and a shorter value would be found everywhere."""
    return {
        source[name]
        for source in (os.environ, environment_at_start())
        for name in _NAMES
        if len(source.get(name, "")) >= 8
    }


def hide(text: str) -> str:
    for value in values():
        text = text.replace(value, "<token>")
    return text


class Scanner:
    """Looks through one stream of bytes, which may come in pieces."""

    def __init__(self, *encodings: str) -> None:
        self._needles = [value.encode(encoding, "replace") for value in values() for encoding in encodings]
        self._overlap = max(map(len, self._needles), default=0)
        self._tail = b""

    def finds(self, data: memoryview) -> bool:
        for start in range(0, len(data) if self._needles else 0, _CHUNK):
            window = self._tail + data[start : start + _CHUNK]
            if any(needle in window for needle in self._needles):
                self._tail = b""
                return True
            self._tail = window[-self._overlap :]
        return False

"""Where each saved device's tensors go now."""

from __future__ import annotations

import importlib
from typing import Any


def place(device: str, gpus: int) -> str:
    kind, _, index = device.partition(":")
    if kind != "cuda":
        return device
    if not gpus:
        return "cpu"
    return f"cuda:{int(index) % gpus}" if index else device


class Devices:
    def __init__(self, saved: list[str]) -> None:
        self.gpus = _count_gpus() if any(device.startswith("cuda") for device in saved) else 0
        self.changes = {old: place(old, self.gpus) for old in saved if place(old, self.gpus) != old}
        # What has been built on the CPU in place of a GPU. The tracing unpickler empties it as it goes.
        self.on_cpu: list[Any] = []

    def place(self, device: str) -> str:
        return self.changes.get(device, device)

    def built(self, obj: Any, device: str) -> Any:
        if self.changes.get(device) == "cpu":
            self.on_cpu.append(obj)
        return obj

    def notes(self) -> list[str]:
        return [
            f"This server has no {old}, so what was there is now on {new}."
            for old, new in sorted(self.changes.items())
            if new != "cpu"
        ]


def _count_gpus() -> int:
    """Does not initialise CUDA."""
    try:
        return importlib.import_module("torch").cuda.device_count()
    except Exception:  # each tensor then fails to load, and says why
        return 0

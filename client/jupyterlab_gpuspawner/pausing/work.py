"""How long it has been since anything in this server was at work. When in doubt, it is at work."""

import asyncio
import time
from dataclasses import dataclass

from . import processes
from .kernels import Kernel, Kernels
from .losses import Json
from .processes import Process
from .programs import Programs

# An idle kernel wakes now and then. More CPU than both of these is work.
IDLE_TICKS, IDLE_SHARE = 2, 0.02
# A shorter look cannot show that a process has come to rest.
SHORTEST_LOOK = 0.25
SLOW_DISK_BYTES_A_SECOND = 30 * 2**20


@dataclass
class _Meter:
    """Whether a count of CPU ticks is rising."""

    ticks: int
    at: float
    rising: bool = False

    def read(self, ticks: int, now: float) -> bool:
        seconds = now - self.at
        rising = ticks - self.ticks > max(IDLE_TICKS, IDLE_SHARE * seconds * processes.TICKS_A_SECOND)
        if rising or seconds >= SHORTEST_LOOK:
            self.ticks, self.at, self.rising = ticks, now, rising
        return self.rising


class Work:
    def __init__(self, kernels: Kernels, whole_container: bool) -> None:
        self._kernels, self._programs = kernels, Programs(whole_container)
        self._worked_at = self._looked_at = time.monotonic()
        self._meters: dict[object, _Meter] = {}
        self._reaped: dict[tuple[int, int], int] = {}
        self._at_work = self._workers_at_work = False
        self.programs: list[str] = []
        kernels.on_served = self._skip_serving

    def look(self) -> None:
        now, kernels = time.monotonic(), self._kernels.all()
        census = self._programs.census({each.pid: each.connection_file for each in kernels if each.pid})
        before, self._meters = self._meters, {}

        def uses_cpu(key: object, ticks: int) -> bool:
            meter = self._meters[key] = before.get(key) or _Meter(0, self._looked_at)
            return meter.read(ticks, now)

        workers = [line for process, line in census.workers if uses_cpu(process.key, process.ticks)]
        self.programs, self._workers_at_work = [*census.programs, *workers], bool(workers)
        shells = [shell for shell in census.shells if uses_cpu(shell.key, shell.ticks)]
        self._at_work = bool(self.programs or shells)
        for kernel in kernels:
            kernel.process = census.kernels.get(kernel.pid or 0)
            counts = _ticks(kernel.process)
            if kernel.calls:  # our own CPU cannot be told from a thread's, so the last reading stands
                self._meters.update({key: before[key] for key in counts if key in before})
                rising = [key in before and before[key].rising for key in counts]
            else:
                rising = [uses_cpu(key, ticks) for key, ticks in counts.items()]
            # While it answers a request, such as for completions, its main thread's CPU is not work.
            if any(rising[1:] if kernel.serving else rising):
                kernel.changes += 1
                self._at_work = True
            self._at_work |= kernel.at_work or not kernel.is_watched
            self._worked_at = max(self._worked_at, kernel.worked_at)

        # A program may have come and gone since the last look.
        reaped = {shell.key: shell.reaped for shell in census.shells}
        if self._at_work or reaped != self._reaped:
            self._worked_at = now
        self._reaped, self._looked_at = reaped, now

    async def look_closely(self) -> None:
        """Look twice if workers used CPU, since one that has gone to sleep by now is no program."""
        self.look()
        if self._workers_at_work:
            await asyncio.sleep(SHORTEST_LOOK)
            self.look()

    @property
    def quiet_seconds(self) -> float:
        return 0 if self._at_work else time.monotonic() - max(self._worked_at, self._kernels.ended_at)

    def report(self) -> Json:
        self.look()
        kernels = self._kernels.all()
        size = sum(max(kernel.memory, kernel.saved_bytes) for kernel in kernels)
        return {
            "quiet_seconds": round(self.quiet_seconds, 3),
            "cells": [kernel.name for kernel in kernels if kernel.cells],
            "programs": self.programs[:200],
            "save_seconds": round(10 + 2 * len(kernels) + size / SLOW_DISK_BYTES_A_SECOND),
        }

    def _skip_serving(self, kernel: Kernel, all_threads: bool) -> None:
        """Leave out the CPU that a request took, which has just been answered."""
        process = processes.read(kernel.process.pid if kernel.process else kernel.pid or 0)
        for key, ticks in list(_ticks(process).items())[: None if all_threads else 1]:
            meter = self._meters.get(key)
            # A thread that was at work before our own call is taken to be so until it is seen at rest.
            rising = bool(meter and meter.rising and kernel.calls and not kernel.restoring)
            self._meters[key] = _Meter(ticks, time.monotonic(), rising)


def _ticks(process: Process | None) -> dict[object, int]:
    """The CPU time of a kernel's main thread, and then that of its other threads."""
    main = process and processes.read(process.pid, main_thread=True)
    if not (process and main):
        return {}
    return {(process.key, "main"): main.ticks, (process.key, "others"): process.ticks - main.ticks}

"""Answer the hub's check, save and release, and hold the kernels between a save and the stop."""

import asyncio
import logging
import shutil
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from . import places, reports
from .attempt import Attempt
from .checking import Checker
from .gate import Gate
from .kernels import Kernels
from .losses import Json, listed, loss
from .states import States
from .terms import Terms
from .work import Work


class Saver:
    def __init__(
        self, kernels: Kernels, work: Work, gate: Gate, states: States, checker: Checker, log: logging.Logger
    ) -> None:
        self._kernels, self._work, self._gate, self._states = kernels, work, gate, states
        self._checker, self._log = checker, log
        self._lock = asyncio.Lock()
        self._under_way: Terms | None = None
        self._held: Json | None = None  # the report of the save whose kernels are held
        self._scratch: Path | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._is_stopping = False
        gate.on_wait = self._cell_arrived

    async def check(self, terms: Terms) -> Json:
        return await self._in_time(self._check(terms), terms)

    async def save(self, terms: Terms) -> Json:
        if self._under_way and terms.forced_stop:
            self._under_way.join(terms)
        report = await self._in_time(self._save(terms), terms)
        if report["outcome"] in ("saved", "failed"):
            summary = {**report, "losses": len(report["losses"])}
            self._log.info("Saving the kernels: %s", summary)
        return report

    def release(self) -> None:
        if not self._under_way:
            self._let_go()
        elif not self._under_way.forced_stop:
            self._under_way.withdrawn = True  # it lets go of the kernels as it ends

    def stop(self) -> None:
        """From now on nothing is let go, as a cell that ran would void its kernel's state."""
        self._is_stopping = True

    def clean_up(self) -> None:
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch = None

    async def _in_time(self, work: Coroutine[Any, Any, Json], terms: Terms) -> Json:
        """Answers by the deadline even if the home hangs."""
        task = asyncio.ensure_future(work)
        await asyncio.wait([task], timeout=terms.seconds - min(0.2, terms.seconds / 20))
        if not task.done():
            terms.withdrawn = not terms.forced_stop
            return reports.failed(reports.NO_TIME)
        try:
            return task.result()
        except Exception as error:
            self._log.exception("The kernels could not be checked or saved")
            return reports.failed(f"of an error in the notebook server ({type(error).__name__}: {error})")

    async def _check(self, terms: Terms) -> Json:
        await self._gate.kernels_are_back.wait()
        while True:
            async with self._lock:
                if self._held:
                    if self._waiting_cells():
                        return reports.busy(self._kernels.all(), self._work.programs)
                    return {**self._held, "outcome": "losses" if self._held["losses"] else "whole"}
            report = await self._checker.check(terms)
            if not self._gate.closed:
                return report

    async def _save(self, terms: Terms) -> Json:
        await self._gate.kernels_are_back.wait()
        async with self._lock:
            if terms.is_late():
                return reports.failed(reports.NO_TIME)
            if not self._held:
                self._under_way = terms
                try:
                    report = await self._attempt(terms)
                finally:
                    self._under_way = None
                    if not self._held:
                        self._let_go()
                if not self._held:
                    return report
            return self._hold(terms)

    async def _attempt(self, terms: Terms) -> Json:
        await self._checker.settle()
        if not terms.accept_losses and not self._is_busy(terms) and self._checker.foresees_losses():
            report = await self._checker.check(terms)
            if report["outcome"] == "losses" and not terms.accept_losses:
                return report
        if self._is_busy(terms):
            return reports.busy(self._kernels.all(), self._work.programs)
        self._gate.closed = True
        self._scratch = places.new_scratch()
        (hold := self._scratch / "hold").touch()
        report = await Attempt(terms, self._states, self._checker, hold).run(self._kernels.all())
        if self._waiting_cells() and not terms.interrupt:
            return reports.busy(self._kernels.all(), self._work.programs)
        if report["outcome"] == "saved" and not terms.withdrawn:
            self._held = report
            self._record_waiting_cells()
        return reports.failed(reports.NO_TIME) if report["outcome"] == "saved" and not self._held else report

    def _is_busy(self, terms: Terms) -> bool:
        has_cells = any(kernel.cells for kernel in self._kernels.all())
        return not terms.interrupt and (has_cells or self._work.quiet_seconds < terms.quiet_seconds)

    def _hold(self, terms: Terms) -> Json:
        assert self._held
        cells = self._waiting_cells()
        if cells and not terms.interrupt:
            return reports.busy(self._kernels.all(), self._work.programs)
        report = {**self._held, "losses": listed([*self._held["losses"], *cells])}
        if report["losses"] and not terms.accept_losses and self._timer:
            return {**report, "outcome": "losses"}
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(terms.hold_seconds, self._let_go)
        return report

    def _let_go(self) -> None:
        if self._is_stopping:
            return
        if self._timer:
            self._timer.cancel()
        self._held = self._timer = None
        self.clean_up()
        self._gate.open()

    def _waiting_cells(self) -> list[Json]:
        why = "a cell that was sent as the server was stopping, and did not run"
        kernels = [each for each in self._kernels.all() if any(is_cell for is_cell, _ in each.waiting)]
        return [loss("cell", kernel.name, why, kernel.notebook) for kernel in kernels]

    def _cell_arrived(self) -> None:
        if self._under_way and self._gate.closed and not self._under_way.interrupt:
            self._under_way.withdrawn = True  # its user is back
        elif self._held:
            self._record_waiting_cells()

    def _record_waiting_cells(self) -> None:
        if (cells := self._waiting_cells()) and (manifest := self._states.manifest):
            manifest.losses = listed([*manifest.losses, *cells])
            self._states.rewrite()

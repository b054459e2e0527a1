"""Puts the parts of pausing together in one notebook server."""

import asyncio
import contextlib
import os
import signal
from typing import Any

from tornado.ioloop import PeriodicCallback
from traitlets import Bool, List, Unicode, default
from traitlets.config import LoggingConfigurable

from . import files, places, reports
from .checking import Checker
from .gate import Gate
from .kernels import Kernel, Kernels
from .losses import Json
from .restoring import Refused, Restorer
from .saving import Saver
from .states import States
from .store import Store
from .terms import Terms
from .work import Work

LOOK_SECONDS = 5


class Pausing(LoggingConfigurable):
    scan_folders = List(
        Unicode(),
        default_value=None,
        allow_none=True,
        help="Where to look for files that a stop would lose. By default, the temporary folders, "
        "Python's packages and other writable folders. Paths that cells mention are always looked at.",
    ).tag(config=True)
    whole_container = Bool(
        help="Whether every process that starts in this container counts as the server's, such as one from "
        "`kubectl exec`. Otherwise only those count that come from the server. True in a pod."
    ).tag(config=True)

    @default("whole_container")
    def _in_a_pod(self) -> bool:
        return "KUBERNETES_SERVICE_HOST" in os.environ and "JUPYTERHUB_API_TOKEN" in os.environ

    def __init__(self, app: Any) -> None:
        super().__init__(parent=app)
        self._kernels = Kernels(app)
        self._gate = Gate(app, self._kernels)
        self.work = Work(self._kernels, self.whole_container)
        self._states: States | None = None
        self._saver: Saver | None = None
        self._restorer: Restorer | None = None
        self._is_stopping = False
        if home := places.home():
            names = (os.environ.get(f"JUPYTERHUB_{name}", "") for name in ("USER", "SERVER_NAME"))
            states = self._states = States(Store(home, *names), self.log)
            checker = Checker(self._kernels, self.work, self._gate, states, self._folders)
            self._saver = Saver(self._kernels, self.work, self._gate, states, checker, self.log)
            self._restorer = Restorer(app, self._kernels, self._gate, states)
            self._kernels.on_change, self._kernels.on_reset = self._changed, self._reset
            self._end_kernels_first(app)
            app.io_loop.add_callback(self._restorer.start)
            self._gate.kernels_are_back.clear()
        app.io_loop.add_callback(PeriodicCallback(self.work.look, 1000 * LOOK_SECONDS).start)

    async def status(self) -> Json:
        # So that a tab's first question is not told that there is no notice.
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._gate.kernels_are_back.wait(), 5)
        return {"held": self._gate.closed, "resumed": self._restorer and self._restorer.notice.content()}

    async def check(self, terms: Terms) -> Json:
        return await self._saver.check(terms) if self._saver else reports.failed(reports.NO_HOME)

    async def save(self, terms: Terms) -> Json:
        return await self._saver.save(terms) if self._saver else reports.failed(reports.NO_HOME)

    def release(self) -> None:
        if self._saver:
            self._saver.release()

    def dismiss(self) -> None:
        if self._restorer and self._states:
            self._restorer.notice.dismissed = True
            if self._states.inherited:
                self._states.mark_read()

    async def restore(self, notebook: str) -> None:
        if not self._restorer:
            raise Refused(f"Nothing is kept, as {reports.NO_HOME}.")
        await self._restorer.restore(notebook)

    def _folders(self) -> list[str]:
        return files.usual_folders() if self.scan_folders is None else self.scan_folders

    def _changed(self, kernel: Kernel, is_cell: bool) -> None:
        # Nothing gets past a closed gate, so what is heard then is older than the save.
        if self._states and not self._gate.closed:
            self._overtake(kernel, is_cell)

    def _reset(self, kernel: Kernel) -> None:
        """Whoever restarts a kernel or shuts it down does not want it back."""
        kernel.was_reset = True
        if not self._is_stopping:
            self._overtake(kernel, is_cell=False)

    def _overtake(self, kernel: Kernel, is_cell: bool) -> None:
        assert self._states
        if self._states.has_live:
            self._states.overtake(kernel.id, kernel.notebook, is_cell or kernel.has_restored_names)
        if is_cell:
            self._states.mark_read()
        kernel.has_restored_names = False

    def _end_kernels_first(self, app: Any) -> None:
        """Jupyter would interrupt a held kernel, which could then run a cell, and would wait for it."""
        cleanup = app._cleanup

        async def end_and_clean_up() -> None:
            assert self._saver and self._restorer
            self._is_stopping = True
            self._saver.stop()
            was_closed, self._gate.closed = self._gate.closed, True
            with contextlib.suppress(OSError):
                self._restorer.stop(is_planned=was_closed)
            for kernel in self._kernels.all():
                if kernel.pid and (was_closed or kernel.restoring):
                    kernel.manager.stop_restarter()
                    with contextlib.suppress(OSError):
                        await kernel.manager.provisioner.send_signal(signal.SIGKILL)
            self._saver.clean_up()
            await cleanup()

        app._cleanup = end_and_clean_up

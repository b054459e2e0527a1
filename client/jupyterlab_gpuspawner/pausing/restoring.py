"""Bring the saved kernels back, under the ids that their notebooks knew them by."""

import asyncio
import contextlib
import os
import time
from typing import Any

from jupyter_core.utils import ensure_async

from . import calls
from .gate import Gate
from .kernels import Kernel, Kernels
from .manifest import State
from .notice import Notice
from .states import Found, States
from .store import Mark

# A large conda environment on a network disk is slow to start.
START_SECONDS = 180

CRASHED = "the kernel or the server ended while they were loading, perhaps for lack of memory"
OVERTAKEN = "cells have run in this notebook since they were saved"
BUSY = "The kernels are being saved or restored; try again shortly."


class Refused(Exception):
    """Its text is a sentence for the user."""


class Restorer:
    def __init__(self, app: Any, kernels: Kernels, gate: Gate, states: States) -> None:
        self._app, self._kernels, self._gate, self._states = app, kernels, gate, states
        self._log, self._sessions = app.log, app.session_manager
        self._image = os.environ.get("JUPYTER_IMAGE", "")
        self._found = Found()
        self._loading: dict[str, State] = {}  # by kernel id
        self._requested: set[str] = set()  # the notebooks that are being restored on request
        self._is_stopping = False
        self.notice = Notice(self._found)

    async def start(self) -> None:
        launched = []
        try:
            fresh = os.environ.get("GPUSPAWNER_FRESH") == "1"
            self._found = await asyncio.to_thread(self._states.open, fresh)
            self.notice = Notice(self._found)
            for state in self._found.expired:
                self.notice.lost(state, "the time for which they are kept had passed")
            for state, mark in self._found.states:
                if kernel := await self._bring_back(state, mark):
                    launched.append(asyncio.ensure_future(self._load(kernel, state, Mark.KEPT)))
        except Exception:
            self._log.exception("The saved kernels could not be restored")
            if not self._found.manifest:
                self.notice = Notice(Found(problem="the folder of saved kernels cannot be read"))
        finally:
            self._gate.kernels_are_back.set()
        await asyncio.gather(*launched)
        with contextlib.suppress(OSError):
            await asyncio.to_thread(self._states.store.clear_others)

    async def restore(self, notebook: str) -> None:
        """Restart a notebook's kernel, and load the newest state that is kept for it."""
        await self._gate.kernels_are_back.wait()
        if notebook in self._requested:
            raise Refused(BUSY)
        self._requested.add(notebook)
        try:
            await self._restore(notebook)
        finally:
            self._requested.remove(notebook)

    async def _restore(self, notebook: str) -> None:
        offers = [
            state
            for state, _ in self._found.states
            if notebook in (state.notebook, state.kernel_id)
            and self.notice.can_restore(state)
            and self._states.store.mark_of(state.id)
        ]
        if not offers:
            raise Refused("No saved variables that can be restored here are kept for that notebook.")
        state = max(offers, key=lambda each: each.saved_at)
        kernel = self._kernel_of(state)
        if self._gate.closed or state in self._loading.values() or (kernel and kernel.restoring):
            raise Refused(BUSY)
        self.notice.renew()
        if kernel and kernel.manager.kernel_name == state.kernelspec:
            self._states.overtake(kernel.id, kernel.notebook, is_cell=True)
            self._begin(kernel, state)
            await self._load(kernel, state, Mark.OFFERED, restart=True)
            return
        # The notebook is closed, or has been given another kind of kernel.
        self._states.overtake(state.kernel_id, state.notebook, is_cell=True)
        sessions = kernel.sessions if kernel else []
        new = await self._start_kernel(state, None if kernel else state.kernel_id)
        self._begin(new, state)
        loading = asyncio.ensure_future(self._load(new, state, Mark.OFFERED))
        for session in sessions:
            await self._sessions.update_session(session["id"], kernel_id=new.id)
        if kernel:
            await ensure_async(self._kernels.manager.shutdown_kernel(kernel.id))
        else:
            await self._attach(state)
        await loading

    def stop(self, is_planned: bool) -> None:
        """Note that the server is stopping. States that are loading stay valid only if the hub planned it.

        Any other stop may be an eviction, for the memory that the restore took.
        """
        self._is_stopping = True
        for state in self._loading.values() if is_planned else ():
            self._states.mark(state, Mark.VALID)

    def _kernel_of(self, state: State) -> Kernel | None:
        kernels = self._kernels.all()
        by_path = (each for each in kernels if state.notebook in [one["path"] for one in each.sessions])
        return next(by_path, None) or next((each for each in kernels if each.id == state.kernel_id), None)

    async def _bring_back(self, state: State, mark: Mark) -> Kernel | None:
        """Gives the kernel that is to load this state, if it is to be loaded now."""
        has_spec = await self._has_kernelspec(state)
        is_due = mark in (Mark.VALID, Mark.KEPT)
        kernel, why = None, f"this image has no kernel named {state.kernelspec}"
        if self._kernel_of(state) and is_due:
            self._states.mark(state, mark := Mark.OFFERED)
            is_due = False
        # After a crash, a tab that was left open finds its kernel, though empty.
        is_first_crash = (
            mark is Mark.CRASHED and state.id in self._found.crashed and not self._kernel_of(state)
        )
        if has_spec and (is_due or is_first_crash):
            try:
                # With a session database on disk, this drops the rows of kernels that are gone.
                await self._sessions.list_sessions()
                kernel = await self._start_kernel(state, state.kernel_id)
                if is_due and not state.lost:
                    self._begin(kernel, state)
                kernel.resumed_from = state.id
                await self._attach(state)
            except Exception as error:
                self._log.warning("The kernel of %s could not be started", state.notebook, exc_info=True)
                why = f"the kernel {state.kernelspec} did not start ({error})"
        if kernel and kernel.restoring:
            return kernel
        if state.lost:
            self.notice.lost(state, state.lost)
        elif is_due:
            self._states.mark(state, Mark.KEPT)
            self.notice.kept(state, why, can_restore=has_spec)
        else:
            why = why if not has_spec else CRASHED if mark is Mark.CRASHED else OVERTAKEN
            self.notice.kept(state, why, can_restore=has_spec and self._image not in state.unfit_images)
        return None

    async def _has_kernelspec(self, state: State) -> bool:
        try:
            await ensure_async(self._app.kernel_spec_manager.get_kernel_spec(state.kernelspec))
        except Exception:
            return False
        return True

    async def _start_kernel(self, state: State, kernel_id: str | None) -> Kernel:
        manager, options = self._kernels.manager, {}
        if state.notebook is not None:
            path = await ensure_async(self._app.contents_manager.get_kernel_path(path=state.notebook))
            name = os.path.join(manager.cwd_for_path(path), os.path.basename(state.notebook))
            options = {"path": path, "env": {**os.environ, "JPY_SESSION_NAME": name}}
        id = await ensure_async(
            manager.start_kernel(kernel_id=kernel_id, kernel_name=state.kernelspec, **options)
        )
        ready = manager.get_kernel(id).ready  # with pending kernels, it has no process until then
        await asyncio.shield(asyncio.wrap_future(ready))
        return self._kernels.get(id)

    async def _attach(self, state: State) -> None:
        for session in state.sessions:
            named = {key: session[key] for key in ("path", "name", "type")}
            await self._sessions.save_session(session["id"], kernel_id=state.kernel_id, **named)

    def _begin(self, kernel: Kernel, state: State) -> None:
        self._states.mark(state, Mark.RESTORING)
        self._loading[kernel.id], kernel.restoring = state, True
        self.notice.restoring += 1

    async def _load(self, kernel: Kernel, state: State, unfit: Mark, restart: bool = False) -> None:
        """Load a state into its kernel. `unfit` is the mark that it gets if nothing loads."""
        runs = kernel.runs
        try:
            try:
                if restart:
                    await self._restart(kernel)
                mark = await self._ask(kernel, state, unfit)
            except calls.Died:
                if self._is_stopping:
                    return
                mark = Mark.CRASHED
                self.notice.kept(state, CRASHED, can_restore=True)
                # Jupyter's own restart would come later, and move it to ports that no browser knows.
                if kernel.id in self._kernels.manager and not kernel.was_reset:
                    self._states.mark(state, mark)
                    await self._restart(kernel)
            except Exception as error:
                self._log.warning("The kernel of %s was not restored: %r", kernel.name, error)
                mark = unfit
                self.notice.kept(state, str(error), can_restore=True)
            if mark:
                self._states.mark(state, mark)
            else:
                self._states.discard(state.id)
            if kernel.runs != runs:  # for a client that does not come through the gate
                self._states.overtake(kernel.id, kernel.notebook, is_cell=True)
        except Exception:
            self._log.exception("The kernel of %s could not be restored", kernel.name)
        finally:
            del self._loading[kernel.id]
            kernel.restoring, kernel.changes = False, kernel.changes + 1
            kernel.worked_at = time.monotonic()
            self.notice.restoring -= 1
            self._gate.let_through(kernel)

    async def _restart(self, kernel: Kernel) -> None:
        await ensure_async(self._kernels.manager.restart_kernel(kernel.id, now=True))
        kernel.refresh()

    async def _ask(self, kernel: Kernel, state: State, unfit: Mark) -> Mark | None:
        """Gives the state's next mark. A restored state stays valid until its kernel's first cell."""
        store, kernel.was_reset = self._states.store, False
        if not await calls.is_ipython(kernel, lambda: False, START_SECONDS):
            raise calls.NoAnswer(f"the kernel {state.kernelspec} is not ipykernel here")
        request = {"folder": str(store.data(state.id))}
        answer = await calls.ask(kernel, "restore", request, lambda: False, START_SECONDS)
        if not (problem := answer["problem"]):
            kernel.resumed_from, kernel.has_restored_names = state.id, True
            self.notice.restored(state, answer)
            return Mark.KEPT if answer["keep"] else Mark.VALID
        if problem["kind"] == "damaged":
            self.notice.lost(state, f"the saved state is damaged ({problem['text'].rstrip('.')})")
            return None
        # In the image that saved it, installing a package may be all that it takes.
        is_unfit = problem["kind"] == "incompatible" and self._image != state.image
        if is_unfit and self._image not in state.unfit_images:
            state.unfit_images.append(self._image)
            if not self._gate.closed:
                self._states.rewrite()
        self.notice.kept(state, problem["text"], can_restore=not is_unfit)
        return unfit

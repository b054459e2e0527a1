"""One attempt to save every kernel, from interrupting their cells to committing the manifest."""

import asyncio
import contextlib
import errno
import os
import time
from pathlib import Path

from jupyter_core.utils import ensure_async

from . import calls, reports
from .checking import Checker, other_language
from .kernels import Kernel
from .losses import Json, listed, loss
from .manifest import Manifest, State, new_id
from .states import States
from .store import Mark
from .terms import Terms

# The server ends a hold, and may renew it. The kernel's own limit is for a server that has hung.
LONGEST_HOLD = 86400

_Prepared = tuple[list[Json], calls.NoAnswer | None]


class Failed(Exception):
    """There is no room or no time. Its text is a clause that says so."""


class Attempt:
    def __init__(self, terms: Terms, states: States, checker: Checker, hold: Path) -> None:
        self._terms, self._states, self._checker, self._hold = terms, states, checker, hold
        self._store = states.store
        self._manifest = Manifest(new_id(), self._store.user, self._store.server, time.time())
        self._written: list[str] = []  # the ids of new states
        self._ids: set[str] = set()  # of the kernels
        self._losses: list[Json] = []
        self._paths: list[str] = []
        self._bytes = 0
        self._problem: str | None = None  # that a forced stop has put up with

    async def run(self, kernels: list[Kernel]) -> Json:
        """Unless the outcome is `saved`, the disk is left as it was."""
        try:
            await self._save_all(kernels)
            outside = await self._checker.outside_kernels(self._paths)
            self._losses += outside
            if self._losses and not self._terms.accept_losses:
                return self._report("losses")
            if self._terms.withdrawn:
                raise Failed(reports.NO_TIME)
            earlier = self._states.manifest.losses if self._states.manifest and self._states.inherited else []
            self._manifest.losses, self._manifest.cause = listed([*earlier, *outside]), self._terms.cause
            await asyncio.to_thread(self._states.commit, self._manifest)
            return self._report("saved")
        except Failed as error:
            return reports.failed(str(error))
        except OSError as error:
            return reports.failed(self._explain(error))
        finally:
            if self._states.manifest is not self._manifest:
                await asyncio.to_thread(self._undo)

    def _report(self, outcome: str) -> Json:
        states = [state for state in self._manifest.states if state.kernel_id in self._ids and not state.lost]
        saved = len({state.kernel_id for state in states})
        return reports.report(outcome, self._losses, saved, self._bytes, self._problem)

    def _undo(self) -> None:
        with contextlib.suppress(OSError):
            for id in (*self._written, self._manifest.id):
                self._store.remove(id)
            if not self._terms.forced_stop:  # otherwise this is all that the next start can be told
                self._store.end()

    async def _save_all(self, kernels: list[Kernel]) -> None:
        self._ids.update(kernel.id for kernel in kernels)
        await asyncio.to_thread(self._store.begin)
        preparing = {}
        # One at a time, as they share the room. The smallest go first, in case it or the time runs out.
        for kernel in sorted(kernels, key=lambda each: max(each.memory, each.saved_bytes)):
            if state := self._checker.unchanged_state(kernel):
                self._carry(kernel, state)
            else:
                preparing[asyncio.ensure_future(self._prepare(kernel))] = kernel
        try:
            while preparing:
                done, _ = await asyncio.wait(preparing, return_when=asyncio.FIRST_COMPLETED)
                ready = next(task for task in preparing if task in done)
                await self._save(preparing.pop(ready), ready, is_last=all(map(_is_refused, preparing)))
        finally:
            for task in preparing:
                task.cancel()

    async def _prepare(self, kernel: Kernel) -> _Prepared:
        """Bring a kernel to rest. Gives the cells that this cost, and why it cannot be saved, if so."""
        cells, began = [], time.monotonic()
        if count := kernel.unanswered:
            why = "a running cell, which was interrupted"
            if count > 1:
                why += f", and {count - 1} queued, which did not run"
            cells.append(loss("cell", kernel.name, why, kernel.notebook))
        try:
            if kernel.unanswered and not other_language(kernel):
                await calls.interrupt(kernel, self._terms.is_late)
            elif kernel.calls and self._terms.interrupt:  # a slow check of ours must not use up the time
                await ensure_async(kernel.manager.interrupt_kernel())
            patience = max(1, calls.BEGIN_SECONDS - (time.monotonic() - began))
            await self._checker.require_ipython(kernel, self._terms.is_late, patience)
        except calls.NoAnswer as error:
            return cells, error
        return cells, None

    async def _save(self, kernel: Kernel, prepared: "asyncio.Future[_Prepared]", is_last: bool) -> None:
        now, earlier = time.time(), self._states.current(kernel.id, kernel.notebook)
        state = State(
            id=new_id(),
            kernel_id=kernel.id,
            kernelspec=kernel.manager.kernel_name,
            sessions=kernel.sessions,
            saved_at=now,
            expires_at=now + self._terms.keep_seconds,
            image=os.environ.get("JUPYTER_IMAGE", ""),
        )
        self._written.append(state.id)
        await asyncio.to_thread(self._store.add, state.id)
        try:
            state.losses, refusal = prepared.result()
            if refusal:
                raise refusal
            await self._write(kernel, state, is_last)
        except (Failed, calls.OutOfTime) as error:
            state.lost = self._problem = str(error) if isinstance(error, Failed) else reports.NO_TIME
            if not self._terms.forced_stop:
                raise Failed(state.lost) from error
        except calls.NoAnswer as error:
            state.lost = str(error)
        except Exception as error:  # one kernel's trouble must not cost the others
            state.lost = f"an error while saving ({type(error).__name__}: {error})"

        if state.lost:
            await asyncio.to_thread(self._store.remove, state.id)
            if earlier and not earlier[0].lost and self._store.mark_of(earlier[0].id):
                self._carry(kernel, earlier[0])  # nothing has run since, so it is as good
                self._losses += earlier[0].losses if kernel.resumed_from != earlier[0].id else []
                return
            await asyncio.to_thread(self._store.add, state.id)
            state.losses = [reports.of_kernel(kernel, state.lost)]  # which includes its cells
        self._losses += state.losses
        # Its user has run nothing since the last resume, and so may not have seen what that one lacked.
        unseen = earlier[0].losses if earlier and kernel.resumed_from == earlier[0].id else []
        state.losses = listed([*unseen, *state.losses])
        self._manifest.states.append(state)

    async def _write(self, kernel: Kernel, state: State, is_last: bool) -> None:
        store, terms = self._store, self._terms
        try:
            await asyncio.to_thread(store.data(state.id).mkdir, 0o700)
        except OSError as error:
            raise Failed(self._explain(error)) from error
        room, allowed = await asyncio.to_thread(store.room), int(terms.max_bytes) - self._bytes
        # In a stop, a kernel that hangs in mid-save must leave time for the larger ones after it.
        seconds = terms.seconds_left / (2 if terms.forced_stop and not is_last else 1)
        until = time.monotonic() + seconds
        request = {
            "folder": str(store.data(state.id)),
            "max_bytes": min(room, allowed),
            "seconds": seconds,
            "hold": str(self._hold),
            "hold_seconds": LONGEST_HOLD,
            "valid": str(store.mark_file(state.id, Mark.VALID)),
        }
        answer = await calls.ask(kernel, "save", request, lambda: terms.is_late() or time.monotonic() > until)
        if problem := answer["problem"]:
            if problem["kind"] == "error":
                raise calls.NoAnswer(problem["text"])
            if problem["kind"] == "no_time":
                raise Failed(reports.NO_TIME)
            await asyncio.to_thread(store.remove, state.id)
            needed = answer["bytes"] or await self._size_of(kernel)
            if problem["kind"] == "too_large" and allowed <= room:
                raise Failed(reports.too_large(terms.max_bytes, needed and needed + self._bytes))
            raise Failed(
                reports.no_room(store, needed or (room + 1 if problem["kind"] == "too_large" else 0))
            )
        state.names, state.python, state.bytes = answer["names"], answer["python"], answer["bytes"]
        state.losses += reports.of_answer(kernel, answer)
        kernel.saved_bytes = state.bytes
        self._bytes += state.bytes
        self._paths += answer["paths"]

    async def _size_of(self, kernel: Kernel) -> int:
        """What a kernel would take, so that its user can make room. It is 0 if that is slow to find out."""
        until = time.monotonic() + min(5, self._terms.seconds_left / 4)
        with contextlib.suppress(calls.NoAnswer):
            request = {"seconds": until - time.monotonic()}
            answer = await calls.ask(kernel, "check", request, lambda: time.monotonic() > until)
            return 0 if answer["problem"] else int(answer["bytes"])
        return 0

    def _carry(self, kernel: Kernel, state: State) -> None:
        if state.kernelspec == kernel.manager.kernel_name:
            state.kernel_id, state.sessions = kernel.id, kernel.sessions
        self._manifest.states.append(state)

    def _explain(self, error: OSError) -> str:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return reports.FULL
        return f"your home cannot be written to ({error.strerror})"


def _is_refused(task: "asyncio.Future[_Prepared]") -> bool:
    return task.done() and bool(task.exception() or task.result()[1])

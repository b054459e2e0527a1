"""Say what a save would lose, without saving."""

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from . import calls, files, reports
from .gate import Gate
from .kernels import Kernel, Kernels
from .losses import Json
from .manifest import State
from .states import States
from .store import Mark
from .terms import Terms
from .work import Work

# A thread can end without any sign, so an answer that names one is trusted only for this long.
THREAD_SECONDS = 30
# Time for a kernel to say that it has finished, as its client may have heard so first.
SETTLE_SECONDS = 0.2


@dataclass
class _Remembered:
    changes: int
    until: float
    answer: Json


class Checker:
    def __init__(
        self, kernels: Kernels, work: Work, gate: Gate, states: States, folders: Callable[[], list[str]]
    ) -> None:
        self._kernels, self._work, self._gate, self._states = kernels, work, gate, states
        self._folders, self._began = folders, time.time()
        self._answers: WeakKeyDictionary[Kernel, _Remembered] = WeakKeyDictionary()
        self._lock = asyncio.Lock()

    async def check(self, terms: Terms) -> Json:
        """A save that begins meanwhile ends the check, which then fails."""
        async with self._lock:
            await self.settle()
            kernels = self._kernels.all()
            if any(kernel.cells for kernel in kernels):
                return reports.busy(kernels, self._work.programs)
            asked = [kernel for kernel in kernels if not self.unchanged_state(kernel)]
            runs = [kernel.runs for kernel in kernels]
            answers = await asyncio.gather(*(self._answer(kernel, terms) for kernel in asked))
            if runs != [kernel.runs for kernel in kernels]:
                return reports.busy(kernels, self._work.programs)
        losses, paths, needed, saved = [], [], 0, len(kernels)
        for kernel, answer in zip(asked, answers, strict=True):
            if isinstance(answer, calls.OutOfTime):
                return reports.failed(reports.NO_TIME)
            if isinstance(answer, calls.NoAnswer):
                losses.append(reports.of_kernel(kernel, str(answer)))
                saved -= 1
            else:
                losses += reports.of_answer(kernel, answer)
                paths += answer["paths"]
                needed += answer["bytes"]
        losses += await self.outside_kernels(paths)
        problem = await asyncio.to_thread(self._lack_of_room, needed, terms)
        outcome = "failed" if problem else "losses" if losses else "whole"
        return reports.report(outcome, losses, saved, needed, problem)

    async def settle(self) -> None:
        until = time.monotonic() + SETTLE_SECONDS
        while any(kernel.unanswered for kernel in self._kernels.all()) and time.monotonic() < until:
            await asyncio.sleep(calls.POLL_SECONDS)
        await self._work.look_closely()

    def foresees_losses(self) -> bool:
        """Whether a loss is known already, so that writing gigabytes to find one would be a waste."""
        return bool(self._work.programs) or any(
            other_language(kernel) or (self._remembered(kernel) or {}).get("losses")
            for kernel in self._kernels.all()
        )

    def unchanged_state(self, kernel: Kernel) -> State | None:
        """The earlier state of a kernel that holds less than that state does, and has done nothing since."""
        if current := self._states.current(kernel.id, kernel.notebook):
            state, mark = current
            if mark is not Mark.VALID or (state.lost and kernel.resumed_from == state.id):
                return state
        return None

    async def outside_kernels(self, paths: Iterable[str]) -> list[Json]:
        written = await asyncio.to_thread(lambda: files.written(self._folders(), paths, self._began))
        await self._work.look_closely()  # a program may have begun while the kernels were answering
        return [*reports.of_programs(self._work.programs), *written]

    async def require_ipython(self, kernel: Kernel, is_late: Callable[[], bool], patience: float) -> None:
        if language := other_language(kernel):
            raise calls.NoAnswer(f"a kernel in another language ({language})")
        if not kernel.is_watched:
            raise calls.NoAnswer("a kernel on another machine")
        if not await calls.is_ipython(kernel, is_late, patience):
            raise calls.NoAnswer("a kernel that is not ipykernel")

    def _remembered(self, kernel: Kernel) -> Json | None:
        known = self._answers.get(kernel)
        return (
            known.answer if known and known.changes == kernel.changes and time.time() < known.until else None
        )

    async def _answer(self, kernel: Kernel, terms: Terms) -> Json | calls.NoAnswer:
        if answer := self._remembered(kernel):
            return answer

        def is_late() -> bool:
            return terms.is_late() or self._gate.closed or bool(kernel.cells)

        changes = kernel.changes
        try:
            await self.require_ipython(kernel, is_late, calls.BEGIN_SECONDS)
            answer = await calls.ask(kernel, "check", {"seconds": terms.seconds_left}, is_late)
        except calls.NoAnswer as error:
            return error
        if problem := answer["problem"]:
            return calls.OutOfTime() if problem["kind"] == "no_time" else calls.NoAnswer(problem["text"])
        has_thread = any(each["kind"] == "thread" for each in answer["losses"])
        until = time.time() + (THREAD_SECONDS if has_thread else float("inf"))
        self._answers[kernel], kernel.saved_bytes = _Remembered(changes, until, answer), answer["bytes"]
        return answer

    def _lack_of_room(self, needed: int, terms: Terms) -> str | None:
        if needed > terms.max_bytes:
            return reports.too_large(terms.max_bytes, needed)
        return reports.no_room(self._states.store, needed) if needed > self._states.store.room() else None


def other_language(kernel: Kernel) -> str | None:
    language = getattr(getattr(kernel.manager, "kernel_spec", None), "language", "")
    return language if language and "python" not in language.lower() else None

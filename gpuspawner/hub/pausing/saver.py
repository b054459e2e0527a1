"""Have a server save its kernels, and remember that until it has stopped."""

import asyncio
import logging
import time
from collections import defaultdict
from dataclasses import dataclass, replace

from ...controller.admission import Admission
from ...controller.tasks import Supervisor
from ...messages.pausing import paused_text
from ...messages.reasons import sentence
from ...model.pausing import STORED_LOSSES, Loss, Paused, PauseMarks, Problem, Report
from ...model.reasons import Reason, Refused
from ...model.scheduling import Json
from ...scheduler.deadlines import Deadline
from ..state import Spawner
from . import logins
from .server_api import ServerApi

PAUSED, SWITCHED = "paused", "switched"  # in the ledger
_HOLD_SECONDS = 120  # for which saved kernels wait for the stop, before they run on
_CHECK_SECONDS = 60
_TICK_SECONDS = 0.5


@dataclass(frozen=True)
class Saved:
    """A save that stands, because the kernels are held, or one that a stop must not try again."""

    report: Report | None
    expires: float
    stop: Deadline | None = None  # if the keeper is now to stop the server
    is_inherited: bool = False  # from the last hub, so its kernels may have been let go, and run cells since


def refusal(report: Report | None) -> Reason:
    """Why a save that a user asked for did not happen."""
    if report is None:
        return Reason("pause_unsupported")
    if report.outcome == "failed":
        return Reason("pause_failed", problem=report.problem or "of an error in the server")
    return Reason("pause_would_lose", losses=report.losses)


def note_problem(spawner: Spawner, reason: Reason) -> None:
    losses: list[Loss] = reason.params.get("losses", [])[:STORED_LOSSES]
    spawner.pause_marks.problem = Problem(
        at=time.time(), code=reason.code, message=sentence(reason), losses=losses
    )
    spawner.save_state()


def end_pause(spawner: Spawner) -> None:
    """Clear a server's pause marks, once its next start has answered."""
    logins.bring_back(spawner)
    spawner.pause_marks = PauseMarks()
    spawner.save_state()


def _pod_of(spawner: Spawner) -> str:
    return str(pod["metadata"]["uid"]) if (pod := spawner.current_pod) else ""


class Saver:
    def __init__(self, api: ServerApi, admission: Admission, tasks: Supervisor, log: logging.Logger) -> None:
        self.api, self._admission, self._tasks, self._log = api, admission, tasks, log
        self._wishes: dict[Spawner, tuple[Deadline, bool]] = {}  # for pauses that wait for a cell
        self._forced: set[Spawner] = set()  # while they are being saved for a stop
        # Both until the server has stopped.
        self._saved: dict[Spawner, Saved] = {}
        self._turns: dict[Spawner, asyncio.Lock] = defaultdict(asyncio.Lock)

    def can_pause(self, spawner: Spawner) -> bool:
        return self._admission.policy.pause.enabled and self.api.can_save(spawner)

    def require(self, spawner: Spawner | None) -> None:
        """Raises Refused, unless a user may ask to pause this server or to switch it."""
        if not self._admission.policy.pause.enabled:
            raise Refused(Reason("pause_off"))
        if spawner is None or not spawner.ready:
            raise Refused(Reason("pause_not_running"))
        if not self.api.can_save(spawner):
            raise Refused(Reason("pause_unsupported"))

    def saved(self, spawner: Spawner) -> Saved | None:
        found = self._saved.get(spawner)
        return found if found and time.time() < found.expires else None

    def is_at_work_on(self, spawner: Spawner) -> bool:
        """Whether the server is being saved, or has been and is about to stop."""
        return bool(self.saved(spawner) or (spawner in self._turns and self._turns[spawner].locked()))

    def to_stop(self) -> dict[str, Spawner]:
        """The servers that are saved and wait for the keeper to stop them, by their pod's uid."""
        due = (one for one in self._saved if one.ready and (saved := self.saved(one)) and saved.stop)
        return {pod: one for one in due if (pod := _pod_of(one))}

    def leaving(self) -> set[str]:
        """The uids of the pods that are saved for a stop, or are being saved for one that is due."""
        return {_pod_of(one) for one in (*self._forced, *filter(self.saved, self._saved))}

    async def check(self, spawner: Spawner) -> Report | None:
        """What a save would lose. None if the server cannot be paused at all."""
        if not self.can_pause(spawner):
            return None
        request = {"seconds": _CHECK_SECONDS, "max_bytes": self._admission.policy.pause.max_size}
        return await self.api.report(spawner, "check", request)

    async def save(
        self,
        spawner: Spawner,
        stop: Deadline,
        *,
        interrupt: bool = False,
        accept_losses: bool = False,
        quiet_seconds: float = 0,
    ) -> Report | None:
        """All or nothing. If the outcome is "saved", the keeper stops the server, unless the caller does."""
        terms = {"interrupt": interrupt, "accept_losses": accept_losses, "quiet_seconds": quiet_seconds}
        async with self._turns[spawner]:
            seconds = self._admission.policy.pause.save_time
            asking = asyncio.ensure_future(self._ask(spawner, seconds, stop.cause, terms))
            try:
                report = await asyncio.shield(asking)
            except asyncio.CancelledError:  # the server saves on, and would then hold its kernels
                await asyncio.wait([asking])
                await self.api.release(spawner)
                raise
            if report and report.outcome == "saved":
                self._saved[spawner] = Saved(report, time.time() + _HOLD_SECONDS - 10, stop)
            return report

    def pause_after_cell(self, spawner: Spawner, stop: Deadline, accept_losses: bool) -> None:
        """Pause the server once no cell is running. Asking again replaces the earlier request."""
        if spawner not in self._wishes:
            self._tasks.start(f"pause {spawner.full_name}", self._pause_after_cell(spawner))
        self._wishes[spawner] = stop, accept_losses

    async def _pause_after_cell(self, spawner: Spawner) -> None:
        longest = self._admission.policy.pause.busy_wait
        try:
            while spawner.ready:
                stop, accept_losses = self._wishes[spawner]
                report = await self.save(spawner, stop, accept_losses=accept_losses)
                is_busy = report is not None and report.outcome == "busy"
                if (report and report.outcome == "saved") or not spawner.ready:
                    return
                if not is_busy or time.time() >= stop.at + longest:
                    note_problem(
                        spawner, Reason("still_busy", waited=longest) if is_busy else refusal(report)
                    )
                    return
                await asyncio.sleep(_TICK_SECONDS)
        finally:
            del self._wishes[spawner]

    async def pause_if_whole(self, spawner: Spawner, quiet_seconds: float, stop: Deadline) -> bool:
        """Pause the server if nothing has run in it for `quiet_seconds`, and nothing would be lost."""
        report = await self.save(spawner, stop, quiet_seconds=quiet_seconds)
        return bool(report and report.outcome == "saved")

    async def save_for_stop(self, spawner: Spawner, cause: str, seconds: float) -> None:
        """Save what can be saved in that time, for a stop that happens anyway."""
        ends, terms = time.time() + seconds, {"forced_stop": True, "hold_seconds": _HOLD_SECONDS + seconds}
        self._forced.add(spawner)
        try:
            async with asyncio.timeout(seconds + 2), self._turns[spawner]:
                if (saved := self.saved(spawner)) is None or saved.is_inherited:
                    report = await self._ask(spawner, max(1, ends - time.time()), cause, terms)
                    self._saved[spawner] = Saved(report, ends + _HOLD_SECONDS - 10)
        except TimeoutError:
            if not self.saved(spawner):
                report = Report(outcome="failed", problem="there was too little time")
                self._saved[spawner] = Saved(report, time.time() + _HOLD_SECONDS)
        finally:
            self._forced.discard(spawner)

    async def _ask(self, spawner: Spawner, seconds: float, cause: str, terms: Json) -> Report | None:
        rules = self._admission.policy.pause
        if not rules.enabled:
            return None
        request = {
            "seconds": seconds,
            "hold_seconds": _HOLD_SECONDS,
            "cause": cause,
            "max_bytes": rules.max_size,
            "keep_seconds": rules.keep_for,
        }
        return await self.api.report(spawner, "save", request | terms)

    async def release(self, spawner: Spawner) -> None:
        """The stop is off, so its kernels run on."""
        async with self._turns[spawner]:
            if spawner.ready and spawner in self._saved:
                del self._saved[spawner]
                await self.api.release(spawner)

    async def before_stop(self, spawner: Spawner, stop: Deadline | None) -> None:
        """Save a server just before its pod is deleted, and mark it as paused if that worked.

        `stop` is None if its owner simply stops it, and then only an earlier save counts.
        """
        marks, rules = spawner.pause_marks, self._admission.policy.pause
        if stop:
            await self.save_for_stop(spawner, stop.cause, min(rules.save_time, stop.grace or rules.save_time))
        if not ((saved := self.saved(spawner)) and (report := saved.report)):
            return
        if report.outcome == "saved":
            stop = replace(saved.stop or stop or Deadline(0, PAUSED), at=time.time())
            marks.problem = None
            marks.paused = Paused(
                at=stop.at,
                message=paused_text(stop, report),
                kernels=report.kernels,
                bytes=report.bytes,
                losses=report.losses[:STORED_LOSSES],
                options=spawner.user_options,
                pod=_pod_of(spawner),
                cause=stop.cause,
            )
            logins.park(spawner)
            spawner.save_state()
            self._log.info(
                "Saved %d kernels of %s, in %d bytes", report.kernels, spawner.full_name, report.bytes
            )
        else:
            note_problem(spawner, Reason("stopped_unsaved", problem=report.problem or "of an error"))

    def go_on_after_restart(self, spawner: Spawner) -> None:
        """Finish the stop or the start that the last hub had begun for a server marked as paused."""
        paused, now = spawner.pause_marks.paused, time.time()
        if paused and paused.pod == _pod_of(spawner):
            stop = Deadline(now, PAUSED, paused.cause)
            self._saved[spawner] = Saved(None, now + _HOLD_SECONDS, stop, is_inherited=True)
        else:
            end_pause(spawner)

    def forget(self, spawner: Spawner) -> None:
        self._saved.pop(spawner, None)
        self._turns.pop(spawner, None)

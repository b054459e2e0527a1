"""Feed events to one workload's state machine, and carry out the effects."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakSet

from ..lifecycle import events
from ..lifecycle.effects import Do, Effect, Enqueue, ExpectPod, Release, SetAlarm
from ..lifecycle.transitions import NEVER_RAN, step
from ..lifecycle.workload import Phase, Workload
from ..messages.reasons import fact
from ..model.cluster.members import Members
from ..model.reasons import Reason, Refused
from ..scheduler.admission.decision import decide
from ..scheduler.allocator import Place
from ..scheduler.holdings import Assumption
from ..scheduler.pods.topology import avoiding
from ..scheduler.request import Assignment, Request
from .admission import Admission
from .tasks import Supervisor

T = TypeVar("T")

_RESUME_SECONDS = 10


class Driver(ABC):
    """Takes a workload through its life. A subclass for each kind supplies the steps that do I/O.

    Those steps run as tasks. Each may raise Refused, and may be cancelled at any moment.
    """

    def __init__(self, workload: Workload, name: str, admission: Admission, tasks: Supervisor) -> None:
        """`name` is for the log."""
        self.workload, self.name, self.admission, self.tasks = workload, name, admission, tasks
        self.log: logging.Logger = tasks.log
        self.place: Place | None = None  # while it is in line
        self.changed = asyncio.Event()  # replaced each time that it is set
        self.listeners: list[Callable[[Workload, Workload], None]] = []  # given it before and after events
        self.creating: asyncio.Future[Any] | None = None  # the last request that may have made a pod
        self.members: Members | None = None  # the pods of this attempt, if it has several
        self._pending: deque[events.Event] = deque()
        self._depth = 0  # of calls to `handle`, which its effects and listeners also make
        self._steps: set[asyncio.Task[Any]] = set()
        self._aborted: WeakSet[asyncio.Task[Any]] = WeakSet()
        self._alarm: asyncio.TimerHandle | None = None

    @abstractmethod
    async def prepare(self) -> Request | None:
        """Find out what it asks for. None for a job that is blocked."""

    @abstractmethod
    async def recheck(self) -> None:
        """Keep its request current for as long as it waits."""

    @abstractmethod
    async def create(self) -> None:
        """Build its pod, `confirm` it, and ask for it through `send_create`."""

    @abstractmethod
    async def follow(self) -> None:
        """Notice what the pod's own status does not show, such as that it will never get a node."""

    @abstractmethod
    async def withdraw(self) -> bool:
        """Remove a pod that never ran. False if it has to stay."""

    async def signal(self) -> events.Event:
        """Take a job back, and say how its pod went."""
        raise NotImplementedError

    async def requeue(self) -> events.Event:
        """Remove what is left of a job's attempt, and store the next."""
        raise NotImplementedError

    async def has_news_coming(self) -> bool:
        """Whether a job's pod has ended unseen. The watch of nodes can be ahead of that of pods."""
        return False

    @abstractmethod
    async def clean_up(self) -> None:
        """Record the outcome, and remove what is left."""

    @abstractmethod
    def save(self) -> None:
        """Store what a restarted hub needs."""

    def submit(self) -> None:
        """Set it going. After a restart its pod may have done that already, and no step is taken twice."""
        if not self._steps:
            self.handle(events.Submitted())

    def handle(self, event: events.Event) -> None:
        """A step that has been aborted, and has yet to notice, gets CancelledError and changes nothing."""
        if self._aborted and not self._depth and asyncio.current_task() in self._aborted:
            raise asyncio.CancelledError
        self._depth += 1
        try:
            self._handle(event)
        finally:
            self._depth -= 1

    def _handle(self, event: events.Event) -> None:
        """An event that an effect causes waits until the effects before it are done."""
        self._pending.append(event)
        if len(self._pending) > 1:
            return
        before = self.workload
        while self._pending:
            try:
                self._step(self._pending[0])
            except Refused as refused:
                self._pending.append(events.Denied(refused.reason, self.admission.policy))
            except Exception as error:
                self.log.exception("%s could not handle %s", self.name, type(self._pending[0]).__name__)
                # A fault of ours is no reason to end someone's running work.
                if not (self.workload.has_run or self.workload.is_ending):
                    self._pending.append(events.Failed(error))
            self._pending.popleft()
        for listener in self.listeners:
            listener(before, self.workload)
        self.announce()

    def _step(self, event: events.Event) -> None:
        was = self.workload.phase
        self.workload, effects = step(self.workload, event, time.time())
        if self.workload.phase is not was:
            self.log.debug("%s is %s after %s", self.name, self.workload.phase.value, type(event).__name__)
        for effect in effects:
            self._do(effect)

    def show_members(self) -> None:
        """Tell the state machine of the pod that now stands for all of its `members`."""
        assert self.members
        workload, inventory = self.workload, self.admission.inventory
        one = (
            self.members.last_to_go(inventory) if workload.is_taken_back else self.members.standing(inventory)
        )
        if one and (one.pod, one.is_gone) != (workload.pod, workload.pod_is_gone):
            if one.pod != workload.pod:
                self.handle(events.PodSeen(one.key, one.pod, one.interruption))
            if one.is_gone or one.pod == workload.pod:
                self.handle(events.PodSeen(one.key, None if one.is_gone else one.pod, one.interruption))

    def announce(self) -> None:
        changed, self.changed = self.changed, asyncio.Event()
        changed.set()

    async def until(self, condition: Callable[[Workload], object], seconds: float | None = None) -> None:
        """Wait until the workload meets the condition, or the time is up."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition(self.workload):
                    await self.changed.wait()

    async def stop(self) -> None:
        """End it, whatever its phase, and wait until it has been cleaned up after."""
        self.handle(events.Stop(NEVER_RAN))
        await self.until(lambda workload: workload.phase is Phase.FINISHED)

    async def store_move(self) -> None:
        """Returns once a restarted hub would know where an admin has moved it to."""
        self._look_at_place()

    def deny(self, reason: Reason) -> None:
        self.handle(events.Denied(reason, self.admission.policy))

    def confirm(self, request: Request) -> None:
        """Admit the request as it now is, in place of what it was assigned. Raises Refused."""
        allocator, assumption = self.admission.allocator, self.workload.assumption
        request = allocator.follow_home(request)
        self.handle(events.Changed(request))
        if request.count and not assumption and allocator.restoring and self.admission.policy.queue.enabled:
            raise Refused(Reason("restored_go_first"))
        self.handle(events.Admitted(*allocator.confirm(request, assumption)))

    async def send_create(self, request: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """The request outlasts a cancelled step, so that `creating` tells what has to be removed."""
        self.handle(events.CreateSent())
        self.creating = asyncio.ensure_future(request())
        return await asyncio.shield(self.creating)

    def branch(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Start a part of the present step in a task of its own, which is aborted along with it."""
        self._steps.add(task := asyncio.create_task(work))
        task.add_done_callback(self._steps.discard)
        return task

    def _do(self, effect: Effect) -> None:
        allocator, request = self.admission.allocator, self.workload.request
        match effect:
            case Do.ABORT:
                while self._steps:
                    self._aborted.add(task := self._steps.pop())
                    task.cancel()
            case Do.ADMIT if request:
                self.confirm(request)
            case Enqueue() if request:
                self._enqueue(request, effect)
            case Do.UPDATE_QUEUE if self.place and request:
                allocator.update(self.place, request)
            case Do.LEAVE_QUEUE if self.place:
                allocator.leave(self.place)
                self.place = None
            case ExpectPod(assumption, expected):
                allocator.expect_pod(assumption, expected)
            case Release(assumption):
                allocator.release(assumption)
            case Do.AVOID_NODES if request:
                # A broken node's GPUs always look free, so the next try goes elsewhere if it can.
                request = avoiding(request, self.workload.rejections)
                if isinstance(decide(request, allocator.snapshot(request.person, request.pod)), Assignment):
                    self.handle(events.Changed(request))
            case SetAlarm(at):
                if self._alarm:
                    self._alarm.cancel()
                self._alarm = asyncio.get_running_loop().call_later(
                    at - time.time(), self.handle, events.Alarm()
                )
            case Do.SAVE:
                self.save()
            case Do.PREPARE | Do.PREPARE_LATER:
                self._begin(lambda: self._prepare(_RESUME_SECONDS if effect is Do.PREPARE_LATER else 0))
            case Do.RECHECK:
                self._begin(self.recheck)
            case Do.CREATE:
                self._begin(self.create)
            case Do.FOLLOW:
                self._begin(lambda: self.tasks.until_it_returns(f"follow {self.name}", self.follow))
            case Do.WITHDRAW:
                self._begin(self._withdraw)
            case Do.SIGNAL:
                self._begin(lambda: self.tasks.until_it_returns(f"take back {self.name}", self.signal))
            case Do.REQUEUE:
                self._begin(lambda: self.tasks.until_it_returns(f"requeue {self.name}", self.requeue))
            case Do.CLEAN_UP:
                self._begin(self._clean_up)

    def _begin(self, work: Callable[[], Awaitable[events.Event | None]]) -> None:
        async def report() -> None:
            try:
                event = await work()
            except Refused as refused:
                event = events.Denied(refused.reason, self.admission.policy)
            except asyncio.CancelledError:
                if task.cancelling():
                    raise
                event = events.Failed(RuntimeError("Something that it waited for was cancelled."))
            except Exception as error:
                event = events.Failed(error)
            if task in self._steps:  # an aborted step has nothing more to say
                self._steps.remove(task)
                if event:
                    self.handle(event)

        task = self.tasks.start(f"drive {self.name}", report())
        self._steps.add(task)

    async def _prepare(self, after: float) -> events.Event:
        await asyncio.sleep(after)
        request = await self.prepare()
        return events.Prepared(request) if request else events.Blocked()

    async def _withdraw(self) -> events.Event:
        return events.Withdrawn(self.admission.policy) if await self.withdraw() else events.Kept()

    async def _clean_up(self) -> events.Event:
        await self.tasks.until_it_returns(f"clean up after {self.name}", self.clean_up)
        return events.CleanedUp()

    def _enqueue(self, request: Request, how: Enqueue) -> None:
        workload = self.workload
        if how.setback:
            self.log.info("%s waits again: %s", self.name, fact(how.setback, workload.kind))
        self.place = self.admission.allocator.join(
            request,
            self._place_changed,
            workload.arrived,
            workload.has_waited,
            how.front,
            how.not_before,
            how.setback,
            workload.pinned,
        )
        if self.place.outcome is None:
            self.handle(events.Waiting())
        else:
            self._look_at_place()

    def _place_changed(self) -> None:
        asyncio.get_running_loop().call_soon(self._look_at_place)  # not in the middle of a scheduling cycle

    def _look_at_place(self) -> None:
        if (place := self.place) is None:
            return
        if place.waiter.pinned != self.workload.pinned:
            self.handle(events.Moved(place.waiter.pinned, place.waiter.front))
        if place.outcome is None:
            self.announce()
            return
        self.place = None
        if isinstance(place.outcome, Assumption):
            self.handle(events.Admitted(place.outcome.assignment, place.outcome))
        else:
            self.deny(place.outcome)

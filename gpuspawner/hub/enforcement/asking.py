"""Ask servers for how long nothing has been at work in them, when the answer can change something."""

import asyncio
import time

from jupyterhub.user import UserDict

from ...controller.accounting import Accountant
from ...controller.activity import Activity
from ...controller.admission import Admission
from ...controller.tasks import Supervisor
from ...controller.workloads import Workloads
from ...model.usage.idleness import idle_rule, is_enforced, is_spared, quiet_that_matters
from ...model.usage.quiet import Answer
from ...model.usage.records import Record
from ...pacing import paced
from ...scheduler.deadlines import IDLE
from ..pausing.server_api import ServerApi
from ..state import Spawner
from .presence import groups_of, server_of

_AT_ONCE = 16
_REPEAT_SECONDS = 30
_WARNED_SECONDS = 5  # so that a cell which has just begun calls off the stop in time


class Asker:
    def __init__(
        self,
        admission: Admission,
        accountant: Accountant,
        workloads: Workloads,
        activity: Activity,
        api: ServerApi,
        tasks: Supervisor,
    ) -> None:
        self._admission, self._accountant, self._activity = admission, accountant, activity
        self._workloads, self._api, self._tasks = workloads, api, tasks
        self._round: asyncio.Task[None] | None = None
        self._asked_at: dict[str, float] = {}
        self._worked_at: dict[str, float] = {}  # as each last said; it cannot have been quiet for longer

    def begin_round(self, users: UserDict) -> None:
        """Ask in the background, so that a server which does not answer holds up nothing else."""
        if is_enforced(self._admission.policy) and (self._round is None or self._round.done()):
            self._round = self._tasks.start("ask servers what is at work", self._ask_all(users))

    async def _ask_all(self, users: UserDict) -> None:
        running, due = self._accountant.running(), []
        places = self._admission.allocator.places.values()
        is_wanted = any(not place.waiter.request.preemptible for place in places)
        async for key, pod, record in paced(running):
            if self._is_due(record, is_wanted) and (spawner := server_of(key, pod, users)):
                rule = idle_rule(record, self._admission.policy)
                if not is_spared(rule, groups_of(spawner, rule), spawner.idle_marks, time.time()):
                    due.append((record, spawner))
        slots = asyncio.Semaphore(_AT_ONCE)
        await asyncio.gather(*(self._ask(record, spawner, slots) for record, spawner in due))
        leases = {record.id for _, _, record in running}
        for gone in self._asked_at.keys() - leases:
            del self._asked_at[gone]
            self._worked_at.pop(gone, None)
        if due:
            self._activity.save_answers(leases)

    def _is_due(self, record: Record, is_wanted: bool) -> bool:
        policy, activity, now = self._admission.policy, self._activity, time.time()
        measured = activity.track(record.id).idle_for if activity.is_measured(record.id) else None
        seconds = quiet_that_matters(idle_rule(record, policy), policy.pause.enabled, is_wanted, measured)
        deadline = self._workloads.deadline(record.id)
        repeat = _WARNED_SECONDS if deadline and deadline.reason == IDLE else _REPEAT_SECONDS
        return (
            seconds is not None
            and not record.end
            and now >= self._worked_at.get(record.id, record.start) + seconds
            and now >= self._asked_at.get(record.id, 0) + min(repeat, seconds / 4)
        )

    async def _ask(self, record: Record, spawner: Spawner, slots: asyncio.Semaphore) -> None:
        answer = None
        async with slots:
            self._asked_at[record.id] = asked_at = time.time()
            work = await self._api.work(spawner)  # which gives up after a few seconds
        if work:
            answer = Answer(work.quiet_seconds, asked_at, time.time())
            self._worked_at[record.id] = max(record.start, answer.answered_at - answer.quiet_seconds)
        self._activity.hear(record, answer, self._admission.policy)

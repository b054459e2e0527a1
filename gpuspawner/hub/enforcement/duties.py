"""What the keeper has to start and stop. It is worked out here, where the queue and the ledger are."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Container
from dataclasses import replace
from functools import cache

from jupyterhub.user import UserDict

from ...controller.accounting import Accountant
from ...controller.activity import Activity
from ...controller.admission import Admission
from ...controller.bookkeeper import Bookkeeper
from ...controller.earlier_warnings import EarlierWarnings
from ...controller.notices import Notices
from ...controller.tasks import Supervisor
from ...controller.workloads import Workloads
from ...kube.api import Api
from ...ledger.notes import Notes
from ...lifecycle.workload import Workload
from ...model.cluster.objects import Key, Pod
from ...model.scheduling import Json
from ...model.wording import your_server
from ...pacing import paced
from ...scheduler.admission.budgets import group_budget, personal_budget
from ...scheduler.deadlines import IDLE, TAKEN_BACK, Deadline, deadline_for
from ..accounts import has_server, holder_of, plain_person
from ..compat import until_the_hub_is_up
from ..jobs.driver import Job
from ..pausing.countdown import Countdown
from ..pausing.saver import Saver
from ..pausing.switches import Switches
from ..servers.resumption import Resumption
from ..state import Spawner
from .asking import Asker
from .early_pauses import EarlyPauses
from .orphans import Orphans
from .reclaiming import Reclaimer


class Duties:
    def __init__(
        self,
        admission: Admission,
        workloads: Workloads,
        accountant: Accountant,
        activity: Activity,
        resumption: Resumption,
        saver: Saver,
        switches: Switches,
        countdown: Countdown,
        notices: Notices,
        notes: Notes,
        bookkeeper: Bookkeeper,
        api: Api,
        tasks: Supervisor,
        log: logging.Logger,
    ) -> None:
        self._admission, self._workloads, self._accountant = admission, workloads, accountant
        self._activity, self._resumption, self._notices = activity, resumption, notices
        self._bookkeeper, self._saver, self._switches = bookkeeper, saver, switches
        self._countdown, self._log = countdown, log
        self.orphans = Orphans(admission, workloads, notes, api, log)
        self._stored: Container[str] = ()  # the leases whose preemption a restarted hub would know of
        self._earlier = EarlierWarnings(notes, activity)
        asker = Asker(admission, accountant, workloads, activity, saver.api, tasks)
        pauses = EarlyPauses(saver, notices, tasks, log)
        self._reclaimer = Reclaimer(
            admission, workloads, accountant, activity, self._earlier, asker, pauses, log
        )
        self._warning, self._preemptions_changed = asyncio.Lock(), asyncio.Event()
        admission.allocator.on_preemptions = self._preemptions_changed.set

    @property
    def _is_in_doubt(self) -> bool:
        """Whether the policy or the cluster is not known well enough to stop anything.

        The ledger is not among these, since time limits hold without it.
        """
        return bool(self._admission.source.not_ready or self._admission.view.not_ready)

    async def due(self, users: UserDict) -> Json:
        """One round of the keeper: give the warnings, and list the servers to resume and to stop."""
        admission = self._admission
        await admission.source.refresh()
        await admission.history.settled()
        if self._is_in_doubt:
            return {"resume": [], "stop": []}
        if not admission.not_ready:
            self._switches.restore(users)
        resume = [] if admission.not_ready else self._resumption.due(users, admission.policy.queue.max_wait)
        await self.orphans.stop_overdue(users.db)
        await self._warn(users)
        self._workloads.turn_back_late_starters()
        stop = [
            {"lease": lease, "user": spawner.user.name, "server": spawner.name}
            for lease, spawner in self.servers_to_stop(users).items()
        ]
        return {"resume": resume, "stop": stop}

    async def warn_of_preemptions(self) -> None:
        """Warn as soon as a lease is to be taken back, since its grace does not wait for the keeper."""
        users = (await until_the_hub_is_up()).users
        while True:
            await self._preemptions_changed.wait()
            self._preemptions_changed.clear()
            if not self._is_in_doubt:
                await self._warn(users)

    def _taken_back(self, key: Key, pod: Pod) -> Deadline | None:
        """The deadline of a pod that is being preempted, once a restarted hub would know of it too."""
        allocator = self._admission.allocator
        lease = allocator.lease_of(key, pod) if allocator.preemptions else None
        if lease is None or lease.id not in self._stored:
            return None
        if (deadline := allocator.preemptions.get(lease.id)) is None:
            return None
        if (job := self._workloads.jobs.get(lease.job or "")) is None:
            return deadline
        comes_back = isinstance(job, Job) and job.record.requeue
        return replace(
            deadline, advice="it then waits to run again" if comes_back else "submit it again later"
        )

    async def _warn(self, users: UserDict) -> None:
        self._stored = await self._bookkeeper.stored_preemptions()
        async with self._warning:
            await self._give_warnings(users)
        warned = self._servers(users, lambda workload: workload.deadline is not None)
        self._countdown.follow(warned.items(), lambda: self._is_in_doubt)

    async def _give_warnings(self, users: UserDict) -> None:
        admission, workloads = self._admission, self._workloads
        # The last hub may have been killed after it stopped these, and before the ledger knew why.
        for lease, cause in self._earlier.recall(time.time()).items():
            workloads.stored_causes.setdefault(lease, cause)
        waiters_are_back = not (admission.allocator.restoring or admission.allocator.restoring_jobs)
        await self._reclaimer.review(users)
        usage, policy, now = admission.history.usage, admission.policy, time.time()
        limits = (policy.limits.default, *policy.limits.groups.values(), *policy.limits.users.values())
        has_personal_budgets = any(limit.gpu_hours is not None for limit in limits)
        of_group = cache(lambda group: group_budget(group, policy, usage, now))
        async for key, pod, record in paced(self._accountant.running()):
            notebook = pod.notebook
            if (
                not notebook
                or notebook.terminating
                or usage.records[record.id].end
                or workloads.is_going(record.id)
            ):
                continue
            if not notebook.job:  # it was not stopped after all
                workloads.stored_causes.pop(record.id, None)
            owner, job, budgets = notebook.owner, notebook.job, [of_group(record.group)]
            if has_personal_budgets and (user := holder_of(users.db, owner)):
                person = plain_person(user, admission.hub)
                budgets.append(personal_budget(person, policy, usage, now))
            warned = workloads.deadline(record.id) or self._earlier.get(record.id)
            idle = self._reclaimer.deadline(record, now)
            # The kubelet enforces a job's time limit.
            timed = replace(record, profile="") if job else record
            deadline = deadline_for(
                timed, filter(None, budgets), warned, policy, now, idle, self._taken_back(key, pod)
            )
            user = deadline and holder_of(users.db, owner)
            what = f"Your job {job}" if job else your_server(owner.server)
            told = workloads.deadline(record.id)
            if told and told.reason in TAKEN_BACK and not (deadline or job):
                self._notices.send(
                    owner.user, f"{what} will not be stopped", "Its GPUs are no longer needed."
                )
            if not (deadline and user and (job or has_server(user, owner.server, key))):
                workloads.warn(record.id, None)  # nothing is due, or it is an orphan with a grace of its own
                continue
            workloads.warn(record.id, deadline)
            if warned is None or (deadline.at, deadline.reason) != (warned.at, warned.reason):
                self._activity.counts.warned += deadline.reason == IDLE
                self._log.info("To %r of %r: %s", owner.server, user.name, deadline.warning(now))
                self._notices.send(user.name, f"{what} will be stopped", deadline.warning(now, job))
        deadlines = {record.id: workloads.deadline(record.id) for _, _, record in self._accountant.running()}
        self._earlier.save(deadlines, waiters_are_back)

    def servers_to_stop(self, users: UserDict) -> dict[str, Spawner]:
        """The servers that are saved for a stop, past their deadline or on a lost node, by pod uid."""
        return self._saver.to_stop() | self._servers(users, self._is_due)

    def begin_stop(self, lease: str, users: UserDict) -> Spawner | None:
        """The server, if it is still to be stopped.

        Its cause is settled now. That may end before the hub gets to the pod, which would then go unsaved.
        """
        spawner, workload = self.servers_to_stop(users).get(lease), self._workloads.of(lease)
        if spawner and workload and self._is_due(workload):
            self._workloads.stop(lease, "stopped")
        return spawner

    @property
    def next_deadline(self) -> float:
        """When the next server that has been warned is to be stopped."""
        now = time.time()
        deadlines = (one.deadline.at for one in self._workloads if one.deadline and one.kind == "server")
        return min((at for at in deadlines if at > now), default=math.inf)

    def _servers(self, users: UserDict, wanted: Callable[[Workload], bool]) -> dict[str, Spawner]:
        return {
            workload.pod.uid: spawner
            for workload in (() if self._is_in_doubt else self._workloads)
            if workload.kind == "server"
            and workload.pod
            and workload.pod.notebook
            and wanted(workload)
            and (user := holder_of(users.db, workload.pod.notebook.owner))
            and (spawner := users[user].spawners.get(workload.pod.notebook.owner.server))
            and spawner.ready
            and (spawner.namespace, spawner.pod_name) == workload.pod_key
            and spawner.pod_id in (None, workload.pod.uid)
        }

    def _is_due(self, workload: Workload) -> bool:
        assert workload.pod and workload.pod.notebook and workload.pod_key
        if workload.is_ending:  # its stop has failed, and no deadline would reach it any more
            return True
        if workload.pod_is_gone or self._workloads.is_stranded(workload.pod_key):
            return workload.interrupted or not workload.pod_is_gone
        if not (deadline := self._workloads.deadline(workload.pod.uid)) or workload.pod.notebook.terminating:
            return False
        # An idle server goes only once a reading from after its deadline still shows it idle.
        read_at = (
            self._activity.track(workload.pod.uid).use.live_at if deadline.reason == IDLE else deadline.at
        )
        return deadline.at <= min(time.time(), read_at)

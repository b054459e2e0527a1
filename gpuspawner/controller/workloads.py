"""Every workload that has a pod, and the routing of what the watch shows to each."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NoReturn

from ..lifecycle import events
from ..lifecycle.workload import Kind, Phase, Workload
from ..model.cluster.interruptions import interruption, is_stranded
from ..model.cluster.members import Member, Members
from ..model.cluster.objects import Key, Pod
from ..model.jobs.endings import Ending
from ..model.reasons import Reason
from ..scheduler.deadlines import TAKEN_BACK, Deadline
from .admission import Admission
from .driver import Driver
from .tasks import Supervisor

_MAY_GET_A_POD = (Phase.STARTING, Phase.WITHDRAWING, Phase.SAVING, Phase.STOPPING, Phase.FINISHED)
_BETWEEN_ATTEMPTS = (Phase.PREPARING, Phase.BLOCKED, Phase.QUEUED, Phase.ADMITTED)


def _may_get_a_pod(job: Workload) -> bool:
    return job.phase in _MAY_GET_A_POD or job.lost_because is not None


class Observed(Driver):
    """A workload that is known only by its pod, such as a server from before a restart.

    It is warned and accounted for like any other, but has no step left to take.
    """

    async def _never(self) -> NoReturn:
        raise AssertionError("An observed workload is never started.")

    prepare = recheck = create = follow = withdraw = _never

    async def clean_up(self) -> None:
        """Whoever stops it removes its pod."""

    def save(self) -> None:
        """Its pod is all that is stored of it."""


class Workloads:
    """Finds a workload by its pod's name, or by the pod's uid, which is also the id of its lease."""

    def __init__(self, admission: Admission, tasks: Supervisor) -> None:
        self._admission, self._tasks = admission, tasks
        self._by_key: dict[Key, Driver] = {}
        self._by_uid: dict[str, Driver] = {}
        self._unseen: dict[str, Driver] = {}  # servers by the uid of a pod that the watch has yet to show
        self._stopped: set[Key] = set()  # by the hub, while their pods are still there
        self.jobs: dict[str, Driver] = {}
        self.stored_causes: dict[str, str] = {}  # by pod uid, of stops that began before a restart
        self.on_pod: Callable[[Key, Pod | None], None] = lambda key, pod: (
            None
        )  # told after the pod's workload
        admission.view.on_notebook, admission.allocator.stops_at = self._saw, self._stops_at

    def add(self, driver: Driver) -> None:
        driver.listeners.append(lambda before, after: self._reindex(driver, before, after))
        if driver.workload.kind == "job":
            self.jobs[driver.workload.id] = driver

    def replay(self) -> None:
        """Show every pod again, to jobs that have just been restored or to a listener that has just begun."""
        for key, pod in list(self._admission.inventory.notebooks.items()):
            self._saw(key, pod)

    def at(self, key: Key) -> Workload | None:
        return driver.workload if (driver := self._by_key.get(key)) else None

    def of(self, uid: str) -> Workload | None:
        return driver.workload if (driver := self._by_uid.get(uid)) else None

    def __iter__(self) -> Iterator[Workload]:
        return (driver.workload for driver in dict.fromkeys(self._by_uid.values()))

    def deadline(self, uid: str) -> Deadline | None:
        return workload.deadline if (workload := self.of(uid)) and workload.has_live_pod else None

    def is_going(self, uid: str) -> bool:
        """True from when its stop begins, which is before its pod shows it."""
        return bool((workload := self.of(uid)) and workload.stop)

    def _stops_at(self, uid: str) -> float | None:
        """A job's record is written, or a server's kernels are saved, before the pod shows the stop."""
        workload = self.of(uid)
        is_final = workload and (workload.is_taken_back or workload.is_ending)
        return workload.stop.at if workload and workload.stop and is_final else None

    def is_stranded(self, key: Key) -> bool:
        view = self._admission.view
        pod = view.inventory.notebooks.get(key)
        return bool(pod and pod.gpus and not view.not_ready and is_stranded(pod, view.inventory))

    def warn(self, uid: str, deadline: Deadline | None) -> None:
        if (driver := self._by_uid.get(uid)) and driver.workload.deadline != deadline:
            driver.handle(events.Warned(deadline))

    def turn_back_late_starters(self) -> None:
        """The hub cannot stop a server that is still starting, so one that is taken back waits again."""
        for uid, driver in list(self._by_uid.items()):
            is_starting = driver.workload.kind == "server" and driver.workload.phase is Phase.STARTING
            deadline = self.deadline(uid) if is_starting else None
            if deadline and deadline.reason in TAKEN_BACK and deadline.at <= time.time():
                driver.deny(Reason("gpu_taken"))

    def stop(self, uid: str, cause: str, ending: Ending | None = None) -> None:
        """`cause` goes in the ledger. The pod of a server that has run is for the caller to remove."""
        if (driver := self._by_uid.get(uid)) is None:
            return
        key, pod = driver.workload.pod_key, driver.workload.pod
        is_lost = key and pod and pod.notebook and (pod.notebook.disrupted or self.is_stranded(key))
        driver.handle(events.Stop(cause, ending, self._interruption(key, pod) if is_lost else None))

    def forget(self, key: Key) -> None:
        """The hub has stopped the server that had this pod."""
        if key in self._by_key:
            self._stopped.add(key)
            self._drop_if_over(key)

    def _drop_if_over(self, key: Key) -> None:
        """The hub may not notice that a server was interrupted, so such a one is kept until it is stopped."""
        if (workload := self.at(key)) and workload.pod_is_gone:
            is_interrupted = workload.interrupted and workload.has_run and workload.kind == "server"
            if key in self._stopped or not is_interrupted:
                self._drop(key)

    def _drop(self, key: Key) -> None:
        self._stopped.discard(key)
        self._by_uid.pop(self._by_key.pop(key).workload.pod_uid or "", None)

    def _saw(self, key: Key, pod: Pod | None) -> None:
        if pod and self._admission.allocator.lease_of(key, pod):
            self._admission.allocator.saw(pod)
        if self._saw_member(key, pod):
            return
        earlier = self.at(key)
        has_gone = earlier and (pod is None or pod.uid != earlier.pod_uid)
        if earlier and has_gone and not earlier.pod_is_gone:
            self._by_key[key].handle(events.PodSeen(key, None, self._interruption(key, earlier.pod)))
        if has_gone and pod:
            self.on_pod(key, None)
            self._drop(key)
        if pod and (driver := self._driver_for(key, pod)):
            self._show(driver, key, pod)
        self.on_pod(key, pod)
        self._drop_if_over(key)

    def _saw_member(self, key: Key, pod: Pod | None) -> bool:
        """False unless it is a pod of the present attempt of a job on several nodes."""
        driver = self._by_key.get(key)
        if not (driver and driver.members) and pod:
            driver = self._gang_for(key, pod)
        if driver is None or driver.members is None:
            return False
        last = pod or driver.members.by_key[key].pod
        self._add_member(driver, driver.members, Member(key, last, is_gone=pod is None))
        driver.show_members()
        driver.announce()
        self.on_pod(key, pod)
        if pod is None:
            del self._by_key[key], self._by_uid[last.uid]
        return True

    def _add_member(self, driver: Driver, members: Members, one: Member) -> None:
        self._by_key[one.key] = self._by_uid[one.pod.uid] = driver
        members.saw(replace(one, interruption=self._interruption(one.key, one.pod)) if one.is_out else one)

    def _gang_for(self, key: Key, pod: Pod) -> Driver | None:
        lease = pod.notebook and pod.notebook.lease
        if not lease or lease.nodes == 1 or key[0] != self._admission.hub.namespace:
            return None
        job, known = self.jobs.get(lease.job or ""), self.of(pod.uid)
        if job is None or job.members:
            return job if job and job.members and job.members.lease_id == lease.id else None
        workload, granted = job.workload, job.workload.assumption
        is_earlier = (known and known.id == lease.job) or (granted and granted.lease.id != lease.id)
        if is_earlier or not _may_get_a_pod(workload):
            return None
        # All at once, since after a restart any one of them alone would mislead.
        theirs = [
            Member(name, other)
            for name, other in self._admission.inventory.notebooks.items()
            if name[0] == key[0] and other.notebook and other.notebook.job == lease.job
        ]
        found = [one for one in theirs if one.notebook.lease and one.notebook.lease.id == lease.id]
        staying = [one for one in theirs if not one.notebook.terminating]
        if staying and not any(one in found for one in staying):
            return None  # what is left of an attempt that was withdrawn
        job.members = Members(lease.id, lease.nodes)
        for one in sorted(found, key=lambda one: (one.notebook.terminating, one.notebook.ended or 0)):
            self._add_member(job, job.members, one)
        return job

    def _let_members_go(self, driver: Driver, members: Members, before: Workload) -> None:
        """Those of a failed attempt may take a while to go, and the ledger has to know why they went."""
        driver.members = None
        for one in (one for one in members.by_rank if not one.is_gone):
            own = replace(before, pod_uid=one.pod.uid, pod_key=one.key, pod=one.pod, pod_is_gone=False)
            left = self._observed(replace(own, phase=Phase.FINISHED))
            self._by_key[one.key] = self._by_uid[one.pod.uid] = left

    def _driver_for(self, key: Key, pod: Pod) -> Driver | None:
        known, job_id = self._by_uid.get(pod.uid), pod.notebook and pod.notebook.job
        job = self.jobs.get(job_id) if job_id and key[0] == self._admission.hub.namespace else None
        # A job has one pod at a time. Its runner does not let a replacement run.
        is_free = job and job.workload.pod_uid is None and _may_get_a_pod(job.workload)
        is_member = pod.notebook and pod.notebook.lease and pod.notebook.lease.nodes > 1
        if is_free and not is_member and not (known and known.workload.id == job_id):
            return job
        if driver := self._unseen.pop(pod.uid, known):
            return driver
        if pod.requests and self._admission.allocator.lease_of(key, pod):
            kind: Kind = "job" if job_id else "server"
            return self._observed(Workload(pod.uid, kind, time.time(), Phase.RUNNING, has_run=True))
        return None

    def _observed(self, workload: Workload) -> Driver:
        name = f"The pod {workload.pod_uid or workload.id}"
        return Observed(replace(workload, observed=True), name, self._admission, self._tasks)

    def _show(self, driver: Driver, key: Key, pod: Pod) -> None:
        known = self._by_uid.get(pod.uid)
        self._by_key[key] = self._by_uid[pod.uid] = driver
        notebook = pod.notebook
        is_going = notebook and (
            notebook.terminating or not pod.requests or (notebook.job and notebook.disrupted)
        )
        # Now, while its node still shows why.
        driver.handle(events.PodSeen(key, pod, self._interruption(key, pod) if is_going else None))
        if known and known is not driver:
            self.warn(pod.uid, known.workload.deadline)

    def _interruption(self, key: Key | None, pod: Pod | None) -> str | None:
        if not (key and pod and pod.node):
            return None
        is_followed = (pod.notebook and pod.notebook.job) or self._admission.allocator.lease_of(key, pod)
        return interruption(pod, self._admission.inventory) if is_followed else None

    def _reindex(self, driver: Driver, before: Workload, after: Workload) -> None:
        if driver.members:
            if after.phase in _BETWEEN_ATTEMPTS:
                self._let_members_go(driver, driver.members, before)
            return
        if before.pod_uid and (after.pod_uid is None or after.phase is Phase.FINISHED):
            self._unseen.pop(before.pod_uid, None)
        if before.pod_key and not after.pod_uid and self._by_key.get(before.pod_key) is driver:
            # The pod of a failed attempt may take a while to go, and the ledger has to know why it went.
            left = self._observed(replace(before, phase=Phase.FINISHED))
            self._by_key[before.pod_key] = self._by_uid[before.pod_uid or ""] = left
        if after.request and after.pod_uid and not (before.pod_uid or after.pod):
            pod = self._admission.inventory.notebooks.get(after.request.pod)
            if pod and pod.uid == after.pod_uid:
                self._show(driver, after.request.pod, pod)
            else:
                self._unseen[after.pod_uid] = driver

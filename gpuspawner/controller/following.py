"""Notice what a pod's status does not say: that it will get no node, has lost its node, or takes too long."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from operator import is_not

from ..diagnostics import scale_up
from ..kube.api import Api
from ..lifecycle import events, retries
from ..lifecycle.workload import Workload
from ..messages.endings import not_started, removed
from ..messages.reasons import fact
from ..model.cluster import failures
from ..model.cluster.interruptions import interruption, is_stranded, node_loss
from ..model.cluster.inventory import Inventory
from ..model.cluster.objects import Notebook, Pod
from ..model.jobs.endings import Ending
from ..model.reasons import Reason
from ..model.scheduling import Json
from ..scheduler.admission.decision import decide
from ..scheduler.admission.fit import filter_nodes
from ..scheduler.request import Request
from .driver import Driver
from .new_nodes import NewNode

# cluster-autoscaler lets a GPU pod wait 30 s, and then looks every 10 s.
_AUTOSCALER_SECONDS = 60
LOST_PLACE = Reason("job_not_placed")


def departure(
    workload: Workload, node_name: str | None, inventory: Inventory, now: float
) -> events.Event | None:
    """How the pod of a signalled job went, if it has. `node_name` stands in for a pod that went unseen.

    Only its kubelet can tell that an attempt has stopped, so without one no other attempt may start.
    """
    pod, is_gone = workload.pod, workload.pod_is_gone or not workload.pod
    node_name = pod.node if pod else node_name
    if pod is None or pod.requests:
        if node_name in inventory.doubted_nodes:
            return None
        loss, due = node_loss(node_name, inventory), pod and pod.notebook and pod.notebook.ended
        # A silent node has until the end of the grace to come back.
        if loss == "deleted" or (loss and (is_gone or (due and due < now))):
            return events.Stop("node lost", removed("node lost"))
    return events.Vacated() if is_gone else None


class Follower:
    """Follows the pod of one attempt. `pod_events` gives Kubernetes's events for a pod's uid."""

    def __init__(
        self,
        driver: Driver,
        api: Api,
        pod_events: Callable[[str], Awaitable[list[Json]]],
        steered: bool = False,
    ) -> None:
        """A `steered` pod has no GPU, and was sent near GPUs so that its new home is bound there."""
        self._driver, self._admission, self._pod_events = driver, driver.admission, pod_events
        self._steered, self._began = steered, time.monotonic()
        pool = driver.workload.assignment.pool
        self.new_node = NewNode(pool, api, self._admission) if pool else None
        self.note: str | None = None  # what the pod is waiting for
        self.trouble: Reason | None = None  # the last that the kubelet met, and may yet get past

    @property
    def age(self) -> float:
        return time.monotonic() - self._began

    async def keep_looking(self, look: Callable[[], Awaitable[None]], every: float) -> None:
        """Look again whenever the workload changes, and otherwise `every` so many seconds."""
        while True:
            seen = self._driver.workload
            await look()
            await self._driver.until(partial(is_not, seen), every)

    async def look(self, patience: float = float("inf")) -> None:
        """Deny the attempt, or stop the job, if it has no hope or has taken `patience` seconds."""
        driver, pod = self._driver, self._driver.workload.pod
        if pod is None or pod.notebook is None:
            return
        if self.new_node and pod.node and not self.new_node.has_arrived:
            self.new_node.arrived()
            driver.announce()
        self._note_trouble(pod.notebook)
        is_job = driver.workload.kind == "job"
        if is_job and self._admission.view.not_ready:
            return
        if is_job and (ending := self._ending(pod, pod.notebook, patience)):
            inventory = self._admission.inventory
            cause = interruption(pod, inventory) if is_stranded(pod, inventory) else None
            if not (cause and await driver.has_news_coming()):
                driver.handle(events.Stop(f"job: {ending.cause}", ending, cause))
        elif pod.notebook.started is None and (reason := await self.unscheduled(self.age > patience)):
            driver.deny(reason)

    def _note_trouble(self, notebook: Notebook) -> None:
        failure = notebook.failure
        # Older kubelets leave the cause out while they back off.
        if failure and (self.trouble is None or failure.reason != "ImagePullBackOff"):
            self.trouble = failures.pod_failure(*failure)

    def _ending(self, pod: Pod, notebook: Notebook, patience: float) -> Ending | None:
        workload, now = self._driver.workload, time.time()
        if is_stranded(pod, self._admission.inventory):
            return removed("node lost")
        if notebook.started is None:
            return None
        deadline, setback = workload.deadline, retries.passing_failure(workload)
        if deadline and deadline.reason == "budget" and deadline.at <= now:
            return Ending(
                cause="budget", message=f"It was stopped because {deadline.cause}; submit it later."
            )
        self.note = "Getting its image and its home." if notebook.pending else None
        self.note = fact(setback, "job") if setback else self.note
        if notebook.pending and now - (workload.bound_at or now) > patience:
            return not_started(setback or Reason("pod_start_timeout", waited=patience))
        return None

    async def unscheduled(self, is_late: bool) -> Reason | None:
        """Why a pod that has no node will not get one, if that is known by now."""
        workload = self._driver.workload
        pod, request, is_job = workload.pod, workload.request, workload.kind == "job"
        if not (pod and pod.notebook and (message := pod.notebook.unschedulable)):
            return Reason("no_scheduler") if is_job and is_late else None
        if request is None:
            return LOST_PLACE  # the hub has restarted, and no longer knows which node it was meant for
        self.note = failures.event_text("FailedScheduling", message)
        if is_job and self._has_lost_its_home(request):
            return LOST_PLACE
        if self.new_node:
            reason = await self.new_node.check(await self._pod_events(pod.uid))
            self.note = self.new_node.stages[-1]
            self._driver.announce()
            return reason or (self.new_node.too_late() if is_late else None)
        if not (is_job or is_late) and await self._may_get_a_node(request, pod):
            return None
        if (reason := self._overtaken(request)) or not is_late:
            return reason
        # Where the hub cannot see what is free, the scheduler's no is all that "busy" looks like.
        is_blind = not (workload.assignment.node and self._admission.inventory.knows_all_pods)
        return LOST_PLACE if is_job and is_blind else failures.never_scheduled(message)

    def _has_lost_its_home(self, request: Request) -> bool:
        latest = self._admission.allocator.follow_home(request, servers_only=True)
        return latest.home_affinity not in (None, request.home_affinity)

    async def _may_get_a_node(self, request: Request, pod: Pod) -> bool:
        """For a pod with no assigned node: whether an autoscaler is starting one, or has yet to answer."""
        assignment = self._driver.workload.assignment
        if assignment.node or not assignment.count:
            return False
        coming = scale_up.is_node_coming(await self._pod_events(pod.uid))
        return request.may_scale_up and self.age < _AUTOSCALER_SECONDS if coming is None else coming

    def _overtaken(self, request: Request) -> Reason | None:
        """Another tenant can take the GPU between our decision and the scheduler's."""
        if self._steered:
            return Reason("no_room_near_gpus")
        if request.may_scale_up:
            self._driver.handle(events.Changed(request := replace(request, may_scale_up=False)))
        snapshot = self._admission.allocator.granted().replacing(request.pod, request.person)
        if request.nodes > 1:  # its pods can go nowhere but to the nodes that it was granted
            granted = filter_nodes(request, snapshot, self._driver.workload.assignment.nodes)
            answer = decide(request, snapshot, granted)
            return (
                Reason("gpu_taken")
                if isinstance(answer, Reason) and answer.label in ("busy", "none")
                else None
            )
        answer = decide(request, snapshot)
        is_taken = isinstance(answer, Reason) and answer.label in ("busy", "none", "home", "own")
        return answer if isinstance(answer, Reason) and is_taken else None

"""A job on several nodes. It takes the same steps as any other, for all of its pods at once."""

import asyncio
from collections.abc import Callable
from functools import partial

from gpuspawner_client.protocol import rank_log

from ...controller.following import LOST_PLACE, Follower
from ...kube import gangs
from ...kube.api import NETWORK_ERRORS, ApiError
from ...lifecycle import events, retries
from ...lifecycle.workload import Outcome, Phase
from ...messages.endings import not_started, on_rank, removed
from ...model.cluster import failures
from ...model.cluster.interruptions import is_silent, is_stranded
from ...model.cluster.members import Member
from ...model.cluster.objects import Pod
from ...model.jobs.endings import SUCCEEDED, Ending
from ...model.jobs.orders import Order
from ...model.jobs.records import OUTPUT_BYTES
from ...model.reasons import Reason, Refused
from ...model.scheduling import Json
from ...scheduler.request import Request
from .driver import CANCEL_SECONDS, POD_SECONDS, Job
from .output import Output

_WITHDRAW_SECONDS = 60


def _refusal(error: ApiError) -> Reason:
    if error.status == 403 and "cannot" in error.message:
        return Reason("gang_lacks_rights")
    return failures.rejection("job", error.message)


class Gang(Job):
    """Its Job stops every pod when one fails, so that holds while the hub is down too."""

    _last_output = b""  # the first pod's, in case it is deleted before the job has ended

    @property
    def _all(self) -> list[Member]:
        return self.members.by_rank if self.members else []

    @property
    def pod_names(self) -> list[str]:
        return [one.key[1] for one in self._all if not one.is_gone]

    @property
    def pods(self) -> list[Pod]:
        return [one.pod for one in self._all]

    @property
    def has_pod(self) -> bool:
        return bool(self.pod_names)

    @property
    def is_stopping(self) -> bool:
        return any(one.is_live for one in self._all)

    @property
    def silent_node(self) -> str | None:
        ended = {one.pod.node for one in self._all if not one.pod.requests}
        nodes = [*(one.pod.node for one in self._all), *self.record.node_names]
        silent = (node for node in nodes if is_silent(node, self.admission.inventory))
        return next((node for node in silent if node not in ended), None)

    async def find_request(self, order: Order | None) -> Request:
        if order:
            try:
                await gangs.try_connecting(self.objects.api, self.objects.namespace)
            except (ApiError, *NETWORK_ERRORS) as error:
                if isinstance(error, ApiError) and not self.objects.api.is_outage(error):
                    raise Refused(_refusal(error)) from None
                raise Refused(Reason("cluster_unreachable")) from None
        return await super().find_request(order)

    def save(self) -> None:
        if self.workload.bound_at is None or self.members:
            nodes = (one.pod.node for one in self._all if self.workload.bound_at)
            self.record.node_names = list(filter(None, nodes))
        super().save()

    async def follow(self) -> None:
        """Also after a restart, which may have come between the Job and its Service."""
        objects = self.objects
        try:
            if job := await self._insist(partial(objects.job, self.record.id)):
                connect = partial(gangs.connect, objects.api, objects.namespace, job)
                await self._insist(connect, until_it_works=False)
        except ApiError as error:
            self.log.warning("Cannot connect the pods of the job %s: %s", self.record.id, error.message)
            if self.workload.request:  # or they may have been connected long ago
                self._end(not_started(_refusal(error)))
                return
        await super().follow()

    async def _look(self, follower: Follower) -> None:
        admission, members = self.admission, self.members
        if members and not admission.view.not_ready:
            if members.culprit(admission.inventory) and self._pod_with_log():
                self._last_output = await self.output.end(OUTPUT_BYTES) or self._last_output
            self.show_members()  # a node's state bears on which pod stands for the whole
            # Where others' pods are hidden, this is how a taken GPU shows, and the rest must not stand idle.
            is_unplaced = any(one.notebook.unschedulable for one in self._all) and follower.age > POD_SECONDS
            if members.has_broken_up(admission.inventory) or (
                is_unplaced and not admission.inventory.knows_all_pods
            ):
                self.deny(LOST_PLACE)
                return
        if self.workload.phase in (Phase.STARTING, Phase.RUNNING):
            await super()._look(follower)

    async def look_for_pod(self, is_late: bool) -> None:
        """Ask its Job why the watch has not shown all of its pods."""
        found = await self._insist(partial(self.objects.job, self.record.id))
        status, nodes = (found or {}).get("status") or {}, self.record.nodes
        succeeded = status.get("succeeded", 0)
        is_over = not self.workload.request and (not found or status.get("failed") or succeeded >= nodes)
        if self.workload.pod or not (is_over or (is_late and status.get("active", 0) + succeeded < nodes)):
            return
        if succeeded >= nodes or retries.counts_as_lost(self.workload, bool(status.get("failed"))):
            self._end(SUCCEEDED if succeeded >= nodes else removed(None))
            return
        told = await self._insist(partial(self.objects.events, found["metadata"]["uid"])) if found else []
        # A quota may have room for the one pod that was tried, and not for all.
        refused = [event.get("message") or "" for event in told if event.get("reason") == "FailedCreate"]
        self.deny(failures.rejection("job", refused[-1]) if refused else LOST_PLACE)

    async def withdraw(self) -> bool:
        """No command starts while one of its pods has no node, so it is enough to be sure of that one."""
        await self._until_created()
        workload, members = self.workload, self.members
        is_sure = workload.bound_at is not None or (
            members and members.has_broken_up(self.admission.inventory)
        )
        if workload.pod_key and not is_sure:
            remove = partial(self.objects.remove_pod_if_unbound, workload.pod_key[1])
            if not await self._insist(remove):
                await self.until(lambda now: now.pod is not workload.pod, 1)
                return False
        await self._insist(partial(self.objects.remove_job, self.record.id))
        await self._stop_pods(lambda one: True)
        await self.until(lambda _: not self.has_pod, _WITHDRAW_SECONDS)
        self.has_job_object, self.follower, self._last_output = False, None, b""
        self.handle(events.NoPodComing())
        return True

    async def requeue(self) -> events.Event:
        self._last_output = b""
        if self.members:
            self.show_members()  # now the last to go, and no longer the first
        return await super().requeue()

    async def _stop_pods(self, is_wanted: Callable[[Member], bool]) -> None:
        view = self.admission.view

        async def stop(one: Member) -> None:
            # No kubelet is left to confirm that a stranded pod has ended.
            at_once = not view.not_ready and is_stranded(one.pod, view.inventory)
            await self._insist(partial(self.objects.remove_pod, one.key[1], 0 if at_once else CANCEL_SECONDS))

        await asyncio.gather(*(stop(one) for one in self._all if not one.is_gone and is_wanted(one)))

    async def clean_up(self) -> None:
        await super().clean_up()
        await self._stop_pods(lambda one: one.is_live)  # the others keep their logs for a while

    async def clear_away(self) -> None:
        await self._insist(partial(self.objects.remove_job, self.record.id))
        await self._stop_pods(lambda one: True)
        self.has_job_object = False

    async def _last_words(self, outcome: Outcome) -> Json:
        """With the end of the output of the pod that failed, which is seldom the first."""
        pod, changes = self.workload.pod, await super()._last_words(outcome)
        ending: Ending = changes["ending"]
        if self._last_output and not self._pod_with_log():
            changes["output"] = self._last_output.decode(errors="replace")
        rank = pod.notebook.rank if pod and pod.notebook and ending.exit_code else None
        if not (pod and rank):
            return changes
        text = (await self.output_of(rank).end(OUTPUT_BYTES)).decode(errors="replace")
        ending = on_rank(self._ending(outcome), text, rank, pod.node, rank_log(self.record.log, rank))
        return changes | {"ending": ending, "failed_rank": rank, "failed_output": text}

    def pod_of(self, rank: int) -> str | None:
        return next((one.key[1] for one in self._all if one.notebook.rank == rank and one.is_live), None)

    def output_of(self, rank: int) -> Output:
        if not rank:
            return self.output
        return Output(self.objects, lambda: self.record.of_rank(rank), partial(self._pod_with_log, rank))

    def _pod_with_log(self, rank: int = 0) -> str | None:
        one = next((one for one in self._all if one.notebook.rank == rank), None)
        if one is None or one.is_gone or not one.pod.node:
            return None
        return None if one.notebook.terminating and not one.is_live else one.key[1]

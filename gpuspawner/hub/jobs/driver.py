"""The steps of a batch job that do I/O. It runs as a Kubernetes Job."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import is_not

from tornado.web import HTTPError

from ...controller.admission import Admission
from ...controller.following import LOST_PLACE, Follower, departure
from ...controller.tasks import Supervisor
from ...kube.api import ApiError, path_of
from ...kube.job_manifests import job_manifest
from ...kube.jobs import JobObjects
from ...lifecycle import events, retries
from ...lifecycle.workload import Outcome, Phase, Workload
from ...messages.endings import not_started, read_with, removed
from ...model.annotations import Owner
from ...model.cluster import failures
from ...model.cluster.interruptions import is_silent, is_stranded
from ...model.cluster.objects import Pod, read_pod
from ...model.jobs.blocking import label
from ...model.jobs.endings import SUCCEEDED, Ending
from ...model.jobs.orders import Order
from ...model.jobs.records import OUTPUT_BYTES, JobRecord, TakeBack
from ...model.reasons import Reason, Refused
from ...model.scheduling import Json
from ...scheduler.request import Request
from ..delivery.supply import ClientSupply
from ..pods.builder import PodBuilder
from . import spawning
from .measuring import Meter
from .output import Output
from .storing import StoredJob

TICK_SECONDS = 2
POD_SECONDS = 30  # for the Job controller to make the pod
CANCEL_SECONDS = 30  # Kubernetes's usual grace, to which a cancel cuts that of a job that is saving


class Job(StoredJob):
    """A new job has an `order`, and one that is restored has `stored_as`."""

    def __init__(
        self,
        record: JobRecord,
        owner: Owner,
        admission: Admission,
        tasks: Supervisor,
        objects: JobObjects,
        client: ClientSupply,
        order: Order | None = None,
        stored_as: str | None = None,
    ) -> None:
        super().__init__(record, owner, admission, tasks, objects, stored_as, is_resumed=order is None)
        self._client, self._order = client, order
        self._builder: PodBuilder | None = None
        self.follower: Follower | None = None
        self.has_job_object = False
        self.output = Output(objects, lambda: self.record, self._pod_with_log)
        self.may_go_on: Callable[[Job], bool] = lambda job: True  # whether it is not blocked
        self.meter: Meter | None = None
        self.blocker: Reason | None = None
        self.has_turn = False  # it has been let through, and counts among its owner's jobs without GPUs
        self.tidying = asyncio.Lock()  # once it has ended, so that it is not retried and forgotten at once
        self.listeners.append(self._note_attaching)

    @property
    def state(self) -> str:
        if ending := self.record.ending:
            return ending.state
        if self.workload.phase is Phase.REQUEUING and (
            self.workload.lost_because or not self.record.taken_back
        ):
            return "waiting"
        if self.workload.has_run:
            return "running"
        return "starting" if self.has_job_object or self.workload.assumption else "waiting"

    @property
    def is_borrowed(self) -> bool:
        workload = self.workload
        notebook = workload.pod.notebook if workload.pod and workload.has_live_pod else None
        lease = notebook.lease if notebook else workload.assumption.lease if workload.assumption else None
        if lease is None or self.record.ending:
            return False
        return self.admission.allocator.terms_of(lease).borrowed is not None

    @property
    def has_pod(self) -> bool:
        return bool(self.workload.pod and not self.workload.pod_is_gone)

    @property
    def silent_node(self) -> str | None:
        """The node that may still be running its attempt, although nobody can see that."""
        pod, ending = self.workload.pod, self.record.ending
        has_exited = not pod.requests if pod else ending and ending.exit_code is not None
        node = pod.node if pod else self.record.node
        return node if not has_exited and is_silent(node, self.admission.inventory) else None

    @property
    def may_run_unseen(self) -> Reason | None:
        """Why a job that has ended must not have another attempt yet."""
        node = self.silent_node
        return Reason("job_node_silent", node=node, job=label(self.record)) if node else None

    @property
    def is_stopping(self) -> bool:
        """Whether its command may still be saving, for a job that has ended."""
        return self.workload.has_live_pod

    async def until_ended(self, seconds: float | None) -> None:
        await self.until(lambda workload: workload.phase is Phase.FINISHED, seconds)

    def _note_attaching(self, before: Workload, after: Workload) -> None:
        is_coming = after.phase in (Phase.ADMITTED, Phase.STARTING) and not (after.pod or after.assumption)
        self.admission.allocator.note_attaching(after.id, after.request if is_coming else None)

    @property
    def pod_names(self) -> list[str]:
        return [key[1]] if (key := self.workload.pod_key) else []

    @property
    def pods(self) -> list[Pod]:
        """Those of this attempt, as they were last seen."""
        return [self.workload.pod] if self.workload.pod else []

    def pod_of(self, rank: int) -> str | None:
        return next(iter(self.pod_names), None)

    def output_of(self, rank: int) -> Output:
        return self.output

    def cancel(self, message: str) -> None:
        self._end(Ending(cause="cancelled", message=message))

    def _end(self, ending: Ending) -> None:
        self.handle(events.Stop(f"job: {ending.cause}", ending))

    async def prepare(self) -> Request | None:
        order = None if self.stored_as else self._order
        if order or self.may_go_on(self):
            request = await self.find_request(order)
            if order:
                await self._store()
            if self.may_go_on(self):
                return request
        self._builder = None
        return None

    async def find_request(self, order: Order | None) -> Request:
        """Run the hooks. A new `order` is checked too, and its record completed. Raises Refused."""
        self._builder = await spawning.run_hooks(self.record, self.owner, self, self._client, bool(order))
        request = await self._builder.prepare()
        if order:
            spawning.check_order(order, request, self._builder)
        self.record.units = request.total
        return request

    async def recheck(self) -> None:
        assert self._builder
        await self._builder.keep_current()

    async def create(self) -> None:
        assert self._builder and self.stored_as
        if self.record.sweep and self.record.type_slug is None:
            await self._fix_type(self._builder)
        await self._builder.refresh()
        try:
            pod = await self._insist(partial(spawning.manifest, self._builder), until_it_works=False)
            await self._insist(partial(self.objects.try_pod, pod), until_it_works=False)
            add = partial(self._add_job, job_manifest(pod, self.stored_as, self.record.nodes))
            self.has_job_object = True
            await self.send_create(partial(self._insist, add, until_it_works=False))
        except ApiError as error:
            self.has_job_object = False
            self.handle(events.NoPodComing())
            raise Refused(failures.rejection("job", error.message)) from None
        self.handle(events.Created())

    async def _fix_type(self, builder: PodBuilder) -> None:
        """A sweep's first grant is stored before its pod is made, and the other runs follow it."""
        granted = self.workload.assignment
        slug = granted.type.slug if granted.type and (granted.node or granted.pool) else ""
        await self._write({"type_slug": slug})
        builder.spawner.job = self.record
        self.handle(events.Changed(replace(builder.request, type_slug=slug or None)))

    async def _add_job(self, manifest: Json) -> None:
        if not self.workload.is_ending:  # or it was cancelled during an outage, and has given its GPUs back
            await self.objects.add_job(manifest)

    async def follow(self) -> None:
        self.follower = Follower(
            self, self.objects.api, lambda uid: self._insist(partial(self.objects.events, uid))
        )
        await self.follower.keep_looking(partial(self._look, self.follower), TICK_SECONDS)

    async def _look(self, follower: Follower) -> None:
        if self.workload.pod:
            start_timeout = self._builder.spawner.start_timeout if self._builder else 0
            await follower.look(max(self.admission.policy.node_start_timeout, start_timeout))
        elif not self.admission.view.not_ready:
            await self.look_for_pod(follower.age > POD_SECONDS)

    async def look_for_pod(self, is_late: bool) -> None:
        """Ask its Job about a pod that the watch has not shown."""
        found = await self._insist(partial(self.objects.job, self.record.id))
        status = (found or {}).get("status") or {}
        # The watch may trail a Job that this run of the hub has just made.
        is_over = not self.workload.request and (not found or status.get("succeeded") or status.get("failed"))
        if self.workload.pod or status.get("active") or not (is_over or is_late):
            return
        if status.get("succeeded") or retries.counts_as_lost(self.workload, bool(status.get("failed"))):
            self._end(SUCCEEDED if status.get("succeeded") else removed(None))
        else:
            self.deny(LOST_PLACE)

    async def has_news_coming(self) -> bool:
        key, pod = self.workload.pod_key, self.workload.pod
        if not (key and pod and self.workload.has_live_pod):
            return False
        found = await self._insist(partial(self.objects.api.get, path_of("pods", *key)))
        now = read_pod(found) if found else None
        if now and now.uid == pod.uid and not now.requests:
            self.log.info("The pod %s has ended, which the watch has yet to show", key[1])
            return True
        return self.workload.pod != pod

    async def _until_created(self) -> None:
        if self.creating:
            await asyncio.wait([self.creating])

    async def withdraw(self) -> bool:
        await self._until_created()
        key, was_turned_away = self.workload.pod_key, self.workload.bound_at is not None
        if (
            key
            and not was_turned_away
            and not await self._insist(partial(self.objects.remove_pod_if_unbound, key[1]))
        ):
            await self.until(lambda workload: workload.pod_is_gone or (workload.pod and workload.pod.node), 1)
            return False
        await self._insist(partial(self.objects.remove_job, self.record.id))
        if key and was_turned_away:
            await self._insist(partial(self.objects.remove_pod, key[1]))
        await self.until(lambda workload: workload.pod_is_gone or not workload.pod, 60)
        self.has_job_object, self.follower = False, None
        self.handle(events.NoPodComing())
        return True

    async def signal(self) -> events.Event:
        """Safe to repeat: deleting a pod again with the same grace changes nothing."""
        await self._until_created()
        stop = self.workload.stop
        assert stop
        self.follower = None
        if not self.record.taken_back:
            self.log.info("%s is taken back, because %s", self.name, stop.cause)
            terms = {name: getattr(stop, name) for name in ("at", "reason", "cause", "grace")}
            back = TakeBack(pod_uid=self.workload.pod_uid or "", output=await self.output.so_far(), **terms)
            await self._write({"taken_back": back})
        grace = max(1, math.ceil(stop.grace))  # with 0, the pod would go while its command still ran
        async with self.output.followed(grace):
            signals = (partial(self.objects.signal_pod, name, grace) for name in self.pod_names)
            await asyncio.gather(*map(self._insist, signals))
            return await self._until_it_has_gone()

    async def _until_it_has_gone(self) -> events.Event:
        view = self.admission.view
        while True:
            workload, pod = self.workload, self.workload.pod
            event = departure(workload, self.record.node, view.inventory, time.time())
            if event and not (view.not_ready or await self.has_news_coming()):
                return event
            # It is known to have ended, but no kubelet is left to remove it.
            if workload.pod_key and pod and not pod.requests and is_stranded(pod, view.inventory):
                await self._insist(partial(self.objects.remove_pod, workload.pod_key[1], 0))
            await self.until(partial(is_not, workload), TICK_SECONDS)

    async def requeue(self) -> events.Event:
        if because := self.workload.lost_because:
            await self._give_up_attempt(because)
        if back := self.record.taken_back:
            await self._remove_job()
            await self._write(self.record.next_attempt(back.cause, self.output.kept, time.time()))
        return events.Requeued()

    async def _give_up_attempt(self, because: str) -> None:
        """Returns once nothing of an attempt that was lost, or ran out of time, can still be running."""
        await self._until_created()
        self.follower, stop, back = None, self.workload.stop, self.record.taken_back
        if not (back and back.is_retry):
            self.log.info("%s is retried, because %s", self.name, because)
            back = TakeBack(
                pod_uid=self.workload.pod_uid or "",
                at=time.time(),
                reason=stop.reason if stop else "job: time limit",
                cause=because,
                grace=0,
                output=await self.output.so_far(),
                is_retry=True,
            )
            await self._write({"taken_back": back})
        await self._insist(partial(self.objects.remove_job, self.record.id))
        view = self.admission.view
        while view.not_ready or self.has_pod or self.silent_node:
            workload = self.workload
            if (
                workload.pod_key
                and workload.pod
                and self.has_pod
                and not (view.not_ready or self.silent_node)
            ):
                grace = 0 if is_stranded(workload.pod, view.inventory) else None
                await self._insist(partial(self.objects.remove_pod, workload.pod_key[1], grace))
            await self.until(partial(is_not, workload), TICK_SECONDS)

    async def _remove_job(self) -> None:
        await self._insist(partial(self.objects.remove_job, self.record.id))
        while await self._insist(partial(self.objects.job, self.record.id)):  # a finalizer holds it
            await asyncio.sleep(TICK_SECONDS)
        self.has_job_object = False

    async def make_way(self, seconds: float) -> bool:
        """Remove what is left of a job that has ended. False if its pod is still there after `seconds`."""
        if self.has_job_object or self.has_pod:
            await self.clear_away()
            await self.until(lambda workload: not self.has_pod, seconds)
        if not self.has_pod:
            await self._remove_job()
        return not self.has_pod

    async def clean_up(self) -> None:
        if self.stored_as is None:  # it was refused at submission, and nothing of it is kept
            return
        assert self.workload.outcome
        await self._until_created()
        changes, pod = await self._last_words(self.workload.outcome), self.workload.pod
        ended = pod.notebook.ended if pod and pod.notebook and not pod.requests else None
        changes["ended"] = ended or time.time()
        if self.meter:
            changes["usage"] = await self.meter.usage(
                self.record.model_copy(update=changes), self.owner, self.pods
            )
        if changes["ending"].cause == "preempted":
            changes |= {"taken_back": None, "kept_output": self.output.kept}
        # First, so that a hub which dies now finds out that it must not go on with the job.
        await self._write(changes)
        if self.has_job_object and (pod is None or pod.requests):
            await self.clear_away()
        self._builder = None

    async def _last_words(self, outcome: Outcome) -> Json:
        """Its ending and the end of its output, as changes to its record."""
        ending, text = self._ending(outcome), (await self.output.end(OUTPUT_BYTES)).decode(errors="replace")
        return {"ending": read_with(ending, text), "output": text}

    def _ending(self, outcome: Outcome) -> Ending:
        error = outcome.error
        if outcome.ending:
            return outcome.ending
        if outcome.refusal:
            return not_started(outcome.refusal)
        if isinstance(error, HTTPError) and error.log_message:  # a hook's own refusal
            message = error.log_message % error.args if error.args else error.log_message
            return Ending(cause="not started", message=str(message))
        self.log.error("%s could not be started", self.name, exc_info=error)
        return not_started(Reason("hub_error"))

    async def clear_away(self) -> None:
        """Remove an ended job's Job and pod."""
        await self._insist(partial(self.objects.remove_job, self.record.id))
        workload, view = self.workload, self.admission.view
        if workload.pod_key and workload.pod and not workload.pod_is_gone:
            # No kubelet is left to confirm that a stranded pod has ended.
            at_once = not view.not_ready and is_stranded(workload.pod, view.inventory)
            has_long_grace = self.record.taken_back or self.record.signal_before
            grace = 0 if at_once else CANCEL_SECONDS if has_long_grace else None
            await self._insist(partial(self.objects.remove_pod, workload.pod_key[1], grace))
        self.has_job_object = False

    def _pod_with_log(self) -> str | None:
        key, pod = self.workload.pod_key, self.workload.pod
        if pod and not pod.requests and self.workload.is_taken_back and self.record.taken_back:
            return None  # its kubelet is removing the log
        return key[1] if key and pod and pod.node and not self.workload.pod_is_gone else None

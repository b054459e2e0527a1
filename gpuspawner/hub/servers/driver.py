"""The steps of a notebook server that do I/O. KubeSpawner builds its pod, and the hub stops it."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from aiohttp import ClientConnectorError

from ...controller.admission import Admission
from ...controller.driver import Driver
from ...controller.following import Follower
from ...controller.tasks import Supervisor
from ...kube.api import NETWORK_ERRORS, ApiError, path_of
from ...kube.retries import retry
from ...lifecycle import events
from ...lifecycle.workload import Phase, Workload
from ...model.annotations import TICKET, read_owner
from ...model.cluster import failures
from ...model.cluster.objects import Key, key_of
from ...model.reasons import Reason, Refused
from ...model.scheduling import Json
from ...scheduler.request import Request
from ..accounts import user_of
from ..delivery.supply import ClientSupply
from ..pods.builder import PodBuilder
from ..pods.manifests import before_hook, begin_attempt, final_manifest
from ..pods.spawner import PodSpawner
from .resumption import Resumption

_TICK_SECONDS = 0.5


class ServerDriver(Driver):
    def __init__(
        self,
        workload: Workload,
        spawner: PodSpawner,
        admission: Admission,
        tasks: Supervisor,
        resumption: Resumption,
        client: ClientSupply,
    ) -> None:
        super().__init__(workload, spawner.full_name, admission, tasks)
        self._spawner, self._api, self._resumption = spawner, spawner.cluster, resumption
        self.builder = PodBuilder(spawner, spawner.homes, client, self)
        self.follower: Follower | None = None  # of the latest attempt
        self.url = ""
        self.starting: asyncio.Future[str] | None = None  # KubeSpawner's own start
        self.awaited = asyncio.Event()  # set once KubeSpawner has nothing left to do but wait for the pod
        self.removals: list[asyncio.Task[None]] = []  # of its pods that never ran
        self.listeners.append(self._settle_once_counted)

    def _settle_once_counted(self, before: Workload, after: Workload) -> None:
        if self.place or after.assumption or after.phase is Phase.STARTING:
            self._settle()

    def _settle(self) -> None:
        """The queue need not wait for this one to come back from a restart."""
        if self._spawner.orm_spawner:
            self._resumption.settle(self._spawner.orm_spawner.id)

    def save(self) -> None:
        spawner, workload = self._spawner, self.workload
        if spawner.ticket:
            spawner.ticket = replace(spawner.ticket, granted=workload.was_admitted, pinned=workload.pinned)
        spawner.save_state()

    def drop_ticket(self) -> None:
        outcome, ticket = self.workload.outcome, self._spawner.ticket
        if ticket and ticket.id == self.workload.id and not (outcome and outcome.keeps_place):
            self._spawner.ticket = None
            self._spawner.save_state()

    async def prepare(self) -> Request:
        request = await self.builder.prepare()
        if request.count:
            await self.admission.arrivals.take()  # all who waited come back at once after a restart
        if not request.count or self.workload.resumed:
            return request
        await self._resumption.until_jobs_are_back()  # or it would count as having waited for a GPU
        self._settle()
        await self._resumption.until_back([row.id for row in self._spawner.user.orm_spawners.values()])
        return request

    async def recheck(self) -> None:
        with self._spawner.outside_the_hubs_limits():
            await self.builder.keep_current()

    async def create(self) -> None:
        spawner, self.follower = self._spawner, None
        await self.builder.refresh()
        begin_attempt(self.builder)
        if self.workload.assignment.pool:
            spawner.start_timeout = max(
                spawner.start_timeout, round(self.admission.policy.node_start_timeout)
            )
        self.awaited.clear()
        self.starting, began = self.branch(spawner.start_pod()), time.monotonic()
        ways = [self.starting, self.branch(self._url_once_ready())]
        try:
            async with asyncio.timeout(spawner.start_timeout):
                done, _ = await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
            self.url = next(way for way in ways if way in done).result()
        except Exception as error:
            raise await self._explained(error, began) from error.__cause__
        finally:
            for way in ways:
                way.cancel()
        if new_node := self.follower and self.follower.new_node:
            new_node.ready()
        self.starting = None  # whose traceback, once it is cancelled, keeps several copies of the pod
        self.handle(events.Started())

    async def _explained(self, error: Exception, began: float) -> Exception:
        """A bare time-out gives no reason, and counts as a failure of the hub."""
        if isinstance(error, TimeoutError):
            if (follower := self.follower) and (
                reason := await follower.unscheduled(True) or follower.trouble
            ):
                return Refused(reason)
            if self._api.unreachable_at < began:
                seconds = self._spawner.start_timeout
                return TimeoutError(f"Your server did not start within {seconds} seconds; try again.")
        if self._api.is_outage(error):
            self.log.warning("Cannot start %s: %r", self.name, error)
            return Refused(Reason("cluster_unreachable"))
        return error

    async def _url_once_ready(self) -> str:
        """KubeSpawner polls ever more slowly, but its reflector gets the same event as our watch."""
        await self.until(
            lambda workload: workload.pod and workload.pod.notebook and workload.pod.notebook.ready
        )
        await self.awaited.wait()
        spawner, delay = self._spawner, 0.001
        while True:
            pod = spawner.pod_reflector.pods.get("/".join(self.builder.request.pod))
            if pod and pod["metadata"]["uid"] == self.workload.pod_uid and spawner.is_pod_running(pod):
                spawner.pod_id = self.workload.pod_uid
                return spawner.url_of(pod)
            await asyncio.sleep(delay := min(0.1, delay * 2))

    async def create_pod(self, pod: Any, timeout: float) -> bool:
        """False asks KubeSpawner to call again."""
        await before_hook(self.builder, pod)  # in case a subclass made the manifest without calling ours
        manifest = await final_manifest(self.builder, pod)
        self.save()
        namespace, name = self.builder.request.pod
        self.follower = Follower(self, self._api, self._events_of, bool(self.builder.steered))
        self.log.info("Creating pod %s", name)
        try:
            _, uid = await self.send_create(partial(self._post, namespace, manifest, max(timeout, 30)))
        except NETWORK_ERRORS as error:
            if isinstance(error, ClientConnectorError):  # it was never sent
                self.handle(events.NoPodComing())
            return False
        except ApiError as error:
            if error.status < 500:
                self.handle(events.NoPodComing())
            if error.reason == "AlreadyExists":
                await self._remove_earlier_pod()
            elif error.status < 500 and error.status not in (409, 429):
                self.log.warning("The cluster rejected pod %s: %s", name, error.message)
                raise Refused(failures.rejection("server", error.message)) from None
            return False
        self.handle(events.Created(uid))
        return True

    async def _post(self, namespace: str, manifest: Json, timeout: float) -> tuple[Key, str]:
        """Only the new pod's key and uid, since the answer is kept for as long as the server runs."""
        pod = await self._api.call("POST", path_of("pods", namespace), body=manifest, timeout=timeout)
        return key_of(pod), pod["metadata"]["uid"]

    async def _events_of(self, uid: str) -> list[Json]:
        return [event for event in self._spawner.events if event["involvedObject"].get("uid") in (None, uid)]

    async def _remove_earlier_pod(self) -> None:
        """KubeSpawner would end whichever pod has the name, even one that is someone else's."""
        key, me = self.builder.request.pod, self.builder.request.person.owner
        if (earlier := await self._api.get(path_of("pods", *key))) is None:
            return
        if owner := read_owner(earlier["metadata"]):
            is_abandoned = not (owner.account and user_of(self._spawner.user.db, owner.account))
            is_mine = me.is_account(owner) or (owner.user == me.user and is_abandoned)
            if not (is_mine and self.admission.hub.made(owner) and owner.server == me.server):
                raise Refused(Reason("pod_name_taken", name=key[1]))
        await self._delete(key, earlier["metadata"]["uid"], grace_seconds=0)

    async def _delete(self, key: Key, uid: str, grace_seconds: int) -> None:
        options = {"preconditions": {"uid": uid}, "gracePeriodSeconds": grace_seconds}
        try:
            await self._api.call("DELETE", path_of("pods", *key), body=options)
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    async def follow(self) -> None:
        assert self.follower
        await self.follower.keep_looking(self.follower.look, _TICK_SECONDS)

    async def withdraw(self) -> bool:
        """Removes even a pod whose creation is still under way."""
        creating, self.creating = self.creating, None
        if creating:
            self.removals.append(self.tasks.start(f"remove the pod of {self.name}", self._remove(creating)))
        # So that the user's very next request does not find the pod counted.
        if (uid := self.workload.pod_uid) and self.workload.assignment.count:
            await self.until(lambda workload: workload.pod_is_gone or workload.pod_uid != uid, _TICK_SECONDS)
        return True

    async def _remove(self, creating: "asyncio.Future[tuple[Key, str]]") -> None:
        with suppress(ApiError, *NETWORK_ERRORS):  # a pod that remains is reported as an orphan
            if made := await self._made_by(creating):
                key, uid = made
                delete = partial(self._delete, key, uid, self._spawner.delete_grace_period)
                await retry(self._api, delete, f"remove the pod {key[1]}", self.log)

    async def _made_by(self, creating: "asyncio.Future[tuple[Key, str]]") -> tuple[Key, str] | None:
        """The pod's key and uid. A request that failed may have made it, or an earlier one may have."""
        with suppress(ApiError, *NETWORK_ERRORS):
            return await creating
        if self.workload.outcome is None:  # the next attempt removes it, and its own pod would look the same
            return None
        key = self.builder.request.pod
        look = partial(self._api.get, path_of("pods", *key))
        pod = await retry(self._api, look, f"look for the pod {key[1]}", self.log)
        if pod and pod["metadata"].get("annotations", {}).get(TICKET) == self.workload.id:
            return key, pod["metadata"]["uid"]
        return None

    async def clean_up(self) -> None:
        if self.workload.outcome and self.workload.outcome.refusal:
            self.drop_ticket()  # at once, or a hub that is killed just now would resume what it has refused
            self.builder.undo_attempt()
        if not self.workload.has_run:
            await self.withdraw()

"""GPUSpawner: where a server's workload joins the hub's own steps for starting and stopping it."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from jupyterhub.utils import maybe_future
from traitlets import default

from ..lifecycle import events
from ..lifecycle.transitions import NEVER_RAN
from ..lifecycle.workload import Phase, Workload
from ..model.pausing import PauseMarks
from ..model.reasons import Reason, Refused
from ..model.scheduling import Json
from ..model.wording import your_server
from ..scheduler.admission.profiles import may_be_typed, options_from_fields
from ..scheduler.deadlines import Deadline
from .accounts import is_keeper
from .enforcement.presence import marks_at_start
from .homes.claims import Homes
from .jobs.spawning import SettingsAreReady
from .pausing import logins
from .pausing.saver import PAUSED, end_pause, note_problem
from .pods import site_code
from .pods.spawner import PodSpawner
from .servers.driver import ServerDriver
from .servers.refusals import SpawnRefused, refusing
from .servers.resumption import poll_interrupted
from .servers.start_timeout import StartTimeout
from .state import Ticket
from .views import progress
from .views.form import with_pause_note
from .wiring import services_for

_UNKNOWN_CAUSE = "an administrator or the hub stopped it"
_STOPPED = "stopped"  # in the ledger
_YES = (True, "true", "1", "on")  # in JSON, a link or a form


@dataclass(frozen=True)
class OutsideStop:
    """A stop that its owner did not ask for, such as an admin's or the idle culler's. It saves first."""

    cause: str | None  # if that is known


class GPUSpawner(PodSpawner):
    """KubeSpawner with GPU profiles, limits, and homes that only their owner can mount."""

    driver: ServerDriver | None = None  # from a request until the hub has stopped the server
    last_stop_shown: str | None = None
    outside_stop: OutsideStop | None = None

    @default("options_form")
    def _default_gpu_form(self) -> Any:
        return _render_form

    @default("apply_user_options")
    def _default_apply_user_options(self) -> Any:
        return lambda spawner, options: None  # admission reads them; this only stops the hub's warning

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.services = services = services_for(self)
        self.cluster = services.api
        self.homes = Homes(self, services.admission, services.storage)
        self._has_driver = asyncio.Event()
        self._start_timeout = StartTimeout(self, self.start)
        self.start = self._start_timeout.start

    def read_form(self, fields: dict[str, list[str]]) -> Json:
        return options_from_fields(fields)

    async def get_options_form(self) -> str:
        return with_pause_note(await super().get_options_form(), self)

    def run_options_from_form(self, form_data: dict[str, list[str]]) -> Any:
        options = super().run_options_from_form(form_data)
        fresh = {"fresh": form_data["fresh"][0]} if self.pause_marks.paused and "fresh" in form_data else {}
        # The site's parser does not know our form's fields, and would drop the GPU that was picked.
        drops_ours = site_code.has_own_parser(self) and not site_code.has_own_form(self)
        if not (drops_ours or fresh):
            return options

        async def with_our_fields() -> Json:
            return (
                (options_from_fields(form_data) if drops_ours else {}) | await maybe_future(options) | fresh
            )

        return with_our_fields()

    async def options_from_query(self, query_data: dict[str, list[str]]) -> Json:
        """Anyone can send a user a link, so it cannot choose what runs with their home and token."""
        options = await maybe_future(super().options_from_query(query_data))
        await self.services.admission.source.refresh()
        if isinstance(options, dict) and may_be_typed(options, self.services.admission.policy.profiles):
            raise SpawnRefused(Reason("image_by_link", value=options["image"]))
        return options

    async def run_pre_spawn_hook(self) -> None:
        if self.job:
            await maybe_future(super().run_pre_spawn_hook())
            return
        if self.driver:  # cancelled a moment ago, and not yet stopped
            await self._let_go()
        with refusing(self, self.services.metrics):
            if self.ticket is None and self.handler and is_keeper(self.handler.current_user):
                raise Refused(Reason("request_withdrawn"))  # since the keeper was told to resume it
            driver = self._begin()
            try:
                await maybe_future(super().run_pre_spawn_hook())
            except Refused as refused:  # the hook may call `load_user_options`
                driver.deny(refused.reason)
                raise

    def _begin(self) -> ServerDriver:
        """A ticket from before a restart keeps its place, if the same profile is asked for."""
        services, old = self.services, self.ticket
        self._read_fresh(is_new=old is None)
        if self.last_stop:
            logins.end_restricted(self)
        asked = self.user_options.get("profile") if isinstance(self.user_options, dict) else None
        ticket = Ticket(uuid.uuid4().hex, asked if isinstance(asked, str) else None, time.time())
        resumed = bool(old and old.profile == ticket.profile)
        if old and resumed and ticket.arrived - old.arrived < services.admission.policy.queue.max_wait:
            ticket = replace(old, id=ticket.id)
        workload = Workload(
            ticket.id, "server", ticket.arrived, pinned=ticket.pinned, was_admitted=ticket.granted
        )
        workload = replace(workload, resumed=resumed, has_waited=resumed)
        self.driver = driver = ServerDriver(
            workload, self, services.admission, services.tasks, services.resumption, services.client
        )
        services.workloads.add(driver)
        if self.orm_spawner:
            services.switches.hand_over(self.orm_spawner.id, driver)
        self.builder, self.ticket, self.last_stop_shown = driver.builder, ticket, self.last_stop
        self.save_state()
        self._has_driver.set()
        if self.spawning:
            services.tasks.start(f"stop {self.full_name}", self._stop_if_cancelled(driver, self.spawning))
        return driver

    def _read_fresh(self, is_new: bool) -> None:
        """It is taken out of the options, since the hub uses those again for a start that names none."""
        marks, options = self.pause_marks, self.user_options
        is_given = isinstance(options, dict) and "fresh" in options
        if is_given or is_new:
            marks.fresh = is_given and options["fresh"] in _YES
        if is_given:
            self.user_options = {name: value for name, value in options.items() if name != "fresh"}
            self.orm_spawner.user_options = self.user_options
        marks.switch = marks.problem = None

    async def _stop_if_cancelled(self, driver: ServerDriver, spawn: "asyncio.Future[None]") -> None:
        """The hub gives a cancelled spawn one second to end. If it takes longer, the hub never stops it."""
        await asyncio.wait([spawn])
        if spawn.cancelled():
            driver.drop_ticket()  # at once, or a hub that is killed just now would resume it
            await asyncio.sleep(2)
            if self.driver is driver and not self.pending:
                await self.user.stop(self.name)

    async def start_server(self) -> str:
        if self.job:
            raise SettingsAreReady
        driver = self.driver or self._begin()
        driver.submit()
        try:
            with self._start_timeout.paused():  # each attempt is timed instead
                await driver.until(lambda workload: workload.has_run or workload.phase is Phase.FINISHED)
        except asyncio.CancelledError:
            # A pod is left for `stop` to remove. A hub that shuts down cancels too, and finds it again.
            if driver.creating is None:
                driver.handle(events.Stop(NEVER_RAN))
            raise
        workload = driver.workload
        if outcome := workload.outcome:
            reason = outcome.refusal or Reason("hub_error")
            if self.pause_marks.paused and reason.code != "left_queue":
                note_problem(self, reason)  # for an open tab, which cannot see the hub's page
            with refusing(self, self.services.metrics):
                raise outcome.error or Refused(outcome.refusal or Reason("request_withdrawn"))
        self.ticket = self.last_stop = None
        if self.spawning and self.pause_marks != PauseMarks():
            self.spawning.add_done_callback(self._forget_pause)
        self.idle_marks = marks_at_start(self, workload.has_waited)
        if workload.has_waited and workload.assignment.count:
            self.services.tasks.start(f"tell {self.full_name} of its start", self._say_it_is_ready())
        return driver.url

    def _forget_pause(self, spawn: "asyncio.Future[None]") -> None:
        if not spawn.cancelled() and spawn.exception() is None and self.server:
            end_pause(self)

    async def _say_it_is_ready(self) -> None:
        if self.spawning:
            await asyncio.wait([self.spawning])
        if self.ready:
            where = f" at {self.public_url}" if self.public_url else ""
            title = f"{your_server(self.name)} is ready"
            self.services.notices.send(
                self.user.name, title, f"{self.user.name}: your GPU server is running{where}."
            )

    async def create_pod(self, pod: Any, timeout: float) -> bool:
        assert self.driver
        return await self.driver.create_pod(pod, timeout)

    def is_pod_running(self, pod: Json | None) -> bool:
        if self.driver and (uid := self.driver.workload.pod_uid):
            self.driver.awaited.set()
            if pod and pod["metadata"]["uid"] != uid:  # the reflector still shows an earlier pod of that name
                return False
        return super().is_pod_running(pod)

    async def poll(self) -> int | None:
        if self.driver is None and self.ticket:
            return await poll_interrupted(self, self.ticket)
        if self.driver is None and self.pending == "stop" and not self.orm_spawner.started:
            return 0  # cancelled before it began, so a pod of its name is someone else's
        if self.driver and not self.driver.workload.has_run:
            return None if self.pending in ("spawn", "stop") else 0
        status = await super().poll()
        if status is not None and self.server:  # the hub will not call `stop`
            self._note_last_stop()
            self._let_tabs_learn_why()
        return status

    async def stop(self, now: bool = False) -> None:
        if (driver := self.driver) and not driver.workload.has_run:
            # Not KubeSpawner's way, since whatever has the pod's name may be someone else's.
            # When its own start fails, KubeSpawner calls this and then raises. That error ends the workload.
            if asyncio.current_task() is not driver.starting:
                await driver.stop()
                # However long an outage lasts. Once the hub forgets the server, a kill would leave an orphan.
                if driver.removals:
                    await asyncio.wait(driver.removals)
            return
        key, workloads = (self.namespace, self.pod_name), self.services.workloads
        # No kubelet is left to confirm that a stranded pod has ended.
        now, saved = now or workloads.is_stranded(key), self.services.saver.saved(self)
        if self.outside_stop and self.outside_stop.cause:
            self.last_stop = Deadline(time.time(), _STOPPED, self.outside_stop.cause).afterwards
        if workload := workloads.at(key):
            workloads.stop(workload.pod_uid or "", saved.stop.reason if saved and saved.stop else _STOPPED)
            self._note_last_stop()
        if not now:
            await self._save_first(saved.stop if saved else None)
        self._let_tabs_learn_why()
        await super().stop(now)

    async def _save_first(self, asked: Deadline | None) -> None:
        """Unless its owner simply stops it. `asked` is the pause or the switch for which it was saved."""
        workload, stop = self.services.workloads.at((self.namespace, self.pod_name)), asked
        is_due = bool(workload and workload.deadline and workload.stop == workload.deadline)
        if stop is None and workload and is_due:
            stop = workload.stop
        elif stop is None and self.outside_stop:
            stop = Deadline(time.time(), _STOPPED, self.outside_stop.cause or _UNKNOWN_CAUSE)
        if order := self.pause_marks.switch:
            order.keeps_place |= is_due or (asked is not None and asked.reason != PAUSED)
        await self.services.saver.before_stop(self, stop)

    def _note_last_stop(self) -> None:
        workload = self.services.workloads.at((self.namespace, self.pod_name))
        if workload and workload.has_run and workload.stop and workload.stop.cause:
            self.last_stop = workload.stop.afterwards

    def _let_tabs_learn_why(self) -> None:
        if self.last_stop and self.orm_spawner:
            logins.restrict(self)

    async def _let_go(self) -> None:
        driver, self.driver, self.builder = self.driver, None, None
        self._has_driver.clear()
        if driver:
            driver.drop_ticket()
            # Only the watch ends the grant of one that has run, and a broken watch can miss its pod.
            if not (driver.workload.has_run and driver.workload.pod):
                await driver.stop()
        elif self.ticket:  # this is the clean-up after a restart, which leaves the ticket alone
            self.discount_failure()  # the keeper may try again and again, say with an expired login

    async def run_post_stop_hook(self) -> None:
        if self.driver is None or self.driver.workload.has_run:
            self._note_last_stop()
        await self._let_go()
        self.services.workloads.forget((self.namespace, self.pod_name))
        if self.orm_spawner:
            self.services.switches.after_stop(self)
        self.services.saver.forget(self)
        self.outside_stop = None
        await maybe_future(super().run_post_stop_hook())

    async def progress(self) -> AsyncIterator[Json]:
        await self._has_driver.wait()
        if self.last_stop_shown:
            yield {"message": self.last_stop_shown}
        if self.driver:
            told = progress.events(self, self.driver, self.services.queue, super().progress)
            async with aclosing(told):
                async for event in told:
                    yield event

    async def delete_forever(self) -> None:
        await self.services.jobs.abandon(self.user, self.name)
        await self.homes.delete()


async def _render_form(spawner: GPUSpawner) -> str:
    return await spawner.services.form.render(spawner)

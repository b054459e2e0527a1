"""GPUSpawner: where our steps join KubeSpawner's."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from jupyterhub.utils import maybe_future
from kubespawner import KubeSpawner
from traitlets import Dict, Unicode, default

from ..rules.failures import event_text
from ..rules.profiles import options_from_fields
from ..rules.scheduling import Json
from ..rules.stamps import hub_of_labels
from .drafts import settings_after
from .form import render_form
from .homes import Homes
from .launch import Launch, grant_text
from .menu import asks_for_gpus
from .pods import PodStart
from .refusals import refusing
from .runtime import Runtime


class GPUSpawner(KubeSpawner):
    """KubeSpawner with GPU profiles, limits, and homes that only their owner can mount."""

    policy_file = Unicode(
        config=True,
        help="""A YAML file with the profiles, limits and mounts. It is read again whenever it changes.

        A version with mistakes is logged and ignored. Try it first with `gpuspawner check`.""",
    )
    policy = Dict(config=True, help="The policy as a dictionary, instead of `policy_file`.")
    hub_name = Unicode(
        config=True,
        help="""Names this hub in the stamps on its pods and homes. Hubs in one namespace need their own.

        By default the Helm release's name, or else `jupyterhub`. After a change, adopt the homes again.""",
    )
    home_mount_path = Unicode(
        "/home/jovyan",
        config=True,
        help="Where the home is mounted, on a hub with no storage settings of its own.",
    )

    @default("hub_name")
    def _default_hub_name(self) -> str:
        return hub_of_labels(self.common_labels)

    @default("options_form")
    def _default_gpu_form(self) -> Any:
        return render_form

    @default("apply_user_options")
    def _default_apply_user_options(self) -> Any:
        return lambda spawner, options: None  # admission reads them; this only stops the hub's warning

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.runtime = Runtime.of(self)
        self.homes = Homes(self, self.runtime)
        self._launch: Launch | None = None
        self._pod_start: PodStart | None = None
        self._spawn_began = False
        self._decided = asyncio.Event()

    def _options_from_form(self, formdata: dict[str, list[str]]) -> Json:
        return options_from_fields(formdata)

    def load_state(self, state: Json) -> None:
        super().load_state(state)
        self.homes.remembered = state.get("pvc_name") if self.remember_pvc_name else None
        self.homes.verified_uid = state.get("gpuspawner_home_uid")

    def get_state(self) -> Json:
        state = super().get_state()
        if self.homes.is_personal:
            state.pop("pvc_name", None)
            state |= {"pvc_name": self.homes.remembered} if self.homes.remembered else {}
        return dict(state) | (
            {"gpuspawner_home_uid": self.homes.verified_uid} if self.homes.verified_uid else {}
        )

    async def run_pre_spawn_hook(self) -> None:
        """Admission comes last, since the admin's hook may change the options and any setting."""
        self._spawn_began = True
        had_gpus = asks_for_gpus(settings_after(self, []))
        if self.homes.is_personal:
            self.pvc_name = self.homes.template_name
        name_before = self.pvc_name
        await maybe_future(super().run_pre_spawn_hook())
        self.homes.named_by_hook = self.pvc_name not in (name_before, self.homes.template_name)
        await self._admit(hook_added_gpus=not had_gpus and asks_for_gpus(settings_after(self, [])))

    async def _admit(self, hook_added_gpus: bool = False) -> PodStart:
        with refusing(self):
            self._launch = await Launch.admit(self, self.runtime, hook_added_gpus)
        self._pod_start = PodStart(self, self.runtime, self._launch)
        self._decided.set()
        return self._pod_start

    async def _start(self) -> str:
        pod_start = self._pod_start or await self._admit()
        watching = asyncio.ensure_future(pod_start.watch(self.start_timeout))
        starting = asyncio.ensure_future(super()._start())
        try:
            await asyncio.wait([starting, watching], return_when=asyncio.FIRST_COMPLETED)
            with refusing(self):
                url = starting.result() if starting.done() else watching.result()
        finally:
            starting.cancel()
            watching.cancel()
        pod_start.running = True
        return str(url)

    async def load_user_options(self) -> None:
        launch = self._launch
        if launch is None or launch.is_inherited:
            await super().load_user_options()
        else:
            launch.apply_profile()
        if launch and launch.home:
            self.pvc_name = launch.home.name
            self._pvc_exists = True  # stops KubeSpawner from looking for it under other names

    async def _make_create_pvc_request(self, pvc: Any, request_timeout: float) -> bool:
        # KubeSpawner takes any existing claim of that name for the user's own.
        if self._launch and self._launch.home:
            return True
        return bool(await super()._make_create_pvc_request(pvc, request_timeout))

    async def get_pod_manifest(self) -> Any:
        pod = await super().get_pod_manifest()
        if self._launch:
            await self._launch.prepare_home()
            self._launch.size(pod.spec.containers[0])
        return pod

    async def _make_create_pod_request(self, pod: Any, request_timeout: float) -> bool:
        """The only step that comes after `modify_pod_hook`."""
        assert self._pod_start
        return await self._pod_start.create(pod, request_timeout)

    async def poll(self) -> int | None:
        # After a refusal the hub stops whatever answers to the pod's name, which is then not ours to stop.
        if self._spawn_began and not (self._pod_start and self._pod_start.uid):
            return None if self._spawn_pending and not self._stop_pending else 0
        status: int | None = await super().poll()
        return status

    async def run_post_stop_hook(self) -> None:
        launch, pod_start = self._launch, self._pod_start
        self._launch = self._pod_start = None
        self._decided.clear()
        if launch and pod_start:
            launch.release()
            await pod_start.finish()
        await maybe_future(super().run_post_stop_hook())

    async def progress(self) -> AsyncIterator[Json]:
        await self._decided.wait()
        launch, pod_start = self._launch, self._pod_start
        if launch is None or pod_start is None:
            return
        for message in filter(None, [launch.home and launch.home.note, grant_text(launch.grant)]):
            yield {"progress": 10, "message": message}
        await pod_start.created.wait()
        last = None
        async with aclosing(super().progress()) as events:
            async for event in events:
                if raw := event.get("raw_event"):
                    mine = raw["involvedObject"].get("uid") in (None, pod_start.uid)
                    event["message"] = (
                        event_text(raw.get("reason", ""), raw.get("message", "")) if mine else None
                    )
                if event["message"] and event["message"] != last:
                    last = event["message"]
                    yield event

    async def delete_forever(self) -> None:
        if self.delete_pvc:
            await self.homes.delete()

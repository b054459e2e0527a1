"""Where gpuspawner's steps join those by which KubeSpawner builds a pod."""

from typing import Any

from ...model.homes.mounts import HOME
from ...model.scheduling import Json
from ..homes.claims import Homes
from ..state import Spawner, with_values
from . import site_code
from .builder import PodBuilder
from .drafts import gpus_in_settings, settings_after
from .manifests import apply_overrides, before_hook, variables


class PodSpawner(Spawner):
    """Builds the pod that its `builder` has chosen, for a server or a job."""

    homes: Homes
    builder: PodBuilder | None = None

    def load_state(self, state: Json) -> None:
        super().load_state(state)
        self.homes.load_state(state)

    def get_state(self) -> Json:
        state = super().get_state()
        return with_values(state, self.homes.get_state(state))

    def clear_state(self) -> None:
        super().clear_state()
        self.foreseen_gpus = self._gpus_in_settings()  # the hub calls this before any hook of a spawn
        if self.homes.template_is_personal:
            # Each spawn starts from the template, so that a name chosen by a hook or an override shows.
            self.pvc_name = self.homes.template_name

    async def apply_group_overrides(self) -> None:
        before = self._gpus_in_settings()
        await super().apply_group_overrides()
        if (after := self._gpus_in_settings()) != before:
            self.foreseen_gpus = after

    def _gpus_in_settings(self) -> dict[str, int]:
        return gpus_in_settings(settings_after(self, []))

    async def load_user_options(self) -> None:
        if (builder := self.builder) is None:
            await super().load_user_options()
            return
        if not builder.is_building or site_code.overrides(self, "load_user_options"):
            await builder.choose()  # the site's code calls this itself, and may have changed the options
        if not builder.is_inherited:
            if not builder.is_building:
                apply_overrides(builder)
            return
        options = self.user_options
        self.user_options = builder.catalogue.options_for_kubespawner(builder.selection, options)
        try:
            await super().load_user_options()
        finally:
            self.user_options = options

    @property
    def home_claim(self) -> str | None:
        """The name of the user's own claim, if the running pod has one."""
        pod = self.current_pod
        has_own = pod and any(entry["name"] == HOME for entry in pod["spec"]["containers"][0].get("env", ()))
        return self.pvc_name if has_own else None

    def makes_claim_itself(self, name: str) -> bool:
        return bool(self.builder and self.builder.home and self.builder.home.name == name)

    def get_env(self) -> Json:
        env = dict(super().get_env())
        if self.builder and self.builder.is_building:
            env |= {
                key: value for key, value in variables(self.builder).items() if key not in self.environment
            }
        return env

    async def get_pod_manifest(self) -> Any:
        pod = await super().get_pod_manifest()
        if self.builder:
            await before_hook(self.builder, pod)
        return pod

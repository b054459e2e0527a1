"""The public names of KubeSpawner that gpuspawner uses, for mypy, since KubeSpawner has no annotations."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from traitlets.config import LoggingConfigurable

from ..model.scheduling import Json

class KubeSpawnerTypes(LoggingConfigurable):
    """Never instantiated. A test checks that a real spawner has each of these names."""

    # The hub's objects
    user: Any
    orm_spawner: Any
    server: Any
    handler: Any
    hub: Any
    api: Any
    pod_reflector: Any

    api_token: str
    name: str
    namespace: str
    pod_name: str
    pod_name_template: str
    pvc_name: str
    pvc_name_template: str
    slug_scheme: str
    image: str
    oauth_client_id: str
    public_url: str
    profile_form_template: str
    storage_access_modes: Any
    storage_capacity: str | None
    pending: str | None
    active: bool
    ready: bool
    delete_pvc: bool
    enable_user_namespaces: bool
    handle_legacy_names: bool
    internal_ssl: bool
    remember_pvc_name: bool
    storage_pvc_ensure: bool
    consecutive_failure_limit: int
    delete_grace_period: int
    k8s_api_request_retry_timeout: int
    k8s_api_request_timeout: int
    port: int
    start_timeout: int
    common_labels: dict[str, str]
    environment: Json
    user_options: Json
    additional_profile_form_template_paths: list[str]

    # Settings that may be a value or a function
    group_overrides: Any
    modify_pod_hook: Any
    options_form: Any
    options_from_form: Any
    profile_list: Any
    volumes: Any

    start: Callable[[], Awaitable[Any]]

    def get_state(self) -> Json: ...
    def load_state(self, state: Json) -> None: ...
    def clear_state(self) -> None: ...
    def get_env(self) -> Json: ...
    def get_pvc_manifest(self) -> Any: ...
    def is_pod_running(self, pod: Json | None) -> bool: ...
    def progress(self) -> AsyncIterator[Json]: ...
    async def get_options_form(self) -> str: ...
    def run_options_from_form(self, form_data: dict[str, list[str]]) -> Any: ...
    def options_from_query(self, query_data: dict[str, list[str]]) -> Any: ...
    def run_pre_spawn_hook(self) -> Any: ...
    def run_post_stop_hook(self) -> Any: ...
    async def run_auth_state_hook(self, auth_state: Json | None) -> None: ...
    async def apply_group_overrides(self) -> None: ...
    async def load_user_options(self) -> None: ...
    async def get_pod_manifest(self) -> Any: ...
    async def poll(self) -> int | None: ...
    async def stop(self, now: bool = False) -> None: ...

"""Every use of a private name, or of the inner state, of JupyterHub and KubeSpawner.

A test checks each against the installed versions, and that no other module has any.
"""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self

from jupyterhub import orm
from jupyterhub.apihandlers.base import APIHandler
from jupyterhub.app import JupyterHub
from jupyterhub.user import User
from kubespawner import KubeSpawner
from traitlets import validate

from ..kube.api import Api
from ..kube.retries import retry
from ..model.scheduling import Json
from .relisting import list_for, renewed

if TYPE_CHECKING:
    from .upstream_types import KubeSpawnerTypes as _Base
else:
    _Base = KubeSpawner


class KubeSpawnerAdapter(_Base):
    """KubeSpawner, with a public method for each private one that gpuspawner calls or replaces."""

    cluster: Api  # set by a subclass
    _stop_future: "asyncio.Future[None] | None" = None  # the hub's handlers set it, with no default

    # Steps of KubeSpawner's that a subclass replaces.

    def read_form(self, fields: dict[str, list[str]]) -> Json:
        raise NotImplementedError

    async def start_server(self) -> str:
        """Comes after the site's hooks and its own `start`. Returns the server's URL."""
        raise NotImplementedError

    async def create_pod(self, pod: Any, timeout: float) -> bool:
        """The only step that comes after `modify_pod_hook`. False asks KubeSpawner to call again."""
        raise NotImplementedError

    def makes_claim_itself(self, name: str) -> bool:
        raise NotImplementedError

    def _options_from_form(self, formdata: dict[str, list[str]]) -> Json:
        return self.read_form(formdata)

    async def _start(self) -> str:
        return await self.start_server()

    async def _make_create_pod_request(self, pod: Any, request_timeout: float) -> bool:
        return await self.create_pod(pod, request_timeout)

    async def _make_create_pvc_request(self, pvc: Any, request_timeout: float) -> bool:
        # KubeSpawner takes any existing claim of that name for the user's own.
        if self.makes_claim_itself(pvc.metadata.name):
            return True
        return bool(await self._upstream._make_create_pvc_request(pvc, request_timeout))

    # The hub takes any error from `poll` or `stop` to mean that the server has gone, and forgets it.
    # So these two wait out an API server that is away.

    async def _make_delete_pod_request(self, *args: Any) -> bool:
        request = partial(self._upstream._make_delete_pod_request, *args)
        while not await retry(self.cluster, request, f"stop {self.full_name}", self.log):
            pass  # it timed out, and KubeSpawner would try for only half a minute
        return True

    async def _start_reflector(self, kind: str, reflector_class: type, *args: Any, **kwargs: Any) -> Any:
        started = self._upstream._start_reflector(
            kind, _patient(reflector_class, self.cluster), *args, **kwargs
        )
        return await asyncio.shield(started)  # all spawners share the first list, which a cancel would end

    @property
    def events(self) -> list[Json]:
        """As KubeSpawner's, which sorts the events of every pod each second for each starting server."""
        reflector, name = self._this.event_reflector, self.pod_name
        every = reflector.resources.values() if reflector else ()
        own = [event for event in every if event["involvedObject"]["name"] == name]
        own.sort(key=lambda event: event["lastTimestamp"] or event["eventTime"])
        uids, last = [event["metadata"]["uid"] for event in own], self._this._last_event
        return own[uids.index(last) + 1 :] if last in uids else own

    # What gpuspawner calls.

    @property
    def _upstream(self) -> Any:
        return super()

    @property
    def _this(self) -> Any:
        """With the private names, and whatever a site's subclass has made of them."""
        return self

    @classmethod
    def without_user(cls, app: JupyterHub) -> Self:
        return cls(_mock=True, config=app.config, log=app.log)

    @classmethod
    def beside(cls, user: User, server: str) -> Self:
        """A spawner of the hub's class for one of the user's servers, which the hub itself never sees."""
        spawner: Self = user._new_spawner(server)
        return spawner

    @property
    def full_name(self) -> str:
        """For the log."""
        return f"{self.user.name}:{self.name}" if self.name else str(self.user.name)

    @property
    def spawning(self) -> "asyncio.Future[None] | None":
        """The hub's own task for the spawn that is under way."""
        future: asyncio.Future[None] | None = self._this._spawn_future
        return future

    @property
    def stopping(self) -> "asyncio.Future[None] | None":
        """The hub's task for a stop that is under way."""
        return self._stop_future

    async def start_pod(self) -> str:
        """All of KubeSpawner's own start."""
        return str(await self._upstream._start())

    async def create_claim(self, claim: Any) -> bool:
        return await self._make_create_pvc_request(claim, self.k8s_api_request_timeout)

    def use_claim(self, name: str) -> None:
        """Also stops KubeSpawner from looking for the claim under other names."""
        self.pvc_name, self._pvc_exists = name, True

    async def watch_pods(self) -> None:
        await self._this._start_watching_pods()

    def as_json(self, model: Any) -> Json:
        return dict(self.api.api_client.sanitize_for_serialization(model))

    def url_of(self, pod: Json) -> str:
        return str(self._this._get_pod_url(pod))

    async def apply_options(self) -> None:
        await self._this._run_apply_user_options(self.user_options)

    def override(self, settings: Mapping[str, Any]) -> None:
        self._this._apply_overrides(settings)

    def with_defaults(self, profile_list: list[Json]) -> list[Json]:
        return list(self._this._get_initialized_profile_list(profile_list))

    def render_profiles(self, profile_list: list[Json]) -> str:
        return str(self._this._render_options_form(profile_list))

    def expand(self, template: str, **options: str) -> str:
        return str(self._this._expand_user_properties(template, **options))

    def expand_all(self, value: Any) -> Any:
        return self._this._expand_all(value)

    def expand_as(self, template: str, user: str, server: str) -> str:
        """What KubeSpawner would make of the template if the user and the server had these names."""
        namesake = SimpleNamespace(
            user=SimpleNamespace(name=user, id=self.user.id),
            name=server,
            slug_scheme=self.slug_scheme,
            _namespace_default=self._this._namespace_default,
        )
        return str(KubeSpawner._expand_user_properties(namesake, template))

    @property
    def hubs_namespace(self) -> str:
        return str(self._this._namespace_default())

    def discount_failure(self) -> None:
        """The hub exits after a few failed spawns in a row, and is about to count this one."""
        if self.handler:
            self.consecutive_failure_limit = 0
            settings = self.handler.settings
            settings["failure_count"] = max(0, settings.get("failure_count", 0)) - 1

    @contextmanager
    def outside_the_hubs_limits(self) -> Iterator[None]:
        """The hub counts a waiter as a spawn under way, so each brings a slot of its own."""
        settings = self.handler.settings if self.handler else {}
        limits = [name for name in ("concurrent_spawn_limit", "active_server_limit") if settings.get(name)]
        for name in limits:
            settings[name] += 1
        try:
            yield
        finally:
            for name in limits:
                settings[name] -= 1


class PolledHandler(APIHandler):
    """A poll, marked `live`, does not note its token's last use, which would be a commit for each."""

    def _record_activity(self, obj: Any, timestamp: Any = None) -> bool:
        only_reads = self.request.method == "GET" and "Upgrade" not in self.request.headers
        if isinstance(obj, orm.APIToken) and only_reads and self.get_query_argument("live", None):
            return False
        return bool(super()._record_activity(obj, timestamp))


class _Trimmed(dict[str, Json]):
    """Objects without their `managedFields`, which are over half of a pod for the garbage collector."""

    def __init__(self, objects: Mapping[str, Json]) -> None:
        for key, one in objects.items():
            self[key] = one

    def __setitem__(self, key: str, one: Json) -> None:
        one["metadata"].pop("managedFields", None)
        super().__setitem__(key, one)


@cache
def _patient(reflector_class: type, api: Api) -> type:
    """KubeSpawner's own stays empty if its first list fails, and ends for good after a minute's outage."""

    class Reflector(reflector_class):
        resources: dict[str, Json]

        @validate("resources")
        def _trim(self, proposal: Any) -> _Trimmed:
            return _Trimmed(proposal.value)

        async def _list_and_update(self, resource_version: str | None = None) -> Any:
            await api.first_look()
            # A version may be the very thing that the API server cannot serve, so it gets one try.
            versions = iter([resource_version])
            page = await retry(
                api, lambda: list_for(self, next(versions, None)), f"list {self.kind}", self.log
            )
            self.resources = renewed(self.resources, page)
            if not self.first_load_future.done():
                self.first_load_future.set_result(None)
            return page.metadata["resourceVersion"]

    return Reflector


async def until_the_hub_is_up() -> JupyterHub:
    while getattr(app := JupyterHub.instance(), "tornado_application", None) is None:
        await asyncio.sleep(0.05)
    return app


def skip_routes_of_stopping_servers(proxy: Any) -> None:
    """Keep the hub from exiting when a stop meets its start-up.

    JupyterHub lists the servers that lack a route, and adds the routes one turn of the loop later. If one of
    them has begun to stop in between, `Proxy.add_user` raises, and at start-up that ends the hub.
    """
    add_user = proxy.add_user

    async def add_unless_stopping(user: User, server_name: str = "", *args: Any, **kwargs: Any) -> None:
        spawner = user.spawners.get(server_name)
        if spawner and spawner.server and spawner.pending != "stop":
            await add_user(user, server_name, *args, **kwargs)

    proxy.add_user = add_unless_stopping

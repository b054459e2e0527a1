"""One spawn, from its options to its final manifest."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

from kubernetes_asyncio.client import V1ResourceRequirements

from ..allocator import Reservation
from ..cluster.api import NETWORK_ERRORS, ApiError
from ..rules import placement, topology
from ..rules.objects import Claim
from ..rules.ownership import Home, check_mountable
from ..rules.profiles import CPU, InheritedProfile, asked_gpus, check_access, title, with_gpus_of
from ..rules.request import Grant, Request
from ..rules.scheduling import Json, claim_names
from ..rules.stamps import LEASE
from ..rules.wording import Refusal
from .drafts import as_json
from .menu import AS_CONFIGURED, Menu, Pick
from .runtime import Runtime

# Both matter only in the first moments after the hub starts.
_BRIEF_WAIT = 3
_GPU_WAIT = 60


class Launch:
    """Made by `admit`, so one that exists has a grant."""

    def __init__(self, menu: Menu, pick: Pick, home: Home | None) -> None:
        self._menu, self._spawner, self._runtime = menu, menu.spawner, menu.runtime
        self.pick, self.home = pick, home
        self.reservation: Reservation | None = None
        self._reserve(menu.request(pick, home))

    @classmethod
    async def admit(cls, spawner: Any, runtime: Runtime, hook_added_gpus: bool) -> "Launch":
        await runtime.view.settled(_BRIEF_WAIT)
        try:
            menu, pick = await cls._pick(spawner, runtime, hook_added_gpus)
            wait = pick.count > 0
        except Refusal:
            if await runtime.view.settled(0):
                raise
            wait = True
        if wait and not await runtime.view.settled(0):
            await runtime.view.settled(_GPU_WAIT)
            menu, pick = await cls._pick(spawner, runtime, hook_added_gpus)
        if pick.count and runtime.doubt:
            raise Refusal("unknown", runtime.doubt)
        home = None
        if pick.has_home:
            try:
                if not await runtime.view.settled(_GPU_WAIT, "persistentvolumeclaims"):
                    raise TimeoutError
                home = await spawner.homes.find()
            except (ApiError, *NETWORK_ERRORS) as error:
                spawner.log.warning("Cannot read the home of %s: %r", spawner._log_name, error)
                sentence = "The hub cannot reach the cluster to check your home; try again shortly."
                raise Refusal("unknown", sentence) from None
        return cls(menu, pick, home)

    @staticmethod
    async def _pick(spawner: Any, runtime: Runtime, hook_added_gpus: bool) -> tuple[Menu, Pick]:
        menu = await Menu.of(spawner, runtime, spawning=True)
        options = spawner.user_options
        profile = menu.choose(options)
        check_access(profile, menu.person)
        return menu, menu.pick(AS_CONFIGURED if profile is CPU and hook_added_gpus else profile, options)

    def _reserve(self, request: Request) -> None:
        runtime = self._runtime
        grant, reservation = runtime.allocator.admit(request, runtime.policy, runtime.doubt)
        self.release()
        self.request, self.grant, self.reservation = request, grant, reservation

    def release(self) -> None:
        self._runtime.allocator.release(self.reservation)

    @property
    def is_inherited(self) -> bool:
        return isinstance(self.pick.profile, InheritedProfile)

    def apply_profile(self) -> None:
        for overrides in self.pick.overrides:
            self._spawner._apply_overrides(deepcopy(overrides))
        if self.grant.image:
            self._spawner.image = self.grant.image.name

    async def prepare_home(self) -> None:
        if self.home:
            if self.home.note:
                self._spawner.log.warning("To %s: %s", self._spawner._log_name, self.home.note)
            self.home = replace(self.home, claim=await self._spawner.homes.prepare(self.home))

    def size(self, container: Any) -> None:
        """Before `modify_pod_hook`, so that the hook sees the GPUs."""
        if not self.is_inherited:
            resources = placement.sized(as_json(self._spawner, container.resources or {}), self.grant)
            container.resources = V1ResourceRequirements(**resources)

    async def final_manifest(self, pod: Any) -> Json:
        """After every hook: check the pod against its grant, admit it as it now is, and place it."""
        manifest = as_json(self._spawner, pod)
        spec, runtime = manifest["spec"], self._runtime
        self._menu.add_volumes(spec, self.pick, self.home)
        claims = await self._checked_claims(spec)
        snapshot, home = runtime.view.snapshot, self.home.name if self.home else None
        key = (self._spawner.namespace, manifest["metadata"]["name"])
        reach = tuple(topology.reach_of(claims, home, key, snapshot))
        self._reserve(replace(self._as_in(deepcopy(spec)), pod=key, reach=reach))

        for sentence in placement.exposures(spec):
            runtime.warn_once(sentence)
        placement.place(spec, self.request, self.grant, snapshot, runtime.policy)
        if not self.grant.count:
            self._place_cpu_pod(spec)
        notes = manifest["metadata"].setdefault("annotations", {})
        notes.pop(LEASE, None)
        notes.update(self.request.person.owner.annotations())
        if self.reservation:
            notes[LEASE] = self.reservation.lease.annotation()
        return manifest

    async def _checked_claims(self, spec: Json) -> list[Claim]:
        home = self.home.claim if self.home else None
        names = set(claim_names(spec))
        claims = await self._spawner.homes.claims.read(names - {home and home.name})
        for claim in claims.values():
            check_mountable(claim, self.request.person.owner)
        for mount in self._runtime.policy.mounts:
            if mount.claim in names and mount.claim not in claims:
                sentence = (
                    f"The shared folder {mount.claim} does not exist; ask your administrator to create it."
                )
                raise Refusal("home", sentence)
        return [*claims.values(), *([home] if home and home.name in names else [])]

    def _as_in(self, spec: Json) -> Request:
        """The request that the final manifest amounts to."""
        request, grant = replace(self.request, spec=spec, sized=True), self.grant
        if self.is_inherited:
            # Its hooks have always been free to add GPUs, which the limits now judge.
            profile, count = with_gpus_of(request.profile, spec)
            return replace(request, profile=profile, count=count)
        resource, count = asked_gpus(spec)
        if count and (grant.type is None or resource != grant.type.resource or count > grant.count):
            raise Refusal(
                "pod",
                f"The hub's settings changed this server to ask for {count} {resource}, which "
                f"{title(request.profile)} did not grant; ask your administrator to check modify_pod_hook.",
            )
        return replace(request, count=count, only=grant.type, images=(grant.image,) if grant.image else ())

    def _place_cpu_pod(self, spec: Json) -> None:
        now = self._runtime.situation(self.request.person, self.request.pod)
        topology.let_cpu_pod_reach(spec, self.request.reach, now)
        claim = self.home and self.home.claim
        if not claim or not topology.binds_to_first_pod(claim, now.snapshot):
            return
        if not topology.keep_near_gpus(spec, claim, self._menu.gpu_requests(), now):
            self._spawner.log.warning(
                "No node near a GPU has room for %s, so their new home %s may be bound where no GPU is",
                self._spawner._log_name,
                claim.name,
            )


def grant_text(grant: Grant) -> str | None:
    return f"Reserved {grant.count} x {grant.type.name}." if grant.type else None

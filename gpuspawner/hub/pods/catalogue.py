"""What one user can choose for one server, and the request that each selection amounts to."""

from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jupyterhub
from jupyterhub.utils import maybe_future

from ...controller.admission import Admission
from ...model.annotations import job_name
from ...model.devices.gpu_types import asks_for_gpus, vendor
from ...model.homes.mounts import add_mounts
from ...model.homes.ownership import Home
from ...model.policy.schema import Image, Profile
from ...model.reasons import Refused
from ...model.scheduling import Json, claim_names, pod_requests
from ...pacing import Pace
from ...scheduler.admission import allowed_groups, asked_size, profiles
from ...scheduler.admission.images import is_stock_image, public_images_before
from ...scheduler.admission.node_classes import classify_in_steps
from ...scheduler.admission.pools import pool_types
from ...scheduler.admission.profiles import InheritedProfile
from ...scheduler.attachments import sole_home
from ...scheduler.pods.placement import with_size
from ...scheduler.pods.topology import volume_affinities
from ...scheduler.quota import Person
from ...scheduler.request import Request, SoleHome
from ...scheduler.snapshot import Snapshot
from ..accounts import person_of
from ..homes.claims import Homes
from ..state import Spawner
from . import site_code
from .drafts import PLACING, Overrides, as_list, chosen_overrides, draft, settings_after
from .paying import Paying

AS_CONFIGURED = InheritedProfile(slug="default", display_name="Default server")
_MOST_VARIANTS = 64
_LEDGER_WAIT = 3
_FEW_CHANGES = 200


@dataclass(frozen=True)
class Selection:
    """A profile with its options applied, before the home is known."""

    profile: Profile
    count: int
    images: tuple[Image, ...]
    overrides: list[Overrides]
    spec: Json
    has_home: bool
    default_home: bool
    least: int  # the GPUs that its user asked for, which the hub's own code must not take away
    account: Any  # the option as it was given
    is_image_typed: bool = False


class Catalogue:
    """The profiles that one user can choose from for one server."""

    def __init__(
        self,
        spawner: Spawner,
        homes: Homes,
        admission: Admission,
        person: Person,
        entries: list[Json],
        by_group: list[Overrides],
        teams: Collection[str] = (),
    ) -> None:
        self.spawner, self.homes, self.admission, self.person = spawner, homes, admission, person
        self._is_restricted = allowed_groups.is_used(entries)
        self._groups = {*person.groups, *teams}
        self.entries = [
            allowed_groups.with_allowed_choices(entry, self._groups)
            for entry in spawner.with_defaults(entries)
        ]
        self._by_group, self.paying = by_group, Paying(spawner, person, admission)

    @classmethod
    async def of(cls, spawner: Spawner, homes: Homes, admission: Admission, *, spawning: bool) -> "Catalogue":
        await admission.source.refresh()
        await admission.history.settled(_LEDGER_WAIT)  # budgets need past use, but not at any price
        entries = spawner.profile_list
        entries = as_list(await maybe_future(entries(spawner)) if callable(entries) else entries)
        # The hub applies group overrides only at a spawn, so the form has to foresee them.
        overrides = {} if spawning else spawner.group_overrides
        overrides = await maybe_future(overrides(spawner)) if callable(overrides) else overrides
        person = person_of(spawner.user, spawner.name, admission)
        mine = [
            overrides[key]
            for key in sorted(overrides)
            if person.groups.intersection(overrides[key]["groups"])
        ]
        auth_state = await spawner.user.get_auth_state() if allowed_groups.is_used(entries) else None
        by_group = [override["spawner_override"] for override in mine]
        return cls(
            spawner, homes, admission, person, entries, by_group, allowed_groups.github_teams(auth_state)
        )

    @cached_property
    def _base(self) -> tuple[Json, Json]:
        settings = settings_after(self.spawner, self._by_group)
        return settings, draft(self.spawner, settings)

    @property
    def base_spec(self) -> Json:
        """The pod before any profile."""
        return self._base[1]

    @property
    def has_own_form(self) -> bool:
        """Then the admin's hooks, not a profile, give meaning to the options."""
        return not (self.entries or self.admission.policy.profiles) and site_code.has_own_form(self.spawner)

    @cached_property
    def profiles(self) -> list[Profile]:
        policy = self.admission.policy
        taken = {profile.slug for profile in policy.profiles}
        inherited = [
            InheritedProfile.model_construct(
                slug=entry["slug"],
                display_name=entry["display_name"],
                description=entry.get("description") or "",
                default=bool(entry.get("default")) and not policy.profiles,
                groups=allowed_groups.required_groups(entry, self._groups),
                entry=entry,
            )
            for entry in self.entries
            if entry["slug"] not in taken
        ]
        if policy.profiles or inherited:
            return [*policy.profiles, *inherited]
        # A callable that offers this user nothing must not end in their being offered everything.
        if self.has_own_form or callable(self.spawner.profile_list):
            return [AS_CONFIGURED]
        inventory = self.admission.inventory
        found = profiles.default_profiles(inventory, pool_types(policy, inventory), policy.check_availability)
        return [AS_CONFIGURED, *found] if any(map(asks_for_gpus, pod_requests(self._base[1]))) else found

    def choose(self, options: Any) -> Profile:
        if self.has_own_form:
            return AS_CONFIGURED
        try:
            profile = profiles.pick_profile(options, self.profiles, self.person)
        except Refused:
            if not_ready := self.admission.not_ready:  # the profile may be one that cannot be seen just now
                raise Refused(not_ready) from None
            raise
        if profile is profiles.CPU and not options.get("profile") and site_code.may_add_gpus(self.spawner):
            return AS_CONFIGURED
        return profile

    def select(self, profile: Profile, options: Mapping[str, Any]) -> Selection:
        if isinstance(profile, InheritedProfile):
            overrides = chosen_overrides(profile.entry, options) if profile.entry else []
        else:
            overrides = (
                [self._adding_tolerations(profile.kubespawner_override)]
                if profile.kubespawner_override
                else []
            )
        settings, spec = self._base
        if any(overrides):
            settings = settings_after(self.spawner, [*self._by_group, *overrides])
            spec = draft(self.spawner, settings)
        if isinstance(profile, InheritedProfile):
            profile, count = profiles.with_gpus_of(profile, spec)
            images: tuple[Image, ...] = ()
            least = self._asked_of_inherited(profile, options)
        else:
            least = count = profiles.pick_count(options, profile)
            images = profiles.pick_images(options, profile) or self._public_images(profile, settings["image"])
        size, account = (
            map(options.get, ("size", "account")) if isinstance(options, Mapping) else (None, None)
        )
        if (profile.sizes or size is not None) and self.reads_size(profile):
            asked = self.spawner.job.size if self.spawner.job else {}
            profile = asked_size.at_size(profile, size, self.person.groups, count, asked)
        default_home = self.homes.is_default(settings, spec)
        personal = self.homes.is_personal and not any("pvc_name" in o for o in [*self._by_group, *overrides])
        has_home = default_home or bool(settings["storage_pvc_ensure"] and personal)
        is_typed = bool(profile.image_patterns and options.get("image") and images[0] not in profile.images)
        return Selection(
            profile, count, images, overrides, spec, has_home, default_home, least, account, is_typed
        )

    def reads_size(self, profile: Profile) -> bool:
        """Whether the option `size` is ours. A site may have a meaning of its own for it."""
        spawner = self.spawner
        if profile.sizes:
            return True
        if site_code.owns_option(spawner, profile, "size"):
            return False
        return bool(spawner.job) or not (
            isinstance(profile, InheritedProfile) or site_code.may_add_gpus(spawner)
        )

    def payer(self, selection: Selection) -> Person:
        """The user, with the group that pays for this selection. Raises Refused."""
        return self.paying.person_for(selection.profile, selection.account)

    def _asked_of_inherited(self, profile: InheritedProfile, options: Mapping[str, Any]) -> int:
        """The option `gpus`, unless the site has a meaning of its own for it. Raises Refused."""
        spawner, asked = self.spawner, options.get("gpus") if isinstance(options, Mapping) else None
        if asked is None or site_code.owns_option(spawner, profile, "gpus"):
            return 0
        if not spawner.job and site_code.may_add_gpus(spawner):
            return asked if type(asked) is int else 0
        return profiles.pick_count(options, profile) if spawner.job or profile.entry else 0

    def options_for_kubespawner(self, selection: Selection, options: Json) -> Json:
        """The options for KubeSpawner, which knows neither our default profile nor `allowed_groups`."""
        if not (entry := getattr(selection.profile, "entry", None)):
            return {name: value for name, value in options.items() if name != "profile"}
        if not self._is_restricted:
            return options
        defaults = {
            name: key
            for name, option in entry.get("profile_options", {}).items()
            for key, choice in reversed(option["choices"].items())
            if choice.get("default") and not options.get(name)
        }
        return {**options, **defaults, "profile": entry["slug"]}

    def _adding_tolerations(self, overrides: Overrides) -> Overrides:
        # KubeSpawner would replace the hub's list with the profile's.
        if "tolerations" not in overrides:
            return overrides
        both = [
            *as_list(self._base[0]["tolerations"]),
            *as_list(overrides["tolerations"]),
        ]
        return {**overrides, "tolerations": both}

    def _public_images(self, profile: Profile, configured: str) -> tuple[Image, ...]:
        if profile.gpu is None or not is_stock_image(configured):
            return ()
        types = profiles.matching_types(profile, self.admission.inventory)
        vendors = {vendor(gpu.resource) for gpu in types} or {
            vendor(profile.gpu.resource or "nvidia.com/gpu")
        }
        if "NVIDIA" not in vendors:
            return ()
        return public_images_before(configured, jupyterhub.__version__)

    def add_volumes(self, spec: Json, selection: Selection, home: Home | None) -> None:
        if home:
            self.homes.mount(spec, home.name, selection.default_home)
        add_mounts(spec, self.admission.policy.mounts, self.person.groups)

    def request(self, selection: Selection, home: Home | None, payer: Person | None = None) -> Request:
        """`payer` is in place of the selection's own."""
        spawner, inventory = self.spawner, self.admission.inventory
        spec = deepcopy(selection.spec)
        self.add_volumes(spec, selection, home)
        profiles.drop_unlisted_resources(spec, inventory)
        claims = {name: inventory.claims.get((spawner.namespace, name)) for name in claim_names(spec)}
        if home and home.name in claims:
            claims[home.name] = home.claim
        pod = (spawner.namespace, spawner.expand(spawner.pod_name_template))
        affinities = tuple(
            volume_affinities(filter(None, claims.values()), home.name if home else None, inventory)
        )
        sized = isinstance(selection.profile, InheritedProfile)
        profile = selection.profile
        if asked := spawner.job and spawner.job.size:
            profile, main = asked_size.resized(profile, asked), spec["containers"][0]
            if sized:
                main["resources"] = with_size(main.get("resources"), asked_size.as_size(asked))
        sole = sole_home(claims.get(home.name) if home else None, spawner.namespace)
        request = Request(
            payer or self.payer(selection),
            profile,
            selection.count,
            spec,
            pod,
            selection.images,
            affinities,
            sized,
            home=sole,
        )
        if job := spawner.job:
            request = replace(request, pod=(pod[0], job_name(job.id)), job=job.id, job_time=job.time_limit)
            request = replace(request, preemptible=job.preemptible, requeued_at=job.requeued_at)
            request = replace(request, type_slug=job.type_slug or None, nodes=job.nodes)
            if job.nodes > 1 and home and not home.claim and not self._makes_shared_homes(selection):
                return replace(request, home=SoleHome((pod[0], home.name), one_pod=False))
        else:
            request = self.with_pod_of(request, selection, request.person)
        return self.admission.allocator.follow_home(request)

    def with_pod_of(self, other: Request, selection: Selection, payer: Person) -> Request:
        """A server's request, made from that of a selection which has the same settings and home."""
        return replace(
            other,
            person=payer,
            profile=selection.profile,
            count=selection.count,
            images=selection.images,
            sized=isinstance(selection.profile, InheritedProfile),
            may_scale_up=selection.profile.slug not in self._awaited,  # or an autoscaler has had no node
        )

    def _makes_shared_homes(self, selection: Selection) -> bool:
        stated = (one["storage_access_modes"] for one in selection.overrides if "storage_access_modes" in one)
        modes = [self.spawner.storage_access_modes, *stated][-1]
        return callable(modes) or "ReadWriteMany" in modes

    @cached_property
    def _awaited(self) -> set[str]:
        return {place.waiter.request.profile.slug for place in self.admission.allocator.places.values()}

    def gpu_requests(self) -> list[Request]:
        """The smallest request of each GPU profile, whatever the home."""
        requests = []
        for profile in self.profiles:
            least = {"gpus": min(profile.gpu.counts)} if profile.gpu else {}
            for options in self.variants(profile) or [{}]:
                try:
                    request = self.request(self.select(profile, least | options), None)
                except Exception:  # a refusal, or a callable override that works only during a spawn
                    continue
                requests += [request] if request.count else []
        return requests

    async def catch_up(self) -> None:
        """After a quiet hour on a large cluster, looking at all that has changed would stall the hub."""
        admission, inventory = self.admission, self.admission.inventory
        if (changes := inventory.changes) - admission.caught_up_with > _FEW_CHANGES:
            pace = Pace()
            for request in self.gpu_requests():
                for _ in classify_in_steps(request, Snapshot(admission.policy, inventory)):
                    await pace.give_way()
            admission.caught_up_with = changes

    def variants(self, profile: Profile) -> list[Json]:
        """The combinations of those options that bear on where it can run, besides `gpus` and `image`."""
        if not isinstance(profile, InheritedProfile) or not profile.entry:
            return [{"size": size.name} for size in asked_size.sizes_for(profile, self.person.groups)]
        combinations: list[Json] = [{}]
        for name, option in profile.entry.get("profile_options", {}).items():
            choices = option.get("choices") or {}
            keys = sorted(choices, key=lambda key: not choices[key].get("default"))
            placing = any(
                (choice.get("kubespawner_override") or {}).keys() & PLACING for choice in choices.values()
            )
            if placing and len(combinations) * len(keys) <= _MOST_VARIANTS:
                combinations = [{**chosen, name: key} for chosen in combinations for key in keys]
        return combinations

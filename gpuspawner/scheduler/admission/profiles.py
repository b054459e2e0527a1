"""Which profiles there are, who may use them, and what spawn options mean."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from ...model.cluster.inventory import Inventory
from ...model.devices.gpu_types import GpuType, asks_for_gpus, share_resource
from ...model.devices.labels import MODEL_LABELS
from ...model.policy.image_patterns import is_allowed
from ...model.policy.schema import GpuMatch, Image, Profile
from ...model.policy.values import MAX_COUNT
from ...model.quantities import GIB, MIB
from ...model.reasons import Reason, Refused
from ...model.scheduling import Json, all_containers
from ...model.sources.asking import gpus_of_pod
from ..quota import Person, is_among


class DefaultProfile(Profile):
    """A profile made from the cluster, for the GPU types that have its slug."""


class InheritedProfile(Profile):
    """A profile made from KubeSpawner's own settings, which decide its GPUs, size and image."""

    entry: dict[str, Any] | None = None  # from profile_list


OTHER = "unlisted-choice"  # KubeSpawner's value for the last entry of a list, which stands for a typed one
CPU = DefaultProfile(slug="cpu", display_name="No GPU")
ANY_GPU = Profile(slug="gpu", display_name="Any GPU", gpu=GpuMatch())


def title(profile: Profile) -> str:
    return profile.display_name or profile.slug


def default_profiles(
    inventory: Inventory, startable: Mapping[GpuType, int], check_availability: bool
) -> list[Profile]:
    """One profile for each GPU type. `startable` is the result of `pool_types`."""
    most: dict[str, int] = {}
    names: dict[str, str] = {}
    for gpu in sorted(
        {*inventory.offers, *startable}, key=lambda gpu: (not gpu.is_whole, gpu.is_replica, gpu.name)
    ):
        # One process can use only one MIG slice, and two replicas are no faster than one.
        largest = max(inventory.most_on_a_node(gpu), startable.get(gpu, 1)) if gpu.is_whole else 1
        most[gpu.slug] = max(most.get(gpu.slug, 1), min(largest, 64))
        names.setdefault(gpu.slug, gpu.name)
    found = [_default_profile(slug, names[slug], largest) for slug, largest in most.items()]
    unseen = not inventory.knows_nodes or (not check_availability and ANY_GPU.slug not in most)
    return [CPU, *found, *([ANY_GPU] if unseen else [])]


@lru_cache(maxsize=256)
def _default_profile(slug: str, name: str, largest: int) -> Profile:
    match = GpuMatch.model_construct(counts=list(range(1, largest + 1)))
    return DefaultProfile.model_construct(slug=slug, display_name=name, gpu=match)


def asked_gpus(spec: Json) -> tuple[str | None, int]:
    """The GPU resource that a pod asks for, and how many."""
    gpus = gpus_of_pod(spec)
    if len(gpus) > 1:
        raise Refused(Reason("several_gpu_kinds", resources=sorted(gpus)))
    return next(iter(gpus.items()), (None, 0))


def with_gpus_of(profile: Profile, spec: Json) -> tuple[InheritedProfile, int]:
    """The profile for a pod whose GPUs come from the hub's own settings or code."""
    resource, count = asked_gpus(spec)
    match = GpuMatch.model_construct(resource=resource, sharing="any", counts=[count]) if count else None
    return InheritedProfile.model_construct(**{**dict(profile), "gpu": match}), count


def drop_unlisted_resources(spec: Json, inventory: Inventory) -> None:
    """Ignore resources that no node lists, since an extender or a new node may provide them."""
    for container in all_containers(spec):
        for kind in ("requests", "limits"):
            amounts = (container.get("resources") or {}).get(kind) or {}
            for name in [name for name in amounts if "/" in name and not asks_for_gpus(name)]:
                if not any(name in node.allocatable for node in inventory.nodes.values()):
                    del amounts[name]


def selected_model(spec: Json) -> str | None:
    return next(filter(None, map((spec.get("nodeSelector") or {}).get, MODEL_LABELS)), None)


def matching_types(profile: Profile, inventory: Inventory) -> list[GpuType]:
    """The profile's GPU types, best first."""
    match = profile.gpu
    if match is None:
        return []
    offered: Iterable[GpuType] = inventory.offers
    if resource := resource_of(match):
        shares = [share for gpu in offered if gpu.max_shares and (share := gpu.share_named(resource))]
        offered = shares or offered
    types = [gpu for gpu in offered if matches(profile, gpu)]
    if match.model and match.sharing is None:
        types = [gpu for gpu in types if gpu.is_whole] or types
    return sorted(types, key=lambda gpu: gpu.order)


def resource_of(match: GpuMatch) -> str | None:
    """The resource that it names, or that of its share of a card."""
    return share_resource(math.ceil(match.memory / MIB)) if match.memory else match.resource


def matches(profile: Profile, gpu: GpuType) -> bool:
    if (match := profile.gpu) is None:
        return False
    if isinstance(profile, DefaultProfile):
        return gpu.slug == profile.slug
    resource = resource_of(match)
    return (
        (match.model is None or gpu.is_model(match.model))
        and (match.min_memory is None or (gpu.undivided.memory_gb or 0) * GIB >= match.min_memory)
        and match.sharing in (None, "any", gpu.sharing or "none")
        and match.mig_profile in (None, gpu.mig_profile)
        and (resource in (None, gpu.plain_resource) or gpu == gpu.undivided.share_named(resource or ""))
    )


def may_use(profile: Profile, person: Person) -> bool:
    if profile.groups is None and profile.users is None:
        return True
    return is_among(person.owner.user, person.groups, profile.users or (), profile.groups or ())


def access_denied(profile: Profile, person: Person) -> Reason | None:
    if may_use(profile, person):
        return None
    return Reason("profile_restricted", profile=title(profile), groups=profile.groups)


def default_of(profiles: Sequence[Profile], person: Person) -> Profile:
    usable = [profile for profile in profiles if may_use(profile, person)] or profiles
    return next((profile for profile in usable if profile.default), usable[0])


def pick_profile(options: object, profiles: Sequence[Profile], person: Person) -> Profile:
    if not isinstance(options, Mapping):
        raise Refused(Reason("options_not_object"))
    slug = options.get("profile")
    if slug is None or slug == "":
        return default_of(profiles, person)
    for profile in profiles:
        if profile.slug == slug:
            return profile
    usable = [profile.slug for profile in profiles if may_use(profile, person)]
    raise Refused(Reason("no_such_profile", value=slug, choices=usable))


def pick_count(options: Mapping[str, Any], profile: Profile) -> int:
    counts = profile.gpu.counts if profile.gpu else [0]
    value = options.get("gpus")
    if value is None:
        return counts[0]
    if type(value) is not int or not 0 <= value <= MAX_COUNT:
        raise Refused(Reason("bad_gpu_count", value=value, counts=counts))
    if value in counts:
        return value
    if profile.gpu is None:
        raise Refused(Reason("profile_without_gpu", profile=profile.slug))
    raise Refused(Reason("count_not_offered", profile=title(profile), count=value, counts=counts))


def image_title(image: Image) -> str:
    return image.display_name or image.name


def may_be_typed(options: Mapping[str, Any], profiles: Sequence[Profile]) -> bool:
    """Whether a profile's patterns allow the options' image, and no profile lists it."""
    value = options.get("image")
    is_listed = any(value in (image.name, image.display_name) for one in profiles for image in one.images)
    return not is_listed and any(is_allowed(value, one.image_patterns) for one in profiles)


def pick_images(options: Mapping[str, Any], profile: Profile) -> tuple[Image, ...]:
    """The image that was chosen or typed, or all of the profile's if none was."""
    value = options.get("image")
    # With no profiles written, the option may be meant for one of the hub's own hooks.
    if value is None or value == "" or isinstance(profile, DefaultProfile):
        return tuple(profile.images)
    for image in profile.images:
        if value in (image.name, image.display_name):
            return (image,)
    if value != OTHER and is_allowed(value, profile.image_patterns):
        return (Image.model_construct(name=value),)
    if patterns := profile.image_patterns:
        typed = "" if value == OTHER else value
        raise Refused(Reason("image_not_allowed", profile=profile.slug, value=typed, patterns=patterns))
    choices = [image_title(image) for image in profile.images]
    raise Refused(Reason("no_such_image", profile=title(profile), value=value, choices=choices))


def options_from_fields(fields: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """Spawn options from the form, which has fields for each profile, or from a link's plain ones."""
    first = {name.removeprefix("opt-"): values[0] for name, values in fields.items() if values}
    slug = first.get("profile")
    options: dict[str, Any] = {"profile": slug} if slug else {}
    for key in ("gpus", "size", "image", "account"):
        if value := first.get(f"{key}--{slug}") or first.get(key):
            options[key] = int(value) if key == "gpus" and re.fullmatch(r"[0-9]{1,9}", value) else value
    # Without JavaScript both a list and its "Other" box are sent.
    if (typed := first.get(f"typed-image--{slug}", "").strip()) and options.get("image", OTHER) == OTHER:
        options["image"] = typed
    prefix = f"profile-option-{slug}--"
    choices = {name.removeprefix(prefix): value for name, value in first.items() if name.startswith(prefix)}
    for name, value in choices.items():
        option, is_box, _ = name.partition(f"--{OTHER}")
        if value != OTHER and not (is_box and choices.get(option, OTHER) != OTHER):
            options[name] = value
    return options

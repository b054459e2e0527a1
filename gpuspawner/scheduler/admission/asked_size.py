"""The CPU and memory that are asked for: one of a profile's sizes, or for a job anything up to that."""

from collections.abc import Collection, Mapping

from ...model.policy.schema import Profile, ServerSize
from ...model.quantities import GIB, MIB
from ...model.reasons import Reason, Refused
from ...model.scheduling import Json, amounts
from ..request import Request, Size
from ..snapshot import Snapshot
from .fit import filter_nodes
from .pools import node_templates
from .sizing import SHARED_OUT, fair_share, written_size

Asked = Mapping[str, int]  # "cpu" in millicores and "memory" in bytes, where they are asked for


def resized(profile: Profile, asked: Asked) -> Profile:
    """As if the policy had written that size."""
    return profile.model_copy(update={**asked, **{f"{name}_per_gpu": None for name in asked}})


def sizes_for(profile: Profile, groups: Collection[str]) -> list[ServerSize]:
    return [size for size in profile.sizes if not size.groups or any(name in groups for name in size.groups)]


def at_size(profile: Profile, name: object, groups: Collection[str], count: int, asked: Asked) -> Profile:
    """The profile with only the size of that name, or else the first that covers what a job has `asked`.

    Raises Refused.
    """
    offered = [profile.model_copy(update={"sizes": [size]}) for size in sizes_for(profile, groups)]
    if name is None or name == "":
        # If none covers it, the nearest is the one whose bound its refusal names.
        def excess(one: Profile) -> float:
            return max([1, *(value / written_size(one, count, key) for key, value in asked.items())])

        return min(offered, key=excess, default=profile)
    names = [one.sizes[0].name for one in offered]
    if name not in names:
        raise Refused(Reason("no_such_size", profile=profile.slug, value=name, choices=names))
    return offered[names.index(str(name))]


def as_size(asked: Asked) -> Size:
    """For a pod that the hub's own settings size."""
    return Size(asked, {name: value for name, value in asked.items() if name == "memory"})


def stated_bounds(profile: Profile, count: int, spec: Json) -> dict[str, int]:
    """What the profile sets aside, or else the limits in the hub's settings."""
    limits = amounts((spec["containers"][0].get("resources") or {}).get("limits"))
    bounds = {name: written_size(profile, count, name) or limits.get(name, 0) for name in ("cpu", "memory")}
    return {name: most for name, most in bounds.items() if most}


def _shared_bounds(request: Request, snapshot: Snapshot, guaranteed: Asked) -> dict[str, int]:
    """The largest share of a node that comes with the request, or nothing if no node can be seen.

    `guaranteed` is what the hub's settings give anyway.
    """
    if request.count:
        candidates = [
            *filter_nodes(request, snapshot),
            *(t.candidate for t in node_templates(request, snapshot)),
        ]
        shares = [
            {name: fair_share(one.node, one.offer.type, request.count, name) for name in ("cpu", "memory")}
            for one in candidates
        ]
    else:  # it counts as one more card, so that it leaves a node's GPUs usable
        shares = [
            {
                name: SHARED_OUT
                * node.allocatable.get(name, 0)
                / (1 + sum(offer.type.rough_cards * offer.units for offer in node.offers))
                for name in ("cpu", "memory")
            }
            for node in snapshot.inventory.nodes.values()
        ]
    largest = {name: int(max((share[name] for share in shares), default=0)) for name in ("cpu", "memory")}
    return {name: max(most, guaranteed.get(name, 0)) for name, most in largest.items() if most}


def refusal(
    asked: Asked, profile: Profile, spec: Json, request: Request, snapshot: Snapshot
) -> Reason | None:
    """For a new job. `profile` and `spec` are as they were before the request was resized."""
    if not asked:
        return None
    guaranteed = amounts((spec["containers"][0].get("resources") or {}).get("requests"))
    bounds = _shared_bounds(request, snapshot, guaranteed) | stated_bounds(profile, request.count, spec)
    return over(asked, bounds, profile, request.count)


def over(asked: Asked, bounds: Mapping[str, int], profile: Profile, count: int) -> Reason | None:
    for name, value in asked.items():
        if value > (most := bounds.get(name, value)):
            return Reason("size_over_profile", profile=profile.slug, most=_text(name, most), count=count)
    return None


def _text(name: str, most: int) -> str:
    """Rounded down, so that the figure itself is never refused."""
    if name == "cpu":
        return f"{most // 10 / 100:g} CPU{'s' * (most != 1000)}"
    return f"{most * 10 // GIB / 10:g} GB of memory" if most >= GIB else f"{most // MIB} MB of memory"

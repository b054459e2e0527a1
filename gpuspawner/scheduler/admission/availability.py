"""What the form and `gpu_totals` say about GPUs, worked out by asking admission."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Literal

from ...model.annotations import Owner
from ...model.cluster.inventory import Inventory
from ...model.cluster.objects import Node
from ...model.devices.gpu_types import GpuType
from ...model.devices.spot import is_spot
from ...model.policy.schema import Image, Policy, Profile
from ...model.reasons import Reason
from ..quota import Person
from ..request import Assignment, Request
from ..snapshot import Snapshot
from .decision import Answer, decide, decide_counts
from .fit import CandidateNode, free_units, gpu_tolerations, total_units, untolerated
from .lending import opened_to
from .node_classes import representatives
from .pools import node_templates
from .profiles import ANY_GPU, matching_types, may_use, title

State = Literal["free", "new node", "busy", "none", "unknown"]


@dataclass(frozen=True)
class Availability:
    """What one user could have of one profile now, for each count and image."""

    request: Request
    state: State | None  # None for a profile without GPUs
    free: int | None
    total: int | None
    types: tuple[GpuType, ...]
    counts: dict[int, Answer]
    images: list[tuple[Image, Answer]]
    has_spot: bool = False  # whether any node or pool that could serve it is spot

    @property
    def answer(self) -> Answer:
        """The answer for the first count that can be had, or else for the smallest."""
        return best([*self.counts.values()], otherwise=self.counts[min(self.counts)])

    @property
    def spot(self) -> bool:
        """Whether it may be interrupted. One that waits takes whichever node comes free."""
        return self.answer.spot if isinstance(self.answer, Assignment) else self.has_spot


def best(answers: Sequence[Answer], otherwise: Answer) -> Answer:
    """The first that can be had now, or else the first that can be waited for."""
    hopeful = [answer for answer in answers if isinstance(answer, Assignment) or answer.retryable]
    return min(hopeful, key=lambda answer: isinstance(answer, Reason), default=otherwise)


def availability(request: Request, snapshot: Snapshot) -> Availability:
    profile = request.profile
    counts = profile.gpu.counts if profile.gpu else [0]
    answers, smallest = decide_counts(request, counts, snapshot), replace(request, count=min(counts))
    images = [(image, decide(replace(smallest, images=(image,)), snapshot)) for image in profile.images]
    with opened_to(smallest, snapshot):
        return _with_totals(request, smallest, answers, images, snapshot)


def _with_totals(
    request: Request,
    smallest: Request,
    answers: dict[int, Answer],
    images: list[tuple[Image, Answer]],
    snapshot: Snapshot,
) -> Availability:
    profile, inventory = request.profile, snapshot.inventory
    candidates = representatives(smallest, snapshot)
    types = tuple(dict.fromkeys(candidate.offer.type for candidate in candidates))
    new = list(node_templates(smallest, snapshot))
    startable = [template.candidate.offer.type for template in new]
    types = types or tuple(dict.fromkeys(startable))
    if profile.gpu is None:
        return Availability(request, None, None, None, (), answers, images)
    some_spot = any(is_spot(r.node.labels) for r in candidates) or any(o.pool.spot is not False for o in new)
    spot = profile.capacity == "spot" if profile.capacity else some_spot
    found = partial(Availability, request, types=types, counts=answers, images=images, has_spot=spot)
    if snapshot.not_ready or not inventory.knows_nodes:
        return found("unknown", None, None)
    total = total_units(candidates)
    free = free_units(candidates, smallest, inventory.knows_all_pods)
    if not free and startable and isinstance(_for_anyone(smallest, snapshot, candidates), Assignment):
        return found("new node", 0, total)
    # Other tenants can only take more, so "none free" is known even where their pods are not.
    unplaced = isinstance(first := answers[min(answers)], Assignment) and not first.node
    if not (inventory.knows_all_pods if free else snapshot.policy.check_availability and not unplaced):
        return found("unknown", None, total or None)
    if free:
        return found("free", free, total)
    later = _for_anyone(smallest, Snapshot(snapshot.policy, inventory), candidates)
    return found("busy" if isinstance(later, Assignment) or later.label == "busy" else "none", 0, total)


def _for_anyone(request: Request, snapshot: Snapshot, candidates: Sequence[CandidateNode]) -> Answer:
    """The decision if no limit or access rule applied."""
    generous = snapshot.policy.model_copy(update={"check_availability": True})
    profile = request.profile.model_copy(update={"groups": None, "users": None})
    snapshot = replace(snapshot.with_quota_free(), policy=generous)
    return decide(replace(request, profile=profile, person=_NOBODY), snapshot, candidates)


_NOBODY = Person(Owner("", ""), stands_in=True)


def gpu_totals(inventory: Inventory) -> list[tuple[GpuType, int, int]]:
    """Each type with its total and its free units, as a default profile would find them."""
    rows = []
    for gpu in matching_types(ANY_GPU, inventory):
        request = Request(_NOBODY, ANY_GPU, 1, {"containers": [{}]}, ("", ""), only=gpu)
        candidates = representatives(request, Snapshot(Policy(), inventory))
        rows.append((gpu, total_units(candidates), free_units(candidates, request)))
    return rows


def why_not_free(node: Node) -> list[str]:
    """What keeps a default profile from a node's GPUs, apart from their being in use."""
    if not node.offers:
        return []
    if node.closed:
        return [f"It is {node.closed}, so its GPUs are not free."]
    taint = untolerated(node, gpu_tolerations([offer.type.resource for offer in node.offers], Policy()))
    return [f"Its GPUs are only for pods that tolerate the taint {taint['key']}."] if taint else []


def _possible_users(profile: Profile, policy: Policy) -> Iterator[Person]:
    """Every kind of user that the policy tells apart, lazily, since there can be millions."""
    limits = policy.limits
    groups = {*limits.groups, *(profile.groups or ())}
    memberships = [frozenset(), *(frozenset({group}) for group in groups)]
    memberships += [frozenset({a, b}) for a in profile.groups or () for b in limits.groups]
    yield from (Person(Owner("", ""), membership) for membership in memberships)
    for user in {*limits.users, *(profile.users or ())}:
        for membership in memberships if user in (profile.users or ()) else [frozenset()]:
            yield Person(Owner("", user), membership)
        yield from (Person(Owner("", user), frozenset({group})) for group in profile.groups or ())


def unusable_because(request: Request, policy: Policy, inventory: Inventory) -> Reason | None:
    """A warning for the admin, if the limits let nobody start this request."""
    profile = request.profile
    people = (person for person in _possible_users(profile, policy) if may_use(profile, person))
    if (first := next(people, None)) is None:
        return Reason("profile_for_nobody", profile=title(profile))
    snapshot = Snapshot(policy, inventory)
    candidates = representatives(request, snapshot)
    for person in chain([first], people):
        answer = decide(replace(request, person=person), snapshot, candidates)
        if isinstance(answer, Assignment) or answer.label != "limit":
            return None
    return Reason("profile_over_limits", profile=title(profile), count=request.count)

"""The one decision: may this request start now, and where? The form and the spawn both ask it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from .capacity import Obstacle, Reserved, Room, for_count, survey, try_room
from .gpu_types import NVIDIA_GPU, GpuType
from .limits import Cap, Person, Total, caps, over_limit
from .models import nominal_gb
from .objects import Key
from .policy import GpuMatch, Policy
from .profiles import check_access, image_title, matching_types, selected_model, title
from .quantities import size_text
from .request import Grant, Request
from .sizing import Sizer
from .snapshot import Snapshot
from .stamps import Lease
from .wording import Refusal

_ROOM_WORDS = {"cpu": "CPU", "pods": "room for pods"}


@dataclass(frozen=True)
class Holding:
    """A lease, with the room that its pod takes or is about to."""

    lease: Lease
    node: str | None
    needs: Mapping[str, int]


@dataclass(frozen=True)
class Situation:
    """Everything that a decision depends on, besides the request."""

    policy: Policy
    snapshot: Snapshot
    leases: Sequence[Lease] = ()
    reserved: Reserved = field(default_factory=dict)
    doubt: str | None = None  # why no new GPU work can be granted
    waiting: Sequence[Lease] = ()  # the least that each waiter will hold
    held_cards: Mapping[Total, Fraction] = field(default_factory=dict)  # for a group's first waiter
    by_pod: Mapping[Key, Sequence[Holding]] = field(default_factory=dict)

    def replacing(self, pod: Key | None, person: Person) -> "Situation":
        """As things will stand once the person's earlier pod or reservation of that name has gone."""
        own = [held for held in self.by_pod.get(pod or ("", ""), ()) if person.holds(held.lease)]
        if not own:
            return self
        reserved = dict(self.reserved)
        for held in own:
            if held.node:
                reserved[held.node] = left = Counter(reserved.get(held.node))
                left.subtract(held.needs)
        leases = [lease for lease in self.leases if not any(lease is held.lease for held in own)]
        return replace(self, leases=leases, reserved=reserved, by_pod={})

    def caps(self, person: Person, blind: bool = False) -> list[Cap]:
        return [
            replace(cap, used=cap.used + self.held_cards.get((cap.group, cap.model), 0)) if cap.group else cap
            for cap in caps(self.policy.limits, person, self.leases, blind, self.waiting)
        ]


def decide(request: Request, now: Situation, rooms: Sequence[Room] | None = None) -> Grant:
    """Raises Refusal. `rooms` saves surveying again for another count of the same request."""
    check_access(request.profile, request.person)
    sizer = Sizer(request)
    if not request.count:
        # Never refused for room: an autoscaler may add a node, and we must not hold up CPU work.
        return Grant(sizer.anywhere(), next(iter(request.images), None))
    if request.person.out_of_budget:
        raise Refusal("budget", request.person.out_of_budget)
    if now.doubt:
        raise Refusal("unknown", now.doubt)
    if now.snapshot.knows_nodes:
        try:
            if rooms is None:
                rooms = survey(request, now.snapshot, now.reserved, now.policy)
            return _on_a_node(request, now, rooms, sizer)
        except Refusal as refusal:
            if now.policy.check_availability or refusal.reason not in ("none", "busy"):
                raise
    gpu = request.only or presumed_type(request, now.snapshot)
    if too_many := over_limit(now.caps(request.person, blind=True), gpu, request.count, blind=True):
        raise too_many
    return Grant(sizer.anywhere(), next(iter(request.images), None), gpu, request.count)


def presumed_type(request: Request, snapshot: Snapshot) -> GpuType:
    """With no node to look at, only the resource's name can prove that a unit is less than a card."""
    match = request.profile.gpu or GpuMatch()
    seen = matching_types(request.profile, snapshot)
    if len({gpu.slug for gpu in seen}) == 1 and match.model is None and seen[0].slug == request.profile.slug:
        match = match.model_copy(update={"resource": seen[0].resource, "model": seen[0].model})
    resource = match.resource or (f"nvidia.com/mig-{match.mig_profile}" if match.mig_profile else NVIDIA_GPU)
    gpu = GpuType.of_resource(resource, match.model or selected_model(request.spec))
    size = None if gpu.mig_profile else nominal_gb(gpu.model)
    return replace(gpu, memory_mib=size and size * 1024)


def _on_a_node(request: Request, now: Situation, rooms: Sequence[Room], sizer: Sizer) -> Grant:
    if not rooms:
        raise _no_such_gpu(request, now.snapshot)
    rooms = for_count(rooms, request)
    if not rooms:
        raise Refusal("options", "A server can hold only one share of a shared GPU; ask for 1.")
    binding = now.caps(request.person)
    types = dict.fromkeys(room.offer.type for room in rooms)
    too_many = {gpu: over_limit(binding, gpu, request.count) for gpu in types}
    allowed = [room for room in rooms if not too_many[room.offer.type]]
    if not allowed:
        refusals = [refusal for gpu in sorted(types, key=lambda gpu: gpu.cards) if (refusal := too_many[gpu])]
        refusal = next((refusal for refusal in refusals if refusal.passes), refusals[0])
        if refusal.passes:
            _check_it_could_fit(request, now, rooms, sizer)
        raise refusal
    misses = []
    for room in allowed:
        outcome = try_room(room, sizer, request.count, now.snapshot.knows_all_pods)
        if isinstance(outcome, Grant):
            return outcome
        misses.append(outcome)
    refusal = _no_fit(request, allowed, misses, limited=len(allowed) < len(rooms))
    refusal.personal = len(allowed) < len(rooms)
    raise refusal


def _check_it_could_fit(request: Request, now: Situation, rooms: Sequence[Room], sizer: Sizer) -> None:
    """It is no use waiting for the group's total if no node could ever take the request."""
    try:
        _on_a_node(request, replace(now, leases=(), waiting=(), held_cards={}), rooms, sizer)
    except Refusal as refusal:
        if not refusal.passes:
            raise


def _no_such_gpu(request: Request, snapshot: Snapshot) -> Refusal:
    match = request.profile.gpu or GpuMatch()
    if not snapshot.offers:
        return Refusal(
            "none", "This cluster has no working GPUs; start without one, or tell your administrator."
        )
    if matching_types(request.profile, snapshot):
        wanted = f"GPU on the nodes that {title(request.profile)} may use"
    else:
        sharing = match.sharing if match.sharing not in ("any", "none") else None
        wanted = " ".join(filter(None, [match.model, match.mig_profile or sharing, match.resource or "GPU"]))
        wanted += f" with {size_text(match.min_memory)} or more" if match.min_memory else ""
    return Refusal(
        "none", f"This cluster has no {wanted}; choose another profile, or tell your administrator."
    )


def _no_fit(
    request: Request, rooms: Sequence[Room], misses: list[tuple[Obstacle, str]], limited: bool
) -> Refusal:
    obstacle, detail = max(misses, key=lambda miss: miss[0])
    names = {room.offer.type.name for room in rooms}
    kind = names.pop() if len(names) == 1 else "suitable"
    noun = kind if kind.endswith("GPU") else f"{kind} GPU"
    # Say so when the user's own volume or limit is what narrowed the choice.
    away = next((detail for miss, detail in misses if miss is Obstacle.VOLUME), None)
    scope = f" that you can use ({away})" if away else " within your limit" if limited else ""
    later = "choose another profile, or try again later"
    match obstacle:
        case Obstacle.TAINT:
            sentence = f"Every {noun} is on a node reserved by the taint {detail}; choose another profile."
            return Refusal("none", sentence)
        case Obstacle.IMAGE:
            image = image_title(request.images[0])
            return Refusal(
                "none", f"The image {image} {detail}; choose another image, or tell your administrator."
            )
        case Obstacle.VOLUME:
            advice = next(reach.advice for reach in request.reach if reach.fact == detail)
            return Refusal("home", f"{detail[0].upper()}{detail[1:]}, where there is no {noun}; {advice}.")
        case Obstacle.TOO_SMALL if "/" in detail and detail == rooms[0].offer.type.resource:
            return Refusal("none", f"No node{scope} has {request.count} {noun}s; ask for fewer.")
        case Obstacle.TOO_SMALL:
            lacks = _ROOM_WORDS.get(detail, detail)
            sentence = f"No {noun} node{scope} has as much {lacks} as this needs; choose a smaller profile."
            return Refusal("none", sentence)
        case Obstacle.CLOSED:
            return Refusal("busy", f"Every {noun}{scope} is on a node that is {detail}; {later}.")
        case Obstacle.NO_ROOM:
            lacks = _ROOM_WORDS.get(detail, detail)
            return Refusal(
                "busy", f"The nodes with an unused {noun}{scope} have too little {lacks} left; {later}."
            )
    most = max(room.free_units for room in rooms if not room.obstacle)
    if most:
        sentence = f"At most {most} {noun}{'s' if most > 1 else ''}{scope} can be had on one node right now"
        return Refusal("busy", f"{sentence}; ask for fewer, or try again later.")
    state = (
        "in use or out of service" if any(room.obstacle is Obstacle.CLOSED for room in rooms) else "in use"
    )
    return Refusal("busy", f"Every {noun}{scope} is {state}; {later}.")

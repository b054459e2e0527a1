"""Whether a pod would fit a node, by the same rules as the Kubernetes scheduler's filters."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial

from ...model.cluster.inventory import Inventory
from ...model.cluster.objects import Node
from ...model.devices.gpu_types import GpuType, vendor
from ...model.devices.labels import Offer
from ...model.devices.spot import SPOT_TOLERATIONS, is_spot, suits
from ...model.policy.schema import Image, Policy
from ...model.reasons import Reason
from ...model.scheduling import Json, matches_any, selects, tolerates
from ..allocations import Allocation
from ..request import Assignment, Request
from ..snapshot import Snapshot
from .images import cannot_run
from .profiles import InheritedProfile, matching_types
from .sizing import Sizer

Reserved = Mapping[str, Mapping[str, int]]  # by node: requests that its pods do not show yet

_GPU_TAINTS = {
    "NVIDIA": ("nvidia.com/gpu",),
    "AMD": ("amd.com/gpu",),
    "Intel": ("gpu.intel.com/i915", "gpu.intel.com/xe"),
}


class Obstacle(IntEnum):
    """What keeps a pod off a node, in the order of checking, so the highest came closest to fitting."""

    TAINT = 1
    IMAGE = 2
    VOLUME = 3
    TOO_SMALL = 4
    CLOSED = 5
    NO_GPUS = 6
    NO_ROOM = 7


Miss = tuple[Obstacle, str | Reason]  # with the taint, resource or state in the way, or a whole reason


def gpu_tolerations(resources: Iterable[str], policy: Policy) -> list[Json]:
    # Real taints carry the value "present", "true" or none, so only the key is matched.
    keys = [key for resource in resources for key in (*_GPU_TAINTS[vendor(resource)], resource)]
    tolerations = [{"key": key, "operator": "Exists"} for key in dict.fromkeys([*keys, *policy.gpu_taints])]
    tolerations.append({"key": "sku", "operator": "Equal", "value": "gpu"})  # AKS
    return [{**toleration, "effect": "NoSchedule"} for toleration in tolerations]


def untolerated(node: Node, tolerations: Sequence[Json]) -> Json | None:
    return next((taint for taint in node.taints if not tolerates(tolerations, taint)), None)


def lacking(needs: Mapping[str, int], free: Mapping[str, int]) -> list[str]:
    return [name for name, value in needs.items() if value and value > free.get(name, 0)]


@dataclass(frozen=True, slots=True)
class CandidateNode:
    """A node that has the request's GPU type, with what is free there and any obstacle."""

    node: Node
    offer: Offer
    free: Mapping[str, int]
    image: Image | None
    obstacle: Obstacle | None
    detail: str | Reason

    @property
    def free_units(self) -> int:
        return max(0, self.free[self.offer.type.resource])

    @property
    def names(self) -> Collection[str]:
        """The nodes that this one stands for."""
        return (self.node.name,)

    def equivalents(self) -> Iterator["CandidateNode"]:
        yield self

    def order(self) -> tuple[bool, int, str]:
        """The fullest node first, so that whole nodes stay free."""
        return self.free_units == self.offer.units, self.free_units, self.node.name

    def servers_that_fit(self, sizer: Sizer, sees_all: bool) -> int:
        gpu, servers = self.offer.type, 0
        free = {**self.free, **{name: self.free[name] for name in sizer.gpu_needs(gpu)}}
        while not lacking(needs := sizer.needs(sizer.on(self.node, gpu, free, sees_all), gpu), free):
            more = free[gpu.resource] // needs[gpu.resource]
            if all(value * more <= free.get(name, 0) for name, value in needs.items()):
                return servers + more  # a later share grows only into what is left over
            servers += 1
            for name, value in needs.items():
                free[name] = free.get(name, 0) - value
        return servers


class NodeFilter:
    """Makes candidates of the nodes of one GPU type, for one request."""

    def __init__(self, request: Request, gpu: GpuType, snapshot: Snapshot) -> None:
        self.gpu, self._request, self._inventory = gpu, request, snapshot.inventory
        self._tolerations = [
            *(request.spec.get("tolerations") or ()),
            *gpu_tolerations([gpu.resource], snapshot.policy),
            *(SPOT_TOLERATIONS if request.profile.capacity == "spot" else ()),
        ]

    @property
    def offers(self) -> Mapping[str, Offer]:
        return self._inventory.offers_of(self.gpu)

    def candidate(self, name: str, reserved: Reserved) -> CandidateNode | None:
        """The node as a candidate, or None if it lacks this GPU or fails the request's selectors."""
        request, capacity = self._request, self._request.profile.capacity
        if (offer := self.offers.get(name)) is None:
            return None
        node = self._inventory.nodes[name]
        if not selects(request.spec, name, node.labels):
            return None
        if capacity and not suits(capacity, is_spot(node.labels)):
            return None
        return candidate_on(request, node, offer, self._tolerations, self._inventory.free_on(node, reserved))


def gpu_types(request: Request, inventory: Inventory) -> list[GpuType]:
    """The cluster's GPU types that the request may have, best first."""
    return [gpu for gpu in matching_types(request.profile, inventory) if request.takes(gpu)]


def filter_nodes(
    request: Request, snapshot: Snapshot, among: Collection[str] | None = None
) -> list[CandidateNode]:
    """Every node, or each of those named, that has the request's GPU and passes its selectors, best first."""
    candidates: list[CandidateNode] = []
    for gpu in gpu_types(request, snapshot.inventory):
        offers = snapshot.inventory.offers_of(gpu)
        if names := offers if among is None else [name for name in among if name in offers]:
            nodes = NodeFilter(request, gpu, snapshot)
            found = (nodes.candidate(name, snapshot.reserved) for name in names)
            candidates += sorted(filter(None, found), key=CandidateNode.order)
    return candidates


def with_gpus_without(
    request: Request, snapshot: Snapshot, gone: Mapping[str, Iterable[Allocation]]
) -> set[str]:
    """Those of these nodes that would have enough GPUs free if their allocations were `gone`."""
    inventory, found = snapshot.inventory, set()
    for gpu in gpu_types(request, inventory):
        for name in filter(inventory.offers_of(gpu).__contains__, gone):
            freed = sum([one.units_of(gpu) for one in gone[name]])
            if snapshot.free_units(inventory.nodes[name], gpu.resource) + freed >= request.count:
                found.add(name)
    return found


def candidate_on(
    request: Request, node: Node, offer: Offer, tolerations: list[Json], free: dict[str, int]
) -> CandidateNode:
    taint = untolerated(node, tolerations)
    # Kubernetes's own taints, and a departing node's, come and go with the node's state.
    passing = taint and taint["key"].startswith(("node.kubernetes.io/", "karpenter.sh/", "ToBeDeleted"))
    image = next((image for image in request.images if not cannot_run(image, offer)), None)
    found = partial(CandidateNode, node, offer, free, image)
    if taint and not passing:
        return found(Obstacle.TAINT, taint["key"])
    if request.images and image is None:
        return found(Obstacle.IMAGE, cannot_run(request.images[0], offer) or "")
    for affinity in request.affinities:
        if not matches_any(affinity.terms, node.name, node.labels):
            return found(Obstacle.VOLUME, affinity.reason)
    if (closed := node.closed_for(offer.type.resource)) or taint:
        return found(Obstacle.CLOSED, closed or "not taking new work")
    return found(None, "")


def for_count(candidates: Sequence[CandidateNode], request: Request) -> Sequence[CandidateNode]:
    """Leave out shared GPUs when several are asked for, unless an inherited profile has no others."""
    if request.count <= 1:
        return candidates
    unshared = [candidate for candidate in candidates if not candidate.offer.type.is_replica]
    return unshared or (candidates if isinstance(request.profile, InheritedProfile) else [])


def try_node(candidate: CandidateNode, sizer: Sizer, count: int, sees_all: bool) -> Assignment | Miss:
    gpu, node = candidate.offer.type, candidate.node
    if candidate.obstacle and candidate.obstacle < Obstacle.TOO_SMALL:
        return candidate.obstacle, candidate.detail
    if count > candidate.offer.units:
        return Obstacle.TOO_SMALL, gpu.resource
    size = sizer.on(node, gpu, candidate.free, sees_all)
    needs = sizer.needs(size, gpu)
    if short := lacking(needs, node.allocatable):
        return Obstacle.TOO_SMALL, short[0]
    if candidate.obstacle:
        return candidate.obstacle, candidate.detail
    if short := lacking(needs, candidate.free):
        return (Obstacle.NO_GPUS, gpu.resource) if gpu.resource in short else (Obstacle.NO_ROOM, short[0])
    return Assignment(
        size, candidate.image, gpu, count, node.name, candidate.offer, needs, is_spot(node.labels)
    )


def try_class(candidate: CandidateNode, sizer: Sizer, count: int, sees_all: bool) -> Assignment | Miss:
    """An assignment on the first node of the candidate's class that fits, or else the closest miss."""
    misses = []
    for each in candidate.equivalents():
        outcome = try_node(each, sizer, count, sees_all)
        if isinstance(outcome, Assignment):
            return outcome
        misses.append(outcome)
        # Only for want of something other than GPUs can the next fare better.
        if (
            outcome[0] not in (Obstacle.TOO_SMALL, Obstacle.NO_ROOM)
            or outcome[1] == candidate.offer.type.resource
        ):
            break
    return max(misses, key=lambda miss: miss[0])


def total_units(candidates: Sequence[CandidateNode]) -> int:
    return sum(candidate.offer.units * len(candidate.names) for candidate in candidates)


def free_units(candidates: Sequence[CandidateNode], request: Request, sees_all: bool = True) -> int:
    """How many GPUs servers like this one could take, if they started one after another."""
    sizer = Sizer(request)
    usable = (
        candidate
        for candidate in for_count(candidates, request)
        if not candidate.obstacle and candidate.free_units
    )
    return request.count * sum(candidate.servers_that_fit(sizer, sees_all) for candidate in usable)

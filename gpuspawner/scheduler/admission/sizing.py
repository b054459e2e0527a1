"""How much CPU and memory a server gets."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from ...model.cluster.objects import Node
from ...model.devices.divided import apart
from ...model.devices.gpu_types import NVIDIA_GPU, GpuType, asks_for_gpus
from ...model.policy.schema import Profile
from ...model.quantities import MIB
from ...model.scheduling import Json, amounts, container_requests, pod_requests
from ..request import Request, Size

# GPUs share 90% of a node, which leaves room for system pods and for a CPU server whose home is there.
SHARED_OUT = 0.9
# Where other tenants' pods cannot be seen, half is all that can be counted on.
_COUNTED_ON_UNSEEN = 0.5
# A share shrinks to what other pods have left, but a GPU with under a quarter of it is not free.
_LEAST = 0.25
_STEP = {"cpu": 10, "memory": MIB}
_SETTINGS = {"cpu": {"cpu_guarantee", "cpu_limit"}, "memory": {"mem_guarantee", "mem_limit"}}


def written_size(profile: Profile, count: int, name: str) -> int:
    """The "cpu" or "memory" that the policy gives the profile, or its first size, or else 0."""
    for one in (profile, *profile.sizes[:1]):
        if written := int(getattr(one, name) or (getattr(one, f"{name}_per_gpu") or 0) * count):
            return written
    return 0


def fair_share(node: Node, gpu: GpuType, count: int, name: str) -> float:
    cards = sum(offer.type.rough_cards * offer.units for offer in node.offers)
    return SHARED_OUT * node.allocatable.get(name, 0) * (gpu.rough_cards * count) / cards


class PodAmounts(NamedTuple):
    """What the hub's own settings give a pod."""

    floor: dict[str, int]  # the notebook container's requests
    ceiling: dict[str, int]  # and its limits
    whole: dict[str, int]  # what the whole pod requests, but for GPUs
    most_gpus: int  # of any one container

    @classmethod
    def of(cls, spec: Json) -> "PodAmounts":
        resources = spec["containers"][0].get("resources") or {}
        whole = {name: value for name, value in pod_requests(spec).items() if not asks_for_gpus(name)}
        most = max(container_requests(one).get(NVIDIA_GPU, 0) for one in spec["containers"])
        return cls(amounts(resources.get("requests")), amounts(resources.get("limits")), whole, most)


class Sizer:
    """Sizes one request, on whichever node is being considered."""

    def __init__(self, request: Request, pod: PodAmounts | None = None) -> None:
        """`pod` is that of the request's spec, if it has been read already."""
        profile, self._count = request.profile, request.count
        self._floor, self._ceiling, self._pod, most = pod or PodAmounts.of(request.spec)
        self._together = min(most, request.count)
        self._own = self._ceiling | self._floor
        self._written: dict[str, int] = {}
        self._shared: list[str] = []
        for name in () if request.sized else _STEP:
            if written := written_size(profile, request.count, name):
                self._written[name] = written
            elif request.count and not _SETTINGS[name] & profile.kubespawner_override.keys():
                self._shared.append(name)

    @cached_property
    def key(self) -> str:
        """The same for requests that get the same size everywhere."""
        pod = self._floor, self._ceiling, self._own, self._pod, self._together
        return repr([self._count, pod, self._written, self._shared])

    def anywhere(self) -> Size:
        limits = {name: value for name, value in self._written.items() if name == "memory"}
        if "cpu" in self._written and "cpu" in self._ceiling:
            limits["cpu"] = max(self._written["cpu"], self._ceiling["cpu"])
        return Size(dict(self._written), limits)

    def on(self, node: Node, gpu: GpuType, free: Mapping[str, int], sees_all: bool = True) -> Size:
        size = self.anywhere()
        if not self._shared:
            return size
        requests, limits = dict(size.requests), dict(size.limits)
        mine = gpu.rough_cards * self._count
        free_cards = sum(offer.type.rough_cards * max(0, free[offer.type.resource]) for offer in node.offers)
        for name in self._shared:
            fair = fair_share(node, gpu, self._count, name)
            others = self._pod.get(name, 0) - self._own.get(name, 0)
            left = SHARED_OUT * free.get(name, 0) * mine / max(free_cards, mine) - others
            share = max(fair * _LEAST, min(fair if sees_all else fair * _COUNTED_ON_UNSEEN, left))
            share = max(_rounded(name, share), self._floor.get(name, 0))
            requests[name] = min(share, self._ceiling.get(name, share))
            if name == "memory" and name not in self._ceiling and fair:
                limits[name] = max(_rounded(name, fair), share)
        return Size(requests, limits)

    def needs(self, size: Size, gpu: GpuType) -> dict[str, int]:
        """What the whole pod would request at that size."""
        grown = {
            name: self._pod.get(name, 0) - self._own.get(name, 0) + value
            for name, value in size.requests.items()
        }
        return {**self._pod, **grown, **self.gpu_needs(gpu)}

    def gpu_needs(self, gpu: GpuType) -> dict[str, int]:
        if gpu.card_mib and self._together > 1:  # a container's shares are on different cards
            return {gpu.resource: self._count, apart(gpu.resource, self._together): 1}
        return {gpu.resource: self._count}


def _rounded(name: str, value: float) -> int:
    return int(value // _STEP[name]) * _STEP[name]

"""Where a waiting request could run once others have left."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from itertools import repeat

from ...model.cluster.inventory import Inventory
from ...model.devices.gpu_types import GpuType
from ..admission.fit import CandidateNode, Obstacle, for_count, lacking
from ..admission.gangs import kind_of
from ..admission.node_classes import candidates_for
from ..admission.pools import node_templates
from ..admission.sizing import Sizer
from ..request import Request
from ..snapshot import Snapshot
from .entries import Placement


@dataclass(frozen=True)
class PlacementGroup:
    """Placements on nodes of one class, or in one pool."""

    placements: frozenset[Placement]
    gpu: GpuType
    free: int  # on each; -1 if they cannot be held
    kind: Hashable = None  # a gang's nodes are all of one


def placements_of(groups: Iterable[PlacementGroup]) -> frozenset[Placement]:
    return frozenset().union(*(group.placements for group in groups))


def find_placements(request: Request, snapshot: Snapshot) -> frozenset[Placement]:
    """Where the request could run once others have left."""
    return placements_of(PlacementFinder().find(request, snapshot))


class PlacementFinder:
    """Finds placements. It remembers the size of the smallest nodes, so it is valid until a node changes."""

    def __init__(self) -> None:
        self._least: dict[tuple[GpuType, str], int] = {}

    def find(self, request: Request, snapshot: Snapshot) -> list[PlacementGroup]:
        """The request's placements, best first."""
        found = [
            PlacementGroup(frozenset([(new.pool.key, new.pool.resource)]), new.candidate.offer.type, -1)
            for new in node_templates(request, snapshot)
        ]
        sizer = Sizer(request)
        for one in for_count(candidates_for(request, snapshot), request):
            if one.obstacle in (None, Obstacle.CLOSED) and one.offer.units >= request.count:
                gpu = one.offer.type
                if names := self._large_enough(one, sizer.needs(sizer.anywhere(), gpu), snapshot.inventory):
                    placements = frozenset(zip(names, repeat(gpu.undivided.resource)))
                    free = -1 if one.obstacle else one.free_units
                    found.append(PlacementGroup(placements, gpu, free, kind_of(one)))
        if request.nodes > 1:  # it is in nobody's way on a kind of node that it could never run on
            sizes = Counter[Hashable]()
            for group in found:
                sizes[group.kind] += len(group.placements)
            return [group for group in found if sizes[group.kind] >= request.nodes]
        return found

    def _large_enough(
        self, one: CandidateNode, needs: Mapping[str, int], inventory: Inventory
    ) -> Collection[str]:
        gpu, nodes = one.offer.type, inventory.nodes

        def smallest(name: str) -> int:
            if (gpu, name) not in self._least:
                self._least[gpu, name] = min(
                    nodes[n].allocatable.get(name, 0) for n in inventory.offers_of(gpu)
                )
            return self._least[gpu, name]

        if len(one.names) > 1 and all(
            needs[name] <= smallest(name) for name in needs if name != gpu.resource
        ):
            return one.names
        return [name for name in one.names if not lacking(needs, nodes[name].allocatable)]

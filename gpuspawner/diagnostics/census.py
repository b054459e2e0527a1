"""Count a cluster's GPUs and GPU nodes by state, in one pass."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ..model.cluster.inventory import Inventory
from ..model.cluster.karpenter import POOL_LABEL
from ..model.cluster.objects import Node
from ..model.devices.gpu_types import GpuType, is_gpu
from ..model.devices.labels import uncounted_gpus
from ..model.policy.schema import Policy
from ..scheduler.admission.fit import Reserved
from ..scheduler.admission.pools import all_pools

UnitState = Literal["held", "other_tenant", "reserved", "free", "closed", "unknown"]
Fault = Literal["no_plugin", "unhealthy", "not_ready"]
NodeState = Literal["ready", "cordoned", Fault]

_CORDON = "node.kubernetes.io/unschedulable"
_NOTHING: Mapping[str, int] = {}


@dataclass
class Census:
    """How many GPUs and GPU nodes are in each state, for the metrics."""

    units: dict[GpuType, Counter[UnitState]] = field(default_factory=lambda: defaultdict(Counter))
    nodes: Counter[NodeState] = field(default_factory=Counter)
    faults: dict[str, NodeState] = field(default_factory=dict)  # by node
    empty: dict[str, str] = field(default_factory=dict)  # autoscaled nodes with no GPU in use, and their pool


def node_state(node: Node) -> NodeState | None:
    """The state of a GPU node, or None for one that neither has GPUs nor should have."""
    if not node.offers and not node.problems:
        return None
    # Whoever cordoned it knows, and is likely to restart it.
    if node.closed == "cordoned" or any(taint["key"] == _CORDON for taint in node.taints):
        return "cordoned"
    if node.closed:
        return "not_ready"
    if not node.offers:
        return "ready" if uncounted_gpus(node.allocatable) else "no_plugin"
    return "unhealthy" if node.withdrawn else "ready"


def take_census(
    inventory: Inventory, policy: Policy, ours: Reserved, reserved: Reserved, current: bool
) -> Census:
    """`ours` is what this hub's pods take of each node. Nothing is free unless the data is `current`."""
    census, pools = Census(), all_pools(policy, inventory)
    certain = current and inventory.knows_all_pods
    for name, node in inventory.nodes.items():
        if (state := node_state(node)) is None:
            continue
        census.nodes[state] += 1
        if state not in ("ready", "cordoned"):
            census.faults[name] = state
        requested, promised = inventory.requested.get(name, _NOTHING), reserved.get(name, _NOTHING)
        mine = ours.get(name, _NOTHING)
        if node.names_its_cards:
            mine, taken_now = node.in_offered_units(mine), node.in_offered_units(requested)
            promised = Counter(node.in_offered_units(requested, promised)) - Counter(taken_now)
            requested, mine = taken_now, Counter(mine) & Counter(taken_now)
        for offer in node.offers:
            resource, units = offer.type.resource, census.units[offer.type]
            taken, held = requested.get(resource, 0), mine.get(resource, 0)
            left = max(0, offer.units - taken)
            kept = min(left, promised.get(resource, 0))
            units["held"] += held
            units["other_tenant"] += taken - held
            units["reserved"] += kept
            units["closed" if node.closed_for(resource) else "free" if certain else "unknown"] += left - kept
        if certain and node.offers:
            names = (pool.name for pool in pools if pool.members.items() <= node.labels.items())
            pool = next(names, node.labels.get(POOL_LABEL))
            used = (*inventory.requested.get(name, _NOTHING).items(), *promised.items())
            if pool and not any(n > 0 and is_gpu(key) for key, n in used):
                census.empty[name] = pool
    return census

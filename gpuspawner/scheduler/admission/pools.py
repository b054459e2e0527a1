"""Whether an autoscaler could start a node for a request, within its pool's ceiling."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...model.cluster.inventory import Inventory
from ...model.cluster.karpenter import CAPACITY_LABEL, POOL_LABEL, Pool
from ...model.cluster.objects import Node
from ...model.devices.gpu_types import GpuType, interned
from ...model.devices.labels import MACHINE, Offer
from ...model.devices.machines import Machine
from ...model.devices.models import known_model, nominal_gb
from ...model.devices.spot import SPOT_TOLERATIONS, suits
from ...model.policy.schema import Policy
from ...model.reasons import Reason
from ...model.scheduling import matches_any, required_terms, selects
from ..request import Assignment, Request
from ..snapshot import Snapshot
from .fit import CandidateNode, candidate_on, gpu_tolerations, lacking
from .profiles import matches, title
from .sizing import Sizer

ZONE = "topology.kubernetes.io/zone"

# An autoscaler can choose these to suit a pod. Any other label must be declared by the pool.
_OPEN_LABELS = (
    ZONE,
    "topology.kubernetes.io/region",
    "kubernetes.io/os",
    "kubernetes.io/arch",
    MACHINE,
    CAPACITY_LABEL,
)
_ALLOCATABLE = 0.85  # of a machine, once the system has had its part
_PLENTY = 2**60


def all_pools(policy: Policy, inventory: Inventory) -> list[Pool]:
    """The policy's pools and Karpenter's. One in the policy replaces Karpenter's of the same name."""
    declared = {
        pool.name: Pool(
            name=pool.name,
            members=pool.labels,
            machines=(Machine(pool.model, pool.gpus_per_node, {}, (), None, pool.cpu, pool.memory),),
            resource=pool.resource,
            limits={pool.resource: pool.max_gpus},
            spot=pool.spot,
        )
        for pool in policy.pools
    }
    return [
        *declared.values(),
        *(pool for name, pool in sorted(inventory.pools.items()) if name not in declared),
    ]


def type_of(pool: Pool, machine: Machine) -> GpuType:
    """The machine's GPU type. Autoscalers plan with whole cards, whatever a device plugin makes of them."""
    size = nominal_gb(machine.model)
    memory = machine.memory_mib or (size and size * 1024)
    return interned(GpuType(pool.resource, machine.model, memory, "none", 1))


def pool_types(policy: Policy, inventory: Inventory) -> dict[GpuType, int]:
    """The GPU types that pools can start, each with the most that one new node can have."""
    most: dict[GpuType, int] = {}
    for pool in all_pools(policy, inventory):
        for machine in pool.machines:
            if machine.gpus <= pool.limits.get(pool.resource, _PLENTY):
                gpu = type_of(pool, machine)
                most[gpu] = max(most.get(gpu, 0), machine.gpus)
    return most


@dataclass(frozen=True)
class NodeTemplate:
    """A node that a pool could start, as it would then look."""

    pool: Pool
    machine: Machine
    candidate: CandidateNode


def node_templates(request: Request, snapshot: Snapshot) -> Iterator[NodeTemplate]:
    """The nodes that could be started for a request, smallest first, with or without an obstacle."""
    if request.nodes > 1:  # a cloud may give some of its nodes and not the rest, and those would stand idle
        return
    profile, policy = request.profile, snapshot.policy
    found = [
        (pool, machine, gpu)
        for pool in all_pools(policy, snapshot.inventory)
        if suits(profile.capacity, pool.spot)
        for machine in pool.machines
        if matches(profile, gpu := type_of(pool, machine)) and request.takes(gpu)
    ]
    found.sort(key=lambda row: (row[2].memory_gb or 0, row[1].gpus, row[1].millicores or 0))
    own = request.spec.get("tolerations") or ()
    for pool, machine, gpu in found:
        node = _imagined(pool, machine, gpu, request)
        if selects(request.spec, node.name, node.labels):
            tolerations = [*own, *gpu_tolerations([pool.resource], policy), *SPOT_TOLERATIONS]
            yield NodeTemplate(
                pool,
                machine,
                candidate_on(request, node, node.offers[0], tolerations, dict(node.allocatable)),
            )


def _imagined(pool: Pool, machine: Machine, gpu: GpuType, request: Request) -> Node:
    labels = {**machine.labels, **pool.labels, **pool.members}
    selector = {**pool.members, **{key: machine.labels[key] for key in machine.selector}}
    if pool.spot is None and request.profile.capacity:
        labels[CAPACITY_LABEL] = selector[CAPACITY_LABEL] = request.profile.capacity
    terms = [
        *required_terms(request.spec),
        *(term for affinity in request.affinities for term in affinity.terms),
    ]
    wanted = [(key, [value]) for key, value in (request.spec.get("nodeSelector") or {}).items()]
    wanted += [
        (r["key"], r["values"])
        for t in terms
        for r in t.get("matchExpressions") or ()
        if r["operator"] == "In"
    ]
    for key, values in wanted:
        # Storage drivers have zone labels of their own, which autoscalers know to mean the zone.
        known_as = ZONE if key.endswith("/zone") else key
        if known_as in _OPEN_LABELS or any(rule["key"] == key for rule in pool.requirements):
            possible = (v for v in values if pool.allows(known_as, v) and labels.get(known_as, v) == v)
            if value := next(possible, None):
                labels.setdefault(key, value)
    sizes = {"cpu": machine.millicores, "memory": machine.memory}
    allocatable = {name: int(size * _ALLOCATABLE) if size else _PLENTY for name, size in sizes.items()}
    allocatable |= {pool.resource: machine.gpus, "pods": 1, "ephemeral-storage": _PLENTY}
    model = known_model(machine.model)
    offer = Offer(gpu, machine.gpus, tuple(selector.items()), model.compute if model else None)
    return Node(
        pool.key, labels, pool.taints, "not ready" if pool.closed else None, allocatable, (offer,), ()
    )


def assignment_on(template: NodeTemplate, request: Request, sizer: Sizer) -> Assignment | None:
    """The assignment on a new node, or None if that machine could never take the request."""
    candidate, machine, pool = template.candidate, template.machine, template.pool
    if candidate.obstacle or not request.count <= machine.gpus <= pool.limits.get(pool.resource, _PLENTY):
        return None
    gpu = candidate.offer.type
    # The pods that every new node runs are not known yet.
    size = (
        sizer.on(candidate.node, gpu, candidate.free, False)
        if machine.millicores and machine.memory
        else sizer.anywhere()
    )
    needs = sizer.needs(size, gpu)
    spot = request.profile.capacity != "on-demand" and pool.spot is not False
    assignment = Assignment(
        size, candidate.image, gpu, request.count, None, candidate.offer, needs, spot, pool
    )
    return None if lacking(needs, candidate.node.allocatable) else assignment


def members(pool: Pool, inventory: Inventory) -> Sequence[Node]:
    return inventory.labelled(pool.members)


def awaits_gpu(pool: Pool, node: Node) -> bool:
    """Whether a pool's node has yet to offer its GPU. Karpenter's pools may have CPU nodes too."""
    return not node.offers and (not pool.karpenter or any("-gpu-" in key for key in node.labels))


def under_ceiling(template: NodeTemplate, count: int, snapshot: Snapshot) -> bool:
    """Whether the pool may grow by `count` GPUs. Nodes on their way count, and their spare GPUs serve."""
    pool, machine, inventory = template.pool, template.machine, snapshot.inventory
    nodes = members(pool, inventory)
    working = {node.name: node for node in nodes if node.offers}
    claims = [
        c for c in inventory.node_claims.values() if c.pool == pool.name and c.gpus and c.node not in working
    ]
    awaited = {node.name for node in nodes if awaits_gpu(pool, node)}
    unclaimed = len(awaited - {claim.node for claim in claims})
    coming = sum(claim.gpus for claim in claims) + unclaimed * machine.gpus
    ours = snapshot.reserved.get(pool.key, {}).get(pool.resource, 0)
    # A pod can be seen on its new node before the node, or its GPUs, can.
    for name in awaited | (inventory.doubted_nodes.keys() - inventory.nodes.keys()):
        there = snapshot.allocations.by("node", name)
        ours += sum(one.units for one in there if one.lease.type.model == template.candidate.offer.type.model)
    wanted = max(ours, sum(claim.requested for claim in claims)) + count
    more = max(0, math.ceil((wanted - coming) / machine.gpus))
    if not more and claims and all(claim.gpus < count for claim in claims):
        more = 1
    kinds = Counter(node.offers for node in working.values())  # adding fractions is slow
    cards = sum(n * round(sum(one.type.cards * one.units for one in offers)) for offers, n in kinds.items())
    after = {
        pool.resource: cards + coming + more * machine.gpus,
        "nodes": len({node.name for node in nodes} | {claim.node or claim.name for claim in claims}) + more,
        "cpu": pool.used.get("cpu", 0) + more * (machine.millicores or 0),
        "memory": pool.used.get("memory", 0) + more * (machine.memory or 0),
    }
    return not more or all(after[name] <= limit for name, limit in pool.limits.items() if name in after)


def destination(request: Request, assignment: Assignment, snapshot: Snapshot) -> str | None:
    """Where a grant takes room: its node, the node that has arrived for it, or else its pool."""
    if assignment.pool is None or assignment.offer is None:
        return assignment.node
    for node in members(assignment.pool, snapshot.inventory):
        if not node.quarantined and _takes(node, request, assignment, snapshot.free_on(node)):
            return node.name
    return assignment.pool.key


def has_lost_its_room(request: Request, assignment: Assignment, snapshot: Snapshot) -> bool:
    """Whether the granted node has gone, or is too full and not because of the pod that it replaces."""
    if (node := snapshot.inventory.nodes.get(assignment.node or "")) is None:
        return True
    has_its_pod = any(one.node == node.name for one in snapshot.replaced_by(request.pod, request.person))
    return bool(lacking(assignment.needs, snapshot.free_on(node))) and not has_its_pod


def held_node_in_reach(request: Request, assignment: Assignment, snapshot: Snapshot) -> str | None:
    """A held node on which the pod would land, which one that is to start a node cannot avoid.

    It also takes any room that comes free there while its own node is starting.
    """
    withheld = list(snapshot.allocations.by("withheld", True))
    names = snapshot.held_room.keys() | {one.node or "" for one in withheld}
    nodes = [snapshot.inventory.nodes[name] for name in sorted(names & snapshot.inventory.nodes.keys())]
    if not (nodes := [node for node in nodes if _is_selected(node, assignment)]):
        return None
    by = snapshot.now + snapshot.policy.node_start_timeout
    cleared = {
        one.node for one in withheld if one.withheld and one.withheld.node and one.withheld.start <= by
    }
    there = (one for node in nodes for one in snapshot.allocations.by("node", node.name) if not one.withheld)
    going = [one for one in there if one.node in cleared or one.is_going(snapshot.now, by)]
    with snapshot.simulate([*withheld, *going]):
        for node in nodes:
            snapshot.hold(node.name, snapshot.held_room.get(node.name, {}), -1)
        return next(
            (one.name for one in nodes if _takes(one, request, assignment, snapshot.free_on(one))), None
        )


def would_take_failed_gpu(request: Request, assignment: Assignment, snapshot: Snapshot) -> bool:
    """Whether the pod would land on a node with a failed card, which it cannot avoid either."""
    assert assignment.type
    inventory = snapshot.inventory
    nodes = (inventory.nodes[name] for name in inventory.quarantined_nodes(assignment.type.resource))
    return any(_takes(node, request, assignment, inventory.free_on(node, {})) for node in nodes)


def pool_of(node: Node, policy: Policy, inventory: Inventory) -> Pool | None:
    pools = all_pools(policy, inventory)
    return next((pool for pool in pools if pool.members.items() <= node.labels.items()), None)


def is_autoscaled(node: Node, policy: Policy, inventory: Inventory) -> bool:
    in_a_pool = pool_of(node, policy, inventory) is not None
    is_scaled_down = any(taint["key"] == "ToBeDeletedByClusterAutoscaler" for taint in node.taints)
    return node.in_cloud or in_a_pool or is_scaled_down or POOL_LABEL in node.labels


def _is_selected(node: Node, assignment: Assignment) -> bool:
    assert assignment.offer
    wanted: Mapping[str, str | None] = dict(assignment.offer.selector)
    return wanted.items() <= node.labels.items()


def _takes(node: Node, request: Request, assignment: Assignment, free: Mapping[str, int]) -> bool:
    return (
        not (node.closed or lacking(assignment.needs, free))
        and _is_selected(node, assignment)
        and selects(request.spec, node.name, node.labels)
        and all(matches_any(affinity.terms, node.name, node.labels) for affinity in request.affinities)
    )


def pool_warnings(policy: Policy, inventory: Inventory) -> list[Reason]:
    """Profiles that look as if a pool served them, but will never make it start a node."""
    warnings = []
    types = pool_types(policy, inventory)
    for profile in policy.profiles:
        if (match := profile.gpu) is None:
            continue
        whole = match.model_copy(
            update={"sharing": None, "mig_profile": None, "resource": None, "min_memory": None}
        )
        if not any(matches(profile.model_copy(update={"gpu": whole}), gpu) for gpu in types):
            continue
        if match.sharing in ("time-slicing", "mps", "mig") or match.mig_profile:
            warnings.append(Reason("pool_cannot_share", profile=title(profile)))
        selector = profile.kubespawner_override.get("node_selector") or {}
        declared = {key for pool in all_pools(policy, inventory) for key in (*pool.labels, *pool.members)}
        warnings += [
            Reason("pool_lacks_label", profile=title(profile), key=key)
            for key in selector
            if str(key).startswith("nvidia.com/") and key not in declared
        ]
    return warnings

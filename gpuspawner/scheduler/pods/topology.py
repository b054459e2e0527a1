"""Find the node affinity of a pod's volumes, and keep a new home near its owner's GPUs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ...model.cluster.inventory import Inventory
from ...model.cluster.objects import Claim, Node
from ...model.reasons import Reason
from ...model.scheduling import Json, expression, matches_any, pod_requests, selects
from ..admission.fit import Obstacle, filter_nodes, gpu_tolerations, lacking, untolerated
from ..admission.pools import ZONE, all_pools, members, node_templates
from ..admission.profiles import may_use
from ..quota import over_limit
from ..request import Request, VolumeAffinity
from ..snapshot import Snapshot
from .placement import HOSTNAME, prefer, require, tolerate

_ZONAL = ("ebs", "pd.csi", "gce-pd", "disk.csi", "azure-disk", "cinder", "vsphere", "zonal")
_MOST_NAMES = 200


def volume_affinities(
    claims: Iterable[Claim], home: str | None, inventory: Inventory
) -> Iterator[VolumeAffinity]:
    for claim in claims:
        volume = inventory.volumes.get(claim.volume or "")
        if volume and volume.terms:
            names = sorted({value for rule in _rules(volume.terms) for value in rule.get("values") or ()})
            place = "zone" if _is_zonal(volume.terms) else "node"
            name = None if claim.name == home else claim.name
            yield VolumeAffinity(
                volume.terms, Reason("volume_elsewhere", claim=name, place=place, names=names)
            )


def _rules(terms: Sequence[Json]) -> list[Json]:
    return [rule for term in terms for part in term.values() for rule in part or ()]


def _is_zonal(terms: Sequence[Json]) -> bool:
    return all(rule["key"].endswith(("zone", "region")) for rule in _rules(terms))


def tolerate_for_volumes(spec: Json, affinities: Sequence[VolumeAffinity], snapshot: Snapshot) -> None:
    """Let a CPU pod tolerate GPU taints if its volumes can be mounted only on such nodes."""
    if not affinities:
        return
    nodes = [
        node
        for node in snapshot.inventory.nodes.values()
        if all(matches_any(affinity.terms, node.name, node.labels) for affinity in affinities)
        and selects(spec, node.name, node.labels)
    ]
    if all(untolerated(node, spec.get("tolerations") or ()) for node in nodes):
        _tolerate_gpu_nodes(spec, nodes, snapshot)


def _tolerate_gpu_nodes(spec: Json, nodes: Iterable[Node], snapshot: Snapshot) -> None:
    if resources := sorted({offer.type.resource for node in nodes for offer in node.offers}):
        tolerate(spec, gpu_tolerations(resources, snapshot.policy))


def binds_to_first_pod(claim: Claim, inventory: Inventory) -> bool:
    storage_class = inventory.storage_classes.get(claim.storage_class or "")
    return bool(
        storage_class and storage_class.follows_first_pod and not claim.volume and not claim.selected_node
    )


def keep_near_gpus(
    spec: Json, claim: Claim, gpu_requests: Iterable[Request], snapshot: Snapshot
) -> bool | None:
    """Steer the CPU pod that will bind `claim`. False if nowhere has room, and None if there is no need."""
    inventory = snapshot.inventory
    label = _binding_label(claim.storage_class or "", inventory)
    served = _profiles_served(gpu_requests, snapshot, label) if label else {}
    if label is None or not served:
        return None
    own = spec.get("tolerations") or []
    roomy = with_room(spec, (n for n in inventory.nodes.values() if n.labels.get(label) in served), snapshot)
    if not roomy:
        return False
    most = max(served[node.labels[label]] for node in roomy)
    best = [node for node in roomy if served[node.labels[label]] == most]
    places = sorted({node.labels[label] for node in best})[:_MOST_NAMES]
    require(spec, [{"matchExpressions": [expression(label, "In", *places)]}])
    if all(untolerated(node, own) for node in best):
        _tolerate_gpu_nodes(spec, best, snapshot)
    return True


def prefer_gpu_nodes(spec: Json, gpu_requests: Iterable[Request], snapshot: Snapshot) -> bool:
    """Send a CPU server where its owner's jobs can share its home. False if nowhere has room."""
    served = _profiles_served(gpu_requests, snapshot, HOSTNAME)
    passing = {
        n.name
        for pool in all_pools(snapshot.policy, snapshot.inventory)
        for n in members(pool, snapshot.inventory)
    }
    lasting = (
        node
        for node in snapshot.inventory.nodes.values()
        # A CPU server must not keep a cloud's GPU node from being removed.
        if node.labels.get(HOSTNAME) in served and node.name not in passing
    )
    merit = {
        node.name: (served[node.labels[HOSTNAME]], _unused_gpus(node, snapshot))
        for node in with_room(spec, lasting, snapshot)
    }
    if not merit:
        return False
    most = max(merit.values())
    best = [snapshot.inventory.nodes[name] for name in sorted(merit) if merit[name] == most][:_MOST_NAMES]
    for _ in range(2):  # as for a granted node
        prefer(spec, {"matchExpressions": [expression(HOSTNAME, "In", *(n.labels[HOSTNAME] for n in best))]})
    _tolerate_gpu_nodes(spec, best, snapshot)
    return True


def _unused_gpus(node: Node, snapshot: Snapshot) -> int:
    free = snapshot.free_on(node)
    return sum(max(0, free[offer.type.resource]) for offer in node.offers)


def with_room(spec: Json, nodes: Iterable[Node], snapshot: Snapshot) -> list[Node]:
    needs, own = pod_requests(spec), spec.get("tolerations") or []
    return [
        node
        for node in nodes
        if not node.closed
        and selects(spec, node.name, node.labels)
        and not untolerated(
            node, [*own, *gpu_tolerations([o.type.resource for o in node.offers], snapshot.policy)]
        )
        and not lacking(needs, _spare(node, snapshot))
    ]


def _spare(node: Node, snapshot: Snapshot) -> dict[str, int]:
    """What a CPU pod may take without leaving the node's unused GPUs too little to start with."""
    free = snapshot.free_on(node)
    if _unused_gpus(node, snapshot):
        for name in ("cpu", "memory"):
            free[name] = free.get(name, 0) - node.allocatable.get(name, 0) // 4
    return free


def _binding_label(storage_class: str, inventory: Inventory) -> str | None:
    """The label that this class's volumes are tied to. In doubt the node's, which is safe for both kinds."""
    for volume in inventory.volumes.values():
        if volume.storage_class == storage_class:
            if not volume.terms:
                return None
            return ZONE if _is_zonal(volume.terms) else HOSTNAME
    provisioner = inventory.storage_classes[storage_class].provisioner
    return ZONE if any(word in provisioner for word in _ZONAL) and "openebs" not in provisioner else HOSTNAME


def _profiles_served(requests: Iterable[Request], snapshot: Snapshot, label: str) -> Mapping[str, int]:
    """For each zone or node, how many of the user's GPU profiles it could ever run."""
    served: Counter[str] = Counter()
    empty = Snapshot(snapshot.policy, snapshot.inventory)
    for request in (request for request in requests if may_use(request.profile, request.person)):
        places = {
            one.node.labels[label]
            for one in filter_nodes(request, empty)
            if one.obstacle in (None, Obstacle.CLOSED)
            and label in one.node.labels
            and one.offer.units >= request.count
            and not over_limit(empty.caps(request.person), one.offer.type, request.count)
        }
        if label == ZONE and (pools := [template.pool for template in node_templates(request, empty)]):
            zones = {node.labels[ZONE] for node in empty.inventory.nodes.values() if ZONE in node.labels}
            places |= {z for z in zones for p in pools if p.allows(ZONE, z) and p.members.get(ZONE, z) == z}
        served.update(places)
    return served


def avoiding(request: Request, nodes: Sequence[str]) -> Request:
    elsewhere = VolumeAffinity(
        ({"matchFields": [expression("metadata.name", "NotIn", *nodes)]},), Reason("node_avoided")
    )
    return replace(request, affinities=(*request.affinities, elsewhere))

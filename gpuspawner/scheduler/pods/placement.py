"""Write an assignment into a pod's manifest. It only narrows and adds, and loosens nothing."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ...model.cluster.inventory import Inventory
from ...model.devices.gpu_types import (
    VISIBLE,
    is_unknown_gpu,
    vendor,
)
from ...model.devices.labels import DRIVER_MAJORS, GPU_NODE_LABELS, MEMORY, MODEL_LABELS, PRODUCT
from ...model.devices.models import likely_labels, nominal_gb
from ...model.devices.spot import SPOT_TOLERATIONS, is_spot, same_capacity
from ...model.policy.schema import GpuMatch, Policy
from ...model.quantities import GIB, MIB
from ...model.scheduling import (
    Json,
    all_containers,
    amounts,
    container_requests,
    expression,
    matches_any,
    required_terms,
)
from ...model.sources.asking import gpus_in, limits_for, without_gpus
from ...model.wording import listing
from ..admission.fit import gpu_tolerations
from ..admission.images import cannot_run
from ..admission.profiles import InheritedProfile
from ..request import Assignment, Request, Size

HOSTNAME = "kubernetes.io/hostname"
# Without these, an autoscaler may evict a running notebook to save a node.
PROTECTION = {
    "karpenter.sh/do-not-disrupt": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}
_MOST_NAMES = 200


def sized(
    resources: Mapping[str, Any] | None, assignment: Assignment, foreseen: Mapping[str, int] | None = None
) -> Json:
    """A container's resources, with the grant's GPUs in place of the `foreseen` ones that the form showed.

    If the hub's own code has since asked for more GPUs than the grant has, those stay.
    """
    result, own = dict(resources or {}), gpus_in(resources)
    keeps_own = foreseen is not None and own != foreseen and sum(own.values()) > assignment.count
    for kind in ("requests", "limits"):
        given = result.get(kind) or {}
        result[kind] = dict(given) if keeps_own else without_gpus(given, assignment.type)
    result = with_size(result, assignment.size)
    if assignment.type and not keeps_own:
        result["limits"] |= limits_for(assignment.type, assignment.count)
    return result


def with_size(resources: Mapping[str, Any] | None, size: Size) -> Json:
    """A container's resources, with that CPU and memory."""
    result = dict(resources or {})
    for kind, values in (("requests", size.requests), ("limits", size.limits)):
        written = {name: f"{value}m" if name == "cpu" else _bytes(value) for name, value in values.items()}
        result[kind] = {**(result.get(kind) or {}), **written}
    return result


def size_variables(size: Size) -> dict[str, str]:
    """What JupyterHub tells a server about its size, in JupyterHub's format."""
    return {
        f"{'CPU' if name == 'cpu' else 'MEM'}_{kind}": str(value / 1000 if name == "cpu" else value)
        for kind, values in (("GUARANTEE", size.requests), ("LIMIT", size.limits))
        for name, value in values.items()
    }


def _bytes(size: int) -> str:
    return str(size) if size % MIB else f"{size // MIB}Mi"


def place(spec: Json, request: Request, assignment: Assignment, inventory: Inventory, policy: Policy) -> None:
    for affinity in request.affinities:
        if affinity.attached:
            require(spec, affinity.terms)
    if assignment.type:
        tolerate(spec, gpu_tolerations([assignment.type.undivided.plain_resource], policy))
        require(spec, _terms_for(request, assignment, inventory))
        # The granted node is only preferred, and to the scheduler a failed card looks free.
        if not assignment.pool:
            avoid(spec, inventory.quarantined_nodes(assignment.type.undivided.resource))
        if request.profile.capacity == "spot" or (assignment.pool and assignment.spot):
            tolerate(spec, SPOT_TOLERATIONS)
        if assignment.node and not assignment.other_nodes:
            if assignment.spot or request.profile.capacity or _has_spot(assignment, inventory):
                require(spec, [{"matchExpressions": same_capacity(inventory.nodes[assignment.node].labels)}])
            # Twice, to outweigh both the admin's preferences and the scheduler's wish to spread.
            for _ in range(2):
                prefer(spec, {"matchFields": [expression("metadata.name", "In", assignment.node)]})
        if policy.runtime_class and vendor(assignment.type.resource) == "NVIDIA":
            spec.setdefault("runtimeClassName", policy.runtime_class)
    _hide_other_gpus(spec)
    # The device plugin mounts a /dev/shm of its own for MPS.
    if not (assignment.type and assignment.type.sharing == "mps"):
        _add_shm(spec, request.profile.shm)


def _terms_for(request: Request, assignment: Assignment, inventory: Inventory) -> list[Json]:
    if assignment.other_nodes:  # a gang's size and terms hold for these nodes only
        return [{"matchFields": [expression("metadata.name", "In", name)]} for name in assignment.nodes]
    return (
        [_like_the_granted(assignment, inventory)]
        if assignment.offer
        else _presumed_terms(request, assignment)
    )


def prefer_cpu_nodes(spec: Json, inventory: Inventory) -> None:
    prefer(spec, _cpu_nodes(inventory))


def avoid(spec: Json, nodes: Iterable[str]) -> None:
    require(spec, [{"matchFields": [expression("metadata.name", "NotIn", name) for name in nodes]}])


def _has_spot(assignment: Assignment, inventory: Inventory) -> bool:
    return bool(
        assignment.type
        and any(is_spot(inventory.nodes[name].labels) for name in inventory.offers_of(assignment.type))
    )


def _node_affinity(spec: Json) -> Json:
    return spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})


def require(spec: Json, ours: Sequence[Json]) -> None:
    """Add required node affinity. Terms are alternatives, so each of ours is joined to each existing one."""
    if not (ours := [term for term in ours if any(term.values())]):
        return
    terms = [
        {
            part: joined
            for part in ("matchExpressions", "matchFields")
            if (joined := [*(theirs.get(part) or ()), *term.get(part, ())])
        }
        for theirs in required_terms(spec) or [{}]
        for term in ours
    ]
    _node_affinity(spec)["requiredDuringSchedulingIgnoredDuringExecution"] = {"nodeSelectorTerms": terms}


def prefer(spec: Json, term: Json) -> None:
    preferences = _node_affinity(spec).setdefault("preferredDuringSchedulingIgnoredDuringExecution", [])
    preferences.append({"weight": 100, "preference": term})


def tolerate(spec: Json, tolerations: Sequence[Json]) -> None:
    present = spec.setdefault("tolerations", [])
    present += [toleration for toleration in tolerations if toleration not in present]


def _like_the_granted(assignment: Assignment, inventory: Inventory) -> Json:
    """Nodes whose GPU is the granted type, and can run the image."""
    assert assignment.offer and assignment.type
    rules = [
        expression(key, "DoesNotExist") if value is None else expression(key, "In", value)
        for key, value in assignment.offer.selector
    ]
    if assignment.pool:  # an autoscaler knows nothing else of the node, and turns down pods that name nodes
        return {"matchExpressions": rules}
    unfit = [
        inventory.nodes[name]
        for gpu, offers in inventory.offers.items()
        if assignment.type.may_get(gpu)
        for name, offer in offers.items()
        if gpu != assignment.type.undivided or cannot_run(assignment.image, offer)
    ]
    unfit = [n for n in unfit if all(n.labels.get(key) == value for key, value in assignment.offer.selector)]
    good = {
        o.driver[0]
        for o in inventory.offers_of(assignment.type).values()
        if o.driver and not cannot_run(assignment.image, o)
    }
    for key in DRIVER_MAJORS:
        if too_old := {node.labels[key] for node in unfit if key in node.labels} - set(map(str, good)):
            rules.append(expression(key, "NotIn", *sorted(too_old)))
    term = {"matchExpressions": rules}
    # Labels cannot tell every node apart; the few that remain are excluded by name.
    names = sorted(node.name for node in unfit if not rules or matches_any([term], node.name, node.labels))
    return {**term, "matchFields": [expression("metadata.name", "NotIn", name) for name in names]}


def _presumed_terms(request: Request, assignment: Assignment) -> list[Json]:
    """Terms on every label that could name the model, for when no node can be seen."""
    assert assignment.type
    match = request.profile.gpu or GpuMatch()
    if isinstance(request.profile, InheritedProfile) or vendor(assignment.type.resource) != "NVIDIA":
        return []
    if assignment.type.is_claimed:
        return []
    least = match.min_memory if not assignment.type.mig_profile else None
    names = likely_labels(assignment.type.model) if assignment.type.model else []
    names = [name for name in names if (nominal_gb(name) or 2**20) * GIB >= (least or 0)]
    terms = []
    for key in MODEL_LABELS:
        rules = [expression(key, "In", *_spellings(key, names, match, assignment))] if names else []
        memory = (
            MEMORY if key == PRODUCT else key.removesuffix("name") + "memory" if "gpu-name" in key else None
        )
        if least and memory:
            rules.append(expression(memory, "Gt", str(int(least / MIB / 1.08))))
        terms.append({"matchExpressions": rules})
    return terms


def _spellings(key: str, names: list[str], match: GpuMatch, assignment: Assignment) -> list[str]:
    if key != PRODUCT:
        return [name for name in names if name.islower()] or names
    names = [name for name in names if not name.islower()] or names
    if match.mig_profile and assignment.type and not assignment.type.mig_profile:
        names = [f"{name}-MIG-{match.mig_profile}" for name in names]
    if match.sharing != "none" and assignment.count == 1:
        names += [f"{name}-SHARED" for name in names]
    return [name for name in names if len(name) <= 63]


def _cpu_nodes(inventory: Inventory) -> Json:
    rules = [expression(key, "DoesNotExist") for key in GPU_NODE_LABELS]
    nodes = (inventory.nodes[name] for gpu, offers in inventory.offers.items() for name in offers)
    unlabelled = {
        n.labels.get(HOSTNAME, n.name) for n in nodes if not any(map(n.labels.get, GPU_NODE_LABELS))
    }
    if names := sorted(name for name in unlabelled if len(name) <= 63)[:_MOST_NAMES]:
        rules.append(expression(HOSTNAME, "NotIn", *names))
    return {"matchExpressions": rules}


def _hide_other_gpus(spec: Json) -> None:
    """Hide the GPUs that a container was not granted, since CUDA images ask for all on the node."""
    for container in all_containers(spec):
        if _unknown_gpus(container):
            continue  # its plugin may grant the card through this very variable
        container["env"] = [
            variable for variable in container.get("env") or () if variable["name"] != VISIBLE
        ]
        if not any(vendor(name) == "NVIDIA" for name in gpus_in(container.get("resources"))):
            container["env"].append({"name": VISIBLE, "value": "void"})


def _unknown_gpus(container: Json) -> list[str]:
    """Its resources that look like GPUs, unless it also has one that is counted."""
    if any(vendor(name) == "NVIDIA" for name in gpus_in(container.get("resources"))):
        return []
    return [name for name, units in container_requests(container).items() if units and is_unknown_gpu(name)]


def exposures(spec: Json) -> Iterator[str]:
    """Settings of the admin's that would give a server GPUs outside the limits."""
    for container in spec["containers"]:
        name = container.get("name")
        if (container.get("securityContext") or {}).get("privileged"):
            yield f"The container {name} is privileged, so it sees every GPU on its node; turn that off."
        if unknown := _unknown_gpus(container):
            yield f"The container {name} asks for {listing(unknown)}, which the limits do not cover."
        elif any(v["name"] == VISIBLE and v.get("value") != "void" for v in container.get("env") or ()):
            yield f"{VISIBLE} on the container {name} would expose other GPUs and is ignored; remove it."


def _add_shm(spec: Json, size: int | None) -> None:
    notebook = spec["containers"][0]
    mounts = notebook.setdefault("volumeMounts", [])
    if any(mount["mountPath"].rstrip("/") == "/dev/shm" for mount in mounts):
        return
    limit = amounts((notebook.get("resources") or {}).get("limits")).get("memory")
    size = size or (limit // 2 // MIB * MIB if limit else 2 * GIB)
    volume = {"name": "gpuspawner-shm", "emptyDir": {"medium": "Memory", "sizeLimit": _bytes(size)}}
    spec.setdefault("volumes", []).append(volume)
    mounts.append({"name": volume["name"], "mountPath": "/dev/shm"})

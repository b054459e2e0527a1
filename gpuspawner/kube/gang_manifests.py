"""What lets the pods of a job find and reach one another, and tells torchrun about them."""

import math
from collections.abc import Iterable

from ..model.annotations import JOB, RANK, SIGNAL_BEFORE
from ..model.scheduling import Json, expression, holds

TORCH_PORT = 29500  # torchrun's usual one
MEETING_PORT = 29499
_USUAL_GRACE = 30


def tell_torchrun(pod: Json, gpus: int, grace: float) -> None:
    """It reads each of its flags from a variable, and would kill workers that save for over 30 seconds."""
    timeout = max(_USUAL_GRACE, math.ceil(grace))
    _set_defaults(pod, {"PET_NPROC_PER_NODE": gpus, "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": timeout})


def as_gang_pod(pod: Json, nodes: int, attempt_id: str, grace: float, patience: float) -> None:
    """The template of all its pods. They wait `patience` seconds for one another."""
    name, spec = pod["metadata"]["name"], pod["spec"]
    # Each attempt has a Service of its own, so no cached address or half-deleted object is in its way.
    spec["subdomain"] = f"{name}-{attempt_id}"
    spec.pop("hostname", None)  # the Job controller numbers them
    first = f"{name}-0.{spec['subdomain']}"
    _set_defaults(pod, {"PET_NNODES": nodes, "PET_MASTER_ADDR": first, "PET_MASTER_PORT": TORCH_PORT})
    rank = {"fieldRef": {"fieldPath": f"metadata.annotations['{RANK}']"}}
    spec["containers"][0]["env"] += [
        *({"name": variable, "valueFrom": rank} for variable in ("PET_NODE_RANK", "GPUSPAWNER_RANK")),
        {"name": "GPUSPAWNER_NODES", "value": str(nodes)},
        {"name": "GPUSPAWNER_MEETING", "value": f"{first}:{MEETING_PORT}"},
        {"name": "GPUSPAWNER_MEETING_SECONDS", "value": str(math.ceil(patience))},
    ]
    apart = spec.setdefault("affinity", {}).setdefault("podAntiAffinity", {})
    apart.setdefault("requiredDuringSchedulingIgnoredDuringExecution", []).append(
        {"labelSelector": _selector(pod), "topologyKey": "kubernetes.io/hostname"}
    )
    # Once one pod is deleted, the Job controller deletes the rest, and may get there before the hub.
    if SIGNAL_BEFORE not in pod["metadata"]["annotations"]:  # whose grace ends at the time limit
        usual = spec.get("terminationGracePeriodSeconds", _USUAL_GRACE)
        spec["terminationGracePeriodSeconds"] = max(usual, math.ceil(grace))


def _set_defaults(pod: Json, variables: dict[str, object]) -> None:
    env = pod["spec"]["containers"][0]["env"]
    given = {one["name"] for one in env}
    env += [{"name": name, "value": str(value)} for name, value in variables.items() if name not in given]


def _selector(pod: Json) -> Json:
    return {"matchLabels": {JOB: pod["metadata"]["labels"][JOB]}}


def _metadata(job: Json) -> Json:
    own = job["metadata"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": own["name"], "uid": own["uid"]}
    name = job["spec"]["template"]["spec"]["subdomain"]
    return {"name": name, "labels": {JOB: own["labels"][JOB]}, "ownerReferences": [owner]}


def service(job: Json) -> Json:
    """It only gives each pod a name."""
    selector = _selector(job["spec"]["template"])["matchLabels"]
    spec = {"clusterIP": "None", "selector": selector, "publishNotReadyAddresses": True}
    return {"apiVersion": "v1", "kind": "Service", "metadata": _metadata(job), "spec": spec}


def network_policy(job: Json, others: Iterable[Json]) -> Json:
    """Its pods take connections from one another, and from nobody else unless one of the `others` says so.

    The first rule on a pod's egress closes all the rest, so that is added only where one is there already.
    """
    template = job["spec"]["template"]
    peers = [{"podSelector": _selector(template)}]
    spec: Json = {
        "podSelector": _selector(template),
        "policyTypes": ["Ingress"],
        "ingress": [{"from": peers}],
    }
    if any(_limits_egress(other["spec"], template["metadata"]["labels"]) for other in others):
        spec |= {"policyTypes": ["Ingress", "Egress"], "egress": [{"to": peers}]}
    kind = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
    return {**kind, "metadata": _metadata(job), "spec": spec}


def _limits_egress(spec: Json, labels: dict[str, str]) -> bool:
    selector = spec.get("podSelector") or {}
    rules = [expression(key, "In", value) for key, value in (selector.get("matchLabels") or {}).items()]
    rules += selector.get("matchExpressions") or ()
    return "Egress" in spec.get("policyTypes", ()) and all(holds(r, labels.get(r["key"])) for r in rules)

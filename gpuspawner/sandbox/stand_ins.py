"""Turn saved nodes and pods into ones that are safe to create in the sandbox."""

from collections.abc import Container

from ..model.devices.gpu_types import CARD_PARTS
from ..model.sources import dra, hami
from .api import Object
from .nodes import HOSTNAME_LABEL

PLACEHOLDER_LABEL = "sandbox.gpuspawner/placeholder"


def simulated_node(node: Object) -> Object:
    """What scheduling reads of a node, without its addresses or its identity in another cluster."""
    metadata, spec, status = node["metadata"], node.get("spec") or {}, node.get("status") or {}
    conditions = [
        only(condition, "type", "status", "reason", "message") for condition in status.get("conditions") or []
    ]
    if not any(condition["type"] == "Ready" for condition in conditions):
        conditions.append({"type": "Ready", "status": "True", "reason": "KubeletReady"})
    capacity = status.get("capacity") or status.get("allocatable") or {}
    # HAMi's scheduler is not run, and Kubernetes's own places a pod only where all its resources are listed.
    has_hami = hami.REGISTER in (metadata.get("annotations") or {})
    usual = {"pods": "110", **dict.fromkeys(CARD_PARTS if has_hami else (), "1G")}
    return {
        "metadata": {
            "name": metadata["name"],
            "labels": {HOSTNAME_LABEL: metadata["name"][:63].rstrip(".-"), **texts(metadata.get("labels"))},
            "annotations": texts(metadata.get("annotations")),
        },
        "spec": {
            "unschedulable": bool(spec.get("unschedulable")),
            "taints": [only(taint, "key", "value", "effect") for taint in spec.get("taints") or []],
        },
        "status": {
            "capacity": {**usual, **texts(capacity)},
            "allocatable": {**usual, **texts(status.get("allocatable") or capacity)},
            "conditions": conditions,
        },
    }


def placeholder(pod: Object) -> Object:
    """A pod that takes the same room on the same node, with no command, variables or volumes."""
    spec = pod.get("spec") or {}
    mapped, notes = dra.mapped_resources(pod.get("status") or {}), pod["metadata"].get("annotations") or {}
    first = list(spec.get("initContainers") or [])
    if spec.get("overhead"):
        # Overhead needs its runtime class. A first sidecar adds up in the same way.
        first.insert(0, {"restartPolicy": "Always", "resources": {"requests": spec["overhead"]}})
    return {
        "metadata": {
            "name": pod["metadata"]["name"],
            "namespace": str(pod["metadata"].get("namespace") or "default"),
            "labels": {PLACEHOLDER_LABEL: "true"},
            "annotations": only(notes, hami.ALLOCATED),
        },
        "spec": {
            "nodeName": str(spec.get("nodeName")),
            "initContainers": [_inert(f"init-{index}", each, mapped) for index, each in enumerate(first)],
            "containers": [
                _inert(f"main-{index}", each, mapped)
                for index, each in enumerate(spec.get("containers") or [{}])
            ],
            **({"resources": _resources(spec)} if spec.get("resources") else {}),
            "tolerations": [{"operator": "Exists"}],
            "automountServiceAccountToken": False,
        },
    }


def _inert(name: str, container: Object, claimed: set[str]) -> Object:
    return {
        "name": name,
        "image": "placeholder",
        "resources": _resources(container, claimed),
        **only(container, "restartPolicy"),
    }


def _resources(owner: Object, claimed: Container[str] = ()) -> Object:
    """Without those that are `claimed`, since the claim is simulated too."""
    resources = owner.get("resources") or {}
    requests = texts(resources.get("limits")) | texts(resources.get("requests"))
    requests = {name: amount for name, amount in requests.items() if name not in claimed}
    # Devices and huge pages are valid only with a limit equal to the request.
    exact = {name: amount for name, amount in requests.items() if "/" in name or "hugepages" in name}
    return {"requests": requests, "limits": exact}


def only(mapping: Object, *keys: str) -> Object:
    return {key: str(mapping[key]) for key in keys if mapping.get(key) not in (None, "")}


def texts(mapping: Object | None) -> dict[str, str]:
    # YAML written by hand leaves numbers and booleans unquoted.
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in (mapping or {}).items()
    }

"""Read the objects of a saved cluster that the sandbox can simulate."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..model.cluster.objects import Key, read_node
from ..model.documents import DAMAGE, Unreadable, read_objects
from ..model.sources import dra
from .api import Object
from .autoscaling.pools import Pool
from .stand_ins import only, placeholder, simulated_node, texts

MAX_UNITS = 4096  # on one node: the exporter and the map draw each


@dataclass(frozen=True)
class Dump:
    """The objects that a simulated cluster starts with. `pools` and `claims` are Karpenter's."""

    nodes: list[Object]
    pods: list[Object] = field(default_factory=list)
    pools: list[Object] = field(default_factory=list)
    claims: list[Object] = field(default_factory=list)
    devices: list[Object] = field(default_factory=list)  # ResourceSlices and DeviceClasses
    taken: Mapping[Key, Sequence[tuple[str, str]]] = field(
        default_factory=dict
    )  # the devices of each ResourceClaim


def read_dump(data: bytes) -> Dump:
    """The nodes of `kubectl get nodes,pods` output, and a placeholder for each pod that holds room."""
    nodes: dict[str, Object] = {}
    pods, pools, claims, devices, taken = [], [], [], [], {}
    for item in read_objects(data):
        name = item["metadata"].get("name")
        karpenter = item.get("apiVersion") == "karpenter.sh/v1" and item["kind"] in ("NodePool", "NodeClaim")
        is_dra = item["kind"] in ("ResourceSlice", "DeviceClass", "ResourceClaim") and not dra.is_beta(item)
        if item["kind"] not in ("Node", "Pod") and not (karpenter or is_dra):
            continue
        if not name or not isinstance(name, str):
            raise Unreadable(f"a {item['kind']} has no name; save the file again")
        try:
            if item["kind"] == "Node":
                nodes[name] = simulated_node(item)
                if _units(nodes[name]) > MAX_UNITS:
                    raise Unreadable(f"the node {name} has over {MAX_UNITS:,} GPUs or shares; give it fewer")
            elif item["kind"] == "NodePool":
                pools.append(Pool(_portable(item)).item)
            elif item["kind"] == "NodeClaim":
                claims.append(_portable(item))
            elif item["kind"] == "ResourceClaim":
                if held := dra.allocated_devices(item):
                    taken[str(item["metadata"].get("namespace") or "default"), name] = held
            elif is_dra:
                if item["kind"] == "DeviceClass" or dra.read_slice(item):
                    devices.append({key: value for key, value in _portable(item).items() if key != "status"})
            elif (item.get("status") or {}).get("phase") not in ("Succeeded", "Failed"):
                pods.append(placeholder(item))
        except Unreadable:
            raise
        except DAMAGE:
            raise Unreadable(f"{item['kind']} {name} is not as kubectl writes it; save it again") from None
    if not nodes and not pools:
        raise Unreadable("it holds no nodes; save `kubectl get nodes,pods -A -o json` and pass that")
    return Dump(
        list(nodes.values()),
        [pod for pod in pods if pod["spec"]["nodeName"] in nodes],
        pools,
        # A claim that was on its way would never arrive.
        [claim for claim in claims if claim["status"].get("nodeName") in nodes],
        devices,
        taken,
    )


def _units(node: Object) -> int:
    read = read_node(node)
    return sum(offer.units for offer in read.offers) + sum(units for _, units in read.withdrawn)


def _portable(item: Object) -> Object:
    """A copy of an object without its finalizers, owners and identity in another cluster."""
    metadata = {key: texts(item["metadata"].get(key)) for key in ("labels", "annotations")}
    return {
        **only(item, "apiVersion", "kind"),
        "metadata": {"name": item["metadata"]["name"], **metadata},
        # YAML reads timestamps as dates, which JSON cannot carry.
        **{
            part: json.loads(json.dumps(dict(item.get(part) or {}), default=str))
            for part in ("spec", "status")
        },
    }

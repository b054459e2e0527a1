"""Why a running pod went away, when nobody at the hub stopped it."""

from typing import Literal

from ..devices.spot import is_spot
from .inventory import Inventory
from .objects import Pod

CAUSES = {
    "node lost": "the node that it ran on was lost",
    "node interrupted": "the cloud took back the spot node that it ran on",
    "node removed": "the node that it ran on was taken out of service",
    "evicted": "the cluster evicted it",
}


def node_loss(node_name: str | None, inventory: Inventory) -> Literal["deleted", "not ready"] | None:
    """How a node that had a pod is known to be down, if it is."""
    if not (node_name and inventory.knows_nodes) or node_name in inventory.doubted_nodes:
        return None
    if (node := inventory.nodes.get(node_name)) is None:
        return "deleted"
    return "not ready" if node.closed == "not ready" else None


def interruption(pod: Pod, inventory: Inventory) -> str | None:
    """A key of CAUSES, for a pod that is going or gone."""
    if pod.node in inventory.doubted_nodes:  # the first cause would stand, and the pod is shown again
        return None
    if node_loss(pod.node, inventory) == "deleted":
        return "node lost"
    node = inventory.nodes.get(pod.node or "")
    if node and (
        node.closed or any(t["key"].startswith(("karpenter.sh/disr", "ToBeDeleted")) for t in node.taints)
    ):
        if is_spot(node.labels):
            return "node interrupted"
        return "node lost" if node.closed == "not ready" else "node removed"
    return "evicted" if pod.notebook and pod.notebook.disrupted else None


def is_silent(node_name: str | None, inventory: Inventory) -> bool:
    """Whether a node may be running its pods unseen. Deleting it, or this taint, says that it is off."""
    node = inventory.nodes.get(node_name or "")
    is_off = node and any(taint["key"] == "node.kubernetes.io/out-of-service" for taint in node.taints)
    return bool(node and node.closed == "not ready" and not is_off)


def is_stranded(pod: Pod, inventory: Inventory) -> bool:
    """Whether the pod's node is deleted or Kubernetes has given up on it, and not just silent."""
    loss = node_loss(pod.node, inventory)
    return loss == "deleted" or bool(loss and pod.notebook and pod.notebook.terminating)

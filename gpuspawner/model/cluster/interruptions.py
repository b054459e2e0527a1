"""Why a running pod went away, when nobody at the hub stopped it."""

from ..devices.spot import is_spot
from .inventory import Inventory
from .objects import Pod

CAUSES = {
    "node lost": "the node that it ran on was lost",
    "node interrupted": "the cloud took back the spot node that it ran on",
    "node removed": "the node that it ran on was taken out of service",
    "evicted": "the cluster evicted it",
}


def interruption(pod: Pod, inventory: Inventory) -> str | None:
    """A key of CAUSES, for a pod that is going or gone."""
    node = inventory.nodes.get(pod.node or "")
    if inventory.knows_nodes and node is None:
        return "node lost"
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
    node = inventory.nodes.get(pod.node or "")
    given_up = bool(node and node.closed == "not ready" and pod.notebook and pod.notebook.terminating)
    return inventory.knows_nodes and pod.node is not None and (node is None or given_up)

"""Which pods hold GPUs for this hub's users."""

from fractions import Fraction

from .gpu_types import GpuType
from .objects import Key, Pod
from .snapshot import Snapshot
from .stamps import HubIdentity, Lease


def lease_of(key: Key, pod: Pod, hub: HubIdentity, snapshot: Snapshot) -> Lease | None:
    notebook = pod.notebook
    if notebook is None or not hub.made(notebook.owner):
        return None
    if hub.namespace not in (None, notebook.lease.hub_namespace if notebook.lease else key[0]):
        return None
    if notebook.lease or not pod.gpus:
        return notebook.lease
    # KubeSpawner started it before this spawner was installed.
    node = snapshot.nodes.get(pod.node or "")
    types = {
        offer.type if node and (offer := node.offer(resource)) else GpuType.of_resource(resource): units
        for resource, units in pod.gpus.items()
    }
    cards = sum((gpu.cards * units for gpu, units in types.items()), Fraction())
    return Lease(pod.uid, notebook.owner, cards, next(iter(types)))

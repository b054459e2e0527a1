"""Stand in for the network of a job on several nodes, whose pods here share one machine and its ports."""

from cachetools import LRUCache

from .api import Object
from .ports import LOOPBACK, free_port


class Gangs:
    """Puts loopback in the place of the first pod's name, and gives each Job ports of its own."""

    def __init__(self) -> None:
        self._ports: LRUCache[str, tuple[int, int]] = LRUCache(1000)

    def connected(self, pod: Object, container: Object) -> Object:
        """The container, with the variables that it would have in a cluster with DNS."""
        if not (subdomain := pod["spec"].get("subdomain")):
            return container
        if subdomain not in self._ports:
            self._ports[subdomain] = free_port(), free_port()
        meeting, torch = self._ports[subdomain]
        notes = pod["metadata"].get("annotations", {})
        fields = {f"metadata.annotations['{name}']": value for name, value in notes.items()}
        values = {
            entry["name"]: fields[path]
            for entry in container["env"]
            if (path := entry.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")) in fields
        }
        values |= {"GPUSPAWNER_MEETING": f"{LOOPBACK}:{meeting}", "GLOO_SOCKET_IFNAME": "lo"}
        values |= {"PET_MASTER_ADDR": LOOPBACK, "PET_MASTER_PORT": str(torch)}
        added = [{"name": name, "value": value} for name, value in values.items()]
        return {**container, "env": [*container["env"], *added]}

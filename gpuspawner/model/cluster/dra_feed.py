"""Fold ResourceSlices into the records of their nodes, and ResourceClaims into records of pods."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from ..devices.divided import on_card
from ..devices.gpu_types import CLAIMED, is_gpu, vendor
from ..sources.dra import Device, ResourceClaim, Slice, current_devices, offers_of
from .objects import Key, Node, Pod

_STAND_IN = "resourceclaim/"  # before a claim's name; no pod's has a slash


class DraFeed:
    """Passes nodes and pods on as if a device plugin offered their GPUs, in whatever order news comes.

    A claim counts as a pod of its own, unless it is that of a hub's notebook.
    """

    def __init__(
        self, store_node: Callable[[Key, Node | None], None], store_pod: Callable[[Key, Pod | None], None]
    ) -> None:
        self._store_node, self._store_pod = store_node, store_pod
        self._nodes: dict[str, Node] = {}  # as they were read, as are the next
        self._notebooks: dict[str, dict[Key, Pod]] = defaultdict(dict)  # those that have claims, by node
        self._node_of_notebook: dict[Key, str] = {}
        self._slices: dict[str, dict[str, Slice]] = defaultdict(dict)  # by node, then name
        self._node_of_slice: dict[str, str] = {}
        self._node_of_pool: dict[str, str] = {}
        self._devices: dict[str, dict[tuple[str, str], Device]] = {}  # by node
        self._claims: dict[Key, ResourceClaim] = {}
        self._claims_on: dict[str, set[Key]] = defaultdict(set)  # by pool
        self._stored: dict[str, dict[Key, Pod]] = {}  # by node, the pods that were made from claims

    @property
    def has_slices(self) -> bool:
        return bool(self._node_of_slice)

    def set_node(self, key: Key, node: Node | None) -> None:
        if node:
            self._nodes[key[1]] = node
        else:
            self._nodes.pop(key[1], None)
        self._store_node(key, node and self._with_devices(node))

    def _with_devices(self, node: Node) -> Node:
        # Where a device plugin runs as well, both hand out the same cards.
        has_plugin = any(_is_nvidias(offer.type.resource) for offer in node.offers)
        if has_plugin or not (devices := self._devices.get(node.name)):
            return node
        offers, withdrawn = offers_of(devices.values())
        allocatable = {name: value for name, value in node.allocatable.items() if not _is_nvidias(name)}
        allocatable |= {offer.type.resource: offer.units for offer in offers}
        problems = tuple(
            f"{units} of {units + allocatable.get(name, 0)} {name} are tainted and withdrawn; "
            "see the DRA driver's log."
            for name, units in withdrawn
        )
        others = [one for one in node.withdrawn if not _is_nvidias(one[0])]
        claimable = tuple((one.card, one.type.resource) for one in devices.values() if not one.is_tainted)
        return replace(
            node,
            allocatable=allocatable,
            offers=(*offers, *node.offers),
            problems=(*problems, *(one for one in node.problems if any(name in one for name, _ in others))),
            withdrawn=(*withdrawn, *others),
            claimable=claimable,
        )

    def set_slice(self, key: Key, new: Slice | None) -> None:
        before = self._node_of_slice.pop(key[1], None)
        if before:
            del self._slices[before][key[1]]
        if new:
            self._node_of_slice[key[1]], self._slices[new.node][key[1]] = new.node, new
        for name in filter(None, dict.fromkeys([before, new.node if new else None])):
            for pool, _ in self._devices.pop(name, {}):
                self._node_of_pool.pop(pool, None)
            if slices := list(self._slices[name].values()):
                self._devices[name] = current_devices(slices)
                self._node_of_pool |= {pool: name for pool, _ in self._devices[name]}
            else:
                del self._slices[name]
            self._count_claims(name)  # first, so that a card in use never looks free
            if name in self._nodes:
                self.set_node(("", name), self._nodes[name])

    def set_claim(self, key: Key, claim: ResourceClaim | None) -> None:
        old = self._claims.pop(key, None)
        before, after = ({pool for pool, _ in one.devices} if one else set() for one in (old, claim))
        if claim:
            self._claims[key] = claim
        for pool in after:
            self._claims_on[pool].add(key)
        for pool in before - after:
            self._claims_on[pool].remove(key)
            if not self._claims_on[pool]:
                del self._claims_on[pool]
        for name in filter(None, dict.fromkeys(map(self._node_of_pool.get, [*before, *after]))):
            self._count_claims(name)

    def set_pod(self, key: Key, pod: Pod | None) -> None:
        before = self._node_of_notebook.pop(key, None)
        if before:
            del self._notebooks[before][key], self._stored[before][key]
        if pod and pod.notebook and pod.notebook.has_resource_claims and pod.node and pod.requests:
            self._node_of_notebook[key], self._notebooks[pod.node][key] = pod.node, pod
        else:
            self._store_pod(key, pod)
        for name in filter(None, dict.fromkeys([before, self._node_of_notebook.get(key)])):
            self._count_claims(name)

    def _count_claims(self, node: str) -> None:
        """Bring up to date the node's notebooks that have claims, and the stand-ins for other claims."""
        notebooks = self._notebooks[node]
        pods = notebooks | dict(self._renamed_on(node))
        for key, claim, gpus in self._taken_on(node):
            users = (((key[0], name), uid) for name, uid in claim.pods)
            holder = next((k for k, uid in users if k in pods and _answers_for(pods[k], uid)), None)
            if holder is None:
                pods[key[0], _STAND_IN + key[1]] = Pod("", node, dict(gpus), None)
            elif not notebooks[holder].gpus:  # it has no lease: KubeSpawner started it, or an older release
                pods[holder] = replace(pods[holder], requests=dict(Counter(pods[holder].requests) + gpus))
        pods |= dict(self._on_withdrawn_devices(node))
        before = self._stored.pop(node, {})
        if pods:
            self._stored[node] = pods
        if not notebooks:
            del self._notebooks[node]
        for key, pod in pods.items():
            if before.get(key) != pod:
                self._store_pod(key, pod)
        for key in before.keys() - pods.keys():
            self._store_pod(key, None)

    def _renamed_on(self, node: str) -> Iterator[tuple[Key, Pod]]:
        """Stand-ins for leases whose GPUs have another name since the node gained or lost a model."""
        types = {device.type for device in self._devices.get(node, {}).values()}
        for key, pod in self._notebooks[node].items():
            if pod.notebook and (lease := pod.notebook.lease) and lease.type.is_claimed:
                for gpu in filter(lease.type.may_get, types - {lease.type}):
                    units = pod.requests[lease.type.resource]
                    yield (key[0], _STAND_IN + lease.id), Pod("", node, {gpu.resource: units}, None)

    def _on_withdrawn_devices(self, node: str) -> Iterator[tuple[Key, Pod]]:
        """The leased notebooks whose devices are no longer offered, marked so as not to take up others."""
        devices, notebooks = self._devices.get(node, {}), self._notebooks[node]
        offered = {key for key, device in devices.items() if not device.is_tainted}
        for key, claim in self._claims_for(node):
            if claim.is_leased and (units := len({*claim.devices} - offered)):
                for name, uid in claim.pods:
                    pod = notebooks.get((key[0], name))
                    if pod and pod.uid == uid and pod.notebook and (lease := pod.notebook.lease):
                        mark = {on_card(lease.type.resource, "withdrawn"): units}
                        yield (key[0], name), replace(pod, requests={**pod.requests, **mark})

    def _claims_for(self, node: str) -> list[tuple[Key, ResourceClaim]]:
        keys = {key for pool, _ in self._devices.get(node, ()) for key in self._claims_on.get(pool, ())}
        return [(key, self._claims[key]) for key in sorted(keys)]

    def _taken_on(self, node: str) -> Iterator[tuple[Key, ResourceClaim, Counter[str]]]:
        """Each claim with its units. A card that several share, or have slices of, counts for the first."""
        devices = self._devices.get(node, {})
        unused = {key: device for key, device in devices.items() if not device.is_tainted}
        for key, claim in self._claims_for(node):
            gpus = Counter[str]()
            for pool, name in () if claim.is_leased else filter(devices.__contains__, claim.devices):
                if device := unused.pop((pool, devices[pool, name].part_of or name), None):
                    gpus[device.type.resource] += 1
            if gpus:
                yield key, claim, gpus


def _is_nvidias(resource: str) -> bool:
    return is_gpu(resource) and vendor(resource) == "NVIDIA"


def _answers_for(notebook: Pod, uid: str) -> bool:
    """Whether a claim that is reserved for this uid counts as the notebook's."""
    return notebook.uid == uid and CLAIMED not in notebook.requests

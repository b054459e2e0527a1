"""What is known of the cluster, kept current one change at a time."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Any, TypeVar

from ..devices.gpu_types import CLAIMED, GpuType
from ..devices.labels import Offer
from ..scheduling import Json
from ..sources.dra import read_resource_claim, read_slice
from .dra_feed import DraFeed
from .failed_gpus import FailedGpu, quarantined
from .karpenter import NodeClaim, Pool, read_node_claim, read_pool
from .objects import Claim, Key, Node, Pod, StorageClass, Volume, key_of, read_node, read_pod
from .plain_pods import PlainPods, is_plain

K = TypeVar("K")
V = TypeVar("V")

_NODE_NAME = re.compile(r"[a-z0-9]+((-+|\.)[a-z0-9]+)*")


class _Divided(Mapping[str, Offer]):
    """A view of whole cards' offers as offers of one size of share."""

    def __init__(self, offers: Mapping[str, Offer], share: GpuType) -> None:
        self._offers, self._share = offers, share

    def __getitem__(self, node: str) -> Offer:
        return self._offers[node].divided(self._share)

    def __iter__(self) -> Iterator[str]:
        return iter(self._offers)

    def __len__(self) -> int:
        return len(self._offers)


@dataclass
class Inventory:
    """The nodes, pods and volumes as last seen. It is consistent between two `await`s."""

    knows_nodes: bool = True
    knows_all_pods: bool = True  # if not, only the hub's own: what looks free may be taken
    nodes: dict[str, Node] = field(default_factory=dict)
    # The nodes that look down, with the notebooks that have since been seen on them; see node_doubts.py.
    doubted_nodes: dict[str, set[Key]] = field(default_factory=dict)
    pods: dict[Key, Pod] = field(default_factory=dict)  # but for the plain ones
    _plain_pods: PlainPods = field(default_factory=PlainPods)
    notebooks: dict[Key, Pod] = field(default_factory=dict)
    mounting: dict[Key, dict[Key, Pod]] = field(default_factory=dict)  # the notebooks, by claim
    claims: dict[Key, Claim] = field(default_factory=dict)
    given: dict[Key, Claim] = field(default_factory=dict)  # the claims that are marked as gifts
    volumes: dict[str, Volume] = field(default_factory=dict)
    storage_classes: dict[str, StorageClass] = field(default_factory=dict)
    pools: dict[str, Pool] = field(default_factory=dict)
    node_claims: dict[str, NodeClaim] = field(default_factory=dict)
    # By pool, the last claim that failed and why. Kept, since Karpenter soon deletes such a claim.
    launch_errors: dict[str, tuple[str, str]] = field(default_factory=dict)
    failed_gpus: dict[str, list[FailedGpu]] = field(default_factory=dict)  # by node
    offers: dict[GpuType, dict[str, Offer]] = field(default_factory=dict)  # by type, then node
    requested: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # by node
    changes: int = field(default=0, compare=False)  # counts those to nodes and to what their pods take
    node_changes: int = field(default=0, compare=False)  # counts those to nodes and pools alone
    _changed_at: dict[str, int] = field(default_factory=dict, compare=False)  # by node, the latest last
    _labelled: dict[object, list[Node]] = field(default_factory=dict, compare=False, repr=False)
    _most: dict[GpuType, int] = field(default_factory=dict, compare=False, repr=False)
    caches: dict[GpuType, Any] = field(default_factory=dict, compare=False, repr=False)  # see node_classes.py

    @classmethod
    def of(cls, manifests: Iterable[Json]) -> "Inventory":
        inventory = cls()
        for manifest in manifests:
            inventory.add(manifest)
        return inventory

    @cached_property
    def _feed(self) -> DraFeed:
        return DraFeed(self.set_node, self.set_pod)

    def add(self, manifest: Json) -> None:
        if manifest.get("kind") == "Node":
            self._feed.set_node(key_of(manifest), read_node(manifest))
        elif manifest.get("kind") == "Pod":
            self._feed.set_pod(key_of(manifest), read_pod(manifest))
        elif manifest.get("kind") == "ResourceSlice":
            self._feed.set_slice(key_of(manifest), read_slice(manifest))
        elif manifest.get("kind") == "ResourceClaim":
            self._feed.set_claim(key_of(manifest), read_resource_claim(manifest))
        elif manifest.get("kind") == "NodePool":
            self.set_pool(key_of(manifest), read_pool(manifest))
        elif manifest.get("kind") == "NodeClaim":
            self.set_node_claim(key_of(manifest), read_node_claim(manifest))

    def offers_of(self, gpu: GpuType) -> Mapping[str, Offer]:
        """By node. A share's are made from those of its card."""
        offers = self.offers.get(gpu.undivided, {})
        return _Divided(offers, gpu) if gpu.card_mib else offers

    def most_on_a_node(self, gpu: GpuType) -> int:
        if gpu not in self._most:
            self._most[gpu] = max((offer.units for offer in self.offers.get(gpu, {}).values()), default=0)
        return self._most[gpu]

    def labelled(self, labels: Mapping[str, str]) -> Sequence[Node]:
        """The nodes that have all of these labels."""
        if (key := frozenset(labels.items())) not in self._labelled:
            self._labelled[key] = [
                node for node in self.nodes.values() if labels.items() <= node.labels.items()
            ]
        return self._labelled[key]

    def set_pool(self, key: Key, pool: Pool | None) -> None:
        self.node_changes += self.pools.get(key[1]) != pool
        _put(self.pools, key[1], pool)

    def set_node_claim(self, key: Key, claim: NodeClaim | None) -> None:
        _put(self.node_claims, key[1], claim)
        if claim and claim.error:
            self.launch_errors[claim.pool] = claim.name, claim.error

    def set_failed_gpus(self, cards: Iterable[FailedGpu]) -> None:
        """Keep new work off these, in place of all earlier ones."""
        before, self.failed_gpus = self.failed_gpus, {}
        for card in cards:
            self.failed_gpus.setdefault(card.node, []).append(card)
        for name in (before.keys() | self.failed_gpus.keys()) & self.nodes.keys():
            self.set_node(("", name), self.nodes[name])

    def with_quarantine(self, node: Node) -> Node:
        cards = self.failed_gpus.get(node.name, ())
        return replace(node, quarantined=quarantined(node, cards)) if cards or node.quarantined else node

    def quarantined_nodes(self, resource: str) -> list[str]:
        """Where a pod that asks for the resource could get a failed card."""
        if not self.knows_nodes:  # then the names are the exporter's, and need not be valid
            return sorted(filter(_NODE_NAME.fullmatch, self.failed_gpus))
        nodes = (self.nodes[name] for name in sorted(self.failed_gpus.keys() & self.nodes.keys()))
        if resource == CLAIMED:  # a site's own claim may get any device
            return [node.name for node in nodes if node.quarantined and node.claimable]
        return [node.name for node in nodes if resource in node.quarantined]

    def set_node(self, key: Key, node: Node | None) -> None:
        name, node = key[1], node and self.with_quarantine(node)
        self._changed(name)
        self._labelled.clear()
        self._most.clear()
        self.node_changes += self.nodes.get(name) != node
        if old := self.nodes.pop(name, None):
            for offer in old.offers:
                del self.offers[offer.type][name]
                if not self.offers[offer.type]:
                    del self.offers[offer.type]
        if node:
            self.nodes[name] = node
            for offer in node.offers:
                self.offers.setdefault(offer.type, {})[name] = offer

    def _changed(self, name: str) -> None:
        self.changes += 1
        self._changed_at.pop(name, None)
        self._changed_at[name] = self.changes
        if len(self._changed_at) > 2 * len(self.nodes) + 100:  # it is mostly nodes that have come and gone
            self._changed_at.clear()
            self.caches.clear()

    def changed_since(self, changes: int) -> Iterable[str]:
        """The nodes that have changed since `changes` had that value, for whatever is in `caches`."""
        return takewhile(lambda name: self._changed_at[name] > changes, reversed(self._changed_at))

    def pod(self, key: Key) -> Pod | None:
        return self.pods.get(key) or self._plain_pods.get(key)

    def hosts_of(self, names: set[str]) -> dict[str, str]:
        """The nodes of the pods that have these names, in any namespace."""
        keys = [*(key for key in self.pods if key[1] in names), *self._plain_pods.named(names)]
        return {key[1]: pod.node for key in keys if (pod := self.pod(key)) and pod.node}

    def set_pod(self, key: Key, pod: Pod | None) -> None:
        old = self.pods.pop(key, None) or self._plain_pods.pop(key)
        self.notebooks.pop(key, None)
        for name in set(old.notebook.claims) if old and old.notebook else ():
            del self.mounting[key[0], name][key]
            if not self.mounting[key[0], name]:
                del self.mounting[key[0], name]
        if (old and (old.node, old.requests)) != (pod and (pod.node, pod.requests)):
            for changed in (old, pod):
                if changed and changed.node:
                    self._changed(changed.node)
        if old and old.node and old.requests:
            self.requested[old.node].subtract(old.requests)
            if not any(self.requested[old.node].values()):
                del self.requested[old.node]
        if pod:
            if is_plain(key, pod):
                self._plain_pods.put(key, pod)
            else:
                self.pods[key] = pod
            if pod.notebook:
                self.notebooks[key] = pod
                for name in pod.notebook.claims:
                    self.mounting.setdefault((key[0], name), {})[key] = pod
            if pod.node and pod.requests:
                self.requested[pod.node].update(pod.requests)

    def free_on(self, node: Node, reserved: Mapping[str, Mapping[str, int]]) -> dict[str, int]:
        """What a node has left after its pods, and after what is `reserved` on it."""
        free = dict(node.allocatable)
        for taken in (self.requested.get(node.name), reserved.get(node.name)):
            for name, value in (taken or {}).items():
                free[name] = free.get(name, 0) - value
        return node.room(free)

    def set_claim(self, key: Key, claim: Claim | None) -> None:
        _put(self.claims, key, claim)
        _put(self.given, key, claim if claim and claim.gift else None)

    def set_volume(self, key: Key, volume: Volume | None) -> None:
        _put(self.volumes, key[1], volume)

    def set_storage_class(self, key: Key, storage_class: StorageClass | None) -> None:
        _put(self.storage_classes, key[1], storage_class)


def _put(records: dict[K, V], key: K, record: V | None) -> None:
    """Store the record, or forget it if it is None."""
    if record is None:
        records.pop(key, None)
    else:
        records[key] = record

"""The hub's live view of the cluster: one snapshot, fed by one watch for each kind of object."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..model.cluster import karpenter, objects
from ..model.cluster.dra_feed import DraFeed
from ..model.cluster.inventory import Inventory
from ..model.cluster.objects import Key, Node, Pod
from ..model.reasons import Reason
from ..model.sources import dra
from ..model.wording import listing
from .api import Api, path_of
from .node_doubts import NodeDoubts
from .watching import Watch

_LOST = {
    "nodes": "GPU availability reads as unknown",
    "pods": "GPU availability reads as unknown",
    "resourceclaims": "GPU availability reads as unknown",
    "persistentvolumes": "homes are not kept near GPUs",
    "storageclasses": "homes are not kept near GPUs",
}
_DRA = ("resourceslices", "resourceclaims")  # which a cluster need not have, nor the hub the right to
_ESSENTIAL = ("nodes", "pods", "persistentvolumeclaims", *_DRA)
# How much longer the other kinds are waited for. Karpenter's fail for as long as its webhook is broken.
OPTIONAL_SECONDS = 10


class View:
    """Keeps an `Inventory` up to date, and says when it cannot be trusted."""

    def __init__(self, api: Api, namespace: str | None, log: logging.Logger) -> None:
        """`namespace` holds the hub's pods and claims; it is None where each user has their own."""
        self.inventory = inventory = Inventory(knows_nodes=False, knows_all_pods=False)
        self.on_notebook: Callable[[Key, Pod | None], None] = lambda key, pod: None
        self.on_node_gone: Callable[[Node], None] = lambda node: None
        self.on_room: Callable[[], None] = lambda: None  # something changed that may let a waiter start
        self.missing_rights: str | None = None
        self.knows_lost_nodes = asyncio.Event()  # set once nodes and pods have been listed and compared
        self._log = log
        self._tasks: list[asyncio.Task[None]] = []
        self._has_begun = asyncio.Event()
        self._watches: dict[str, Watch[Any]] = {}
        self._doubts = NodeDoubts(api, inventory, self._show_again, log)
        self._feed = feed = DraFeed(self._set_node, self._set_pod)
        kinds: list[tuple[str, list[str | None], Any, Any]] = [
            ("nodes", [None], objects.read_node, feed.set_node),
            ("pods", [None, namespace] if namespace else [None], objects.read_pod, feed.set_pod),
            ("resourceslices", [None], dra.read_slice, self._set_slice),
            ("resourceclaims", [None], dra.read_resource_claim, feed.set_claim),
            ("persistentvolumeclaims", [namespace], objects.read_claim, inventory.set_claim),
            ("persistentvolumes", [None], objects.read_volume, inventory.set_volume),
            ("storageclasses", [None], objects.read_storage_class, inventory.set_storage_class),
            ("nodepools", [None], karpenter.read_pool, self._making_room(inventory.set_pool)),
            ("nodeclaims", [None], karpenter.read_node_claim, self._making_room(inventory.set_node_claim)),
        ]
        for plural, scopes, read, store in kinds:
            paths = [path_of(plural, scope) for scope in scopes]
            self._watches[plural] = Watch(api, paths, read, store, log, self._note_rights)

    def start(self) -> None:
        self._tasks = [asyncio.create_task(watch.run()) for watch in self._watches.values()]
        self._tasks += map(asyncio.create_task, (self._begin(), self._check_nodes()))

    async def _begin(self) -> None:
        await self.knows_lost_nodes.wait()
        await self.settled(None, *_ESSENTIAL)
        await self.settled(OPTIONAL_SECONDS, *self._watches)
        self._has_begun.set()

    async def _check_nodes(self) -> None:
        await self.settled(None, "nodes", "pods")
        await self._doubts.check()
        self.knows_lost_nodes.set()
        await self._doubts.run()

    async def settled(self, timeout: float | None, *plurals: str) -> bool:
        """Wait until these kinds, or else all available ones, have been listed. False if time ran out."""
        events = [self._watches[plural].settled for plural in plurals] or [self._has_begun]
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                for event in events:
                    await event.wait()
        return all(event.is_set() for event in events)

    @property
    def not_ready(self) -> Reason | None:
        """Why the snapshot cannot be trusted with a limit."""
        needed, for_dra = [self._watches["nodes"], self._watches["pods"]], [self._watches[p] for p in _DRA]
        if not all(watch.settled.is_set() for watch in (*needed, *for_dra)):
            return Reason("reading_cluster")
        if any(watch.is_stale for watch in needed + for_dra * self._feed.has_slices):
            return Reason("lost_cluster")
        if self._watches["pods"].path is None:
            return Reason("cannot_list_pods")
        return None

    def out_of_touch(self) -> dict[str, float]:
        """For each kind, the seconds since its watch broke, or 0."""
        return {plural: watch.seconds_out_of_touch for plural, watch in self._watches.items()}

    def _making_room(self, store: Callable[[Key, Any], None]) -> Callable[[Key, Any], None]:
        def stored(key: Key, value: Any) -> None:
            store(key, value)
            self.on_room()

        return stored

    def _set_node(self, key: Key, node: Node | None) -> None:
        old = self.inventory.nodes.get(key[1])
        if (node and self.inventory.with_quarantine(node)) != old:  # most updates are heartbeats
            self.inventory.set_node(key, node)
            self._doubts.saw_node(key[1])
            if old and node is None:
                self.on_node_gone(old)
            self.on_room()

    def _set_slice(self, key: Key, new: dra.Slice | None) -> None:
        had_slices = self._feed.has_slices
        self._feed.set_slice(key, new)
        if had_slices != self._feed.has_slices:
            self._note_rights()

    def _set_pod(self, key: Key, pod: Pod | None) -> None:
        old = self.inventory.pod(key)
        if old and (pod is None or (pod.uid, pod.requests) != (old.uid, old.requests)):
            node = self.inventory.nodes.get(old.node or "")
            if old.gpus or (node and node.offers):
                self.on_room()
        if _attachment(old) != _attachment(pod):
            self.on_room()  # a job may be waiting to see where its home goes
        if pod and pod.notebook and pod.node and (not old or (old.uid, old.node) != (pod.uid, pod.node)):
            self._doubts.saw_pod_on(pod.node, key)
        was_notebook = key in self.inventory.notebooks
        self.inventory.set_pod(key, pod)
        if was_notebook or (pod and pod.notebook):
            self.on_notebook(key, pod)

    def _show_again(self, key: Key) -> None:
        if pod := self.inventory.notebooks.get(key):
            self.on_notebook(key, pod)

    def _note_rights(self) -> None:
        wanted = [plural for plural in _LOST if plural != "resourceclaims" or self._feed.has_slices]
        denied = [plural for plural in wanted if self._watches[plural].path != path_of(plural)]
        self.inventory.knows_nodes = "nodes" not in denied
        self.inventory.knows_all_pods = not {"pods", "resourceclaims"} & {*denied}
        if not all(self._watches[plural].settled.is_set() for plural in _LOST):
            return
        message = None
        if denied:
            lost = listing(dict.fromkeys(_LOST[plural] for plural in denied))
            message = (
                f"{lost[0].upper()}{lost[1:]}; grant the hub's service account list and watch "
                f"on {listing(denied)} in a ClusterRole."
            )
        if message and message != self.missing_rights:
            self._log.warning(message)
        self.missing_rights = message


def _attachment(pod: Pod | None) -> object:
    return pod and pod.notebook and pod.notebook.claims and (pod.node, pod.notebook.claims)

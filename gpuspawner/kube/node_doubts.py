"""Make sure that a node is down before the work on it is given up.

Nodes and pods have separate watches. A pod can be seen on a node that has only just joined, or come back,
while the hub's record of that node is still missing or not ready.
"""

import asyncio
import logging
from functools import partial

from ..model.cluster.inventory import Inventory
from ..model.cluster.objects import read_node
from .api import Api, path_of
from .retries import repeat

_AGAIN_SECONDS = 1


class NodeDoubts:
    """Keeps a node in `doubted_nodes` until it is seen to be up, or a new read agrees that it is not."""

    def __init__(self, api: Api, inventory: Inventory, log: logging.Logger) -> None:
        self._api, self._inventory, self._log = api, inventory, log
        self._doubted, self._has_doubts = inventory.doubted_nodes, asyncio.Event()

    def saw_pod_on(self, name: str) -> None:
        if not self._is_up(name):
            self._doubted.add(name)
            self._has_doubts.set()

    def saw_node(self, name: str) -> None:
        if self._is_up(name):
            self._doubted.discard(name)

    def _is_up(self, name: str) -> bool:
        return (node := self._inventory.nodes.get(name)) is not None and node.closed != "not ready"

    async def run(self) -> None:
        while True:
            await self._has_doubts.wait()
            await self.check()
            if self._doubted:
                await asyncio.sleep(_AGAIN_SECONDS)
            else:
                self._has_doubts.clear()

    async def check(self) -> None:
        for name in list(self._doubted):
            await repeat(
                partial(self._check, name),
                lambda error: isinstance(error, Exception),
                f"read the node {name}",
                self._log,
            )

    async def _check(self, name: str) -> None:
        if self._inventory.knows_nodes and name in self._doubted:
            # A list, since the hub has no right to get a node.
            pages = self._api.pages(path_of("nodes"), fields=f"metadata.name={name}")
            read = [read_node(manifest) async for page in pages for manifest in page]
            known = self._inventory.nodes.get(name)
            if [node.closed for node in read] != ([known.closed] if known else []):
                return
        self._doubted.discard(name)

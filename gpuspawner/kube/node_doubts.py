"""Make sure that a node is down before the work on it is given up.

Nodes and pods have separate watches. A pod can be seen on a node that has only just joined, or come back,
while the hub's record of that node is still missing or not ready.
"""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from ..model.cluster.inventory import Inventory
from ..model.cluster.objects import Key, is_ready
from .api import Api, path_of
from .retries import repeat

_AGAIN_SECONDS = 1


class NodeDoubts:
    """Keeps a node in `doubted_nodes` until it is seen to be up, or a new read agrees that it is not."""

    def __init__(
        self, api: Api, inventory: Inventory, show_again: Callable[[Key], None], log: logging.Logger
    ) -> None:
        """`show_again` is given each notebook that was seen during a doubt, once that is over."""
        self._api, self._inventory, self._show_again, self._log = api, inventory, show_again, log
        self._doubted, self._has_doubts = inventory.doubted_nodes, asyncio.Event()

    def saw_pod_on(self, name: str, pod: Key) -> None:
        if not self._readiness(name):
            self._doubted.setdefault(name, set()).add(pod)
            self._has_doubts.set()

    def saw_node(self, name: str) -> None:
        if self._readiness(name):
            self._settle(name)

    def _readiness(self, name: str) -> bool | None:
        node = self._inventory.nodes.get(name)
        return node.closed != "not ready" if node else None

    def _settle(self, name: str) -> None:
        for pod in self._doubted.pop(name, ()):
            self._show_again(pod)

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
            check = partial(self._check, name)
            await repeat(
                check, lambda error: isinstance(error, Exception), f"read the node {name}", self._log
            )

    async def _check(self, name: str) -> None:
        if self._inventory.knows_nodes and name in self._doubted:
            # A list, since the hub has no right to get a node.
            pages = self._api.pages(path_of("nodes"), fields=f"metadata.name={name}")
            read = [is_ready(node) async for page in pages for node in page]
            if next(iter(read), None) != self._readiness(name):
                return
        self._settle(name)

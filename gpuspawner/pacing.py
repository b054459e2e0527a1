"""Share the hub's one event loop during long work.

It goes by time. A busy hub's other work takes long for each turn, so a loop that gave way after every item
would take that long for each of them.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

SLICE_SECONDS = 0.005
LONGEST_SLICE_SECONDS = 0.05


class Pace:
    """The clock of one piece of long work."""

    def __init__(self, share: float = 0) -> None:
        """Work that must keep up however busy the hub is takes that `share` of what the other work took."""
        self._share, self._ends = share, time.monotonic() + SLICE_SECONDS

    @property
    def is_due(self) -> bool:
        return time.monotonic() > self._ends

    async def give_way(self) -> None:
        """Let the hub's other work have a turn, if this has had its slice."""
        if self.is_due:
            gave_way = time.monotonic()
            await asyncio.sleep(0)
            now = time.monotonic()
            self._ends = now + max(SLICE_SECONDS, min(self._share * (now - gave_way), LONGEST_SLICE_SECONDS))


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """The items, with a turn for other work wherever those before have used up a slice."""
    pace = Pace()
    for item in items:
        yield item
        await pace.give_way()

"""The recent leases that budgets and fair share need, in memory so that no decision waits for the ledger."""

import asyncio
import time

from ..ledger.writer import Ledger
from ..model.reasons import Reason
from ..model.times import DAY
from ..model.usage.records import Usage
from ..scheduler.admission.budgets import has_budgets
from .policy_source import PolicySource
from .tasks import wait_for

_LOADING_SECONDS = 20  # less than the keeper waits for an answer


class History:
    """The accountant fills it in."""

    def __init__(self, ledger: Ledger, source: PolicySource) -> None:
        self._ledger, self._source, self._began = ledger, source, time.monotonic()
        self.usage = Usage()
        self.loaded = asyncio.Event()

    async def settled(self, within: float = _LOADING_SECONDS) -> None:
        """Wait for the ledger to be read, but only until the hub is `within` seconds old."""
        await wait_for(self.loaded, self._began + within - time.monotonic())

    @property
    def is_missed(self) -> bool:
        """Whether there are budgets, and the ledger has not yet said what was used of them."""
        return not self.loaded.is_set() and has_budgets(self._source.policy)

    @property
    def not_ready(self) -> Reason | None:
        is_late = time.monotonic() >= self._began + _LOADING_SECONDS
        return Reason("budgets_unreadable") if (self._ledger.problem or is_late) and self.is_missed else None

    @property
    def span(self) -> float:
        """How far back budgets and fair share look."""
        policy = self._source.policy
        window = 32 * DAY if policy.budgets.window == "month" else policy.budgets.window
        return max(window, 4 * policy.queue.usage_half_life, DAY)

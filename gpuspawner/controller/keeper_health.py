"""Whether the keeper still reports. Nothing else would show that it has stopped."""

import time

from ..model.times import measured_text

# Resuming hundreds of waiters can keep it busy for a minute.
_SILENT_ROUNDS = 60


class KeeperHealth:
    def __init__(self, is_expected: bool, interval: float) -> None:
        self._is_expected, self._began = is_expected, time.time()
        self.interval = interval  # between its rounds
        self.seen_at: float | None = None  # when it last asked for its duties

    @property
    def problem(self) -> str | None:
        silent = time.time() - (self.seen_at or self._began)
        if not self._is_expected or silent < _SILENT_ROUNDS * self.interval:
            return None
        since = f"for {measured_text(silent)}" if self.seen_at else "since the hub started"
        return (
            f"The keeper has not reported {since}, so no GPU is measured and no time limit or budget stops a "
            "server; look for gpuspawner.keeper in the hub's log, and restart the hub."
        )

"""Let all open Cluster tabs together cost the hub about as much as one."""

import json
import time
from collections.abc import Callable, MutableMapping

from cachetools import TTLCache

from ....model.scheduling import Json

# Of the hub's time, the most that making the answer takes; on a large cluster pages ask less often.
_SHARE = 0.01
_LEAST_SECONDS, _MOST_SECONDS = 3, 60
_SECONDS_PER_VIEWER = 0.5  # since even a shared answer costs the hub a check of the login

Encoded = dict[str, str]  # the fields of an object, each as JSON


def encoded(content: Json) -> Encoded:
    return {key: json.dumps(value, separators=(",", ":")) for key, value in content.items()}


def joined(fields: Encoded) -> str:
    return "{" + ",".join(f"{json.dumps(key)}:{value}" for key, value in fields.items()) + "}"


class SharedAnswer:
    """The latest answer that was made for someone who may see and do everything."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._viewers: MutableMapping[object, bool] = TTLCache(1000, 2 * _MOST_SECONDS, clock)
        self._last: tuple[float, float, Encoded] | None = None  # when it was begun, its cost and itself

    def note_viewer(self, viewer: object) -> None:
        self._viewers[viewer] = True

    def refresh_seconds(self, cost: float) -> int:
        """How long a page should wait before it asks again for an answer that took so much CPU time."""
        wanted = max(_LEAST_SECONDS, cost / _SHARE, len(self._viewers) * _SECONDS_PER_VIEWER)
        return round(min(_MOST_SECONDS, wanted))

    def keep(self, began: float, cost: float, fields: Encoded) -> None:
        if self._last is None or began >= self._last[0]:
            self._last = began, cost, fields

    def recent(self) -> tuple[float, Encoded] | None:
        """It and its cost, until a page that got it would ask again."""
        if self._last and self._clock() < self._last[0] + self.refresh_seconds(self._last[1]):
            return self._last[1:]
        return None

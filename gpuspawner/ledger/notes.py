"""Small values that the hub keeps in the ledger, so that they outlast a restart."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Note:
    """One named value, as it is stored."""

    id: str  # its name
    value: str  # JSON


class Notes:
    """The values that the last hub stored, and those that this hub has written since."""

    def __init__(self, put: Callable[[Note], None]) -> None:
        self._put = put
        self._written: dict[str, str] = {}
        self._earlier: dict[str, str] = {}

    def load(self, values: Mapping[str, str]) -> None:
        """Accept the stored values, except those that this hub has already replaced."""
        self._earlier = {name: value for name, value in values.items() if name not in self._written}

    def has_written(self, name: str) -> bool:
        return name in self._written

    def take(self, name: str) -> Any:
        """The value that the last hub stored, or None. Each value can be taken only once."""
        return json.loads(self._earlier.pop(name, "null"))

    def read(self, name: str) -> Any:
        """The latest value, whichever hub stored it, or None."""
        return json.loads(self._written.get(name) or self._earlier.get(name, "null"))

    def write(self, name: str, value: Any) -> None:
        self._earlier.pop(name, None)
        if (text := json.dumps(value)) != self._written.get(name):
            self._written[name] = text
            self._put(Note(name, text))

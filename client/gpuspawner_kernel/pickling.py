"""The pickler. Each value is a pickle of its own, and one memo across them keeps shared objects shared."""

from __future__ import annotations

from typing import Any, Callable

from . import arrays, blocks, definitions, handles, references, tensors
from .library import cloudpickle
from .loading import fixtures
from .problems import loss

# By a class's package and name, so that nothing has to be imported. Subclasses are included.
_REDUCERS: dict[str, Any] = {
    **arrays.REDUCERS,
    **definitions.REDUCERS,
    **handles.REDUCERS,
    **references.REDUCERS,
    **tensors.REDUCERS,
}


class Pickler(cloudpickle.Pickler):
    def __init__(
        self, sink: Any, shell: Any, known: references.Globals, check_time: Callable[[], None], writing: bool
    ) -> None:
        super().__init__(sink, protocol=5)
        self.shell, self.namespace, self.writing = shell, shell.user_ns, writing
        self.known, self._check_time = known, check_time
        self._reducers: dict[type, Any] = {}
        self.memory = blocks.Writer()
        # The pickler asks no reducer about a dict or a list, but it does look in its memo.
        self.memo = {id(obj): (number, obj) for number, obj in enumerate(fixtures(shell, self.memory))}

        # What the reducers share, and what they find out.
        self.name = ""
        self.storages: dict[int, Any] = {}
        self.live_nodes: set[Any] = set()
        self.sources: dict[str, Any] = {}
        self.devices: set[str] = set()
        self.packages: set[str] = set()
        self.paths: set[str] = set()
        self.lost_parts: list[dict[str, str]] = []
        self.without_graph: list[str] = []

    def lose_part(self, part: str, why: str) -> None:
        """The variable itself comes back."""
        if (entry := loss(f"{self.name}'s {part}", why)) not in self.lost_parts:
            self.lost_parts.append(entry)

    def reducer_override(self, obj: Any) -> Any:
        self._check_time()
        if place := self.known.singletons.get(id(obj)):
            return references.lookup, place
        kind = type(obj)
        if kind not in self._reducers:
            names = (f"{str(cls.__module__).partition('.')[0]}.{cls.__name__}" for cls in kind.__mro__)
            self._reducers[kind] = next((_REDUCERS[name] for name in names if name in _REDUCERS), None)
        reducer = self._reducers[kind]
        how = reducer(self, obj) if reducer else self.known.reduce(obj)
        return super().reducer_override(obj) if how is NotImplemented else how

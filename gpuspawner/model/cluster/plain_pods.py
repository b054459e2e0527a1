"""Other tenants' pods that ask only for CPU, memory and disk, which most of a cluster's pods do."""

from dataclasses import dataclass, field

from .objects import Key, Pod
from .packed import PackedTable

_RESOURCES = ("cpu", "memory", "ephemeral-storage", "pods")


def is_plain(key: Key, pod: Pod) -> bool:
    if pod.uid or pod.notebook or pod.exporter or not pod.requests.keys() <= {*_RESOURCES}:
        return False
    return f"{key[0]}{key[1]}{pod.node}".isprintable()  # a dump may have any names


@dataclass
class PlainPods:
    """Decisions read only their sum on each node. This has what to subtract from it when one goes."""

    _lines: PackedTable = field(default_factory=PackedTable)

    def get(self, key: Key) -> Pod | None:
        return _pod_of(self._lines.get(key))

    def named(self, names: set[str]) -> list[Key]:
        return [key for name in names for key in self._lines.named(name)]

    def put(self, key: Key, pod: Pod) -> None:
        amounts = [str(pod.requests.get(name, "")) for name in _RESOURCES]
        self._lines.put(key, " ".join([pod.node or "", *amounts]))

    def pop(self, key: Key) -> Pod | None:
        return _pod_of(self._lines.pop(key))


def _pod_of(line: str | None) -> Pod | None:
    if line is None:
        return None
    node, *amounts = line.rsplit(" ", len(_RESOURCES))
    requests = {name: int(amount) for name, amount in zip(_RESOURCES, amounts, strict=True) if amount}
    return Pod("", node or None, requests, None)

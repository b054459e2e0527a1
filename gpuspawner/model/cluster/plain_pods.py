"""Other tenants' pods that ask only for CPU, memory and disk, which most of a cluster's pods do."""

from dataclasses import dataclass, field

from .objects import Key, Pod

_RESOURCES = ("cpu", "memory", "ephemeral-storage", "pods")


def is_plain(pod: Pod) -> bool:
    return pod.requests.keys() <= {*_RESOURCES} and pod == Pod("", pod.node, pod.requests, None)


@dataclass
class PlainPods:
    """Decisions read only their sum on each node. This has what to subtract from it when one goes.

    Each is one short string, as the garbage collector does not visit a dictionary of strings.
    """

    _lines: dict[str, dict[str, str]] = field(default_factory=dict)  # by namespace, then name

    def get(self, key: Key) -> Pod | None:
        if (line := self._lines.get(key[0], {}).get(key[1])) is None:
            return None
        node, *amounts = line.rsplit(" ", len(_RESOURCES))
        requests = {name: int(amount) for name, amount in zip(_RESOURCES, amounts, strict=True) if amount}
        return Pod("", node or None, requests, None)

    def named(self, names: set[str]) -> list[Key]:
        return [
            (namespace, name) for namespace, lines in self._lines.items() for name in lines.keys() & names
        ]

    def put(self, key: Key, pod: Pod) -> None:
        amounts = (str(pod.requests.get(name, "")) for name in _RESOURCES)
        self._lines.setdefault(key[0], {})[key[1]] = " ".join([pod.node or "", *amounts])

    def pop(self, key: Key) -> Pod | None:
        if pod := self.get(key):
            del self._lines[key[0]][key[1]]
            if not self._lines[key[0]]:
                del self._lines[key[0]]
        return pod

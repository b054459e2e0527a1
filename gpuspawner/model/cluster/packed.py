"""A table of short texts by object, for the objects of which a cluster has a hundred thousand."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from .objects import Key

_BUCKETS = 4096


@dataclass
class PackedTable:
    """An entry costs only its characters, where a dictionary of strings adds 140 bytes to each.

    Entries are lines in a few long strings, which the garbage collector does not visit. Keys and texts
    must have no tab or line break, as no name in Kubernetes has.
    """

    _buckets: dict[int, str] = field(default_factory=dict)

    def get(self, key: Key) -> str | None:
        bucket, head = _place(key)
        _, found, rest = self._buckets.get(bucket, "").partition(head)
        return rest.partition("\n")[0] if found else None

    def put(self, key: Key, text: str = "") -> None:
        self.pop(key)
        bucket, head = _place(key)
        self._buckets[bucket] = f"{self._buckets.get(bucket, '')}{head}{text}"

    def pop(self, key: Key) -> str | None:
        bucket, head = _place(key)
        before, found, rest = self._buckets.get(bucket, "").partition(head)
        if not found:
            return None
        text, newline, after = rest.partition("\n")
        self._buckets[bucket] = f"{before}{newline}{after}"
        if not self._buckets[bucket]:
            del self._buckets[bucket]
        return text

    def named(self, name: str) -> Iterator[Key]:
        """The keys that have this name, in any namespace."""
        return (key for key in _keys(self._buckets.get(hash(name) % _BUCKETS, "")) if key[1] == name)

    def copy(self) -> "PackedTable":
        return PackedTable(self._buckets.copy())

    def __iter__(self) -> Iterator[Key]:
        return (key for lines in self._buckets.values() for key in _keys(lines))


def _place(key: Key) -> tuple[int, str]:
    """The key's bucket, and how its line begins."""
    return hash(key[1]) % _BUCKETS, f"\n{key[0]}\t{key[1]}\t"


def _keys(lines: str) -> Iterator[Key]:
    for line in lines.split("\n")[1:]:
        namespace, name, _ = line.split("\t")
        yield namespace, name

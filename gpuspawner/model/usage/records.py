"""Leases as the ledger records them, and the recent ones that decisions need."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from ..annotations import Account, Lease, Owner
from ..cluster.objects import Key, Pod
from ..times import HOUR

T = TypeVar("T")

_REUSE_SECONDS = 1  # Kubernetes stamps whole seconds, so no lease is known more exactly


@dataclass(frozen=True, slots=True)
class Record:
    """One lease from start to end, as a row of the ledger."""

    id: str  # the pod's uid, so that however often a pod is seen, it is counted once
    user: str
    account: str | None
    server: str
    group: str | None
    profile: str
    gpu_type: str
    model: str | None
    units: int
    cards: float
    node: str
    pod: str
    start: float
    seen: float  # when it was last known to be running
    end: float | None = None
    reason: str | None = None


def record_of(key: Key, pod: Pod, lease: Lease, now: float) -> Record | None:
    """The record of a pod's lease, or None until the pod has a node."""
    if pod.notebook is None or pod.notebook.started is None or pod.node is None:
        return None
    owner = lease.owner
    return Record(
        id=pod.uid,
        user=owner.user,
        account=str(owner.account) if owner.account else None,
        server=owner.server,
        group=lease.charged_group,
        profile=lease.profile,
        gpu_type=lease.type.name,
        model=lease.type.model,
        units=round(lease.cards / lease.type.cards),
        cards=float(lease.cards),
        node=pod.node,
        pod="/".join(key),
        start=pod.notebook.started,
        seen=now,
    )


class Usage:
    """The recent records, in memory, for budgets, fair share and wait estimates."""

    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self._index: dict[tuple[str, str | None], dict[str, Record]] = defaultdict(dict)
        self._sums: dict[Hashable, Any] = {}
        self._summed_at = 0.0

    @staticmethod
    def _keys(record: Record) -> list[tuple[str, str | None]]:
        names = {
            "user": None if record.account else record.user,
            "account": record.account and record.account.partition("@")[0],
            "group": record.group,
            "type": record.gpu_type,
        }
        return [(kind, name) for kind, name in names.items() if name]

    def put(self, record: Record) -> None:
        self.remove(record.id)
        self.records[record.id] = record
        for key in self._keys(record):
            self._index[key][record.id] = record

    def remove(self, record_id: str) -> None:
        self._sums.clear()
        if record := self.records.pop(record_id, None):
            for key in self._keys(record):
                del self._index[key][record_id]

    def summed(self, key: Hashable, now: float, add_up: Callable[[], T]) -> T:
        """A sum over many records, shared by all who ask within a second in which no record changes."""
        if not 0 <= now - self._summed_at < _REUSE_SECONDS:
            self._sums, self._summed_at = {}, now
        if key not in self._sums:
            self._sums[key] = add_up()
        total: T = self._sums[key]
        return total

    def _find(self, *keys: tuple[str, str | None]) -> list[Record]:
        found: dict[str, Record] = {}
        for key in keys:
            found |= self._index.get(key, {})
        return list(found.values())

    def of(self, owner: Owner) -> list[Record]:
        """By account, which a rename keeps and a namesake lacks. KubeSpawner's own pods have only a name."""
        named, account = self._find(("user", owner.user)), owner.account
        if account is None:
            return named
        is_theirs = cache(lambda text: account.is_same(Account.parse(text)))
        return [*named, *(one for one in self._find(("account", str(account.id))) if is_theirs(one.account))]

    def charged_to(self, group: str) -> list[Record]:
        return self._find(("group", group))

    def durations(self, gpu_types: Iterable[str], most: int = 500) -> list[float]:
        """How long the latest leases of these types lasted."""
        ended = [
            (r.end, r.end - r.start) for r in self._find(*(("type", name) for name in gpu_types)) if r.end
        ]
        return [duration for _, duration in sorted(ended)[-most:]]


def recent_use(records: Iterable[Record], half_life: float, now: float) -> float:
    """GPU-hours, each counting half as much for every `half_life` since."""
    rate = math.log(2) / half_life

    def weight(moment: float | None) -> float:
        return 1 if moment is None else math.exp(-rate * max(0, now - moment))

    return sum(record.cards * (weight(record.end) - weight(record.start)) for record in records) / rate / HOUR

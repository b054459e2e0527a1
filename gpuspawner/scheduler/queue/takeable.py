"""Which leases could make room during a cycle, for whoever has certain rights."""

from collections import defaultdict
from collections.abc import Container, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from ...model.devices.gpu_types import GpuType
from ..admission.fit import gpu_types
from ..admission.lending import is_lent
from ..allocations import Allocation, leaders
from ..request import Request
from ..snapshot import Snapshot
from ..uptake import uptake_of

Standing = Literal["going", "borrowed", "aged"]

# The kinds of borrowed GPUs that anyone who waits may have, each with what its holder is then told.
CAUSES = {
    "preemptible": "it is preemptible, and someone is waiting for its GPUs",
    "reservation": "its reservation has ended, and someone is waiting for its GPUs",
    "grant": "its grant has ended, and someone is waiting for its GPUs",
}


class Rights(NamedTuple):
    """What a request may take."""

    due: float  # whatever ends by then
    claimed: frozenset[GpuType]  # the lent GPUs of these types
    larger_than: float  # aged leases of fewer cards than this


class Takeable:
    """It goes by the leases as they were when the cycle began, so nothing that it keeps can go stale."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._now = snapshot, snapshot.now
        self._leases = [one for one in snapshot.allocations if one.node]
        self._standings: dict[object, dict[Allocation, Standing | None]] = defaultdict(dict)
        self._all: dict[Rights, list[Allocation]] = {}
        self._units: dict[tuple[Rights, GpuType], dict[str, int]] = {}

    @cached_property
    def open_to_all(self) -> set[Allocation]:
        return {one for one in self._leases if one.lease.terms.borrowed in CAUSES}

    @cached_property
    def aged(self) -> set[Allocation]:
        """Those past their minimum run time, except within a guarantee, as they would come straight back."""
        if (least := self._snapshot.policy.preemption.min_run_time) is None:
            return set()
        aged = {one for one in self._leases if one.yields_at(least) <= self._now}
        return aged - uptake_of(self._snapshot).within if aged else aged

    def is_going(self, lease: Allocation, by: float) -> bool:
        return all(one.is_going(self._now, by) for one in lease.members)

    def standing(self, one: Allocation, rights: Rights) -> Standing | None:
        """Why a lease could make room for anyone who has these rights, if it could."""
        known = self._standings[rights.due, rights.claimed]
        if one not in known:
            known[one] = self._standing(one, rights.due, rights.claimed)
        if known[one] == "aged" and float(one.lease.cards) * one.lease.nodes >= rights.larger_than:
            return None
        return known[one]

    def _standing(self, one: Allocation, due: float, claimed: Container[GpuType]) -> Standing | None:
        if self.is_going(one, due):
            return "going"
        if any(each.is_stuck(self._now) for each in one.members):
            return None
        if one in self.open_to_all or (
            one.lease.type.undivided in claimed
            and all(is_lent(each, due, self._snapshot) for each in one.members)
        ):
            return "borrowed"
        return "aged" if self.aged.issuperset(one.members) else None

    def on(self, nodes: Container[str] | None, rights: Rights) -> list[Allocation]:
        """The leases that have a standing and a pod on one of these nodes, or on any."""
        if (found := self._all.get(rights)) is None:
            found = self._all[rights] = [a for a in self._leases if self.standing(a.members[0], rights)]
        return leaders(found if nodes is None else [one for one in found if one.node in nodes])

    def worth_taking(
        self, leases: Sequence[Allocation], request: Request, rights: Rights
    ) -> list[Allocation]:
        """Less those whose nodes would lack the GPUs for the request, even if all that may go there went."""
        snapshot, inventory = self._snapshot, self._snapshot.inventory
        names, enough = {each.node for one in leases for each in one.members}, set()
        for gpu in gpu_types(request, inventory) if leases else ():
            if gpu.is_replica:  # `for_count` has to see whether there are others
                return list(leases)
            units = self._units_by_node(gpu, rights)
            for name in units.keys() & names:
                if snapshot.free_units(inventory.nodes[name], gpu.resource) + units[name] >= request.count:
                    enough.add(name)
        return [one for one in leases if any(each.node in enough for each in one.members)] if enough else []

    def _units_by_node(self, gpu: GpuType, rights: Rights) -> dict[str, int]:
        if (units := self._units.get((rights, gpu))) is None:
            units = self._units[rights, gpu] = {}
            offers = self._snapshot.inventory.offers.get(gpu.undivided, {})
            for one in self.on(offers, rights):
                for name in (each.node or "" for each in one.members if each.node in offers):
                    units[name] = units.get(name, 0) + one.units_of(gpu)
        return units

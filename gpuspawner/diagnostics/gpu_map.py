"""Every GPU of the cluster, by node, state and holder.

Kubernetes says how many units a pod has, not which, so a node's blocks are in no physical order.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ..model.calendar.records import Booking
from ..model.cluster.failed_gpus import FailedGpu
from ..model.cluster.inventory import Inventory
from ..model.cluster.objects import Key, Node
from ..model.devices.gpu_types import NVIDIA_GPU, GpuType, is_gpu
from ..model.devices.models import short_name
from ..model.devices.spot import SPOT_TOLERATIONS
from ..model.policy.schema import Policy
from ..model.scheduling import Json
from ..model.times import iso, moment_text
from ..scheduler.admission.availability import why_not_free
from ..scheduler.admission.fit import Reserved, gpu_tolerations, untolerated
from ..scheduler.allocations import Allocation

# "held" is in use by someone whose utilisation is not known, or not for this viewer to know.
# "reserved" is set aside for a request, and "booked" is kept free for a reservation.
# A "divided" card is in use by shares, which have rows of their own.
State = Literal[
    "busy", "idle", "held", "tenant", "reserved", "booked", "maintenance", "free", "unknown", "closed",
    "unhealthy", "divided",
]  # fmt: skip


@dataclass(frozen=True, slots=True)
class Use:
    """What the viewer may know of one of the hub's pods."""

    state: State = "held"
    holder: str | None = None


def pods_by_node(inventory: Inventory) -> dict[str, list[tuple[Key, str, int]]]:
    """Each pod that has GPUs, with their resource and number."""
    found = defaultdict(list)
    for key, pod in inventory.pods.items():
        for resource, units in pod.requests.items():
            if units and pod.node and is_gpu(resource):
                found[pod.node].append((key, resource, units))
    return found


def withheld_units(withheld: Iterable[Allocation]) -> Counter[tuple[str, str, State]]:
    """What the calendar keeps free, by node, resource and state."""
    found: Counter[tuple[str, str, State]] = Counter()
    for one in withheld:
        state: State = "maintenance" if one.withheld and one.withheld.node else "booked"
        gpu = one.lease.type
        found[one.node or "", gpu.undivided.resource, state] += one.units
    return found


def has_gpus(node: Node) -> bool:
    return bool(node.offers or node.problems)


def group_of(node: Node) -> str:
    """The heading that a node is drawn under."""
    types = [offer.type for offer in node.offers]
    if not types:
        return "No usable GPU"
    sliced = {
        gpu.model: f"{short_name(gpu.model) if gpu.model else 'GPU'} slices"
        for gpu in types
        if gpu.mig_profile
    }
    return " and ".join(dict.fromkeys(sliced.get(gpu.model, gpu.name) for gpu in types))


def _failure_text(card: FailedGpu, node: Node) -> str:
    effect = (
        "so new work is kept off this node's GPUs" if node.quarantined else "and the node no longer offers it"
    )
    return (
        f"Its GPU {card.index or card.uuid} reports XID {card.xid} since {moment_text(card.at)}, {effect}; "
        "see the node's dmesg."
    )


@dataclass(frozen=True)
class Painter:
    """Describes each node's GPUs as blocks, for the admin's page to draw."""

    inventory: Inventory
    policy: Policy
    ours: Mapping[Key, Use]
    reserved: Reserved
    names_tenants: bool
    withheld: Mapping[tuple[str, str, State], int] = field(default_factory=dict)  # a part of `reserved`
    maintenance: Sequence[Booking] = ()

    def node(self, node: Node, pods: Iterable[tuple[Key, str, int]]) -> Json:
        """One node's part of the map."""
        by_resource: dict[str, list[Json]] = defaultdict(list)
        for key, resource, units in sorted(pods):
            by_resource[resource].append(self._taken(key, units))
        withdrawn, spare = dict(node.withdrawn), self._spare_state(node)
        offered = {offer.type.resource: offer for offer in node.offers}
        rows, reserved = [], self.reserved.get(node.name, {})
        requested = self.inventory.requested.get(node.name, Counter())
        in_use = node.on_withdrawn_cards(requested)
        if node.cards:
            taken = Counter(node.in_offered_units(requested))
            reserved = Counter(node.in_offered_units(requested, reserved)) - taken
            if divided := taken[NVIDIA_GPU] + in_use[NVIDIA_GPU] - requested[NVIDIA_GPU]:
                by_resource[NVIDIA_GPU].append({"state": "divided", "units": divided})
        for resource in sorted({*offered, *withdrawn, *by_resource}):
            offer, blocks = offered.get(resource), by_resource[resource]
            left = (offer.units if offer else 0) + in_use[resource] - sum(block["units"] for block in blocks)
            kept = max(0, min(left, reserved.get(resource, 0)))
            # A pod keeps its unit after the unit has been withdrawn, and it is drawn only once.
            broken = withdrawn.get(resource, 0) - in_use[resource] + min(left, 0)
            if resource in node.quarantined:  # any of the unused ones may be the failed card
                left, kept, broken = 0, 0, max(0, broken) + max(0, left)
            rest = [*self._kept(node.name, resource, kept), (spare, left - kept), ("unhealthy", broken)]
            blocks += [{"state": state, "units": units} for state, units in rest if units > 0]
            offer = node.offer(resource)
            rows.append(
                {"type": (offer.type if offer else GpuType.of_resource(resource)).name, "blocks": blocks}
            )
        failed = self.inventory.failed_gpus.get(node.name, [])
        problems = [*node.problems, *(_failure_text(card, node) for card in failed)]
        notes = [] if spare in ("free", "unknown") else why_not_free(node)
        if node.closed == "not ready":
            problems, notes = [*notes, *problems], []
        return {
            "name": node.name,
            "group": group_of(node),
            "gpus": rows,
            "problems": problems,
            "notes": notes,
            "failed_gpus": [
                {"id": card.uuid, "index": card.index, "xid": card.xid, "at": iso(card.at)} for card in failed
            ],
            "maintenance": [
                {"id": one.id, "name": one.name, "start": iso(one.start), "end": iso(one.end)}
                for one in self.maintenance
                if one.node == node.name
            ],
        }

    def _kept(self, node: str, resource: str, units: int) -> list[tuple[State, int]]:
        """Split a node's withheld GPUs by why they are withheld. Maintenance takes all that is not booked."""
        booked = min(units, self.withheld.get((node, resource, "booked"), 0))
        rest: State = "maintenance" if (node, resource, "maintenance") in self.withheld else "reserved"
        return [("booked", booked), (rest, units - booked)]

    def _taken(self, key: Key, units: int) -> Json:
        if (use := self.ours.get(key)) is None:
            return {"state": "tenant", "units": units} | (
                {"pod": "/".join(key)} if self.names_tenants else {}
            )
        return {"state": use.state, "units": units} | ({"holder": use.holder} if use.holder else {})

    def _spare_state(self, node: Node) -> State:
        if node.closed:
            return "unhealthy" if node.closed == "not ready" else "closed"
        if node.taints:
            resources = [offer.type.resource for offer in node.offers]
            if untolerated(node, [*gpu_tolerations(resources, self.policy), *SPOT_TOLERATIONS]):
                return "closed"
        return "free" if self.inventory.knows_all_pods else "unknown"

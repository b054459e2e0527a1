"""Cards that have reported a hardware error, and which of their nodes' GPUs that closes to new work."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ..devices.dcgm import Reading
from ..devices.gpu_types import NVIDIA_GPU, GpuType
from .objects import Node

_OFF_THE_BUS = 79


@dataclass(frozen=True)
class FailedGpu:
    """A card that has reported an XID error which programs do not cause. The format is permanent."""

    uuid: str
    node: str
    index: str | None  # as nvidia-smi counts
    xid: int
    at: float
    slices: int = 0  # under MIG
    is_put_back: bool = False  # by an admin, though the exporter goes on repeating the error


def on_their_nodes(
    readings: Sequence[Reading], nodes: Container[str], hosts_of: Callable[[set[str]], Mapping[str, str]]
) -> Sequence[Reading]:
    """An exporter that is not told its node's name gives its own pod's as the host's."""
    if not (strays := {one.node for one in readings if one.node and one.node not in nodes}):
        return readings
    hosts = hosts_of(strays)
    return [replace(one, node=hosts.get(one.node, one.node)) if one.node else one for one in readings]


def after_readings(known: Sequence[FailedGpu], readings: Sequence[Reading]) -> tuple[FailedGpu, ...]:
    """The failed cards, given the latest readings. One that has no readings stays as it is."""
    nodes = {one.node for one in known} | {one.node for one in readings if one.is_faulty}
    by_card: dict[str, list[Reading]] = defaultdict(list)
    for reading in readings:
        if reading.node and reading.node in nodes:
            by_card[reading.uuid].append(reading)
    heard = {own[0].node for own in by_card.values()}
    failed = {one.uuid: one for one in known if one.node not in heard or not _is_over(one, by_card[one.uuid])}
    for uuid, own in by_card.items():
        if uuid not in failed and (bad := next((one for one in own if one.is_faulty), None)):
            assert bad.node and bad.xid
            slices = len({one.slice for one in own} - {None})
            failed[uuid] = FailedGpu(uuid, bad.node, bad.index, bad.xid, bad.at, slices)
    return tuple(failed.values())


def _is_over(card: FailedGpu, own: Sequence[Reading]) -> bool:
    if card.is_put_back:
        return all(one.xid != card.xid for one in own)
    # A restarted exporter forgets every error, so its silence proves nothing. But a card that had fallen
    # off the bus gives figures again only once it has been reset.
    answers = any(one.memory_used_mib is not None and one.at > card.at for one in own)
    return card.xid == _OFF_THE_BUS and answers and not any(one.xid for one in own)


def put_back(known: Iterable[FailedGpu], uuid: str) -> tuple[FailedGpu, ...]:
    return tuple(replace(one, is_put_back=True) if one.uuid == uuid else one for one in known)


def quarantined(node: Node, cards: Sequence[FailedGpu]) -> frozenset[str]:
    """The node's resources through which a pod could get one of these cards.

    The kubelet picks the card, so all of a resource is closed until the device plugin has withdrawn them.
    """
    types = {resource: GpuType.of_resource(resource) for resource, _ in node.withdrawn}
    types |= {offer.type.resource: offer.type for offer in node.offers}

    def withdrawn(of_slices: bool) -> int:
        # Of a card that is shared, the plugin may withdraw one replica and go on offering the others.
        return sum(
            units // (types[resource].replicas or 1)
            for resource, units in node.withdrawn
            if bool(types[resource].mig_profile) is of_slices
        )

    # A split card whose slices were not reported looks whole, so a whole one closes the slices too.
    closes_all = withdrawn(of_slices=False) < sum(not card.slices for card in cards)
    closes_slices = withdrawn(of_slices=True) < sum(card.slices for card in cards)
    # DRA and HAMi say which cards they offer, so another that is withdrawn is not taken for the failed one.
    offered = [*node.claimable, *((card.uuid, NVIDIA_GPU) for card in node.cards)]
    named = {resource for uuid, resource in offered if any(card.uuid == uuid for card in cards)}
    return frozenset(
        offer.type.resource
        for offer in node.offers
        if closes_all or (closes_slices and offer.type.mig_profile) or offer.type.resource in named
    )

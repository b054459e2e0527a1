"""Whether a job has to wait for its owner's own servers, in which case it is in nobody else's way."""

from ...model.reasons import Reason
from ..admission.decision import decide
from ..request import Request
from ..snapshot import Snapshot
from .entries import Placement
from .placements import find_placements


def behind_own_servers(
    request: Request, snapshot: Snapshot, placements: frozenset[Placement]
) -> Reason | None:
    """A reason if the owner's servers leave the job too little everywhere, whoever else leaves."""
    servers = [one for one in snapshot.allocations.held_by(request.person) if one.pod and not one.lease.job]
    if not (placements and servers):
        return None
    possible = 0
    for name, resource in placements:
        node, here = snapshot.inventory.nodes.get(name), [one.needs for one in servers if one.node == name]
        offer = node.offer(resource) if node else None
        taken = node.in_offered_units(*here).get(resource, 0) if node else 0
        possible += offer is None or offer.units - taken >= request.count
        if possible >= request.nodes:
            return None
    return Reason("server_has_gpus")


def never_starts(request: Request, snapshot: Snapshot, server: str | None) -> Reason | None:
    """A reason if the job cannot start while `server` runs, from which its owner wants to wait for it."""
    held = snapshot.allocations.held_by(request.person)
    request = snapshot.follow_home(request, servers_only=True)
    alone = snapshot.with_quota_free(
        but=[a for a in held if not a.lease.job and a.lease.owner.server == server]
    )
    answer = behind_own_servers(request, alone, find_placements(request, alone)) or decide(request, alone)
    is_blocked = isinstance(answer, Reason) and answer.label == "own"
    return Reason("wait_never_ends", cause=answer) if is_blocked else None

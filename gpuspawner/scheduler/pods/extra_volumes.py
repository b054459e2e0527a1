"""Bring a volume along that a pod can do without. It never costs the pod its GPUs or its start."""

from collections.abc import Sequence
from typing import Literal

from ...model.cluster.objects import Claim, Node
from ...model.reasons import Reason
from ...model.scheduling import Json, expression, matches_any, selects
from ..attachments import sole_home
from ..request import Assignment, Request, VolumeAffinity
from ..snapshot import Snapshot
from .placement import require
from .topology import tolerate_for_volumes, volume_affinities, with_room


def bring_along(
    spec: Json,
    claim: Claim,
    held_on: Sequence[str | None],
    request: Request,
    assignment: Assignment,
    snapshot: Snapshot,
) -> Literal["no_volume", "in_use", "elsewhere"] | None:
    """Narrow a placed pod to where it can mount `claim`, or else say why not and leave the pod alone.

    `held_on` has the node of each other pod that mounts the claim, or None for one that has no node yet.
    """
    if claim.is_lost or not claim.volume:  # the scheduler would leave the pod pending
        return "no_volume"
    own = list(volume_affinities([claim], None, snapshot.inventory))
    rules = [affinity.terms for affinity in own]
    node = None  # the only one that will do
    if sole := sole_home(claim, request.pod[0]):
        if request.nodes > 1:
            return "elsewhere"
        if held_on and (sole.one_pod or None in held_on):
            return "in_use"
        node = held_on[0] if held_on else assignment.node
    if not (rules or node):
        return None

    def reaches(one: Node) -> bool:
        every = [*rules, *(affinity.terms for affinity in request.affinities)]
        return (
            node in (None, one.name)
            and all(matches_any(terms, one.name, one.labels) for terms in every)
            and selects(spec, one.name, one.labels)
        )

    nodes = snapshot.inventory.nodes
    if assignment.count:
        can = bool(assignment.nodes) and all(
            name in nodes and reaches(nodes[name]) for name in assignment.nodes
        )
    else:
        can = bool(with_room(spec, filter(reaches, nodes.values()), snapshot))
    if not can:
        return "in_use" if node and held_on else "elsewhere"
    if node:  # the scheduler does not know where a volume is attached
        term = {"matchFields": [expression("metadata.name", "In", node)]}
        require(spec, [term])
        own.append(VolumeAffinity((term,), Reason("node_avoided")))
    if not assignment.count:
        tolerate_for_volumes(spec, [*request.affinities, *own], snapshot)
    return None

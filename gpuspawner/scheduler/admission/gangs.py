"""A gang is a request for several nodes. Its pods are alike, and it gets all of its nodes or none."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ...model.reasons import Reason
from ..request import Assignment, Request, Size
from .fit import CandidateNode, Miss, Obstacle, try_node
from .misses import no_fit
from .sizing import Sizer


def kind_of(one: Assignment | CandidateNode) -> Hashable:
    """What all the nodes of a gang must have in common."""
    return one.offer and one.offer.type, one.image and one.image.name


def assembled(fits: Iterable[Assignment], nodes: int) -> Iterator[Assignment]:
    """Each time that `nodes` of these are on different nodes of one kind, one assignment of them all."""
    if nodes == 1:
        yield from fits
        return
    found: dict[Hashable, dict[str | None, Assignment]] = defaultdict(dict)
    for one in fits:
        found[kind := kind_of(one)].setdefault(one.node, one)
        if len(found[kind]) == nodes:
            yield joined(list(found.pop(kind).values()))


def joined(members: Sequence[Assignment]) -> Assignment:
    """One template makes every pod, so each gets the size that the tightest node allows."""
    sizes = [one.size for one in members]
    return replace(
        members[0],
        size=Size(_least([size.requests for size in sizes]), _least([size.limits for size in sizes])),
        needs=_least([one.needs for one in members]),
        spot=any(one.spot for one in members),
        other_nodes=tuple(one.node or "" for one in members[1:]),
    )


def _least(amounts: Sequence[Mapping[str, int]]) -> dict[str, int]:
    return {name: min(one.get(name, value) for one in amounts) for name, value in amounts[0].items()}


def on_several_nodes(
    request: Request, candidates: Sequence[CandidateNode], sizer: Sizer, sees_all: bool
) -> Assignment | Reason:
    """The first nodes that fit. It looks at no more of a class's nodes than can change the answer."""
    fits: dict[Hashable, list[Assignment]] = defaultdict(list)
    large_enough, misses = Counter[Hashable](), list[Miss]()
    for candidate in candidates:
        kind, is_free = kind_of(candidate), not candidate.obstacle and candidate.free_units >= request.count
        for each in candidate.equivalents():
            outcome = try_node(each, sizer, request.count, sees_all)
            if isinstance(outcome, Assignment):
                fits[kind].append(outcome)
                if len(fits[kind]) == request.nodes:
                    return joined(fits[kind])
            elif outcome[0] < Obstacle.CLOSED:
                misses.append(outcome)
                if outcome[0] < Obstacle.TOO_SMALL or request.count > each.offer.units:
                    break
                continue
            large_enough[kind] += 1
            if not is_free and large_enough[kind] >= request.nodes:
                break
    if not large_enough:
        return no_fit(request, candidates, misses, limited=False)
    most = max(large_enough.values())
    enough = {kind for kind, number in large_enough.items() if number >= min(most, request.nodes)}
    names = {one.offer.type.name for one in candidates if kind_of(one) in enough}
    gpu, nodes, count = names.pop() if len(names) == 1 else None, request.nodes, request.count
    if most >= nodes:
        free = max(len(fits[kind]) for kind in enough)
        return Reason("too_few_nodes_free", nodes=nodes, count=count, gpu=gpu, free=free)
    if volume := next((why for obstacle, why in misses if obstacle is Obstacle.VOLUME), None):
        return Reason("too_few_nodes_near_volume", cause=volume, nodes=nodes)
    return Reason("too_few_nodes", nodes=nodes, count=count, gpu=gpu, most=most)

"""The one search for the cheapest set of leases whose end would let a request start."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from ..model.devices.gpu_types import GpuType
from ..model.reasons import Reason
from .admission.decision import Answer, decide
from .admission.fit import CandidateNode, Miss, filter_nodes, gpu_types, try_node, with_gpus_without
from .admission.gangs import kind_of
from .admission.lending import with_terms
from .admission.pools import node_templates
from .admission.sizing import Sizer
from .allocations import Allocation
from .quota import caps, over_limit
from .request import Assignment, Request
from .snapshot import Snapshot

_MOST_TRIES = 8  # sets of nodes that are tried for a gang


class Tier(IntEnum):
    """Any number of a lower tier go before one of a higher."""

    PREEMPTIBLE = 0
    PAUSABLE = 1  # idle, and expected to lose nothing
    IDLE = 2
    JOB = 3
    SERVER = 4


@dataclass(frozen=True, eq=False)
class Candidate:
    """A lease that may be ended."""

    id: str
    lease_id: str
    loss: float  # within a tier, the lowest goes first
    unopened: bool = False
    warned: bool = False  # or going anyway, so that it costs nothing more
    tier: Tier = Tier.IDLE
    nodes: int = 1  # a gang ends on all of its nodes, and costs as much as one lease on each

    @property
    def order(self) -> tuple[bool, Tier, int, bool, float]:
        """Lowest goes first. A warning is not moved to someone else, which would restart the grace time."""
        return not self.warned, self.tier, self.nodes, not self.unopened, self.loss


Choice = tuple[list[Candidate], Assignment]
_Enough = Callable[[CandidateNode, Sequence[Candidate]], bool]


class Search:
    """Tries out removals on a snapshot, and leaves it as it was. `candidates` are in their `order`."""

    def __init__(
        self, request: Request, snapshot: Snapshot, candidates: Mapping[Candidate, Allocation]
    ) -> None:
        self._request, self._snapshot, self._candidates = request, snapshot, candidates
        self._sizer = Sizer(request)
        self.found_room = False  # if not, nobody who asks for the same can be helped either

    def nodes_to_try(self) -> set[str]:
        """The candidates' nodes, less those that would lack GPUs even with all of them gone."""
        request, snapshot = self._request, self._snapshot
        gone = {name or "": [self._candidates[one] for one in here] for name, here in self._on_node().items()}
        if any(gpu.is_replica for gpu in gpu_types(request, snapshot.inventory)):
            return set(gone)  # `for_count` has to see whether there are others
        return with_gpus_without(request, snapshot, gone)

    def cheapest(self, targets: Iterable[CandidateNode]) -> Choice | None:
        """The victims on one of these nodes, or for a group's total, and what the request would then get."""
        found: list[Choice] = []
        if self._request.nodes > 1:
            by_kind = defaultdict(list)
            for target in targets:
                by_kind[kind_of(target)].append(target)
            for alike in by_kind.values():
                self._try_gang(alike, found)
            return min(found, key=lambda choice: _cost(choice[0]), default=None)
        tried: set[GpuType] = set()  # limits differ by type, so the cheapest node of each is tried
        contested: set[GpuType] = set()
        for target, for_room in self._clearable(targets, tried):
            if target.offer.type in contested and self._is_needed_by_others(target, for_room):
                continue
            answer = self._try([target], for_room, found)
            # The node may be needed for someone else's guarantee, in which case the next is tried.
            is_contested = isinstance(answer, Reason) and answer.code == "taking_back"
            (contested if is_contested else tried).add(target.offer.type)
        for template in node_templates(self._request, self._snapshot):
            self._try([template.candidate], [], found)
        return min(found, key=lambda choice: _cost(choice[0]), default=None)

    def _is_needed_by_others(self, target: CandidateNode, victims: list[Candidate]) -> bool:
        """What admission would find, but without its search for a better node, which is known to exist."""
        request, snapshot = self._request, self._snapshot
        if len(target.node.offers) > 1 or self._within_totals(target, victims) != victims:
            return False
        with snapshot.simulate(self._gone(victims)):
            outcome = self._on(target)
            return isinstance(outcome, Assignment) and not with_terms(request, outcome, snapshot)[1]

    def _try(self, targets: list[CandidateNode], for_room: list[Candidate], found: list[Choice]) -> Answer:
        victims = self._within_totals(targets[0], for_room)
        if isinstance(answer := self._ask(victims, [one.node.name for one in targets]), Assignment):
            are_fewest = victims == for_room and len(targets) == 1
            found.append((victims, answer) if are_fewest else self._pruned(victims, answer))
        is_pool = targets[0].node.name not in self._snapshot.inventory.nodes
        # A pool that is full, or too small, is so for everyone.
        self.found_room |= not (is_pool and isinstance(answer, Reason) and _holds_for_anyone(answer))
        return answer

    def _try_gang(self, alike: list[CandidateNode], found: list[Choice]) -> None:
        for turn in range(_MOST_TRIES):
            targets, for_room = self._clear_several(alike)
            if len(targets) < self._request.nodes:
                return
            answer = self._try(targets, for_room, found)
            if not (isinstance(answer, Reason) and answer.code == "taking_back"):
                return
            # One of them is needed for someone else's guarantee.
            alike = [one for one in alike if one is not targets[-1 - turn % len(targets)]]

    def _clear_several(self, alike: list[CandidateNode]) -> tuple[list[CandidateNode], list[Candidate]]:
        """Take the cheapest node again and again. What has gone for one node costs nothing on the next."""
        on_node, by_name = self._on_node(), {target.node.name: target for target in alike}
        targets: list[CandidateNode] = []
        gone: list[Candidate] = []
        costs: dict[str, tuple[float, ...]] = {}

        def further(name: str, enough: _Enough) -> list[Candidate] | None:
            paid = [one for one in on_node[name] if one in gone]
            left = [one for one in on_node[name] if one not in paid]
            return self._fewest(by_name[name], left, lambda target, more: enough(target, [*paid, *more]))

        changed: Iterable[str | None] = by_name
        while len(targets) < self._request.nodes:
            for name in changed:
                if name in by_name and (victims := further(name, self._has_gpus)) is not None:
                    costs[name] = _cost(victims)
            if not costs:
                break
            del costs[cheapest := min(costs, key=costs.__getitem__)]
            if (victims := further(cheapest, self._fits)) is not None:
                targets.append(by_name[cheapest])
                gone += victims
            del by_name[cheapest]
            changed = dict.fromkeys(one.node for one in self._gone(victims or ()))
        return targets, gone

    def _on_node(self) -> dict[str | None, list[Candidate]]:
        on_node: dict[str | None, list[Candidate]] = defaultdict(list)
        for candidate, allocation in self._candidates.items():
            for member in allocation.members:
                on_node[member.node].append(candidate)
        return on_node

    def _gone(self, victims: Iterable[Candidate]) -> list[Allocation]:
        return [member for victim in victims for member in self._candidates[victim].members]

    def _ask(self, victims: Sequence[Candidate], nodes: Sequence[str]) -> Answer:
        """What admission would say about these nodes with the victims gone."""
        request, snapshot = self._request, self._snapshot
        with snapshot.simulate(self._gone(victims)):
            return decide(request, snapshot, filter_nodes(request, snapshot, nodes))

    def _clearable(
        self, targets: Iterable[CandidateNode], tried: set[GpuType]
    ) -> Iterator[tuple[CandidateNode, list[Candidate]]]:
        """The nodes that could be cleared, cheapest first, with their victims; none of a type in `tried`."""
        on_node = self._on_node()
        # Counting GPUs is quick enough for every node. CPU and memory are weighed for the best few.
        ranked = [
            (_cost(victims), target)
            for target in targets
            if (victims := self._fewest(target, on_node[target.node.name], self._has_gpus)) is not None
        ]
        for _, target in sorted(ranked, key=lambda pair: pair[0]):
            here = on_node[target.node.name]
            if (
                target.offer.type not in tried
                and (victims := self._fewest(target, here, self._fits)) is not None
            ):
                yield target, victims

    def _has_gpus(self, target: CandidateNode, victims: Sequence[Candidate]) -> bool:
        gpu = target.offer.type
        freed = sum(self._candidates[victim].units_of(gpu) for victim in victims)
        return target.free[gpu.resource] + freed >= self._request.count

    def _fits(self, target: CandidateNode, victims: Sequence[Candidate]) -> bool:
        with self._snapshot.simulate(self._gone(victims)):
            return isinstance(self._on(target), Assignment)

    def _on(self, target: CandidateNode) -> Assignment | Miss:
        """Try the node as it now is."""
        target = replace(target, free=self._snapshot.free_on(target.node))
        return try_node(target, self._sizer, self._request.count, self._snapshot.inventory.knows_all_pods)

    def _fewest(
        self,
        target: CandidateNode,
        here: list[Candidate],
        enough: _Enough,
    ) -> list[Candidate] | None:
        """The cheapest victims on a node that are `enough`, none of whom could be spared."""
        if not enough(target, here):
            return None
        # Sparing the small ones first leaves the fewest, and sparing the dear ones first loses the least.
        large_first = sorted(here, key=lambda one: (*one.order[:3], -self._candidates[one].units))
        options = []
        for order in (here, large_first) if large_first != here else (here,):
            victims = here
            for spared in reversed(order):
                if enough(target, fewer := [victim for victim in victims if victim is not spared]):
                    victims = fewer
            options.append(victims)
        alone = ([one] for one in here if len(options[0]) > 1 and enough(target, [one]))
        return min([*options, *alone], key=_cost)

    def _within_totals(self, target: CandidateNode, victims: list[Candidate]) -> list[Candidate]:
        """The victims, with those added whose cards the waiter's groups need back."""
        person, snapshot = self._request.person, self._snapshot
        while True:
            with snapshot.simulate(self._gone(victims)):
                reason = over_limit(snapshot.caps(person), target.offer.type, self._request.total)
            if reason is None or reason.total is None:
                return victims
            for candidate, allocation in self._candidates.items():
                totals = caps(snapshot.policy.limits, person, [allocation.lease], snapshot.calendar.grants)
                if candidate not in victims and reason.total in {
                    (c.group, c.model) for c in totals if c.used
                }:
                    victims = [*victims, candidate]
                    break
            else:
                return victims

    def _pruned(self, victims: list[Candidate], assignment: Assignment) -> Choice:
        """Spare the victims that are needless because one that goes for a group's total leaves room too."""
        for spared in sorted(victims, key=lambda victim: victim.order, reverse=True):
            fewer = [victim for victim in victims if victim is not spared]
            nodes = {node for node in (*assignment.nodes, *(one.node for one in self._gone(fewer))) if node}
            if isinstance(answer := self._ask(fewer, sorted(nodes)), Assignment):
                victims, assignment = fewer, answer
        return victims, assignment


def _holds_for_anyone(reason: Reason) -> bool:
    return reason.label in ("busy", "none") and not reason.personal


def _cost(victims: Sequence[Candidate]) -> tuple[float, ...]:
    unwarned = Counter(one.tier for one in victims if not one.warned for _ in range(one.nodes))
    opened = sum(not victim.unopened for victim in victims)
    loss = max((victim.loss for victim in victims), default=0)
    return *(unwarned[tier] for tier in reversed(Tier)), opened, len(victims), loss

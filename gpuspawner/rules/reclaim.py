"""Which idle leases have to go for those who wait: as few as will do, and none for nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from .admission import Holding, Situation
from .availability import ask
from .capacity import Room, for_count, survey, try_room
from .limits import caps, over_limit
from .request import Grant, Request
from .sizing import Sizer
from .stamps import Lease
from .waiters import Waiter
from .wording import Refusal


@dataclass(frozen=True, eq=False)
class Candidate:
    id: str
    holding: Holding
    idle_since: float
    unopened: bool = False
    warned: bool = False

    @property
    def order(self) -> tuple[bool, bool, float]:
        """A warning is not moved to someone else, which would start the grace time again."""
        return not self.warned, not self.unopened, self.idle_since


def _without(now: Situation, gone: Iterable[Holding]) -> Situation:
    reserved, ids = dict(now.reserved), set()
    for held in gone:
        ids.add(held.lease.id)
        if held.node:
            reserved[held.node] = left = Counter(reserved.get(held.node))
            left.subtract(held.needs)
    leases = [lease for lease in now.leases if lease.id not in ids]
    return replace(now, leases=leases, reserved=reserved)


class Plan:
    """Plays the queue forward. Give it the waiters in their order."""

    def __init__(self, now: Situation, leaving: Iterable[Holding], candidates: Iterable[Candidate]) -> None:
        """What is `leaving` anyway serves the first waiters."""
        self._now = _without(now, leaving)
        self._left = sorted(candidates, key=lambda candidate: candidate.order)
        self._hopeless: set[str] = set()
        self.chosen: set[str] = set()

    def serve(self, waiter: Waiter, held_node: str | None = None) -> None:
        if not self._left:
            return
        request = waiter.request
        found = None if waiter.shape in self._hopeless else self._cheapest(waiter)
        if found is None:
            # What comes free there is kept for this waiter, so it is of no use to later ones.
            self._left = [c for c in self._left if held_node is None or c.holding.node != held_node]
            return
        victims, grant = found
        assert grant.type
        self.chosen.update(victim.id for victim in victims)
        self._left = [candidate for candidate in self._left if candidate.id not in self.chosen]
        now, person = _without(self._now, (victim.holding for victim in victims)), request.person
        reserved = dict(now.reserved)
        if where := grant.pool.key if grant.pool else grant.node:
            reserved[where] = taken = Counter(reserved.get(where))
            taken.update(grant.needs)
        lease = Lease(waiter.id, person.owner, grant.cards, grant.type, groups=person.groups)
        self._now = replace(now, leases=[*now.leases, lease], reserved=reserved)

    def _ask(self, request: Request, victims: Iterable[Candidate], node: str | None) -> Grant | Refusal:
        now = _without(self._now, (victim.holding for victim in victims))
        return ask(request, now, survey(request, now.snapshot, now.reserved, now.policy, node))

    def _cheapest(self, waiter: Waiter) -> tuple[list[Candidate], Grant] | None:
        request = waiter.request
        answer = self._ask(request, [], None)
        if isinstance(answer, Grant):
            return [], answer
        if not answer.passes:
            return None
        options = self._by_node(request)
        if not options:
            self._hopeless.add(waiter.shape)
        best = {room.offer.type: (room, victims) for room, victims in reversed(options)}
        found = []
        for room, victims in best.values():
            victims = self._within_totals(request, room, victims)
            if isinstance(answer := self._ask(request, victims, room.node.name), Grant):
                found.append(self._pruned(request, victims, answer))
        return min(found, key=lambda option: _cost(option[0]), default=None)

    def _by_node(self, request: Request) -> list[tuple[Room, list[Candidate]]]:
        """Each node on which room can be made, with whom it takes; the cheapest first."""
        now, sizer = self._now, Sizer(request)
        on_node: dict[str | None, list[Candidate]] = defaultdict(list)
        for candidate in self._left:
            on_node[candidate.holding.node].append(candidate)

        def fits(room: Room, victims: Sequence[Candidate]) -> bool:
            free = Counter(room.free)
            for victim in victims:
                free.update(victim.holding.needs)
            outcome = try_room(replace(room, free=free), sizer, request.count, now.snapshot.knows_all_pods)
            return isinstance(outcome, Grant)

        options = []
        for room in for_count(survey(request, now.snapshot, now.reserved, now.policy), request):
            victims = on_node[room.node.name]
            if fits(room, victims):
                for spared in reversed(victims):
                    if fits(room, fewer := [victim for victim in victims if victim is not spared]):
                        victims = fewer
                options.append((room, victims))
        return sorted(options, key=lambda option: _cost(option[1]))

    def _within_totals(self, request: Request, room: Room, victims: list[Candidate]) -> list[Candidate]:
        """With those added whose cards the waiter's groups need back."""
        person = request.person
        while True:
            binding = _without(self._now, (victim.holding for victim in victims)).caps(person)
            refusal = over_limit(binding, room.offer.type, request.count)
            if refusal is None or refusal.total is None:
                return victims
            member = next(
                (
                    candidate
                    for candidate in self._left
                    if candidate not in victims
                    and any(
                        cap.used and (cap.group, cap.model) == refusal.total
                        for cap in caps(self._now.policy.limits, person, [candidate.holding.lease])
                    )
                ),
                None,
            )
            if member is None:
                return victims
            victims = [*victims, member]

    def _pruned(
        self, request: Request, victims: list[Candidate], grant: Grant
    ) -> tuple[list[Candidate], Grant]:
        """One that goes for a group's total may leave room as well."""
        for spared in sorted(victims, key=lambda victim: victim.order, reverse=True):
            fewer = [victim for victim in victims if victim is not spared]
            if fewer and isinstance(answer := self._ask(request, fewer, None), Grant):
                victims, grant = fewer, answer
        return victims, grant


def _cost(victims: Sequence[Candidate]) -> tuple[int, int, int, float]:
    unwarned = [victim for victim in victims if not victim.warned]
    opened = sum(not victim.unopened for victim in victims)
    return len(unwarned), opened, len(victims), max((v.idle_since for v in victims), default=0)

"""One pass over the queue: grant what fits, in order, and say where everyone else stands."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from itertools import takewhile

from .admission import Situation, presumed_type
from .attachments import Attachment, attachments, tied
from .availability import ask
from .capacity import Obstacle, Room, for_count, survey, try_room
from .gpu_types import GpuType
from .limits import Total, over_limit
from .objects import Key
from .pools import openings
from .request import Grant, Request
from .sizing import Sizer
from .stamps import Lease
from .times import duration_text
from .turns import gap_until, in_order
from .waiters import GROUP, Hold, Spot, Waiter, next_hold
from .wording import Refusal

# Once a request waits, a node that goes away or a moment of doubt is no reason to throw it out.
OUTLASTED = ("busy", "group", "turn", "own", "none", "unknown", "home")
_RETRYING = Refusal("busy", "Another pod took the GPU first, so you are back at the front; wait a moment.")
_OWN_GPUS = Refusal(
    "own", "Your server has the GPUs that this needs, so the job waits for it to stop; stop it."
)
_AFTER_RETRY = Refusal("turn", "An earlier job of yours is about to be tried again; wait a moment.")


@dataclass(frozen=True)
class Standing:
    place: int  # among those who want the same GPUs
    refusal: Refusal  # why not yet
    spots: frozenset[Spot]  # where it could run
    hold: Hold | None = None

    def competes_for(self, spots: Iterable[Spot]) -> bool:
        return not self.refusal.is_own and not self.spots.isdisjoint(spots)


@dataclass
class Outcome:
    grants: list[tuple[Waiter, Grant]] = field(default_factory=list)
    refusals: list[tuple[Waiter, Refusal]] = field(default_factory=list)
    standings: dict[str, Standing] = field(default_factory=dict)  # in order
    held_room: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    held_cards: dict[Total, Fraction] = field(default_factory=dict)


def least_lease(request: Request, now: Situation) -> Lease:
    rooms = [*for_count(survey(request, now.snapshot, {}, now.policy), request)]
    rooms += [opening.room for opening in openings(request, now.snapshot, now.policy)]
    types = {room.offer.type for room in rooms} or {presumed_type(request, now.snapshot)}
    binding = replace(now, leases=(), waiting=(), held_cards={}).caps(request.person)
    gpu = min(types, key=lambda gpu: (bool(over_limit(binding, gpu, request.count)), gpu.cards, repr(gpu)))
    cards = gpu.cards * request.count
    return Lease("", request.person.owner, cards, gpu, request.profile.slug, job=request.job)


def usable_spots(request: Request, now: Situation) -> dict[Spot, tuple[GpuType, int]]:
    """Where it could run once others have left, with type and free units; -1 if it cannot be held."""
    sizer = Sizer(request)

    def is_large_enough(room: Room) -> bool:
        outcome = try_room(room, sizer, request.count, now.snapshot.knows_all_pods)
        return isinstance(outcome, Grant) or outcome[0] >= Obstacle.CLOSED

    pools = {
        (opening.pool.key, opening.pool.resource): (opening.room.offer.type, -1)
        for opening in openings(request, now.snapshot, now.policy)
    }
    return pools | {
        (room.node.name, room.offer.type.resource): (
            room.offer.type,
            -1 if room.obstacle else room.free_units,
        )
        for room in for_count(survey(request, now.snapshot, now.reserved, now.policy), request)
        if is_large_enough(room)
    }


def behind_own_server(request: Request, now: Situation) -> Refusal | None:
    """For a job that could not run anywhere, whoever else left, while its owner's servers stay."""
    servers = [lease for lease in now.leases if not lease.job and request.person.holds(lease)]
    if not servers:
        return None
    taken: Counter[Spot] = Counter()
    for held in (held for holdings in now.by_pod.values() for held in holdings if held.lease in servers):
        taken[held.node or "", held.lease.type.resource] += held.needs.get(held.lease.type.resource, 0)
    spots = usable_spots(request, now)
    for name, resource in spots:
        offer = now.snapshot.nodes[name].offer(resource) if name in now.snapshot.nodes else None
        if offer is None or offer.units - taken[name, resource] >= request.count:
            return None
    return _OWN_GPUS if spots else None


def serve(waiters: Iterable[Waiter], holds: Mapping[str, Hold], now: Situation, time: float) -> Outcome:
    line = in_order(waiters, now.policy.queue)
    current = _Pass(line, holds, now, time)
    while line:  # once someone's job is granted, their others go to the back
        served: set[str] = set()
        later = []
        for waiter in line:
            if waiter.request.job and waiter.least.owner.user in served:
                later.append(waiter)
            elif current.consider(waiter) and waiter.request.job:
                served.add(waiter.least.owner.user)
        line = later
    return current.outcome


class _Pass:
    """Room only shrinks during a pass, so what is learnt about one shape of request holds for the next."""

    def __init__(
        self, line: Sequence[Waiter], holds: Mapping[str, Hold], now: Situation, time: float
    ) -> None:
        self.outcome = Outcome()
        self._holds, self._time = holds, time
        self._leases = list(now.leases)
        self._reserved = defaultdict(Counter, {node: Counter(needs) for node, needs in now.reserved.items()})
        self._now = replace(
            now, leases=self._leases, reserved=self._reserved, held_cards=self.outcome.held_cards
        )
        self._by_user: dict[str, list[Waiter]] = defaultdict(list)
        for waiter in line:
            if not waiter.request.job:
                self._by_user[waiter.least.owner.user].append(waiter)
        # By user, the first job that only their other jobs keep back. Later ones must leave room for it.
        self._next_job: dict[str, Lease] = {}
        self._with_jobs = {lease.owner.user for lease in now.leases if lease.job}
        self._not_their_turn: dict[tuple[str, str], Refusal] = {}
        self._waits_for_others: set[tuple[str, str]] = set()
        self._own_ahead: Counter[str] = Counter()
        self._gaps: dict[str, tuple[float, Mapping[str, int]]] = {}  # by held node: until when, and the room
        self._no_gap: set[tuple[str, str, str]] = set()
        self._no_room: dict[str, Refusal] = {}
        self._spots: dict[str, frozenset[Spot]] = {}
        self._ahead: Counter[frozenset[Spot]] = Counter()
        self._spoken_for: set[Spot] = set()
        self._totals_spoken_for: set[Total] = set()

    @cached_property
    def _attached(self) -> dict[Key, list[Attachment]]:
        attached = attachments(self._now.snapshot)
        for claim, coming in self._now.attaching.items():
            attached[claim] += coming
        return attached

    @cached_property
    def _ends(self) -> dict[Spot, list[tuple[float, int]]]:
        ends = defaultdict(list)
        for holdings in self._now.by_pod.values():
            for held in holdings:
                if held.node and held.ends:
                    resource = held.lease.type.resource
                    ends[held.node, resource].append((held.ends, held.needs.get(resource, 0)))
        return ends

    def consider(self, waiter: Waiter) -> bool:
        """Whether it is granted."""
        request, user = waiter.request, waiter.least.owner.user
        if request.home and (fresh := tied(request, self._attached[request.home.claim])) is not request:
            waiter = replace(waiter, request=fresh)
        answer = self._answer(waiter)
        if isinstance(answer, Grant) and self._time >= waiter.not_before:
            self._take(waiter, answer)
            self.outcome.grants.append((waiter, answer))
        elif isinstance(answer, Grant):
            if answer.node:
                self._hold_room(answer.node, answer.needs)
            if request.job:  # or a whole sweep would meet the same setback, each holding a GPU
                self._not_their_turn[user, waiter.shape] = _AFTER_RETRY
            self._stand(waiter, waiter.setback or _RETRYING)
            return False
        elif answer.reason not in OUTLASTED:
            self.outcome.refusals.append((waiter, answer))
        elif self._time >= waiter.gives_up(self._now.policy):
            longest = duration_text(waiter.patience(self._now.policy))
            sentence = f"No GPU came free in {longest}, the longest wait allowed; try again, or choose less."
            self.outcome.refusals.append((waiter, Refusal("queue", sentence)))
        else:
            self._stand(waiter, answer)
            return False
        self._by_user[user] = [other for other in self._by_user[user] if other.id != waiter.id]
        return isinstance(answer, Grant)

    def _answer(self, waiter: Waiter) -> Grant | Refusal:
        request, user = waiter.request, waiter.least.owner.user
        replaces = request.pod in self._now.by_pod
        if request.job and (known := self._not_their_turn.get((user, waiter.shape))):
            return known
        no_room = None if replaces else self._no_room.get(waiter.shape)
        if no_room and not request.job and user not in self._with_jobs:
            return no_room
        own = self._by_user[user]
        waiting = [other.least for other in own if other.id != waiter.id]
        waiting += [self._next_job[user]] if request.job and user in self._next_job else []
        now = replace(self._now.replacing(request.pod, request.person), waiting=waiting)
        if no_room:
            over = over_limit(now.caps(request.person), waiter.least.type, request.count, job=request.job)
            answer: Grant | Refusal = over if over and over.is_own else no_room
        else:
            answer = ask(request, now)
        if isinstance(answer, Refusal) and answer.reason == "limit" and not request.job:
            # The limit has been lowered, and it is the user's later requests that must go.
            earlier = takewhile(lambda other: other.id != waiter.id, own)
            answer = ask(request, replace(now, waiting=[other.least for other in earlier]))
        if isinstance(answer, Grant):
            return answer
        if answer.reason == "busy" and not answer.personal:
            self._no_room[waiter.shape] = answer
        if request.job and answer.reason == "busy" and (user, waiter.shape) not in self._waits_for_others:
            self._waits_for_others.add((user, waiter.shape))
            answer = behind_own_server(request, now) or answer
        if request.job and answer.is_own:
            self._not_their_turn[user, waiter.shape] = answer
            if answer.reason == "turn":
                self._next_job.setdefault(user, waiter.least)
        return (request.job and answer.reason == "busy" and self._in_a_gap(waiter, now)) or answer

    def _in_a_gap(self, waiter: Waiter, now: Situation) -> Grant | None:
        """On a held node, if its time limit says that it will be gone before the node is needed."""
        request = waiter.request
        for node, (until, held) in self._gaps.items() if request.time_limit else ():
            key = node, waiter.least.owner.user, waiter.shape
            if self._time + (request.time_limit or 0) <= until and key not in self._no_gap:
                reserved = {node: self._reserved[node] - Counter(held)}
                answer = ask(request, now, survey(request, now.snapshot, reserved, now.policy, node))
                if isinstance(answer, Grant):
                    return answer
                self._no_gap.add(key)
        return None

    def _take(self, waiter: Waiter, grant: Grant) -> None:
        assert grant.type
        request, person = waiter.request, waiter.request.person
        self._leases.append(
            Lease("", person.owner, grant.cards, grant.type, groups=person.groups, job=request.job)
        )
        if where := grant.pool.key if grant.pool else grant.node:
            self._reserved[where].update(grant.needs)
        if request.home:
            self._attached[request.home.claim].append(Attachment.granted(request, grant))
        if grant.node and request.time_limit:
            self._ends[grant.node, grant.type.resource].append((self._time + request.time_limit, grant.count))

    def _hold_room(self, node: str, needs: Mapping[str, int]) -> None:
        self._reserved[node].update(needs)
        self.outcome.held_room[node].update(needs)

    def _stand(self, waiter: Waiter, refusal: Refusal) -> None:
        found = None
        if waiter.shape not in self._spots or (
            refusal.reason == "busy" and not self._spoken_for >= self._spots[waiter.shape]
        ):
            found = usable_spots(waiter.request, self._now)
            self._spots.setdefault(waiter.shape, frozenset(found))
        spots = self._spots[waiter.shape]
        hold = None
        if refusal.total:
            hold = self._hold_total(waiter, refusal.total)
        elif found and refusal.reason == "busy" and refusal not in (_RETRYING, waiter.setback):
            hold = self._hold_node(waiter, found)
        place = 1 + sum(
            n for other, n in self._ahead.items() if other == spots or not other.isdisjoint(spots)
        )
        if refusal.is_own:
            place += self._own_ahead[waiter.least.owner.user]
            self._own_ahead[waiter.least.owner.user] += 1
        else:
            self._ahead[spots] += 1
        self.outcome.standings[waiter.id] = Standing(place, refusal, spots, hold)

    def _hold_node(self, waiter: Waiter, found: Mapping[Spot, tuple[GpuType, int]]) -> Hold | None:
        """A waiter is at the front for the nodes that nobody ahead of it could use."""
        request = waiter.request
        binding = self._now.replacing(request.pod, request.person).caps(request.person)
        allowed = {
            gpu for gpu in {gpu for gpu, _ in found.values()} if not over_limit(binding, gpu, request.count)
        }
        open_ = [
            (spot, free)
            for spot, (gpu, free) in found.items()
            if gpu in allowed and spot not in self._spoken_for
        ]
        self._spoken_for.update(spot for spot, _ in open_)
        candidates = [(spot, free) for spot, free in open_ if free >= 0]
        # One that asks for a single GPU is simply first when one comes free.
        if not candidates or (request.count == 1 and not any(free for _, free in candidates)):
            return None
        hold = next_hold(self._holds.get(waiter.id), candidates, self._now.policy.queue, self._time)
        if hold.spot:
            sizer = Sizer(request)
            (gpu, free), node = found[hold.spot], hold.spot[0]
            self._hold_room(node, needs := sizer.needs(sizer.anywhere(), gpu))
            until = gap_until(request.count - free, self._ends[hold.spot], hold.until)
            self._gaps.setdefault(node, (until, needs))
        return hold

    def _hold_total(self, waiter: Waiter, total: Total) -> Hold | None:
        if total in self._totals_spoken_for:
            return None
        self._totals_spoken_for.add(total)
        hold = next_hold(
            self._holds.get(waiter.id), [((GROUP, total[0]), 0)], self._now.policy.queue, self._time
        )
        if hold.spot:
            self.outcome.held_cards[total] = waiter.least.cards
        return hold

"""Make the calendar from the policy, the bookings and the cluster."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..model.annotations import Owner
from ..model.calendar.occurrences import between, dates_of
from ..model.calendar.records import Booking, Grant
from ..model.cluster.inventory import Inventory
from ..model.devices.gpu_types import GpuType
from ..model.policy.schema import Policy, Profile
from ..model.scheduling import Json
from ..model.times import DAY
from .admission.fit import CandidateNode, filter_nodes, gpu_types
from .admission.pools import members, node_templates, pool_of, pool_types
from .admission.profiles import default_profiles, may_use
from .admission.sizing import Sizer
from .calendar import DRAIN, Calendar, Commitment, Moment, Slot, closing_time, withheld_until
from .quota import Person, personal_limits
from .request import Request
from .snapshot import Snapshot

# A week shows every way in which repeating reservations overlap. The day more allows for skipped hours.
_CYCLE = 8 * DAY
_FARTHEST = 800 * DAY
_UNLIMITED_POOL = 10**6


@dataclass(frozen=True)
class Site:
    """What the hub's own settings add to the policy."""

    spec: Json | None = None  # the pod that they make
    inherited: Sequence[tuple[Profile, Json]] = ()  # the entries of profile_list, each with its pod


@dataclass(frozen=True)
class Reach:
    """Where one GPU profile can run, whoever asks and whatever is in use."""

    request: Request
    slots: Mapping[Slot, GpuType]
    counts: Sequence[int]  # that it offers, and that some node is large enough for
    candidates: Sequence[CandidateNode]  # the nodes that exist

    @cached_property
    def most(self) -> dict[Slot, int]:
        """How many servers of one GPU each node could hold if it were empty."""
        sizer, by_kind, found = Sizer(self.request), dict[object, int](), {}
        for one in self.candidates:
            node = one.node
            if (kind := (one.offer.type, node.offers, node.cards, *node.allocatable.items())) not in by_kind:
                by_kind[kind] = replace(one, free=node.allocatable).servers_that_fit(sizer, True)
            found[node.name, one.offer.type.resource] = by_kind[kind]
        return found


class Commitments:
    """Makes calendars for one policy and one set of nodes."""

    def __init__(self, policy: Policy, inventory: Inventory, site: Site = Site()) -> None:
        self.policy, self._inventory, self._site = policy, inventory, site
        self.headroom: dict[Slot, int] = {}
        self._reaches: dict[str, Reach] = {}  # each visits all of its nodes, so it is made only if needed

    @cached_property
    def profiles(self) -> dict[str, Reach]:
        """The GPU profiles, by slug."""
        return {slug: self._reach_of(slug) for slug in self._requests}

    @cached_property
    def _requests(self) -> dict[str, Request]:
        policy, inventory, base = self.policy, self._inventory, self._site.spec or {"containers": [{}]}
        own = policy.profiles
        if not (own or self._site.inherited):
            own = default_profiles(inventory, pool_types(policy, inventory), policy.check_availability)
        found = [(profile, spec, True) for profile, spec in self._site.inherited]
        found += [(profile, _overridden(base, profile.kubespawner_override), False) for profile in own]
        nobody = Person(Owner("", ""))
        return {
            profile.slug: Request(nobody, profile, 1, spec, ("", ""), tuple(profile.images), sized=sized)
            for profile, spec, sized in found
            if profile.gpu
        }

    def _reach_of(self, slug: str) -> Reach:
        if slug not in self._reaches:
            self._reaches[slug] = self._reach(self._requests[slug])
        return self._reaches[slug]

    def _types(self, request: Request) -> list[GpuType]:
        """All that it might get, on the nodes that exist or from a pool."""
        new = node_templates(request, Snapshot(self.policy, self._inventory))
        return [*gpu_types(request, self._inventory), *(one.candidate.offer.type for one in new)]

    def _reach(self, request: Request) -> Reach:
        profile, empty = request.profile, Snapshot(self.policy, self._inventory)
        assert profile.gpu
        existing = [one for one in filter_nodes(request, empty) if not one.obstacle]
        candidates = list(existing)
        for template in node_templates(request, empty):
            if not template.candidate.obstacle:
                pool = template.pool
                started = sum(o.units for node in members(pool, self._inventory) for o in node.offers)
                most = pool.limits.get(pool.resource, _UNLIMITED_POOL)
                self.headroom[pool.key, pool.resource] = max(0, most - started)
                candidates.append(template.candidate)
        largest = max((1 if c.offer.type.is_replica else c.offer.units for c in candidates), default=1)
        slots = {(one.node.name, one.offer.type.resource): one.offer.type for one in reversed(candidates)}
        counts = [count for count in profile.gpu.counts if count <= largest] or [1]
        return Reach(request, slots, counts, existing)

    @cached_property
    def guarantees(self) -> tuple[Commitment, ...]:
        found: list[Commitment] = []
        for group, entry in sorted(self.policy.limits.groups.items()):
            member = Person(Owner("", ""), frozenset({group}))
            for model, cards in entry.guaranteed.items():
                usable = [
                    self._reach_of(slug)
                    for slug, request in self._requests.items()
                    if may_use(request.profile, member)
                    and any(gpu.is_model(model) for gpu in self._types(request))
                ]
                slots: Mapping[Slot, GpuType]
                slots = {s: gpu for one in usable for s, gpu in one.slots.items() if gpu.is_model(model)}
                # As in a profile, a model means whole cards if the cluster has any.
                slots = {slot: gpu for slot, gpu in slots.items() if gpu.is_whole} or slots
                slots = next((one.slots for one in found if one.slots == slots), slots)  # see `place`
                limit = personal_limits(self.policy.limits, member).get(None, math.inf)
                counts = [n for one in usable if not slots.keys().isdisjoint(one.slots) for n in one.counts]
                block = max((count for count in counts if count <= min(cards, limit)), default=1)
                amount = int(cards) if cards.denominator == 1 else cards  # which is quicker to work with
                found.append(Commitment(group, amount, slots, block, model))
        return tuple(found)

    def reservation(self, booking: Booking) -> Commitment:
        if booking.profile not in self._requests:
            return Commitment(booking.name, booking.count, {}, 1, booking=booking)
        reach = self._reach_of(booking.profile)
        # A class starts the profile as it comes. One person may want all that they booked in one server.
        is_for_one = len(booking.users) == 1 and not booking.groups
        fitting = [count for count in reach.counts if count <= booking.count] or [1]
        block = max(fitting) if is_for_one else fitting[0]
        profile = reach.request.profile.model_copy(update={"groups": None, "users": None})
        person = Person(Owner("", ""), stands_in=True)
        stand_in = replace(reach.request, person=person, profile=profile, count=block)
        most = reach.most if block == 1 else {}  # larger servers may need less for each GPU
        return Commitment(booking.name, booking.count, reach.slots, block, None, booking, stand_in, most)

    def calendar(self, bookings: Sequence[Booking], grants: Iterable[Grant], now: float) -> Calendar:
        policy, in_force = self.policy, {grant.user: grant for grant in grants if grant.until > now}
        firsts = (next(dates_of(rule, now, now + _FARTHEST), None) for rule in policy.reservations)
        horizon = max([now, *(one.end for one in (*bookings, *firsts) if one)]) + _CYCLE
        found = between(policy, bookings, now - policy.queue.max_wait, min(horizon, now + _FARTHEST))
        coming = [one for one in found if one.end > now]
        reservations = [self.reservation(one) for one in coming if not one.node]
        maintenance = tuple(one for one in coming if one.node)
        times = [grant.until for grant in in_force.values()]
        for one in coming:
            stages = one.start - DRAIN if one.node else withheld_until(one, policy)
            times += [closing_time(one, policy), one.start, stages, one.end]
        return Calendar(
            self.guarantees,
            tuple(one for one in reservations if one.booking and closing_time(one.booking, policy) <= now),
            maintenance,
            tuple(one for one in found if one.end <= now and not one.node),
            tuple(self._moments(reservations, maintenance, now)),
            in_force,
            self.headroom,
            frozenset(group for one in coming for group in one.groups),
            min((time for time in times if time > now), default=math.inf),
        )

    def _moments(
        self, reservations: Sequence[Commitment], maintenance: Sequence[Booking], now: float
    ) -> Iterator[Moment]:
        """Promised leases only ever end, so a moment that asks no more than an earlier one is left out."""
        windows = [(one.booking.start, one.booking.end, one) for one in reservations if one.booking]
        starts = sorted(
            {now, *(max(now, one.start) for one in maintenance), *(max(now, w[0]) for w in windows)}
        )
        earlier: list[frozenset[object]] = []
        active: list[tuple[float, float, Commitment]] = []
        windows.reverse()
        for at in starts:
            while windows and windows[-1][0] <= at:
                active.append(windows.pop())
            active = [window for window in active if window[1] > at]
            commitments = (*self.guarantees, *(one for _, _, one in active))
            nodes = self.out_of_service(
                {one.node for one in maintenance if one.node and one.start <= at < one.end}
            )
            asked = frozenset({*nodes, *map(_kind, commitments)})
            if commitments and not any(asked <= other for other in earlier):
                earlier.append(asked)
                yield Moment(at, commitments, nodes)

    def out_of_service(self, names: set[str]) -> frozenset[str]:
        """These nodes in maintenance, and their pools, whose pods for new nodes would land on them."""
        nodes = filter(None, map(self._inventory.nodes.get, names))
        pools = filter(None, (pool_of(node, self.policy, self._inventory) for node in nodes))
        return frozenset({*names, *(pool.key for pool in pools)})


def _kind(commitment: Commitment) -> object:
    """The same for all dates of a repeating reservation."""
    return (commitment.booking.id.partition("@")[0],) if commitment.booking else commitment


def _overridden(spec: Json, overrides: Json) -> Json:
    """The pod with those of a profile's KubeSpawner settings that choose its nodes."""
    own = overrides.get("node_selector")
    selector = (spec.get("nodeSelector") or {}) | (own if isinstance(own, dict) else {})
    spec = spec | {
        "nodeSelector": {key: value for key, value in selector.items() if value is not None},
        "tolerations": [*(spec.get("tolerations") or ()), *_listed(overrides.get("tolerations"))],
    }
    if terms := _listed(overrides.get("node_affinity_required")):
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        spec["affinity"] = {"nodeAffinity": required}
    return spec


def _listed(setting: object) -> list[Json]:
    """KubeSpawner takes a list or a dictionary of entries, in which None takes one away."""
    entries = setting.values() if isinstance(setting, dict) else setting if isinstance(setting, list) else ()
    return [entry for entry in entries if entry]

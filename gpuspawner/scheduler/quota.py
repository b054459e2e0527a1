"""How many cards someone may hold, and whether a request would pass that."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

from ..model.annotations import Lease, Owner
from ..model.calendar.records import Grant
from ..model.devices.gpu_types import CLAIMED, GpuType
from ..model.devices.models import is_model
from ..model.policy.schema import Limit, Limits
from ..model.reasons import Reason

DEFAULT_GPUS = Fraction(1)
_NONE = Fraction()

Total = tuple[str, str | None]  # a group, and the model if the total is for one


@dataclass(frozen=True)
class Person:
    """A user, with what limits, budgets and fair share need to know about them."""

    owner: Owner
    groups: frozenset[str] = frozenset()
    members: Mapping[str, frozenset[str]] = field(default_factory=dict)  # of their groups that have a total
    recent_use: float = 0  # GPU-hours, decayed
    charged_group: str | None = None  # whose budget a new lease of theirs draws on
    out_of_budget: Reason | None = None
    stands_in: bool = False  # for whoever may come, so no limit binds them

    def holds(self, lease: Lease) -> bool:
        # By account for someone renamed since; by name for a pod that outlived the hub's database.
        return self.owner.is_account(lease.owner) or lease.owner.user == self.owner.user


@dataclass(frozen=True)
class Cap:
    """One limit that binds a person, with what counts against it."""

    cards: Fraction
    used: Fraction
    group: str | None = None
    model: str | None = None
    includes_waiting: bool = False
    by_jobs: Fraction = Fraction()  # the part of `used` that ends by itself
    kept: Fraction = Fraction()  # the part of a group's `used` that is only set aside for its waiters

    @cached_property
    def left(self) -> Fraction:
        return self.cards - self.used

    @property
    def held(self) -> Fraction:
        return self.used - self.kept

    @property
    def noun(self) -> str:
        return f"{self.model} GPU" if self.model else "GPU"


def is_among(user: str, their_groups: frozenset[str], users: Sequence[str], groups: Iterable[str]) -> bool:
    """Whether they are one of these users, or in one of these groups."""
    # The hub lower-cases names at login, which whoever writes the policy may not.
    return not their_groups.isdisjoint(groups) or user in users or user in map(str.lower, users)


def own_entry(limits: Limits, user: str) -> Limit | None:
    """Its name may be in another case, as in `is_among`."""
    return limits.users.get(user) or next((v for k, v in limits.users.items() if k.lower() == user), None)


def groups_with_totals(limits: Limits, groups: frozenset[str]) -> list[str]:
    entries = ((name, limits.groups.get(name)) for name in sorted(groups))
    return [
        name
        for name, entry in entries
        if entry and (entry.total_gpus is not None or entry.total_gpus_by_model)
    ]


def least_total(limits: Limits, groups: frozenset[str]) -> Fraction | None:
    """The smallest of these groups' totals, for whichever model."""
    entries = [limits.groups[name] for name in groups if name in limits.groups]
    totals = [total for one in entries for total in (one.total_gpus, *one.total_gpus_by_model.values())]
    return min([total for total in totals if total is not None], default=None)


def personal_limits(limits: Limits, person: Person) -> dict[str | None, Fraction]:
    """A user's limits by model, with None for all models. What an entry omits is inherited."""
    entries = [limits.groups[name] for name in sorted(person.groups) if name in limits.groups]
    own = own_entry(limits, person.owner.user)
    default = {None: DEFAULT_GPUS} | _stated(limits.default)
    by_group = [_override(default, _stated(entry)) for entry in entries if _stated(entry)]
    best = default
    if by_group:
        # A model that one of the groups does not limit is not limited.
        found = {
            model: [_find(stated, model) for stated in by_group] for stated in by_group for model in stated
        }
        best = {
            model: max(filter(None, cards), default=Fraction())
            for model, cards in found.items()
            if None not in cards
        }
    return _override(best, _stated(own)) if own else best


def _stated(limit: Limit) -> dict[str | None, Fraction]:
    overall: dict[str | None, Fraction] = {} if limit.gpus is None else {None: limit.gpus}
    return overall | limit.gpus_by_model


def _find(stated: dict[str | None, Fraction], model: str | None) -> Fraction | None:
    for other, cards in stated.items():
        if other == model or (other and model and is_model(other, model) and is_model(model, other)):
            return cards
    return None


def _override(
    base: dict[str | None, Fraction], stated: dict[str | None, Fraction]
) -> dict[str | None, Fraction]:
    return {model: cards for model, cards in base.items() if _find(stated, model) is None} | stated


def _counts_as(gpu: GpuType, model: str | None, blind: bool) -> bool:
    # A hub that cannot see its nodes must assume that an unnamed GPU is the limited model.
    is_unseen = blind or gpu.resource == CLAIMED
    return model is None or gpu.is_model(model) or (is_unseen and gpu.model is None)


def caps(
    limits: Limits,
    person: Person,
    leases: Sequence[Lease],
    grants: Mapping[str, Grant] = {},
    blind: bool = False,
    waiting: Sequence[Lease] = (),
    held_cards: Mapping[Total, Fraction] = {},
    theirs: Sequence[Lease] | None = None,
) -> Iterator[Cap]:
    """The limits that bind a person. What they are `waiting` for counts towards their own limits only.

    Preemptible leases count towards none, and those of a user with a grant towards no group's total.
    `theirs` are the person's own among the `leases`, if the caller knows them.
    """
    if person.stands_in:
        return
    leases = [lease for lease in leases if not lease.terms.preemptible]
    own = personal_limits(limits, person)
    if grant := grants.get(person.owner.user):
        # A model that they may not have at all stays closed to them.
        own = {model: max(n, Fraction(grant.gpus)) if n or not model else n for model, n in own.items()}

    def used(held: list[Lease], model: str | None) -> Fraction:
        if not held:
            return _NONE
        counted = held if model is None else [x for x in held if _counts_as(x.type, model, blind)]
        # Adding fractions is slow, and there are few different ones.
        sizes = Counter([x.cards.as_integer_ratio() for x in _larger_of_each_switch(counted)])
        return sum((Fraction(n * top, bottom) for (top, bottom), n in sizes.items()), _NONE)

    held = [x for x in (leases if theirs is None else theirs) if person.holds(x) and not x.terms.preemptible]
    awaited = [lease for lease in waiting if person.holds(lease)]
    for model, cards in sorted(own.items(), key=lambda item: item[0] or ""):
        by_jobs = used([lease for lease in held + awaited if lease.job], model)
        yield Cap(cards, used(held + awaited, model), None, model, bool(awaited), by_jobs)
    leases = [lease for lease in leases if lease.owner.user not in grants] if grants else leases
    for group in () if grant else groups_with_totals(limits, person.groups):
        entry, members = limits.groups[group], person.members.get(group, frozenset())
        held = [x for x in leases if in_group(x, group, members) or person.holds(x)]
        real = [x for x in held if x.id]  # the others are being cleared for a waiter
        for model, total in [(None, entry.total_gpus), *entry.total_gpus_by_model.items()]:
            if total is not None:
                taken = used(held, model)
                granted = taken if len(real) == len(held) else used(real, model)
                counted = taken + held_cards.get((group, model), 0)
                yield Cap(total, counted, group, model, kept=counted - granted)


def _larger_of_each_switch(leases: list[Lease]) -> list[Lease]:
    """A server and the one that is to replace it never run at once, so they count as one."""
    largest = {x.replaces: x for x in leases if x.replaces}
    if not largest:
        return leases
    others = []
    for lease in leases:
        if (server := lease.replaces or lease.id) not in largest:
            others.append(lease)
        elif lease.cards > largest[server].cards:
            largest[server] = lease
    return [*others, *largest.values()]


def in_group(lease: Lease, group: str, members: frozenset[str]) -> bool:
    return group in lease.groups or lease.owner.user in members


def over_limit(
    binding: Sequence[Cap], gpu: GpuType, count: int, blind: bool = False, job: str | None = None
) -> Reason | None:
    """The reason, if the request would pass a limit.

    A job can wait for anything that its owner holds, and a server for its owner's jobs.
    """
    wanted = gpu.cards * count
    passed = [cap for cap in binding if _counts_as(gpu, cap.model, blind) and wanted > cap.left]
    if not passed:
        return None
    # Stopping a server helps only if no limit is simply too small.
    cap = min(passed, key=lambda cap: (wanted <= cap.cards, bool(cap.group) or _only_jobs(cap, wanted)))
    limit, group, used = (cap.cards, cap.model), cap.group, cap.used
    if group:
        if not cap.cards:
            return Reason("no_group_allowance", limit=limit, group=group)
        if wanted > cap.cards:
            return Reason("over_group_total", limit=limit, group=group, wanted=wanted)
        kept = cap.held + wanted <= cap.cards
        return Reason("group_total_in_use", limit=limit, group=group, wanted=wanted, used=cap.held, kept=kept)
    if not cap.cards:
        return Reason("no_allowance", limit=limit)
    if wanted > cap.cards:
        return Reason("over_limit", limit=limit, wanted=wanted)
    if _only_jobs(cap, wanted):
        return Reason("earlier_jobs_first" if job else "jobs_use_limit", limit=limit)
    if job:
        return Reason("server_uses_limit", limit=limit)
    return Reason(
        "limit_awaited" if cap.includes_waiting else "limit_in_use", limit=limit, wanted=wanted, used=used
    )


def _only_jobs(cap: Cap, wanted: Fraction) -> bool:
    return cap.used - cap.by_jobs + wanted <= cap.cards

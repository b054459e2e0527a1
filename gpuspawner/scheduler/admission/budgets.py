"""GPU-hours over a rolling window."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from ...model.devices.models import is_model
from ...model.policy.schema import Policy
from ...model.reasons import Reason
from ...model.times import HOUR, duration_text, hours_text, measured_text
from ...model.usage.records import Record, Usage, recent_use
from ..quota import Person, own_entry


@dataclass(frozen=True)
class Budget:
    """A user's or a group's GPU-hours: how many are allowed in the window, and how many are used."""

    hours: float
    used: float
    window: float
    recovers_in: float | None  # if nothing more is used: until some is left, or until more is
    group: str | None = None

    @property
    def left(self) -> float:
        return max(0, self.hours - self.used)

    @property
    def _amount(self) -> str:
        return f"{hours_text(self.hours)} GPU-hours per {duration_text(self.window)}"

    @property
    def name(self) -> str:
        whose = f"the budget of your group {self.group}" if self.group else "your budget"
        return f"{whose} ({self._amount})"

    @property
    def text(self) -> str:
        who = f"Your group {self.group} has" if self.group else "You have"
        text = f"{who} used {hours_text(self.used)} of {self._amount}, with {hours_text(self.left)} left"
        if self.recovers_in is None:
            return f"{text}."
        if not self.recovers_in:
            return f"{text}; older use is already dropping out."
        return f"{text}; it starts to recover in {measured_text(self.recovers_in)}."


def has_budgets(policy: Policy) -> bool:
    limits = policy.limits
    entries = (limits.default, *limits.groups.values(), *limits.users.values())
    return any(entry.gpu_hours is not None for entry in entries) or any(
        entry.total_gpu_hours is not None for entry in limits.groups.values()
    )


def measure(
    records: Sequence[Record], hours: float, policy: Policy, now: float, group: str | None = None
) -> Budget:
    window, weights = policy.budgets.window, policy.budgets.weights
    weight_of = cache(lambda found: next((w for model, w in weights.items() if is_model(model, found)), 1))
    # In lists of plain numbers, since a tuple for each of many leases sets off the garbage collector.
    since, seconds, starts, ends, rates = now - window, 0.0, [], [], []
    for record in records:
        start = record.start if record.start > since else since
        end = now if record.end is None or record.end > now else record.end
        if end > start and (rate := weight_of(record.model) * record.cards):
            seconds += rate * (end - start)
            starts.append(start)
            ends.append(end)
            rates.append(rate)
    used = seconds / HOUR
    if not used or not hours:
        return Budget(hours, used, window, None, group)
    recovers = (
        min(starts) if used < hours else _dropped_out(starts, ends, rates, seconds - hours * HOUR) + 0.5
    )
    return Budget(hours, used, window, recovers - since, group)


def _dropped_out(starts: list[float], ends: list[float], rates: list[float], excess: float) -> float:
    """How far the window's old edge has to move for more than `excess` GPU-seconds to lie behind it."""
    changes: dict[float, float] = defaultdict(float)
    for start, end, rate in zip(starts, ends, rates, strict=True):
        changes[start] += rate
        changes[end] -= rate
    edge, rate = 0.0, 0.0
    for moment in sorted(changes):
        if rate > 1e-9 and rate * (moment - edge) > excess:
            return edge + excess / rate
        edge, rate, excess = moment, rate + changes[moment], excess - rate * (moment - edge)
    return edge


def personal_budget(person: Person, policy: Policy, usage: Usage, now: float) -> Budget | None:
    limits = policy.limits
    own = own_entry(limits, person.owner.user)
    stated = (limits.groups[name].gpu_hours for name in person.groups if name in limits.groups)
    by_group = max((hours for hours in stated if hours is not None), default=None)
    levels = (own.gpu_hours if own else None, by_group, limits.default.gpu_hours)
    hours = next((hours for hours in levels if hours is not None), None)
    if hours is None:
        return None
    owner = person.owner
    key = "budget", owner.user, owner.account, hours, _terms(policy)
    return usage.summed(key, now, lambda: measure(usage.of(owner), hours, policy, now))


def group_budget(group: str | None, policy: Policy, usage: Usage, now: float) -> Budget | None:
    entry = policy.limits.groups.get(group or "")
    if group is None or entry is None or entry.total_gpu_hours is None:
        return None
    hours = entry.total_gpu_hours
    key = "group budget", group, hours, _terms(policy)
    return usage.summed(key, now, lambda: measure(usage.charged_to(group), hours, policy, now, group))


def _terms(policy: Policy) -> tuple[object, ...]:
    return policy.budgets.window, *policy.budgets.weights.items()


def budgets_of(person: Person, policy: Policy, usage: Usage, now: float) -> list[Budget]:
    """What a new lease would draw on: the person's own, and that of their group with the most left."""
    groups = filter(None, (group_budget(name, policy, usage, now) for name in sorted(person.groups)))
    fullest = max(
        groups, key=lambda b: (b.left, -(b.window if b.recovers_in is None else b.recovers_in)), default=None
    )
    return list(filter(None, [personal_budget(person, policy, usage, now), fullest]))


def with_usage(person: Person, policy: Policy, usage: Usage, now: float) -> Person:
    budgets = budgets_of(person, policy, usage, now)
    # With no group budget, a lease is still reported under a group: one that the policy names, if any.
    named = sorted(person.groups, key=lambda name: (name not in policy.limits.groups, name))
    charged = next(filter(None, [*(budget.group for budget in budgets), *named]), None)
    reason = None
    if spent := [budget for budget in budgets if not budget.left]:
        budget = max(spent, key=lambda b: float("inf") if b.recovers_in is None else b.recovers_in)
        reason = Reason("budget_spent", budget=budget.name, recovers_in=budget.recovers_in)
    owner, half_life = person.owner, policy.queue.usage_half_life
    key = "recent use", owner.user, owner.account, half_life
    use = usage.summed(key, now, lambda: recent_use(usage.of(owner), half_life, now))
    return replace(person, recent_use=use, charged_group=charged, out_of_budget=reason)

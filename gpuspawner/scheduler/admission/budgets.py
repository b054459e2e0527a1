"""GPU-hours over a rolling window or a calendar month."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, tzinfo
from functools import cache
from typing import Literal

from ...model.policy.schema import Policy
from ...model.reasons import Reason
from ...model.times import HOUR, duration_text, hours_text, measured_text
from ...model.usage.periods import bounds
from ...model.usage.records import Record, Usage, recent_use
from ..quota import Person, own_entry


def window_text(window: float | Literal["month"]) -> str:
    return "calendar month" if window == "month" else duration_text(window)


@dataclass(frozen=True)
class Budget:
    """A user's or a group's GPU-hours: how many are allowed in the window, and how many are used."""

    hours: float
    used: float
    window: float | Literal["month"]
    recovers_in: float | None  # if nothing more is used: until some is left, or until more is
    group: str | None = None
    zone: tzinfo = UTC

    def windows(self, start: float, ends: Iterable[float]) -> list[tuple[float, float]]:
        """The windows in which work that runs from `start` to any of `ends` weighs the most."""
        if self.window != "month":
            return [(end - self.window, end) for end in sorted(ends)]
        months, last = [bounds("month", start, self.zone)], max(ends)
        while months[-1][1] < last:
            months.append(bounds("month", months[-1][1], self.zone))
        return months

    @property
    def left(self) -> float:
        return max(0, self.hours - self.used)

    @property
    def _amount(self) -> str:
        return f"{hours_text(self.hours)} GPU-hours per {window_text(self.window)}"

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
        if self.window == "month":
            return f"{text}; the next month begins in {measured_text(self.recovers_in)}."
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
    window, weight_of = policy.budgets.window, cache(policy.budgets.weight_of)
    since, renewed = bounds("month", now, policy.timezone) if window == "month" else (now - window, None)
    # In lists of plain numbers, since a tuple for each of many leases sets off the garbage collector.
    seconds, starts, ends, rates = 0.0, [], [], []
    for record in records:
        start = record.start if record.start > since else since
        end = now if record.end is None or record.end > now else record.end
        if end > start and (rate := weight_of(record.model) * record.cards):
            seconds += rate * (end - start)
            starts.append(start)
            ends.append(end)
            rates.append(rate)
    used = seconds / HOUR
    budget = Budget(hours, used, window, None, group, policy.timezone)
    if not used or not hours:
        return budget
    if renewed:
        return replace(budget, recovers_in=renewed - now)
    recovers = (
        min(starts) if used < hours else _dropped_out(starts, ends, rates, seconds - hours * HOUR) + 0.5
    )
    return replace(budget, recovers_in=recovers - since)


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
    return policy.budgets.window, policy.timezone, *policy.budgets.weights.items()


def budgets_of(
    person: Person, groups: Iterable[str | None], policy: Policy, usage: Usage, now: float
) -> list[Budget]:
    """The person's own budget, and those of these groups."""
    shared = (group_budget(name, policy, usage, now) for name in groups)
    return list(filter(None, [personal_budget(person, policy, usage, now), *shared]))


def in_order_of_charge(
    groups: Sequence[str], chosen: Sequence[str], policy: Policy, usage: Usage, now: float
) -> list[str]:
    """First what the user has `chosen` while it has hours left, and then the budget with the most left.

    A group with no budget comes last, so that nobody gets round a spent one without having chosen to.
    """

    def rank(group: str) -> tuple[float, ...]:
        budget = group_budget(group, policy, usage, now)
        if group in chosen and (budget is None or budget.left):
            return 0, chosen.index(group)
        return (1, -budget.left, _wait(budget) if not budget.left else 0) if budget else (2,)

    return sorted(groups, key=rank)


def _wait(budget: Budget) -> float:
    return float("inf") if budget.recovers_in is None else budget.recovers_in


def charged_to(group: str | None, person: Person, policy: Policy, usage: Usage, now: float) -> Person:
    """The person, for a new lease that this group pays for."""
    reason = None
    if spent := [budget for budget in budgets_of(person, [group], policy, usage, now) if not budget.left]:
        budget = max(spent, key=_wait)
        reason = Reason("budget_spent", budget=budget.name, recovers_in=budget.recovers_in)
    return replace(person, charged_group=group, out_of_budget=reason)


def with_usage(person: Person, policy: Policy, usage: Usage, now: float) -> Person:
    owner, half_life = person.owner, policy.queue.usage_half_life
    key = "recent use", owner.user, owner.account, half_life
    use = usage.summed(key, now, lambda: recent_use(usage.of(owner), half_life, now))
    return replace(person, recent_use=use)

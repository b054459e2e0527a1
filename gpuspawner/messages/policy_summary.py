"""The policy in a few lines, for admins. It leaves out KubeSpawner overrides, which may hold secrets."""

from ..model.policy.schema import Bookings, GroupLimit, Homes, Idle, Limit, Policy, Preemption, Repeating
from ..model.policy.weekly import DAYS
from ..model.quantities import cards_text, size_text
from ..model.times import duration_text, hours_text
from ..model.usage.prices import price_text
from ..model.wording import listing
from ..scheduler.admission.budgets import window_text
from ..scheduler.admission.profiles import title
from ..scheduler.quota import DEFAULT_GPUS

_MOST = 6


def _limit_text(limit: Limit) -> str:
    parts = [] if limit.gpus is None else [cards_text(limit.gpus)]
    parts += [cards_text(cards, f"{model} GPU") for model, cards in limit.gpus_by_model.items()]
    parts += [] if limit.gpu_hours is None else [f"{hours_text(limit.gpu_hours)} GPU-hours"]
    texts = [f"{listing(parts)} each"] if parts else []
    if isinstance(limit, GroupLimit):
        parts = [] if limit.total_gpus is None else [cards_text(limit.total_gpus)]
        parts += [cards_text(cards, f"{model} GPU") for model, cards in limit.total_gpus_by_model.items()]
        parts += [] if limit.total_gpu_hours is None else [f"{hours_text(limit.total_gpu_hours)} GPU-hours"]
        texts += [f"{listing(parts)} together"] if parts else []
        parts = [cards_text(cards, f"{model} GPU") for model, cards in limit.guaranteed.items()]
        texts += [f"{listing(parts)} guaranteed"] if parts else []
    return "; ".join(texts) or "no limit of its own"


def _idle_text(rule: Idle, can_pause: bool) -> str:
    when = (
        f"under {rule.threshold:g}% for {duration_text(rule.window)}, "
        f"or {duration_text(rule.window_when_wanted)} while someone waits"
    )
    if not rule.enforce:
        return f"only reported, when {when}"
    exempt = f"; not for {listing(rule.exempt_groups)}" if rule.exempt_groups else ""
    early = f"paused after {duration_text(rule.pause_after)} if someone waits and nothing is lost; otherwise "
    return f"{early * can_pause}warned when {when}, and stopped {duration_text(rule.grace)} later{exempt}"


def _preemption_text(rule: Preemption) -> str:
    parts = [f"{duration_text(rule.grace)} after a warning"]
    if rule.min_run_time:
        parts.append(
            f"work that has run for {duration_text(rule.min_run_time)} makes way for a larger request "
            f"that has waited {duration_text(rule.after_waiting)}"
        )
    if rule.over_limit:
        parts.append("preemptible jobs may pass their owner's limit")
    return "; ".join(parts)


def _reservation_text(rule: Repeating) -> str:
    when = rule.when
    days = ", ".join(DAYS[day][:3].title() for day in sorted(when.days))
    parts = [
        f"{cards_text(rule.count)} of {rule.profile} for {listing([*rule.groups, *rule.users])}",
        f"{days} {when.start:%H:%M}-{when.end:%H:%M} ({rule.timezone})",
        f"from {rule.since}" if rule.since else None,
        f"until {rule.until}" if rule.until else None,
        f"not on {listing(map(str, rule.skip))}" if rule.skip else None,
    ]
    return "; ".join(filter(None, parts))


def _bookings_text(rule: Bookings) -> str:
    own = f"by anyone, for up to {duration_text(rule.max_length)} and {duration_text(rule.max_ahead)} ahead"
    who = own if rule.self_service else "by admins only"
    return f"{who}; unclaimed GPUs are lent after {duration_text(rule.release_after)}"


def _homes_text(rule: Homes) -> str:
    others = listing(
        f"{size_text(size)} for {name}" for name, size in (*rule.groups.items(), *rule.users.items())
    )
    return "; ".join(filter(None, [f"{size_text(rule.size)} each" if rule.size else None, others]))


def summary(policy: Policy) -> list[tuple[str, str]]:
    limits, queue = policy.limits, policy.queue
    default = limits.default
    if default.gpus is None:
        default = default.model_copy(update={"gpus": DEFAULT_GPUS})
    groups = list(limits.groups.items())
    own_rules = listing(title(profile) for profile in policy.profiles if profile.idle)
    facts = [
        ("Profiles", listing(map(title, policy.profiles)) or "the hub's own, or one for each GPU type"),
        ("Default limit", _limit_text(default)),
        *((f"Group {name}", _limit_text(limit)) for name, limit in groups[:_MOST]),
        ("More groups", listing(name for name, _ in groups[_MOST:])),
        ("Own limits", listing(limits.users)),
        ("Budget window", window_text(policy.budgets.window)),
        (
            "Prices an hour",
            listing(f"{m} {price_text(p, policy.currency)}" for m, p in policy.prices.items()),
        ),
        ("Time zone", str(policy.timezone)),
        (
            "Queue",
            f"up to {queue.max_length:,} long, for up to {duration_text(queue.max_wait)}"
            if queue.enabled
            else "off",
        ),
        ("Taking back", _preemption_text(policy.preemption)),
        *((f"Weekly {rule.name}", _reservation_text(rule)) for rule in policy.reservations[:_MOST]),
        ("More weekly", listing(rule.name for rule in policy.reservations[_MOST:])),
        ("Bookings", _bookings_text(policy.bookings)),
        ("Idle GPUs", _idle_text(policy.idle, policy.pause.enabled)),
        ("Own idle rules", own_rules),
        ("Homes", _homes_text(policy.homes)),
        ("Pools", listing(pool.name for pool in policy.pools)),
    ]
    return [(name, text) for name, text in facts if text]

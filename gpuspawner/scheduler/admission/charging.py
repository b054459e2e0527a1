"""Which of a user's groups pays for a lease. Users call that group their account."""

from collections.abc import Collection, Sequence

from ...model.devices.gpu_types import GpuType
from ...model.policy.schema import GroupLimit, Policy
from ..quota import Person


def payers(person: Person, granting: Collection[str], types: Sequence[GpuType], policy: Policy) -> list[str]:
    """The groups that could pay for a profile, which is kept for `granting` and gives these `types`."""
    limits, folded = policy.limits.groups, {name.casefold() for name in granting}
    able = {name for name in person.groups if name not in limits or _allows(limits[name], types)}
    able = able or set(person.groups)  # a user's own entry or a grant can go past what their groups allow
    mentioned = {
        *policy.queue.priorities,
        *(name for profile in policy.profiles for name in profile.groups or ()),
        *(name for rule in policy.reservations for name in rule.groups),
    }
    granted = {name for name in able if name.casefold() in folded}
    return sorted(granted or able & limits.keys() or able & mentioned or able)


def _allows(limit: GroupLimit, types: Sequence[GpuType]) -> bool:
    """Whether a member could hold one of these GPUs under this entry."""

    def fits(gpu: GpuType) -> bool:
        by_model = (*limit.gpus_by_model.items(), *limit.total_gpus_by_model.items())
        caps = (limit.gpus, limit.total_gpus, *(cards for model, cards in by_model if gpu.is_model(model)))
        return all(cards is None or cards >= gpu.cards for cards in caps)

    return not types or any(map(fits, types))

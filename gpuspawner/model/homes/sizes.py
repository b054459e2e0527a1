"""How large the policy makes a home, and whether its claim can follow."""

from collections.abc import Iterable

from ..cluster.objects import Claim, StorageClass
from ..policy.schema import Homes
from ..quantities import MIB


def size_for(rule: Homes, user: str, groups: Iterable[str]) -> int | None:
    """A user's own entry, or else the largest of their groups', or else everyone's."""
    own = rule.users.get(user) or next((v for name, v in rule.users.items() if name.lower() == user), None)
    size = own or max((rule.groups[name] for name in groups if name in rule.groups), default=rule.size)
    return size and -(-size // MIB) * MIB


def as_quantity(size: int) -> str:
    """A size for a claim, in MiB. The API server rewrites it in its largest whole unit."""
    return f"{size // MIB}Mi"


def must_grow(claim: Claim, size: int | None) -> bool:
    """Whether the claim is bound, and both its request and its volume are smaller than `size`."""
    has = max(claim.requested or 0, claim.capacity or 0)
    return bool(size and claim.volume and not claim.deleting and size > has)


def why_fixed(claim: Claim, storage_class: StorageClass | None) -> str | None:
    """Why the API server would not let the claim grow. None also if its class is not known."""
    if not claim.storage_class:
        return "it has no StorageClass"
    if storage_class and not storage_class.can_expand:
        return f"the StorageClass {claim.storage_class} does not allow volume expansion"
    return None

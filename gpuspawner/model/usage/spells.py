"""What the ledger records beside the leases: the GPUs that there were, were lent, and were waited for."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["capacity", "lent", "wait"]


@dataclass(frozen=True, slots=True)
class Spell:
    """A time for which a number of cards stayed the same."""

    id: str
    kind: Kind
    gpu_type: str
    cards: float
    start: float
    seen: float  # when it was last known to go on
    end: float | None = None
    group: str | None = None  # that lent them, or would pay for them
    user: str | None = None  # who waited, as are the next two
    account: str | None = None
    profile: str | None = None

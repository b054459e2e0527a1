"""How each guarantee stands: in use by its group, lent to others, or missing."""

from ..model.scheduling import Json
from ..scheduler.coverage import Coverage, coverage_of
from ..scheduler.snapshot import Snapshot
from ..scheduler.uptake import uptake_of


def standings(snapshot: Snapshot) -> list[Json]:
    """A row for each guarantee, in cards. Lent GPUs are those that the group would have to take back."""
    calendar = snapshot.calendar
    if not calendar.guarantees:
        return []
    now = calendar.moments[0]
    missing = coverage_of(snapshot).layout(now).missing
    not_free = Coverage(snapshot, as_they_are=True).layout(now).missing
    rows = []
    for one in calendar.guarantees:
        used = min(one.amount, uptake_of(snapshot).used[one])
        lost = min(one.amount - used, missing.get(one, 0))
        lent = max(0, min(one.amount - used, not_free.get(one, 0)) - lost)
        amounts = {"gpus": one.amount, "used": used, "lent": lent, "missing": lost}
        rows.append({"group": one.name, "model": one.model} | {k: float(n) for k, n in amounts.items()})
    return rows

"""What a user is told about when their GPUs may be taken back, and an admin about what cannot be kept."""

from collections.abc import Iterable

from ..model.annotations import Terms
from ..model.devices.gpu_types import GpuType
from ..model.policy.schema import Idle, Policy
from ..model.quantities import cards_text, number_text
from ..model.times import duration_text, moment_text
from ..model.wording import listing
from ..scheduler.booking import Shortfall
from ..scheduler.calendar import Calendar

_BORROWED = {
    "lent": "The GPUs are borrowed from a guarantee or a reservation, and may be taken back",
    "preemptible": "The job is preemptible, so anyone who waits for its GPUs takes them",
    "reservation": "The reservation has ended, so the GPUs are borrowed, and anyone who waits takes them",
    "grant": "The grant has ended, so the GPUs are borrowed, and anyone who waits takes them",
}


def terms_text(terms: Terms, user: str, node: str | None, calendar: Calendar, policy: Policy) -> str | None:
    """When a lease may be taken back, or None if it is promised to run undisturbed."""
    parts = []
    warning = f"with a warning {duration_text(policy.preemption.grace)} before."
    maintenance = next((one for one in calendar.maintenance if one.node == node), None)
    is_only_for_maintenance = maintenance and terms.borrowed == "lent" and not calendar.moments
    if terms.borrowed and not is_only_for_maintenance:
        text = _BORROWED[terms.borrowed]
        if terms.borrowed == "lent" and calendar.moments and not calendar.claimable:
            first = moment_text(calendar.moments[0].at)
            text = f"The GPUs are borrowed from a reservation, and may be taken back from {first}"
        parts.append(f"{text}, {warning}")
    if maintenance:
        parts.append(f"Work on its node has to end by {moment_text(maintenance.start)}, for maintenance.")
    if (reservation := calendar.reservation(terms.reservation)) and reservation.booking:
        parts.append(
            f"The GPUs are reserved for you until {moment_text(reservation.booking.end)}, "
            "and borrowed after that."
        )
    if terms.granted and (grant := calendar.grants.get(user)):
        parts.append(
            f"Your grant ends on {moment_text(grant.until)}, and what is then over your limit is borrowed."
        )
    if terms.min_run_time and policy.preemption.min_run_time and not terms.preemptible:
        ran = duration_text(terms.min_run_time)
        parts.append(f"After {ran} it may have to make way for a larger request, {warning}")
    return " ".join(parts) or None


def time_terms(max_run_time: float) -> str:
    return f"It is stopped after {duration_text(max_run_time)}."


def idle_terms(rule: Idle, can_pause: bool) -> str:
    """What happens to an idle server under a rule that is enforced."""
    stop = f"After {duration_text(rule.window)} idle"
    if rule.window_when_wanted < rule.window:
        stop += f", or {duration_text(rule.window_when_wanted)} while someone waits"
    if not can_pause or rule.pause_after >= rule.window + rule.grace:
        return f"{stop}, a GPU server is warned and then stopped."
    return (
        f"If a GPU server is idle for {duration_text(rule.pause_after)} while someone waits, it may be "
        f"paused without a warning, and keeps its variables. {stop}, it is warned and then stopped."
    )


def terms_after_waiting(types: Iterable[GpuType], calendar: Calendar, policy: Policy) -> str | None:
    """The terms that a waiting request may get, since its GPUs are not yet known."""
    parts = [terms_text(Terms(min_run_time=policy.preemption.min_run_time), "", None, calendar, policy)]
    if not calendar.types.isdisjoint(types):
        grace = duration_text(policy.preemption.grace)
        parts.insert(
            0,
            "Some of these GPUs are guaranteed or reserved. If you get those, they are borrowed, "
            f"and may be taken back with a warning {grace} before.",
        )
    return " ".join(filter(None, parts)) or None


def shortfall_text(shortfall: Shortfall, now: float) -> str:
    one, lacks = shortfall.commitment, number_text(shortfall.missing)
    what = f"The group {one.name} is guaranteed {cards_text(one.amount, f'{one.model} GPU')}"
    if one.booking:
        name, profile = one.name or one.booking.id, one.booking.profile
        what = f"The reservation {name} is for {cards_text(one.amount)} of the profile {profile}"
    when = f" on {moment_text(shortfall.at)}" if shortfall.at > now else ""
    if not shortfall.is_structural:
        return (
            f"{what}, but {lacks} of them cannot be had{when}, since they are promised to running work or "
            "used by other tenants; they come back as that work ends."
        )
    if shortfall.out_of_service:
        nodes = listing(sorted(shortfall.out_of_service))
        return (
            f"{what}, but {lacks} will be missing{when}, with {nodes} in maintenance; move one or the other."
        )
    return (
        f"{what}, but the working nodes are {lacks} short of all that is guaranteed and reserved{when}; "
        "bring nodes back, or promise fewer."
    )

"""Whether a reservation is within what its users are allowed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ...model.annotations import Lease, Owner
from ...model.calendar.occurrences import between
from ...model.calendar.records import Booking, Grant
from ...model.devices.gpu_types import GpuType
from ...model.policy.schema import Policy
from ...model.reasons import Reason
from ...model.times import DAY, HOUR
from ...model.wording import listing
from ...scheduler.admission.budgets import Budget
from ...scheduler.admission.profiles import may_use
from ...scheduler.commitments import Reach
from ...scheduler.quota import Person, caps, over_limit
from .entries import sole_user


@dataclass(frozen=True)
class Entitlement:
    """Weighs a new reservation against the policy and the other bookings."""

    policy: Policy
    profiles: Mapping[str, Reach]
    bookings: Sequence[Booking]
    grants: Mapping[str, Grant]
    groups_of: Callable[[str], frozenset[str]]
    now: float

    def _types(self, booking: Booking) -> list[GpuType]:
        """The GPU types that a booking may get, smallest first."""
        reach = self.profiles.get(booking.profile)
        return sorted(set(reach.slots.values()) if reach else (), key=lambda gpu: (gpu.cards, gpu.name))

    def _grants_through(self, booking: Booking) -> dict[str, Grant]:
        return {user: grant for user, grant in self.grants.items() if grant.until >= booking.end}

    def _groups(self, booking: Booking) -> frozenset[str]:
        """The groups that a booking is for, or else those that all of its users are in."""
        if booking.groups or not booking.users:
            return frozenset(booking.groups)
        return frozenset.intersection(*map(self.groups_of, booking.users))

    def _as_lease(self, booking: Booking, gpu: GpuType) -> Lease:
        # One for several people counts towards their group's total, but towards nobody's own limit.
        owner, types = Owner("", sole_user(booking) or ""), self._types(booking)
        gpu = gpu if gpu in types else types[0]
        return Lease(
            booking.id, owner, gpu.cards * booking.count, gpu, booking.profile, self._groups(booking)
        )

    def over_limits(self, booking: Booking, person: Person) -> Reason | None:
        """The reason, if with every type of GPU it would pass a limit at some moment."""
        others = [
            one
            for one in between(self.policy, self.bookings, booking.start, booking.end)
            if one.start < booking.end and self._types(one)
        ]
        moments = sorted({max(one.start, booking.start) for one in (booking, *others)})

        def first_reason(gpu: GpuType) -> Reason | None:
            leases = [(one, self._as_lease(one, gpu)) for one in others]
            held = ([lease for one, lease in leases if one.start <= at < one.end] for at in moments)
            return next(
                filter(None, (self._passed(booking, person, gpu, booking.count, x) for x in held)), None
            )

        reasons = [first_reason(gpu) for gpu in self._types(booking)]
        return reasons[0] if reasons and all(reasons) else None

    def _passed(
        self, booking: Booking, person: Person, gpu: GpuType, count: int, held: Sequence[Lease] = ()
    ) -> Reason | None:
        binding = list(caps(self.policy.limits, person, held, self._grants_through(booking)))
        if (reason := over_limit(binding, gpu, count)) is None or "used" not in reason.params:
            return reason
        limit, wanted, used = (reason.params[key] for key in ("limit", "wanted", "used"))
        if group := reason.params.get("group"):
            return Reason("booked_to_total", limit=limit, wanted=wanted, used=used, group=group)
        return Reason("booked_to_limit", limit=limit, wanted=wanted, used=used)

    def _hours(self, booking: Booking, since: float, until: float) -> float:
        """The least that it costs within a period. What has already passed is in the ledger."""
        seconds = max(0, min(booking.end, until) - max(booking.start, since, self.now))
        rates = (float(gpu.cards) * self.policy.budgets.weight_of(gpu.model) for gpu in self._types(booking))
        return min(rates, default=0) * booking.count * seconds / HOUR

    def over_budget(self, booking: Booking, user: str, budgets: Iterable[Budget]) -> Reason | None:
        """The reason, if it would overdraw a budget in any window that it is part of."""
        for budget in budgets:
            reach = 32 * DAY if budget.window == "month" else budget.window
            near = between(self.policy, self.bookings, booking.start - reach, booking.end + reach)
            others = [
                one
                for one in near
                if (budget.group in self._groups(one) if budget.group else sole_user(one) == user)
            ]
            ends = {one.end for one in (booking, *others) if one.end > booking.start}
            for since, end in budget.windows(booking.start, ends):
                # Past use counts in full until all of it has dropped out.
                taken = sum(self._hours(one, since, end) for one in others) + budget.used * (since < self.now)
                wanted, left = self._hours(booking, since, end), max(0, budget.hours - taken)
                if wanted > left + 1e-9:
                    return Reason("booking_over_budget", wanted=wanted, budget=budget.name, left=left)
        return None

    def note(self, booking: Booking, people: Sequence[Person]) -> str | None:
        """Warn an admin if the users could not start. A booking lifts no limit and opens no profile."""
        profile, types = self.profiles[booking.profile].request.profile, self._types(booking)
        count = booking.count if sole_user(booking) else min(self.profiles[booking.profile].counts)
        shut_out = [person.owner.user for person in people if not may_use(profile, person)]
        limited, totals = [], {}
        for person in people if types else ():
            if all(self._passed(booking, person, gpu, count) for gpu in types):
                limited.append(person.owner.user)
        for group in booking.groups if types else ():
            member = Person(Owner("", ""), frozenset({group}))
            binding = [cap for cap in caps(self.policy.limits, member, ()) if cap.group]
            totals[group] = [over_limit(binding, gpu, booking.count) for gpu in types]
        parts = []
        if shut_out:
            parts.append(
                f"The profile {booking.profile} is not open to {listing(shut_out)}; open it in the policy."
            )
        if limited:
            parts.append(
                f"The limits of {listing(limited)} do not allow these GPUs; raise them, or give a grant."
            )
        parts += [
            f"The total of the group {group} is less than what is reserved; raise it in the policy."
            for group, reasons in totals.items()
            if all(reasons)
        ]
        return " ".join(parts) or None

"""List, make and cancel reservations and maintenance."""

import json
import secrets
import time
from dataclasses import replace
from functools import cache

from jupyterhub import orm
from tornado.web import HTTPError

from ....kube.books import StoredBooking
from ....messages.terms import shortfall_text
from ....model.annotations import parse_time
from ....model.calendar.occurrences import between
from ....model.calendar.orders import (
    LONGEST,
    check_ahead,
    check_period,
    read_maintenance,
    read_moment,
    read_reservation,
    unknown,
)
from ....model.calendar.records import Booking
from ....model.policy.schema import Profile
from ....model.quantities import cards_text
from ....model.reasons import Reason, Refused
from ....model.times import DAY, moment_text
from ....model.wording import listing
from ....scheduler.admission.budgets import budgets_of
from ....scheduler.admission.profiles import CPU, access_denied, may_use, title
from ....scheduler.booking import shortfalls, why_not
from ....scheduler.quota import Person
from ....scheduler.snapshot import Snapshot
from ...accounts import account_of, group_names, person_of, plain_person
from ...bookings.entitlement import Entitlement
from ...bookings.entries import Viewer, entry, sole_user
from ...pods.paying import Paying
from .base import BookingHandler
from .feed import feed_url

MAX_PER_USER = 50  # that users book for themselves, with those that have ended and are still kept
_REPEATS_SHOWN = 35 * DAY


def _described(booking: Booking) -> str:
    period = f"from {moment_text(booking.start)} to {moment_text(booking.end)}"
    named = f" (“{booking.name}”)" if booking.name else ""
    if booking.node:
        return f"maintenance of {booking.node} {period}{named}"
    whom = listing([*(f"the group {group}" for group in booking.groups), *booking.users])
    return f"{cards_text(booking.count)} of the profile {booking.profile} for {whom} {period}{named}"


class _Booker(BookingHandler):
    async def book(self, viewer: Viewer, asked: Booking, users: list[orm.User], note: str | None) -> None:
        """Store a booking. The caller must await nothing between checking it and calling this."""
        fields = asked.model_dump() | {"id": secrets.token_hex(4), "by": self.current_user.name}
        booking = StoredBooking(**fields, accounts=tuple(str(account_of(user)) for user in users))
        action, verb = ("maintenance", "planned") if booking.node else ("reserve", "reserved")
        deed = self.deed(action, f"{verb} {_described(booking)}", sole_user(booking))
        known = self._shortfalls() if viewer.manages else []
        await self.gpu.bookkeeper.book(booking, deed)
        caused = [text for text in self._shortfalls() if text not in known] if viewer.manages else []
        self.created(entry(booking, viewer, time.time()), note, *caused)

    def _shortfalls(self) -> list[str]:
        snapshot = self.gpu.admission.allocator.granted()
        return [shortfall_text(one, snapshot.now) for one in shortfalls(snapshot)]

    def check_is_ready(self) -> None:
        if reason := self.gpu.admission.not_ready:
            raise Refused(reason)


class ReservationsHandler(_Booker):
    async def get(self) -> None:
        viewer = self.viewer()
        with self.refusing():
            await self.read_calendar()
            now = time.time()
            since, until = (self._moment(name) for name in ("since", "until"))
            since = now if since is None else since
            if until is not None:
                check_period(since, until, LONGEST, "The period of a list")
        may_book, offered = self._may_book(viewer), self._bookable
        if may_book == "self":
            own, person = await self._own_profiles(), self._person()
            offered = {
                slug: one for slug, one in offered.items() if slug in own and may_use(own[slug], person)
            }
        policy, singles = self.gpu.admission.policy, self.gpu.bookkeeper.bookings
        horizon = until or since + _REPEATS_SHOWN
        found = between(policy, singles, since, horizon)
        if until is None:
            found += sorted((one for one in singles if one.start > horizon), key=lambda one: one.start)
        content = {
            "reservations": [entry(one, viewer, now) for one in found],
            "may_book": may_book,
            "profiles": [{"slug": slug, "display_name": title(p)} for slug, p in offered.items() if may_book],
            "feed_url": feed_url(self),
        }
        self.finish(json.dumps(content))

    def _moment(self, name: str) -> float | None:
        return read_moment(name, text) if (text := self.get_argument(name, "")) else None

    def _may_book(self, viewer: Viewer) -> str | None:
        if viewer.manages:
            return "anyone"
        return "self" if viewer.acts_for_self and self.gpu.admission.policy.bookings.self_service else None

    @property
    def _bookable(self) -> dict[str, Profile]:
        reaches = self.gpu.admission.allocator.calendars.commitments.profiles
        return {slug: reach.request.profile for slug, reach in reaches.items()}

    async def _own_profiles(self) -> dict[str, Profile]:
        """The profiles of the caller's form, which alone knows who may use an entry of profile_list."""
        catalogue = await self.gpu.form.catalogue(self.current_user.spawner)
        return {profile.slug: profile for profile in catalogue.profiles}

    def _person(self) -> Person:
        return person_of(self.current_user, "", self.gpu.admission)

    async def post(self) -> None:
        viewer = self.viewer()
        if not (viewer.manages or viewer.acts_for_self):
            raise HTTPError(403, "This needs a notebook's token, or the servers scope for your own user.")
        with self.refusing():
            await self.read_calendar()
            if not self._may_book(viewer):
                raise Refused(Reason("self_service_off"))
            order = read_reservation(self.request.body, time.time())
            await self.gpu.bookkeeper.ready()
            if viewer.manages:
                await self._book_for_anyone(viewer, order.booking, order.force)
            elif (
                order.force
                or order.booking.groups
                or {*map(str.lower, order.booking.users)} - {self.current_user.name.lower()}
            ):
                raise Refused(Reason("booking_for_others"))
            else:
                await self._book_for_self(viewer, order.booking)

    async def _book_for_self(self, viewer: Viewer, asked: Booking) -> None:
        admission, user = self.gpu.admission, self.current_user
        await admission.history.settled()
        own = await self._own_profiles()
        self.check_is_ready()
        booking, person, now = asked.model_copy(update={"users": (user.name,)}), self._person(), time.time()
        if booking.profile in own and (denied := access_denied(own[booking.profile], person)):
            raise Refused(denied)
        self._check_profile(booking, [s for s in self._bookable if s in own and may_use(own[s], person)])
        rules, entitlement = admission.policy.bookings, self._entitlement()
        check_period(booking.start, booking.end, rules.max_length, "A reservation")
        check_ahead(booking.start, now, rules.max_ahead, "A reservation")
        if sum(sole_user(one) == user.name for one in self.gpu.bookkeeper.kept) >= MAX_PER_USER:
            raise Refused(Reason("too_many_bookings", most=MAX_PER_USER))
        paying = Paying(self.current_user.spawner, person, admission)
        payer = paying.accounts(entitlement.profiles[booking.profile].request.profile)[:1]
        budgets = budgets_of(person, payer, admission.policy, admission.history.usage, now)
        if reason := (
            entitlement.over_limits(booking, person)
            or entitlement.over_budget(booking, user.name, budgets)
            or admission.allocator.why_not_booked(booking)
        ):
            raise Refused(reason)
        await self.book(viewer, booking, [user.orm_user], None)

    async def _book_for_anyone(self, viewer: Viewer, asked: Booking, force: bool) -> None:
        admission = self.gpu.admission
        self.check_is_ready()
        if not (asked.users or asked.groups or viewer.name):
            raise Refused(Reason("order_lacks_field", field="users or groups"))
        names = asked.users if asked.users or asked.groups else [viewer.name or ""]
        users = list(dict.fromkeys(map(self.user_named, names)))
        members = [member for group in asked.groups for member in self._members(group)]
        booking = asked.model_copy(update={"users": tuple(user.name for user in users)})
        self._check_profile(booking, list(self._bookable))
        if force:  # which passes running work, but not what is reserved or guaranteed to others
            empty = Snapshot(admission.policy, replace(admission.inventory, requested={}), now=time.time())
            reason = why_not(booking, admission.allocator.calendars, empty)
        else:
            reason = admission.allocator.why_not_booked(booking)
        if reason:
            raise Refused(reason)
        people = [plain_person(one, admission.hub) for one in dict.fromkeys(users + members)]
        await self.book(viewer, booking, users, self._entitlement().note(booking, people))

    def _members(self, name: str) -> list[orm.User]:
        """A group's users. One that only the policy names has none until a member first logs in."""
        if group := orm.Group.find(self.db, name):
            return list(group.users)
        policy = self.gpu.admission.policy
        lists = [one.groups or () for one in policy.profiles] + [one.groups for one in policy.reservations]
        known = {*policy.limits.groups, *(each for groups in lists for each in groups)}
        if name not in known:
            raise unknown("group", name, known | {row.name for row in self.db.query(orm.Group.name)})
        return []

    def _check_profile(self, booking: Booking, choices: list[str]) -> None:
        if booking.profile in choices:
            return
        admission = self.gpu.admission
        written = [
            *admission.policy.profiles,
            *(one for one, _ in admission.allocator.calendars.site.inherited),
        ]
        for profile in written or [CPU]:
            if profile.slug == booking.profile and not profile.gpu:
                raise Refused(Reason("profile_without_gpu", profile=profile.slug))
        raise unknown("profile", booking.profile, choices)

    def _entitlement(self) -> Entitlement:
        admission, calendars = self.gpu.admission, self.gpu.admission.allocator.calendars
        return Entitlement(
            admission.policy,
            calendars.commitments.profiles,
            calendars.bookings,
            calendars.calendar.grants,
            cache(lambda name: group_names(orm.User.find(self.db, name))),
            time.time(),
        )


class ReservationHandler(BookingHandler):
    async def delete(self, booking_id: str) -> None:
        viewer, bookkeeper = self.viewer(), self.gpu.bookkeeper
        with self.refusing():
            await self.read_calendar()
            name, _, day = booking_id.partition("@")
            if any(rule.name == name for rule in self.gpu.admission.policy.reservations) and (
                date := parse_time(day)
            ):
                raise Refused(Reason("booking_repeats", name=name, day=date.date()))
            await bookkeeper.ready()
            coming = (one for one in bookkeeper.bookings if one.end > time.time())
            if (booking := next((one for one in coming if one.id == booking_id), None)) is None:
                raise Refused(Reason("no_such_booking", value=booking_id))
            if not viewer.may_cancel(booking):
                raise Refused(Reason("booking_not_yours"))
            what = f"the {'' if booking.node else 'reservation of '}{_described(booking)}"
            await bookkeeper.cancel(booking.id, self.deed("unbook", f"cancelled {what}", sole_user(booking)))
        for user in {*booking.users} - {viewer.name}:
            self.gpu.notices.send(
                user, "Your reservation was cancelled", f"An administrator cancelled {what}."
            )
        self.set_status(204)


class MaintenanceHandler(_Booker):
    async def post(self) -> None:
        viewer = self.manager()
        with self.refusing():
            booking = read_maintenance(self.request.body, time.time())
            await self.read_calendar()
            await self.gpu.bookkeeper.ready()
            self.check_is_ready()
            inventory = self.gpu.admission.inventory
            if not inventory.knows_nodes:
                raise Refused(Reason("maintenance_needs_nodes"))
            if booking.node not in inventory.nodes:
                raise unknown("node", booking.node or "", inventory.nodes)
            await self.book(viewer, booking, [], None)

"""A hub's stored record of bookings, grants, incidents and who did what. The format is permanent."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from ..model.calendar.records import Booking, Grant
from ..model.cluster.failed_gpus import FailedGpu
from ..model.cluster.lost_nodes import LostNode
from ..model.scheduling import Json
from ..model.series import Series
from ..model.times import DAY
from ..scheduler.memory import Memory

MAX_BOOKINGS = 500  # with those that have ended and are still kept
MAX_BOOKING_BYTES = 512 * 1024  # all together, which is half of what a Secret can hold
MAX_GRANTS = 500
MAX_DEEDS = 200
KEEP_ENDED = 7 * DAY


class StoredBooking(Booking):
    """Names change hands, so it is for the `accounts` that its `users` had when it was made."""

    accounts: tuple[str, ...] = ()


class StoredGrant(Grant):
    """It is for the `account` that its `user` had when it was given."""

    account: str


class Deed(BaseModel):
    """Something that was done to someone else's work, or to the calendar."""

    model_config = ConfigDict(frozen=True)

    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    at: float
    by: str
    action: str
    text: str
    user: str = ""
    server: str = ""
    job: str = ""
    reason: str = ""


@dataclass(frozen=True)
class Incidents:
    """What has happened to the hardware, and has yet to be dealt with."""

    failed_gpus: tuple[FailedGpu, ...] = ()
    lost_nodes: tuple[LostNode, ...] = ()


@dataclass(frozen=True)
class Books:
    """One version of the record. Each change can be made twice with the same result, as the store needs."""

    version: int = 0
    bookings: tuple[StoredBooking, ...] = ()
    grants: tuple[StoredGrant, ...] = ()
    deeds: tuple[Deed, ...] = ()  # latest first
    memory: Memory = field(default_factory=Memory)
    incidents: Incidents = Incidents()

    def with_booking(self, booking: StoredBooking) -> "Books":
        is_there = any(one.id == booking.id for one in self.bookings)
        return self if is_there else replace(self, bookings=(*self.bookings, booking))

    def without_bookings(self, ids: set[str]) -> "Books":
        return replace(self, bookings=tuple(one for one in self.bookings if one.id not in ids))

    def cancelling(self, booking_id: str, now: float) -> "Books":
        """One that has begun ends now, so that its waiters are told and the calendar stays true."""
        bookings = (
            one.model_copy(update={"end": min(one.end, now)}) if one.id == booking_id else one
            for one in self.bookings
            if one.id != booking_id or one.start < now
        )
        return replace(self, bookings=tuple(bookings))

    def with_grant(self, account: str, grant: StoredGrant | None) -> "Books":
        others = (one for one in self.grants if one.account != account)
        return replace(self, grants=tuple(sorted(filter(None, [*others, grant]), key=lambda g: g.account)))

    def with_deeds(self, deeds: Iterable[Deed]) -> "Books":
        by_id = {deed.id: deed for deed in (*self.deeds, *deeds)}
        latest = sorted(by_id.values(), key=lambda deed: (-deed.at, deed.id))
        return replace(self, deeds=tuple(latest[:MAX_DEEDS]))

    def pruned(self, now: float, max_wait: float) -> "Books":
        """A reservation is kept for as long as someone could still be waiting for it."""
        oldest = now - max(KEEP_ENDED, max_wait)
        bookings = tuple(one for one in self.bookings if one.end >= oldest)
        return replace(self, bookings=bookings, grants=tuple(one for one in self.grants if one.until > now))

    @property
    def has_too_many_bookings(self) -> bool:
        size = sum(len(one.model_dump_json().encode()) for one in self.bookings)
        return len(self.bookings) > MAX_BOOKINGS or size > MAX_BOOKING_BYTES


_BOOKS = TypeAdapter(Books)
_PARTS = ("bookings", "grants", "deeds", "memory")


def _dump(books: Books) -> Json:
    return dict(_BOOKS.dump_python(books, mode="json", include={*_PARTS, "incidents"}))


def _load(data: Json) -> Books:
    parts = {part: data[part] for part in _PARTS}
    return _BOOKS.validate_python(parts | {"incidents": data.get("incidents", {})})


def books_of(hub_label: str) -> Series[Books]:
    """Each hub has its own, since two may share a namespace."""
    return Series("bookings", Books(), _dump, _load, {"gpuspawner/bookings-of": hub_label})

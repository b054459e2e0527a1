"""Keep the stored record of bookings and grants, and what the scheduler has in force, in step."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Container, Mapping
from contextlib import suppress
from dataclasses import replace

from ..kube.api import NETWORK_ERRORS, Api, ApiError
from ..kube.books import MAX_DEEDS, MAX_GRANTS, Books, Deed, Incidents, StoredBooking, StoredGrant
from ..kube.records import RecordStore
from ..kube.retries import retry
from ..model.annotations import Terms
from ..model.reasons import Reason, Refused
from ..model.series import Damaged
from ..scheduler.memory import Memory
from .admission import Admission
from .tasks import wait_for

_PATIENCE_SECONDS = 15  # less than the commands wait for an answer
_BRIEF_WAIT = 2
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 60
_FAILURES = (ApiError, Damaged, *NETWORK_ERRORS)

Names = Callable[[Collection[str]], Mapping[str, str]]


class Bookkeeper:
    """A booking or grant is stored before it is confirmed. The rest follows in the background."""

    def __init__(
        self, admission: Admission, api: Api, store: RecordStore[Books], names: Names, log: logging.Logger
    ) -> None:
        """`names` gives the present name of each of some accounts that still exists."""
        self._admission, self._allocator = admission, admission.allocator
        self._api, self._store, self._names, self._log = api, store, names, log
        self._tentative: dict[str, StoredBooking] = {}  # in force while they are being stored
        self._abandoned: set[str] = set()  # refused, though the write may yet turn out to have worked
        self._unsaved_deeds: list[Deed] = []
        self._is_restored = False
        self._failure: Exception | None = None
        self._is_behind, self._saving = asyncio.Event(), asyncio.Lock()
        self.bookings: tuple[StoredBooking, ...] = ()  # in force, under their users' present names
        self._grants: tuple[StoredGrant, ...] = ()
        self.incidents = Incidents()  # in force
        admission.knows_bookings.clear()
        self._allocator.on_memory = self._is_behind.set

    @property
    def grants(self) -> list[StoredGrant]:
        return [grant for grant in self._grants if grant.until > time.time()]

    @property
    def kept(self) -> tuple[StoredBooking, ...]:
        """The bookings without those that the next change will prune."""
        return (
            Books(bookings=self.bookings).pruned(time.time(), self._admission.policy.queue.max_wait).bookings
        )

    @property
    def deeds(self) -> tuple[Deed, ...]:
        return self._store.records.with_deeds(self._unsaved_deeds).deeds

    @property
    def problem(self) -> str | None:
        """For admins. A hub that may not store anything, and has no need to, has none."""
        failure, namespace = self._failure, self._store.namespace
        if isinstance(failure, Damaged):
            effect = "" if self._is_restored else ", and its reservations and grants are not in force"
            return (
                f"{failure}, so nothing can be booked{effect}; restore it from a backup, "
                f"or delete it from the namespace {namespace}."
            )
        is_needed = (
            self._store.records.version or self._allocator.memory != Memory() or self.incidents.failed_gpus
        )
        if isinstance(failure, ApiError) and not self._api.is_outage(failure) and is_needed:
            return (
                f"The hub cannot store its record of bookings ({failure.message}), so a restart would lose "
                "changes to leases' terms and failed GPUs; let it list, create and delete Secrets in "
                f"{namespace}."
            )
        return None

    async def run(self) -> None:
        if not self._admission.knows_bookings.is_set():
            await self._begin()
        pause = _FIRST_PAUSE
        while True:
            await wait_for(self._is_behind, pause if self._failure else None)
            self._is_behind.clear()
            try:
                await self._save(lambda books: books)
                pause = _FIRST_PAUSE
            except _FAILURES:
                pause = min(2 * pause, _LONGEST_PAUSE)

    async def _begin(self) -> None:
        try:
            await retry(self._api, self._restore, "read the record of bookings", self._log)
        except (ApiError, Damaged) as error:
            self._note_failure(error)
            if isinstance(error, Damaged):
                await self._promise_what_runs()
        self._admission.knows_bookings.set()
        self._allocator.on_room()

    async def _restore(self) -> None:
        await self._store.change()
        if self._store.records.version:
            self._allocator.memory = self._store.records.memory
            self.set_incidents(self._store.records.incidents)
        self._is_restored = True
        self.put_in_force()

    async def _promise_what_runs(self) -> None:
        """Nobody knows any more which leases were promised, reserved or granted, so none may be taken."""
        await self._admission.view.settled(None, "pods")
        pods = self._admission.inventory.notebooks.values()
        leases = [pod.notebook.lease for pod in pods if pod.notebook and pod.notebook.lease]
        self._allocator.memory = Memory({one.id: Terms() for one in leases if not one.terms.preemptible})

    def put_in_force(self) -> None:
        """What was for an account that has been deleted is for nobody. What was renamed follows it."""
        books = self._books
        accounts = {*(a for one in books.bookings for a in one.accounts), *(g.account for g in books.grants)}
        names = self._names(accounts) if accounts else {}
        renamed = (
            one.model_copy(update={"users": tuple(names[a] for a in one.accounts if a in names)})
            for one in books.bookings
        )
        bookings = tuple(one for one in renamed if one.users or one.groups or one.node)
        grants = tuple(
            one.model_copy(update={"user": names[one.account]})
            for one in books.grants
            if one.account in names
        )
        if (bookings, grants) != (self.bookings, self._grants):
            self.bookings, self._grants = bookings, grants
            self._allocator.book(bookings, grants)

    @property
    def _books(self) -> Books:
        books = self._store.records.without_bookings(self._abandoned)
        for booking in self._tentative.values():
            books = books.with_booking(booking)
        return books

    def set_incidents(self, incidents: Incidents) -> None:
        before, self.incidents = self.incidents, incidents
        if incidents.failed_gpus != before.failed_gpus:
            self._admission.inventory.set_failed_gpus(c for c in incidents.failed_gpus if not c.is_put_back)
            self._allocator.on_room()
        if incidents != before:
            self._is_behind.set()

    async def stored_preemptions(self) -> Container[str]:
        """The leases whose holders may be warned, since a restarted hub would keep to their deadlines.

        If the record cannot be written in time, they all may.
        """
        due = self._allocator.memory.preemptions
        leases = {*due, *self._store.records.memory.preemptions}  # those that are called off too

        def are_stored() -> bool:
            stored, in_force = self._store.records.memory.preemptions, self._allocator.memory.preemptions
            return all(due.get(one) == stored.get(one) or due.get(one) != in_force.get(one) for one in leases)

        is_in_time = await self._wait_briefly(are_stored)
        return (self._store.records.memory if is_in_time else self._allocator.memory).preemptions

    async def deeds_stored(self) -> None:
        """Wait briefly for those noted so far, so that what an admin is told outlasts a kill."""
        noted = self._unsaved_deeds
        await self._wait_briefly(lambda: not any(deed in self._unsaved_deeds for deed in noted))

    async def _wait_briefly(self, is_stored: Callable[[], bool]) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(_BRIEF_WAIT):
                while not (is_stored() or self._failure):
                    await asyncio.sleep(0.01)
        return is_stored()

    async def change_incidents(self, edit: Callable[[Incidents], Incidents], *deeds: Deed) -> None:
        """Raises Refused while the cluster is away. A hub that may store nothing makes the change anyway."""
        try:
            await self._change(lambda books: replace(books, incidents=edit(books.incidents)), *deeds)
        except Refused as refused:
            if refused.reason.code == "record_unreachable":
                raise
            for deed in deeds:
                self._log.info("GPU action: %r", deed.text)
                self.note(deed)
        self.set_incidents(edit(self.incidents))

    def note(self, deed: Deed) -> None:
        self._unsaved_deeds = [*self._unsaved_deeds, deed][-MAX_DEEDS:]
        self._is_behind.set()

    async def ready(self) -> None:
        """Call it before checking a change against what is in force. Raises Refused."""
        await wait_for(self._admission.knows_bookings, _PATIENCE_SECONDS / 3)
        if not self._admission.knows_bookings.is_set():
            raise Refused(Reason("reading_bookings"))
        if self._failure:  # it may have been put right since
            await self._change(lambda books: books)

    async def book(self, booking: StoredBooking, deed: Deed) -> None:
        """Raises Refused. A reservation is in force before the first await, so a check just made holds."""
        pruned = self._books.pruned(time.time(), self._admission.policy.queue.max_wait)
        if pruned.with_booking(booking).has_too_many_bookings:
            raise Refused(Reason("record_full", what="reservations"))
        try:
            if not booking.node:  # maintenance needs no check, and would warn people for nothing
                self._tentative[booking.id] = booking
                self.put_in_force()
            await self._change(lambda books: books.with_booking(booking), deed)
        except Refused:
            self._abandoned.add(booking.id)
            raise
        finally:
            self._tentative.pop(booking.id, None)
            self.put_in_force()

    async def cancel(self, booking_id: str, deed: Deed) -> None:
        await self._change(lambda books: books.cancelling(booking_id, deed.at), deed)

    async def set_grant(self, account: str, grant: StoredGrant | None, deed: Deed) -> None:
        """Replace the account's grant, or with None end it."""
        if grant and sum(one.account != account for one in self.grants) >= MAX_GRANTS:
            raise Refused(Reason("record_full", what="grants"))
        await self._change(lambda books: books.with_grant(account, grant), deed)

    async def _change(self, edit: Callable[[Books], Books], *deeds: Deed) -> None:
        try:
            await self._save(lambda books: edit(books).with_deeds(deeds))
        except _FAILURES as error:
            self._is_behind.set()
            if isinstance(error, Damaged):
                raise Refused(Reason("record_damaged")) from None
            if self._api.is_outage(error):
                raise Refused(Reason("record_unreachable")) from None
            raise Refused(Reason("record_denied", namespace=self._store.namespace)) from None
        for deed in deeds:
            self._log.info("GPU action: %r", deed.text)

    async def _save(self, edit: Callable[[Books], Books]) -> None:
        """Store the edit, and with it all that is waiting to be stored."""
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS), self._saving:
                if not self._is_restored:
                    await self._restore()
                now, deeds, memory = time.time(), self._unsaved_deeds, self._allocator.memory
                max_wait, incidents = self._admission.policy.queue.max_wait, self.incidents

                def updated(books: Books) -> Books:
                    books = replace(books, memory=memory, incidents=incidents)
                    books = edit(books.without_bookings(self._abandoned)).with_deeds(deeds)
                    return books.pruned(now, max_wait)

                await self._store.change(updated)
        except _FAILURES as error:
            self._note_failure(error)
            raise
        finally:
            self.put_in_force()
        self._failure = None
        self._unsaved_deeds = [deed for deed in self._unsaved_deeds if deed not in deeds]

    def _note_failure(self, error: Exception) -> None:
        before, self._failure = self._failure, error
        if str(error) != str(before):
            level = logging.WARNING if self.problem else logging.INFO
            self._log.log(level, "Cannot keep the record of bookings: %r", error)

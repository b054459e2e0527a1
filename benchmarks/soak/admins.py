"""What admins book and grant, and what those do who have GPUs coming to them."""

import asyncio
import math
import random
import time
from contextlib import suppress

from gpuspawner.model.times import iso
from gpuspawner.sandbox.api import Object

from .history import Booking, History
from .lab import Lab
from .users import Users

_LEAD = 7  # the hub wants borrowers gone five seconds before a booking starts
_ROUTES = {"reservation": "gpu/reservations", "maintenance": "gpu/maintenance", "grant": "gpu/grants"}


class Admins:
    def __init__(self, users: Users, lab: Lab, history: History) -> None:
        self._users, self._lab, self._history = users, lab, history
        self.closing = asyncio.Event()  # cuts every pause short

    async def operate(self, user: str, chance: random.Random) -> None:
        kinds = {
            "claim a guarantee": self._claim,
            "reserve": self._reserve,
            "grant": self._grant,
            "plan maintenance": self._plan_maintenance,
        }
        kind = chance.choices(list(kinds), [55, 22, 18, 5])[0]
        self._users.done[kind] += 1
        await kinds[kind](user, chance)

    async def cancel_all(self) -> None:
        """So that every GPU can be had at the end."""
        for one in self._history.bookings:
            if one.kind != "grant":
                one.cancelled = min(one.cancelled, time.time())
        for entry in (await self._users.call("GET", "gpu/reservations"))[1].get("reservations", ()):
            await self._users.call("DELETE", f"gpu/reservations/{entry['id']}")

    async def pause(self, seconds: float) -> bool:
        """False if the operations have ended."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.closing.wait(), max(0, seconds))
        return not self.closing.is_set()

    async def _visit(self, user: str, options: Object, chance: random.Random) -> None:
        """Start a server, use it for a moment and stop it. One in ten gives up while it waits."""
        users, slot = self._users, (user, "")
        if users.turns[slot].locked():
            return
        async with users.turns[slot]:
            await users.spawn(slot, options)
            is_patient = chance.random() > 0.1
            while is_patient and await users.state(slot) in ("pending", "kept") and await self.pause(1):
                pass
            if await self.pause(chance.uniform(0, self._lab.grace)) and slot in users.servers:
                await users.stop(slot)
                await self.pause(chance.uniform(0, self._lab.grace))  # for borrowers to move in

    async def _claim(self, user: str, chance: random.Random) -> None:
        profile, gpus = chance.choice([("a100", 2), ("a100", 4), ("h100", 1), *[("h100", 2)] * 4])
        options = {"profile": profile, "gpus": gpus}
        await self._visit(chance.choice(self._lab.owners), options, chance)

    def _period(self, chance: random.Random) -> tuple[int, int]:
        start = math.ceil(time.time() + self._lab.grace + _LEAD + chance.uniform(0, 3))
        return start, start + chance.randint(4, 16)

    async def _reserve(self, user: str, chance: random.Random) -> None:
        """For a guest, who comes at the start, or for one of the crowd, who takes no notice of it."""
        guest = chance.choice(self._lab.guests) if chance.random() < 0.7 else None
        profile, count = chance.choice(["a100", "t4"]), chance.randint(1, 2)
        booking = Booking("reservation", guest or user, time.time(), *self._period(chance), count, profile)
        order = {"users": [booking.subject], "profile": profile, "count": count}
        made = await self._book(booking, order | {"start": iso(booking.start), "end": iso(booking.end)})
        if made and guest and await self.pause(booking.start - time.time()):
            await self._visit(guest, {"profile": profile, "gpus": count}, chance)
        elif made and chance.random() < 0.3 and await self.pause(chance.uniform(0, 15)):
            await self._cancel(booking, f"gpu/reservations/{made['id']}")

    async def _plan_maintenance(self, user: str, chance: random.Random) -> None:
        nodes = {pod.node for pod in self._history.pods.values() if pod.cards and pod.node and not pod.ended}
        if nodes:
            booking = Booking("maintenance", chance.choice(sorted(nodes)), time.time(), *self._period(chance))
            await self._book(
                booking, {"node": booking.subject, "start": iso(booking.start), "end": iso(booking.end)}
            )

    async def _grant(self, user: str, chance: random.Random) -> None:
        now = time.time()
        if any(now < earlier.end for earlier in self._history.booked("grant", user)):
            return
        grant = Booking("grant", user, now, now, math.ceil(now + chance.uniform(10, 60)), 8)
        order = {"user": user, "gpus": grant.cards, "until": iso(grant.end), "first": chance.random() < 0.5}
        if not await self._book(grant, order):
            return
        await self._users.replace((user, ""), {"profile": "a100", "gpus": chance.choice([2, 4])})
        if chance.random() < 0.3 and await self.pause(chance.uniform(0, 10)):
            await self._cancel(grant, f"gpu/grants/{user}")

    async def _book(self, booking: Booking, order: Object) -> Object | None:
        self._history.bookings.append(booking)
        status, entry = await self._users.call("POST", _ROUTES[booking.kind], order)
        booking.is_certain, booking.answered = status == 201, time.time()
        if 400 <= status < 500 and self._users.away_at < booking.asked:
            self._history.bookings.remove(booking)
        return entry if booking.is_certain else None

    async def _cancel(self, booking: Booking, path: str) -> None:
        booking.cancelled = time.time()
        status, _ = await self._users.call("DELETE", path)
        # A request that was sent twice may have made two.
        if status < 300 and self._users.away_at < booking.asked:
            booking.end = min(booking.end, time.time())

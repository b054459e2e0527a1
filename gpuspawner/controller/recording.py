"""Record what a bill needs besides the leases: prices, capacity, what groups lend, and who waits."""

import asyncio
import time
import uuid
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

from ..diagnostics.guarantees import standings
from ..ledger.writer import Ledger
from ..model.policy.schema import Policy
from ..model.usage.prices import PriceList
from ..model.usage.spells import Kind, Spell
from .admission import Admission

_SECONDS = 1
_HEARTBEAT_SECONDS = 60
_SHARE = 0.01  # of the hub's time, for laying the guarantees out
_FOR_GPUS = ("busy", "none")  # more GPUs would not shorten a wait for a limit, or for one's own work


class Recorder:
    """Looks every second, and writes only what has changed."""

    def __init__(self, admission: Admission, ledger: Ledger) -> None:
        self._admission, self._ledger = admission, ledger
        self._open: dict[Kind, dict[Hashable, Spell]] = {"capacity": {}, "lent": {}, "wait": {}}
        self._priced: Policy | None = None
        self._node_changes = -1
        self._lending_due = 0.0
        self._lent_in: object = None  # the state of the cluster when lending was last worked out

    def record_prices(self) -> None:
        source = self._admission.source
        if source.loaded_at is not None and source.policy is not self._priced:
            self._priced = source.policy
            self._ledger.put(PriceList.of(source.policy, source.loaded_at))

    def record(self, now: float) -> None:
        inventory = self._admission.inventory
        if self._admission.view.not_ready is None and inventory.node_changes != self._node_changes:
            self._node_changes = inventory.node_changes
            self._follow("capacity", self._capacity(), now)
        self._follow("wait", self._waits(), now)
        allocator = self._admission.allocator
        state = inventory.changes, allocator.calendars.calendar, allocator.memory
        if now >= self._lending_due and state != self._lent_in and not self._admission.not_ready:
            self._lent_in, began = state, time.thread_time()
            self._follow("lent", self._lent(), now)
            self._lending_due = now + (time.thread_time() - began) / _SHARE

    def _capacity(self) -> dict[Hashable, dict[str, Any]]:
        cards = defaultdict[str, Fraction](Fraction)
        for gpu, offers in self._admission.inventory.offers.items():
            cards[gpu.name] += gpu.cards * sum(offer.units for offer in offers.values())
        return {(name, n): {"gpu_type": name, "cards": float(n)} for name, n in cards.items() if n}

    def _waits(self) -> dict[Hashable, dict[str, Any]]:
        found: dict[Hashable, dict[str, Any]] = {}
        for waiter_id, place in self._admission.allocator.places.items():
            if place.status and place.status.reason.label in _FOR_GPUS:
                least, group = place.waiter.least, place.waiter.request.person.charged_group
                found[waiter_id, least.type.name, group] = {
                    "gpu_type": least.type.name,
                    "cards": float(least.cards),
                    "group": group,
                    "user": least.owner.user,
                    "account": least.owner.account and str(least.owner.account),
                    "profile": least.profile,
                }
        return found

    def _lent(self) -> dict[Hashable, dict[str, Any]]:
        allocator = self._admission.allocator
        if not allocator.calendars.calendar.guarantees:
            return {}
        snapshot, found = allocator.granted(), dict[Hashable, dict[str, Any]]()
        for guarantee, standing in zip(snapshot.calendar.guarantees, standings(snapshot), strict=True):
            if cards := standing["lent"]:
                names = {gpu.name for gpu in guarantee.types}
                name = names.pop() if len(names) == 1 else guarantee.model
                values = {"gpu_type": name, "cards": cards, "group": guarantee.name}
                found[guarantee.name, guarantee.model, cards] = values
        return found

    def _follow(self, kind: Kind, present: Mapping[Hashable, dict[str, Any]], now: float) -> None:
        """End the spells whose keys have gone, and begin one for each new key."""
        spells = self._open[kind]
        for key in spells.keys() - present.keys():
            self._ledger.put(replace(spells.pop(key), seen=now, end=now))
        for key in present.keys() - spells.keys():
            spells[key] = Spell(uuid.uuid4().hex, kind, start=now, seen=now, **present[key])
            self._ledger.put(spells[key])

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            for spells in self._open.values():
                for spell in spells.values():
                    self._ledger.put(replace(spell, seen=time.time()))

    async def _end_earlier(self, began: float) -> None:
        """End what the last hub left open. Its nodes went on while it was down, as its leases did."""
        await self._admission.history.loaded.wait()  # by when the spool has been read
        for spell in await self._ledger.open_spells():
            if spell.id not in {one.id for one in self._open[spell.kind].values()} and spell.start < began:
                self._ledger.put(replace(spell, end=began if spell.kind == "capacity" else spell.seen))

    async def run(self) -> None:
        await self._admission.view.settled(None, "nodes", "pods")
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._end_earlier(now := time.time()))
            tasks.create_task(self._keep_alive())
            while True:
                self.record(now)
                await asyncio.sleep(_SECONDS)
                now = time.time()

    async def follow_prices(self) -> None:
        while True:
            self.record_prices()
            await self._admission.source.changed.wait()

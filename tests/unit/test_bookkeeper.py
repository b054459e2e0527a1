"""When the bookkeeper counts as having caught up. Its record is kept in memory here."""

import asyncio
import logging

from benchmarks.scrape import offline_hub
from gpuspawner.controller.bookkeeper import Bookkeeper
from gpuspawner.kube.books import Books
from gpuspawner.scheduler.memory import Memory

from .builders import policy


class BusyStore:
    """The scheduler's memory changes during each write, as on a hub with a long queue."""

    def __init__(self, allocator):
        self.records, self.allocator, self.changes = Books(), allocator, 0

    def change_memory(self):
        self.changes += 1
        self.allocator.memory = Memory(nominations={"pod": self.changes})
        self.allocator.on_memory()

    async def change(self, edit=lambda books: books):
        await asyncio.sleep(0)
        self.records = edit(self.records)
        self.change_memory()


def test_a_warning_waits_for_one_write_and_not_until_the_hub_is_quiet():
    async def main():
        admission = offline_hub([], policy()).admission
        store = BusyStore(admission.allocator)
        keeper = Bookkeeper(admission, None, store, lambda accounts: {}, logging.getLogger("hub"))
        running = asyncio.create_task(keeper.run())
        await admission.knows_bookings.wait()
        asked_at = store.changes
        memory = await keeper.caught_up()
        assert memory is store.records.memory and asked_at <= memory.nominations["pod"] < store.changes
        running.cancel()

    asyncio.run(main())

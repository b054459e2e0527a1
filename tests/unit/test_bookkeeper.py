"""When a warning may be given. Its record is kept in memory here."""

import asyncio
import logging
from dataclasses import replace

from benchmarks.scrape import offline_hub
from gpuspawner.controller.bookkeeper import Bookkeeper
from gpuspawner.kube.books import Books
from gpuspawner.scheduler.deadlines import Deadline

from .builders import policy


class BusyStore:
    """The scheduler's memory changes during each write, as on a hub with a long queue."""

    def __init__(self, allocator):
        self.records, self.allocator, self.writes = Books(), allocator, 0

    async def change(self, edit=lambda books: books):
        await asyncio.sleep(0)
        self.records, self.writes = edit(self.records), self.writes + 1
        self.allocator.memory = replace(self.allocator.memory, nominations={"pod": self.writes})
        self.allocator.on_memory()


def test_a_warning_waits_for_its_own_deadline_to_be_stored_and_for_nothing_else():
    async def main():
        admission = offline_hub([], policy()).admission
        allocator, store = admission.allocator, BusyStore(admission.allocator)
        keeper = Bookkeeper(admission, None, store, lambda accounts: {}, logging.getLogger("hub"))
        running = asyncio.create_task(keeper.run())
        await admission.knows_bookings.wait()
        for due in ({"lease": Deadline(100, "preempted")}, {"lease": Deadline(200, "preempted")}, {}):
            allocator.memory = replace(allocator.memory, preemptions=due)
            assert await keeper.stored_preemptions() == due == store.records.memory.preemptions
            writes = store.writes
            assert await keeper.stored_preemptions() == due and store.writes == writes
        running.cancel()

    asyncio.run(main())

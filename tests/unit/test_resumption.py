"""Who waits for a place that is kept over a restart."""

import asyncio
import time
from types import SimpleNamespace

from gpuspawner.hub.servers.resumption import Resumption


def test_the_queue_goes_on_without_a_late_waiter_but_their_own_new_request_does_not(monkeypatch):
    async def scenario():
        allocator, record = SimpleNamespace(on_room=lambda: None), SimpleNamespace(id=7)
        resumption = Resumption(None, allocator, keeper_interval=2)
        resumption.expect(record.id)
        resumption.wait_for(record.id)
        own, other = (asyncio.create_task(resumption.until_back([one])) for one in (record.id, 8))
        later = time.time() + 6
        monkeypatch.setattr(time, "time", lambda: later)
        assert allocator.restoring and resumption._is_due(record)
        await other
        assert not allocator.restoring and not own.done()
        resumption.settle(record.id)
        await own

    asyncio.run(scenario())

"""Long work shares the event loop by time, on a clock that only the work moves."""

import asyncio
from types import SimpleNamespace

import pytest

from gpuspawner import pacing


@pytest.mark.parametrize(("slices_an_item", "turns"), [(0.001, 0), (0.3, 25), (2, 100)])
def test_it_gives_way_once_a_slice_however_long_the_other_work_takes(monkeypatch, slices_an_item, turns):
    now, others = [0.0], []
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: now[0]))

    def other_work():
        others.append(asyncio.get_running_loop().call_soon(other_work))
        now[0] += 1

    async def main():
        asyncio.get_running_loop().call_soon(other_work)
        async for _ in pacing.paced(range(100)):
            now[0] += slices_an_item * pacing.SLICE_SECONDS
        return len(others)

    assert asyncio.run(main()) == turns


@pytest.mark.parametrize(("others_take", "items"), [(0.001, 2), (0.2, 7), (5, 17)])
def test_work_with_a_share_takes_more_of_a_busy_hub_up_to_a_bound(monkeypatch, others_take, items):
    now, done = [0.0], [0]
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: now[0]))

    def other_work():
        asyncio.get_running_loop().call_soon(other_work)
        now[0] += others_take
        done.append(0)

    async def main():
        asyncio.get_running_loop().call_soon(other_work)
        pace = pacing.Pace(share=0.1)
        for _ in range(100):
            now[0] += 0.003
            done[-1] += 1
            await pace.give_way()
        return set(done[1:-1])

    assert asyncio.run(main()) == {items}

"""What a job has printed: from its pod's log while that can be read, and otherwise from its record."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from gpuspawner_client.protocol import gap_notice

from ...controller.tasks import wait_for
from ...kube.api import NETWORK_ERRORS, ApiError
from ...kube.jobs import LAST_LINES, JobObjects
from ...model.jobs.logs import END, START, Chunk, Cursor, Page, PageReader, Tail, as_shown
from ...model.jobs.records import JobRecord
from ...pacing import Pace

_REMEMBERED_OFFSETS = 32  # for each job
_SHOWN_BYTES = 64 * 1024
_NODE_SECONDS = 1  # a node that does not answer must not hold up a job's signal
_UNREADABLE = (ApiError, *NETWORK_ERRORS)  # as when it has not started, or its node is lost


class Output:
    """The output of a job's attempts, one after another. `pod` names the pod that has a log, if any."""

    def __init__(
        self, objects: JobObjects, record: Callable[[], JobRecord], pod: Callable[[], str | None]
    ) -> None:
        self._objects, self._record, self._pod = objects, record, pod
        self._cursors: dict[int, Cursor] = {}  # where in the log recent answers by offset ended
        self._tail: Tail | None = None

    @property
    def kept(self) -> list[Chunk]:
        """The end of the output, as far as it is known without a pod."""
        record = self._record()
        if record.taken_back is None:
            return record.kept_output
        return list(self._tail.chunks) if self._tail else record.taken_back.output or record.kept_output

    async def end(self, size: int = _SHOWN_BYTES) -> bytes:
        record = self._record()
        if pod := self._pod():
            with suppress(*_UNREADABLE):
                end = await self._objects.log_end(pod, size)
                return (_text(record.kept_output) + end)[-size:] if end.count(b"\n") < LAST_LINES else end
        return record.output.encode() if record.ending else _text(self.kept)[-size:]

    async def after(self, cursor: Cursor) -> Page:
        if cursor == END:
            return Page(b"", END)
        record, kept = self._record(), self.kept
        if pod := self._pod():
            with suppress(*_UNREADABLE):
                return await self._objects.log_after(pod, PageReader(cursor, record.kept_output))
        is_all_kept = not record.ending or record.ending.cause == "preempted" or record.started is None
        if kept and is_all_kept and cursor.at <= kept[-1].at:
            return PageReader(cursor, kept).page()
        if not record.ending:
            return Page(b"", cursor)
        if cursor == START:
            return Page(record.output.encode(), END)
        return Page(b"", END, gap=cursor.at > 0)

    async def from_offset(self, offset: int) -> bytes:
        """An offset at which an earlier answer ended goes on from there, even after the log was rotated."""
        page = await self.after(self._cursors.get(offset, Cursor(0, offset)))
        output = page.output
        if page.gap:
            output = f"\ngpuspawner: {gap_notice(self._record().log)}\n".encode() + output
        if output:
            self._cursors.pop(offset + len(output), None)
            self._cursors[offset + len(output)] = page.next
            if len(self._cursors) > _REMEMBERED_OFFSETS:
                del self._cursors[next(iter(self._cursors))]
        return output

    async def so_far(self) -> list[Chunk]:
        """The end of the output of an attempt that is about to be signalled."""
        self._tail = None
        with suppress(TimeoutError):
            async with asyncio.timeout(_NODE_SECONDS):
                await self._read_tail(0, asyncio.Event())
        return list(self._tail.chunks) if self._tail else self.kept

    @asynccontextmanager
    async def followed(self, grace: float) -> AsyncIterator[None]:
        """Keep what the pod prints meanwhile. A deleted pod and its log go as soon as its command ends."""
        opened, is_over = asyncio.Event(), asyncio.Event()

        async def follow() -> None:
            while not is_over.is_set():
                await self._read_tail(grace, opened)
                await wait_for(is_over, 1)

        following = asyncio.create_task(follow())
        try:
            await wait_for(opened, _NODE_SECONDS)
            yield
            is_over.set()
            await asyncio.wait([following], timeout=_NODE_SECONDS)
        finally:
            following.cancel()

    async def _read_tail(self, follow_for: float, opened: asyncio.Event) -> None:
        tail, pace = Tail(self._record().kept_output), Pace()
        if pod := self._pod():
            with suppress(*_UNREADABLE):
                async with self._objects.last_lines(pod, follow_for) as log:
                    opened.set()
                    async for data in log:
                        tail.feed(data)
                        if _reach(tail) >= _reach(self._tail):  # a second reading has caught up
                            self._tail = tail
                        await pace.give_way()
        opened.set()


def _reach(tail: Tail | None) -> Cursor:
    last = tail.chunks[-1] if tail and tail.chunks else None
    return Cursor(last.at, last.cut + len(last.text)) if last else START


def _text(chunks: Sequence[Chunk]) -> bytes:
    return as_shown(b"".join(chunk.text for chunk in chunks))

"""Read a pod's log in pages. A kubelet rotates the log and serves only the newest file, so a byte's
offset in it does not last. A line's timestamp does."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from gpuspawner_client.protocol import FIRST_CURSOR, PAGE_BYTES

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LONGEST_STAMP = len("2006-01-02T15:04:05.000000000+07:00 ")
_UP_AND_DOWN = b"\x1b[A\n"  # between two drawings of a bar that is below another
KEPT_BYTES = 32 * 1024  # of the attempts whose pods have gone
_CHUNK_OVERHEAD = 32  # what storing one costs besides its text


class Cursor(NamedTuple):
    """The place `skip` bytes after the start of the first line that is stamped `at` or later."""

    at: int = 0  # microseconds since 1970, so 0 is the start of the file
    skip: int = 0

    def __str__(self) -> str:
        return f"{self.at}-{self.skip}"

    @classmethod
    def parse(cls, text: str) -> "Cursor | None":
        match = re.fullmatch(r"([0-9]{1,17})-([0-9]{1,12})", text or FIRST_CURSOR)
        return cls(int(match[1]), int(match[2])) if match else None

    @property
    def since_time(self) -> str:
        """The cursor's time, in the whole seconds that the API server takes."""
        return (_EPOCH + self.at * _MICROSECOND).strftime("%Y-%m-%dT%H:%M:%SZ")


START = Cursor()
END = Cursor(10**17 - 1)  # later than any line


class Page(NamedTuple):
    """A part of a job's output, and where the next part begins."""

    output: bytes
    next: Cursor
    gap: bool = False  # lines before this output may have been lost


class Chunk(NamedTuple):
    """The output from the first line that is stamped `at`, until a line with a later stamp."""

    at: int
    text: bytes
    cut: int = 0  # how many bytes before `text` were not kept


def as_shown(output: bytes) -> bytes:
    """Without what a progress bar has drawn over. More output can be added, and this applied again."""
    lines = output.replace(_UP_AND_DOWN, b"\r").split(b"\n")
    return b"\n".join(line[_drawn_over(line) :] for line in lines)


def _drawn_over(line: bytes) -> int:
    return line.rstrip(b"\r\n").rfind(b"\r") + 1


class _Splitter:
    """Takes the timestamps out of what a kubelet sends."""

    def __init__(self) -> None:
        self._held, self._is_mid_line, self._has_begun = b"", False, False

    def split(self, data: bytes) -> Iterator[tuple[int | None, bytes]]:
        """Lines or parts of lines, each with its time if it begins one."""
        *lines, rest = (self._held + data).split(b"\n")
        for line in lines:
            yield from self._read(line + b"\n")
        may_be_a_stamp = not (self._is_mid_line or b" " in rest or len(rest) > _LONGEST_STAMP)
        self._held = rest if may_be_a_stamp else b""
        if rest and not may_be_a_stamp:
            yield from self._read(rest)

    def _read(self, piece: bytes) -> Iterator[tuple[int | None, bytes]]:
        starts_a_line, self._is_mid_line = not self._is_mid_line, not piece.endswith(b"\n")
        at = None
        if starts_a_line:
            stamp, _, text = piece.partition(b" ")
            with suppress(ValueError, TypeError):
                at = (datetime.fromisoformat(stamp.decode()) - _EPOCH) // _MICROSECOND
                piece, self._has_begun = text, True
        # Before that comes the rest of a line from before `since_time`, or word that the log has gone.
        if self._has_begun:
            yield at, piece


class Tail:
    """Keeps the end of a pod's log, after that of `earlier` pods, in a form that cursors still fit."""

    def __init__(self, earlier: Iterable[Chunk]) -> None:
        self.chunks, self._splitter = deque(earlier), _Splitter()
        self._size = sum(len(chunk.text) + _CHUNK_OVERHEAD for chunk in self.chunks)
        self._has_bars = True

    def feed(self, data: bytes) -> None:
        chunks = self.chunks
        for at, text in self._splitter.split(data):
            if at is not None and (not chunks or at > chunks[-1].at):
                chunks.append(Chunk(at, text))
                self._size += len(text) + _CHUNK_OVERHEAD
            elif chunks:
                chunks[-1] = chunks[-1]._replace(text=chunks[-1].text + text)
                self._size += len(text)
        self._has_bars |= b"\r" in data
        if self._has_bars and self._size > KEPT_BYTES:
            self._drop_drawn_over()
        while (excess := self._size - KEPT_BYTES) > 0:
            first = chunks.popleft()
            if excess < len(first.text):
                chunks.appendleft(Chunk(first.at, first.text[excess:], first.cut + excess))
                self._size -= excess
            else:
                self._size -= len(first.text) + _CHUNK_OVERHEAD

    def _drop_drawn_over(self) -> None:
        """Only a chunk's start can be left out, since cursors count its bytes."""
        self._has_bars = False
        for index, (at, text, cut) in enumerate(list(self.chunks)):
            if over := _drawn_over(text.partition(b"\n")[0]):
                self.chunks[index] = Chunk(at, text[over:], cut + over)
                self._size -= over


class PageReader:
    """Cuts a page from what was `kept` of earlier pods, and a log that comes with `timestamps`."""

    def __init__(self, cursor: Cursor, kept: Sequence[Chunk] = ()) -> None:
        self._cursor, self._to_skip = cursor, cursor.skip
        self._at: int | None = None  # the latest timestamp, once the cursor's line is reached
        self._passed = 0  # bytes, since the start of the first line with that timestamp
        self._output, self._splitter = bytearray(), _Splitter()
        self._gap = bool(cursor.at and cursor.skip)  # until the line that was read last is found again
        for chunk in kept:
            self._take(*chunk)
        # The next pod is read from its start, since its node's clock may be behind.
        self.since_time = (cursor if self._at is None else START).since_time

    @property
    def is_full(self) -> bool:
        return len(self._output) >= PAGE_BYTES

    def feed(self, data: bytes) -> None:
        for at, piece in self._splitter.split(data):
            self._take(at, piece)

    def _take(self, at: int | None, piece: bytes, cut: int = 0) -> None:
        if self.is_full:
            return
        if at is not None:
            self._reach(at)
        if self._at is None:
            return
        if cut and at == self._cursor.at:
            self._gap, self._to_skip = self._to_skip < cut, max(0, self._to_skip - cut)
        skipped = min(self._to_skip, len(piece))
        taken = piece[skipped : skipped + PAGE_BYTES - len(self._output)]
        self._to_skip -= skipped
        self._passed += cut + skipped + len(taken)
        self._output += taken

    def _reach(self, at: int) -> None:
        if self._at is None and at >= self._cursor.at:
            self._at, self._gap = at, self._gap and at != self._cursor.at
            if self._gap:
                self._to_skip = 0
        elif self._at is not None and at > self._at:
            self._at, self._passed = at, 0

    def page(self) -> Page:
        if self._output and self._at is not None:
            return Page(bytes(self._output), Cursor(self._at, self._passed), self._gap)
        # With nothing to skip, the same gap is not reported again.
        return Page(b"", Cursor(self._cursor.at) if self._gap else self._cursor, self._gap)

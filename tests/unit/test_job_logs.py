"""Paging through a pod's log, against a model of how a kubelet serves it."""

from datetime import UTC, datetime, timedelta, timezone
from unittest.mock import patch

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gpuspawner.model.jobs import logs
from gpuspawner.model.jobs.logs import END, START, Cursor, PageReader, Tail

ROTATE, POLL = "rotate", "poll"
BEGAN = datetime(2026, 3, 1, tzinfo=timezone(timedelta(hours=2)))  # containerd writes the node's local time


class Kubelet:
    def __init__(self):
        self.entries, self.now, self.sent = [], BEGAN, 0

    def write(self, pause, text):
        """Each entry is a line, or a part of one."""
        self.now += timedelta(seconds=pause)
        self.entries += [(self.now, entry) for entry in text.splitlines(keepends=True)]

    def rotate(self):
        self.entries, self.now = [], self.now + timedelta(milliseconds=1)

    def body(self, since_time=START.since_time):
        body, starts_a_line = b"", True
        for at, entry in self.entries:
            if at >= datetime.fromisoformat(since_time):
                stamp = f"{at:%Y-%m-%dT%H:%M:%S.%f}321+02:00 ".encode()
                body += stamp + entry if starts_a_line else entry
            starts_a_line = entry.endswith(b"\n")
        return body

    def page(self, cursor, chunk=7, kept=()):
        reader = PageReader(Cursor.parse(str(cursor)), kept)
        body = self.body(reader.since_time)
        self.sent = len(body)
        for first in range(0, len(body), chunk):
            reader.feed(body[first : first + chunk])
        return reader.page()


WRITES = st.tuples(
    st.sampled_from([0, 0.001, 0.6, 3]),
    st.lists(st.sampled_from([b"a", b" ", b"\r", b"\n", b"\xff", b"2026-03-01 ", b"x" * 45]), max_size=6).map(
        b"".join
    ),
)


@given(st.lists(WRITES | st.sampled_from([ROTATE, POLL, POLL])), st.integers(1, 200), st.integers(5, 99))
@example([(0, b"a\n"), POLL, (0, b"lost\n"), ROTATE], 7, 50)
@example([(0, b"10%\r"), POLL, (3, b"99%\n"), (0.001, b"next\n"), POLL, (3, b"last\n")], 7, 50)
def test_a_follower_gets_each_byte_once_and_is_told_of_each_gap(steps, chunk, size):
    kubelet, cursor, unread, may_have_lost, has_begun = Kubelet(), START, b"", False, False
    for step in [*steps, POLL]:
        if step == ROTATE:
            kubelet.rotate()
            unread, may_have_lost = b"", has_begun
        elif step == POLL:
            with patch.object(logs, "PAGE_BYTES", size):
                while True:
                    output, cursor, gap = kubelet.page(cursor, chunk)
                    assert (output, gap) == (unread[:size], may_have_lost)
                    has_begun = bool(output) or (has_begun and not gap)
                    unread, may_have_lost = unread[size:], False
                    if not output:
                        break
        else:
            kubelet.write(*step)
            unread += step[1]


def kept_of(kubelet, earlier=()):
    tail = Tail(earlier)
    tail.feed(kubelet.body())
    return list(tail.chunks)


@given(st.lists(WRITES | st.sampled_from([POLL, POLL, -2, 5])))
def test_a_follower_gets_each_byte_of_each_attempt_once_whatever_the_nodes_clocks_say(steps):
    """A number moves the job to a node whose clock is that many seconds ahead."""
    kubelet, kept, cursor, unread = Kubelet(), [], START, b""
    for step in [*steps, POLL]:
        if step == POLL:
            output, cursor, gap = kubelet.page(cursor, kept=kept)
            assert (output, gap) == (unread, False)
            unread = b""
        elif isinstance(step, int):
            kept = kept_of(kubelet, kept)
            kubelet.entries, kubelet.now = [], kubelet.now + timedelta(seconds=step)
        else:
            kubelet.write(*step)
            unread += step[1]


@pytest.mark.parametrize(("unread", "gap"), [(100, False), (logs.KEPT_BYTES, True)])
def test_a_progress_bar_that_is_longer_than_what_is_kept_loses_only_its_start(unread, gap):
    kubelet = Kubelet()
    kubelet.write(1, b"#" * 50_000)
    cursor = kubelet.page(START, 4096).next
    kubelet.write(1, b"#" * unread + b"saved\n")
    kept = kept_of(kubelet)
    page = Kubelet().page(cursor, kept=kept)
    assert page.output.endswith(b"#saved\n") and page.gap == gap and (gap or len(page.output) == unread + 6)
    assert Kubelet().page(page.next, kept=kept).output == b"" and len(kept[0].text) < logs.KEPT_BYTES


@pytest.mark.parametrize("drawing", [b"\r%d of 9999", b"%d of 9999\r", b"\r%d of 9999\x1b[A\n"])
def test_a_progress_bar_leaves_room_for_the_lines_before_it(drawing):
    shown = b"loss 0.5\r\n"
    for step in range(10_000):
        shown = logs.as_shown(shown + drawing % step)[-100:]
    assert shown.split() == b"loss 0.5 9999 of 9999".split()


def test_what_is_kept_of_an_attempt_has_only_a_progress_bars_last_drawing():
    kubelet = Kubelet()
    for text in (
        b"loss 0.5\n",
        b"".join(b"\r%d of 9999" % step for step in range(10_000)) + b"\n",
        b"saved\n",
    ):
        kubelet.write(1, text)
    page = Kubelet().page(START, kept=kept_of(kubelet))
    assert page.output == b"loss 0.5\n9999 of 9999\nsaved\n"
    assert kubelet.page(page.next).output == b""


def test_a_poll_fetches_only_the_last_second_again():
    kubelet = Kubelet()
    for step in range(1000):
        kubelet.write(0.5, b"step %d\n" % step)
    cursor = kubelet.page(START).next
    kubelet.write(0.5, b"done\n")
    assert kubelet.page(cursor).output == b"done\n" and kubelet.sent < 200


@pytest.mark.parametrize("offset", [0, 3, 4, 9, 10, 1000])
def test_a_plain_offset_counts_bytes_of_output(offset):
    kubelet = Kubelet()
    kubelet.write(1, b"one\n")
    kubelet.write(1, b"two\n..")
    page = kubelet.page(Cursor(0, offset))
    assert (page.output, page.gap) == (b"one\ntwo\n.."[offset:], False)


def test_only_a_cursor_is_read_as_one():
    assert [Cursor.parse(text) for text in ("", str(END), "5", "-1-0", "1-1\n", "9" * 18 + "-0")] == [
        START,
        END,
        *[None] * 4,
    ]
    assert datetime.fromisoformat(END.since_time) > datetime.now(UTC)

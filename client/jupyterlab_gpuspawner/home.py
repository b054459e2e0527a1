"""Measure this server's home and tell the hub, which cannot see into a volume."""

import asyncio
import contextlib
import math
import os
import threading
import time
import zlib
from concurrent.futures import Future
from pathlib import Path

from .hub import ABSENT_SECONDS, GPUStatus, Json
from .pausing import places

_REPEAT_SECONDS = 600  # for a report that has not changed
_MAX_NAMES = 1000  # which is as many as the hub takes
_COUNTING_SHARE = 0.01  # of the time, the most that goes into adding up files


def own_volume() -> Path | None:
    """Where the user's own claim is mounted, or else their folder."""
    path = os.environ.get("GPUSPAWNER_HOME")
    return Path(path) if path else places.home()


def disk_of(home: Path) -> Json:
    disk = os.statvfs(home)
    return {
        "total": disk.f_blocks * disk.f_frsize,
        "used": max(0, disk.f_blocks - disk.f_bfree) * disk.f_frsize,
        "free": disk.f_bavail * disk.f_frsize,
        "out_of_inodes": bool(disk.f_files and not disk.f_favail),
    }


def size_of(home: Path, skipped: set[str]) -> int:
    """As `du` counts. `du -x` would also count a group's folder that is mounted from the same disk."""
    total, linked, folders = 0, set(), [os.path.realpath(home)]
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    if entry.path in skipped:
                        continue
                    status = entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif status.st_nlink > 1:  # conda links each package into every environment
                        if status.st_ino in linked:
                            continue
                        linked.add(status.st_ino)
                    total += status.st_blocks * 512
    return total


def names_in(home: Path) -> list[int]:
    """Checksums of the names at the top of the home, so that the hub mounts no gift over one of them."""
    mounted, taken = places.lasting(), []
    with contextlib.suppress(OSError), os.scandir(home) as entries:
        for entry in entries:
            is_own = not entry.name.startswith(".") and os.path.realpath(entry.path) not in mounted
            if is_own and not _is_empty_folder(entry):
                taken.append(zlib.crc32(os.fsencode(entry.name)))
                if len(taken) == _MAX_NAMES:
                    break
    return sorted(taken)


def _is_empty_folder(entry: os.DirEntry[str]) -> bool:
    """Whether it is an empty folder, such as an earlier mount leaves behind."""
    if entry.is_dir(follow_symlinks=False):
        with contextlib.suppress(OSError), os.scandir(entry.path) as inside:
            return next(inside, None) is None
    return False


def _roughly(report: Json) -> list[object]:
    return [value if isinstance(value, list) else f"{value or 0:.1e}" for value in report.values()]


class HomeGauge:
    def __init__(self, home: Path, hub: GPUStatus) -> None:
        self._home, self._hub = home, hub
        self.entry: Json | None = None  # the hub's last answer, which has its sentences
        self._counted: int | None = None
        self._count_at = -math.inf

    async def keep_reporting(self) -> None:
        reported, repeat_at = None, -math.inf
        while True:
            pause = 2 * self._hub.refresh_seconds
            try:
                report = await self._in_thread()
            except OSError as error:
                self._hub.log.debug("Cannot measure the home: %r", error)
            else:
                if _roughly(report) != reported or time.monotonic() > repeat_at:
                    status, answer = await self._hub.report_home(report)
                    if status == 200:
                        begins_to_count = answer["shares_disk"] and not self._is_counting
                        self.entry, reported = answer, _roughly(report)
                        # A change of policy may end a warning.
                        repeat_at = time.monotonic() + (0 if answer["warning"] else _REPEAT_SECONDS)
                        pause = 0 if begins_to_count else pause
                    elif status == 404:  # the hub lacks the route, or this is no home that it looks after
                        pause = ABSENT_SECONDS
            await asyncio.sleep(pause)

    @property
    def _is_counting(self) -> bool:
        return bool(self.entry and self.entry["shares_disk"])

    async def _in_thread(self) -> Json:
        """Measure in a daemon thread, since a stop would wait for the loop's own threads on a slow disk."""
        done: Future[Json] = Future()

        def measure() -> None:
            try:
                done.set_result(self._measure())
            except OSError as error:
                done.set_exception(error)

        done.set_running_or_notify_cancel()
        threading.Thread(target=measure, daemon=True).start()
        return await asyncio.wrap_future(done)

    def _measure(self) -> Json:
        if self._is_counting and (began := time.monotonic()) >= self._count_at:
            self._counted = size_of(self._home, set(places.mounts()))
            self._count_at = began + (time.monotonic() - began) / _COUNTING_SHARE
        counted = self._counted if self._is_counting else None
        return disk_of(self._home) | {"counted": counted, "names": names_in(self._home)}

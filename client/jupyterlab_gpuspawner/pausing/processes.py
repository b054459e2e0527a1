"""Read processes from /proc."""

import contextlib
import os
from dataclasses import dataclass

TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    group: int
    terminal: int
    began: int  # in ticks since boot; with the pid, it names a process for good
    ticks: int  # of CPU time
    reaped: int  # page faults of the children that it has waited for, which even the briefest adds to
    memory: int

    @property
    def key(self) -> tuple[int, int]:
        return self.pid, self.began


def read(pid: int, main_thread: bool = False) -> Process | None:
    """None for one that has ended."""
    stat = _contents(f"/proc/{pid}/task/{pid}/stat" if main_thread else f"/proc/{pid}/stat")
    fields = stat.rpartition(b")")[2].split()
    if len(fields) < 22 or fields[0] in (b"Z", b"X"):
        return None
    parent, group, terminal, reaped, user, system, began, pages = (
        int(fields[index]) for index in (1, 2, 4, 8, 11, 12, 19, 21)
    )
    return Process(pid, parent, group, terminal, began, user + system, reaped, pages * _PAGE)


def read_all() -> dict[int, Process]:
    found = (read(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return {process.pid: process for process in found if process}


def arguments(pid: int) -> list[str]:
    return _contents(f"/proc/{pid}/cmdline").decode(errors="replace").rstrip("\0").split("\0")


def has_variable(pid: int, name: str, value: str) -> bool:
    return f"{name}={value}".encode() in _contents(f"/proc/{pid}/environ").split(b"\0")


def shares_our_container(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/mnt") == os.readlink("/proc/self/ns/mnt")
    return False


def ticks_since_boot() -> float:
    return float(_contents("/proc/uptime").split()[0]) * TICKS_A_SECOND


def _contents(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""

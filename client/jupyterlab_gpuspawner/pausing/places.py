"""Which folders outlast the pod, as the hub has told it, and which can be used for a moment."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

SHARED_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")
_ESCAPE = re.compile(r"\\([0-7]{3})")  # as the kernel writes a space in a path


def is_within(path: str, folders: Iterable[str]) -> bool:
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


def lasting() -> list[str]:
    paths = [*os.environ.get("GPUSPAWNER_LASTING", "").split(":"), os.environ.get("GPUSPAWNER_HOME", "")]
    return [os.path.realpath(path) for path in paths if os.path.isabs(path)]


def lasts(path: str) -> bool:
    return is_within(os.path.realpath(path), lasting())


def home() -> Path | None:
    """The user's own folder that outlasts the pod, if there is one."""
    paths = (os.environ.get(name, "") for name in ("HOME", "GPUSPAWNER_HOME"))
    return next((Path(path) for path in paths if os.path.isabs(path) and lasts(path)), None)


def mounts() -> dict[str, bool]:
    """Each mount point in this container, and whether it is writable."""
    with contextlib.suppress(OSError), open("/proc/self/mounts", errors="surrogateescape") as table:
        rows = [line.split(" ") for line in table]
        return {_ESCAPE.sub(lambda code: chr(int(code[1], 8)), r[1]): r[3].startswith("rw") for r in rows}
    return {}


def new_scratch() -> Path:
    """A private folder for a kernel's answer. It is not in the home, which may be full."""
    for parent in (os.environ.get("TMPDIR", ""), *SHARED_TEMPORARY):
        with contextlib.suppress(OSError):
            if parent and not lasts(parent) and shutil.disk_usage(parent).free >= 2**20:
                return Path(tempfile.mkdtemp(prefix="gpuspawner-", dir=parent))
    return Path(tempfile.mkdtemp(prefix="gpuspawner-"))

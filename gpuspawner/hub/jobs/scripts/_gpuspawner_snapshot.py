"""Says which copy of a file a job reads: the submitted one, unless a job has rewritten the file since.

Every Python in the job imports this as it starts, so it needs nothing but the standard library of 3.6.
The snapshot's layout is described in the client's submissions/store.py.
"""

import os
from contextlib import suppress
from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))  # a folder that lasts as long as the attempt
FACTS = os.path.join(HERE, "facts")

# As they are before sitecustomize replaces them.
read_file, stat = open, os.stat

_SHARED = (".py", ".sh", ".json", ".yaml", ".yml", ".toml", ".cfg", ".ini", ".txt")
_MOST_NOTED = 1000  # of the files outside its snapshot that a process rewrites


def content(path: str) -> bytes:
    with read_file(path, "rb") as file:
        return file.read()


def entries(path: str) -> "list[str]":
    return os.fsdecode(content(path)).split("\0")[:-1]


def append(path: str, *texts: str) -> None:
    with read_file(path, "ab") as file:
        file.write(os.fsencode("".join(text + "\0" for text in texts)))


def real(path: str) -> str:
    """Without links among its folders. The path need not exist."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder or "."), name)


class Snapshot:
    def __init__(self) -> None:
        self.home, self.folder, self.record, taken, self.python, *keys = entries(FACTS)
        self.taken = float(taken)
        self.keys = {self.path_of(key): key for key in keys}
        self.names = {key.rpartition("/")[2] for key in keys}
        self._noted: set[str] = set()

    def path_of(self, key: str) -> str:
        return (self.home.rstrip("/") if key.startswith("home/") else "") + key[len("home") :]

    def key_of(self, path: str) -> str:
        home = self.home.rstrip("/")
        return "home" + path[len(home) :] if path.startswith(home + "/") else "root" + path

    def find(self, path: Any) -> "str | None":
        """The real path of a file that is in the snapshot. It is quick for the many that are not."""
        try:
            text = os.fsdecode(path)
            found = real(text) if text.rpartition("/")[2] in self.names else None
        except (TypeError, ValueError, OSError):
            return None
        return found if found in self.keys else None

    def copy_of(self, path: Any, if_changed: bool = False) -> "str | None":
        """The file to read in its place, if any."""
        found = self.find(path)
        if found is None:
            return None
        has_changed = self.has_changed(found)
        if (if_changed and not has_changed) or (has_changed and self.keys[found] in self.rewritten()):
            return None
        return os.path.join(self.folder, self.keys[found])

    def has_changed(self, path: str) -> bool:
        """By its content, since a renamed folder keeps its files' times, and NFS reports them late."""
        copy = os.path.join(self.folder, self.keys[path])
        try:
            return stat(path).st_size != stat(copy).st_size or content(path) != content(copy)
        except OSError:
            return True

    def rewritten(self) -> "set[str]":
        """The keys of files written by this job, and by those that were still running after the snapshot."""
        keys, folder = set(), os.path.dirname(self.record)
        for name in os.listdir(folder):
            with suppress(OSError):
                if stat(os.path.join(folder, name)).st_mtime >= self.taken:
                    keys.update(entries(os.path.join(folder, name)))
        return keys

    def note_write(self, path: Any) -> None:
        """Call it before the job writes or removes a file, which a later job's snapshot may also have."""
        with suppress(TypeError, ValueError, OSError):
            text = os.fsdecode(path)
            found = self.find(text)
            if found is None and text.endswith(_SHARED) and len(self._noted) < _MOST_NOTED:
                found = real(text) if os.path.lexists(text) else None
            if found and found not in self._noted:
                self._noted.add(found)
                append(self.record, self.key_of(found))

"""One server's saved states on disk.

A save writes new folders and then replaces the manifest, so until then the earlier states are whole.
What may be done with a state is told by an empty file beside it, its mark. A mark changes by a rename
or an unlink, which is atomic and needs no room on a full disk.
"""

import contextlib
import hashlib
import os
import re
import shutil
import time
from enum import Enum
from pathlib import Path

from . import manifest as manifests
from .manifest import ID, Manifest, Unreadable

MANIFEST = "manifest.json"
# Exists from the start of a save until its end, so the next start can tell that one was cut short.
UNFINISHED = "unfinished"
# Room held back for the manifest, so that even a full home can say what was lost.
RESERVE, RESERVE_BYTES = "reserve", 2**16
LARGEST_MARGIN = 2**28
# No save takes this long, so data that no manifest lists by then was left by a kill.
ABANDONED_SECONDS = 86400


class Mark(Enum):
    VALID = "valid"  # restored at the next start, and deleted by any later work
    KEPT = "kept"  # did not load whole; tried again at each start, and offered after later work
    OFFERED = "offered"  # restored only on request
    RESTORING = "restoring"  # found at a start, it means that restoring ended the server
    CRASHED = "crashed"  # restoring it ended the kernel or the server, so it is restored only on request


class Store:
    def __init__(self, home: Path, user: str, server: str) -> None:
        self.user, self.server = user, server
        self._home = home
        self._root = home / ".gpuspawner" / "states"
        digest = hashlib.sha256(f"{user}\0{server}".encode(errors="replace")).hexdigest()[:12]
        self.folder = self._root / f"{re.sub('[^a-z0-9]+', '-', server.lower())[:40] or 'default'}-{digest}"

    def prepare(self) -> None:
        """Make the folders, and make them private again: a kubelet's fsGroup widens modes at each mount."""
        for folder in (self._root.parent, self._root, self.folder):
            folder.mkdir(mode=0o700, exist_ok=True)
        _restrict(self._root.parent)
        for parent, folders, files in os.walk(self._root):
            for name in (".", *folders, *files):
                _restrict(Path(parent, name))

    def hold_reserve(self) -> None:
        path = self.folder / RESERVE
        with contextlib.suppress(OSError):
            if not path.exists() or path.stat().st_size < RESERVE_BYTES:
                _write(path, os.urandom(RESERVE_BYTES), sync=False)  # a disk may compress zeros

    def free(self) -> int:
        return shutil.disk_usage(self._home).free

    def room(self) -> int:
        """The bytes that a save may take. The rest is left for notebooks, and for the next start."""
        usage = shutil.disk_usage(self._home)
        return max(0, usage.free - min(LARGEST_MARGIN, usage.total // 20))

    def read(self) -> Manifest | None:
        try:
            manifest = manifests.loads((self.folder / MANIFEST).read_bytes())
        except FileNotFoundError:
            return None
        if (manifest.user, manifest.server) != (self.user, self.server):
            raise Unreadable("It belongs to another server.")
        return manifest

    def commit(self, manifest: Manifest) -> None:
        draft = self.folder / f"{MANIFEST}.new"
        try:
            try:
                _write(draft, manifests.dumps(manifest))
            except OSError:
                (self.folder / RESERVE).unlink(missing_ok=True)
                _write(draft, manifests.dumps(manifest))
            draft.replace(self.folder / MANIFEST)
        finally:
            draft.unlink(missing_ok=True)
        self._sync()

    def begin(self) -> None:
        self.prepare()
        _write(self.folder / UNFINISHED, b"")
        self._sync()

    def end(self) -> bool:
        """Whether a save had begun."""
        try:
            (self.folder / UNFINISHED).unlink()
        except FileNotFoundError:
            return False
        return True

    def data(self, id: str) -> Path:
        return self.folder / id

    def mark_file(self, id: str, mark: Mark) -> Path:
        return self.folder / f"{id}.{mark.value}"

    def mark_of(self, id: str) -> Mark | None:
        return next((mark for mark in Mark if self.mark_file(id, mark).exists()), None)

    def add(self, id: str) -> None:
        _write(self.mark_file(id, Mark.VALID), b"", sync=False)  # the commit syncs the folder

    def mark(self, id: str, mark: Mark | None) -> None:
        """Change a state's mark. A state that has none is void, and stays so."""
        if (before := self.mark_of(id)) in (None, mark):
            return
        assert before
        with contextlib.suppress(FileNotFoundError):  # its kernel may unlink it too
            if mark:
                self.mark_file(id, before).rename(self.mark_file(id, mark))
            else:
                self.mark_file(id, before).unlink()
        self._sync()

    def remove(self, id: str) -> None:
        self.mark(id, None)
        shutil.rmtree(self.data(id), ignore_errors=True)

    def ids(self) -> set[str]:
        """Of everything that has data or a mark, whether or not the manifest lists it."""
        return {path.stem for path in self.folder.iterdir() if ID.fullmatch(path.stem)}

    def clear(self) -> None:
        for id in self.ids():
            self.remove(id)
        (self.folder / MANIFEST).unlink(missing_ok=True)

    def clear_others(self) -> None:
        """Delete the old data of servers that share this home. Their marks stay, to tell their owner."""
        for folder in self._root.iterdir():
            if folder != self.folder and not folder.is_symlink():
                with contextlib.suppress(OSError, Unreadable):
                    _clear_old(folder)

    def _sync(self) -> None:
        with contextlib.suppress(OSError):  # not every file system can sync a folder
            descriptor = os.open(self.folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _clear_old(folder: Path) -> None:
    path = folder / MANIFEST
    states = manifests.loads(path.read_bytes()).states if path.exists() else []
    expiries = {state.id: state.expires_at for state in states}
    for data in folder.iterdir():
        if ID.fullmatch(data.name):
            expires_at = expiries.get(data.name, data.stat().st_mtime + ABANDONED_SECONDS)
            if expires_at < time.time():
                shutil.rmtree(data, ignore_errors=True)


def _write(path: Path, content: bytes, sync: bool = True) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600), "wb") as file:
        file.write(content)
        file.flush()
        if sync:
            os.fsync(file.fileno())


def _restrict(path: Path) -> None:
    with contextlib.suppress(OSError):  # SMB, for one, has no modes of its own
        if not path.is_symlink():
            path.chmod(0o700 if path.is_dir() else 0o600)

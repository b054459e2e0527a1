"""The folder in the home that keeps submissions. Jobs read it later, so its layout is permanent.

submissions/ID.json              a job's variables, its snapshot's digest, and when that was taken
snapshots/DIGEST/manifest.json   each file's SHA-256, by its key: home/PATH, or root/PATH outside the home
snapshots/DIGEST/KEY             the files
written/JOB                      the keys of files that a job has rewritten
"""

import hashlib
import json
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

_SPARED_SECONDS = 24 * 3600  # the hub may not have heard of a submission yet


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _entries(folder: Path) -> list[Path]:
    return list(folder.iterdir()) if folder.is_dir() else []


def _load(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


class Store:
    """The submissions and snapshots in one home. Its methods raise OSError."""

    def __init__(self) -> None:
        self._home = Path(os.path.realpath(Path.home()))
        self._folder = self._home / ".gpuspawner"
        self._submissions, self._snapshots = self._folder / "submissions", self._folder / "snapshots"
        self._user = [os.environ.get(f"JUPYTERHUB_{name}") for name in ("USER", "API_URL")]
        for folder in (self._folder, self._submissions, self._snapshots):
            folder.mkdir(mode=0o700, exist_ok=True)
            with suppress(PermissionError):  # not all storage has modes
                folder.chmod(0o700)  # a pod's fsGroup opens everything to the group

    def now(self) -> float:
        """The time by the storage's clock, which also dates the user's files."""
        (clock := self._folder / "clock").touch()
        return clock.stat().st_mtime

    def add_submission(self, env: Mapping[str, str], snapshot: str | None, taken: float) -> str:
        """Store a job's variables and return their id, which is random so that it gives no value away."""
        name = secrets.token_hex(8)
        with open(self._submissions / f"{name}.json", "x", opener=lambda p, f: os.open(p, f, 0o600)) as file:
            json.dump({"user": self._user, "env": env, "snapshot": snapshot, "taken": taken}, file)
        return name

    def remove_submission(self, name: str) -> None:
        (self._submissions / f"{name}.json").unlink(missing_ok=True)

    def add_snapshot(self, paths: Iterable[Path]) -> str:
        """The same files are stored once, and those that the latest snapshot also has are linked to it."""
        contents = {}
        for path in sorted(paths):
            with suppress(FileNotFoundError):
                contents[self._key(path)] = path.read_bytes()
        manifest = json.dumps({key: _digest(content) for key, content in contents.items()}).encode()
        final = self._snapshots / _digest(manifest)[:32]
        contents["manifest.json"] = manifest
        if not final.is_dir():
            self._write(final, contents)
        os.utime(final)
        for key, content in contents.items():
            if not self._has(final / key, content):  # someone has edited or removed it
                self._replace(final / key, content)
        return final.name

    def _key(self, path: Path) -> str:
        return f"home/{path.relative_to(self._home)}" if path.is_relative_to(self._home) else f"root{path}"

    @staticmethod
    def _has(path: Path, content: bytes) -> bool:
        return path.is_file() and path.read_bytes() == content

    @staticmethod
    def _replace(path: Path, content: bytes) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        (draft := path.with_name(secrets.token_hex(8))).write_bytes(content)
        draft.replace(path)

    def _write(self, final: Path, contents: Mapping[str, bytes]) -> None:
        whole = (path for path in _entries(self._snapshots) if not path.name.startswith("."))
        latest = max(whole, key=os.path.getmtime, default=final)
        draft = Path(tempfile.mkdtemp(prefix=".", dir=self._snapshots))
        try:
            for key, content in contents.items():
                (draft / key).parent.mkdir(parents=True, exist_ok=True)
                with suppress(OSError):  # not all storage has links
                    if self._has(latest / key, content):
                        os.link(latest / key, draft / key)
                        continue
                (draft / key).write_bytes(content)
            draft.rename(final)
        except OSError:
            shutil.rmtree(draft, ignore_errors=True)
            if not final.is_dir():  # or another submission was quicker
                raise

    def tidy(self, listed: Callable[[], set[str]]) -> None:
        """Once a day, remove what no job needs. `listed` gives the submissions of the user's jobs."""
        stamp, old = self._folder / "tidied", time.time() - _SPARED_SECONDS
        if stamp.exists() and stamp.stat().st_mtime > old:
            return
        submissions = {path: _load(path) for path in _entries(self._submissions)}
        # A home may be shared with another user or another hub, whose jobs are not listed.
        own = [
            x
            for x, about in submissions.items()
            if about.get("user") == self._user and x.stat().st_mtime < old
        ]
        needed = listed() if own else set()
        stamp.touch()
        for path in own:
            if path.stem not in needed:
                path.unlink(missing_ok=True)
                del submissions[path]
        snapshots = {about.get("snapshot") for about in submissions.values()}
        for path in _entries(self._snapshots):
            if path.name not in snapshots and path.stat().st_mtime < old:
                shutil.rmtree(path.rename(path.with_name(f".{secrets.token_hex(8)}")))
        first = min([old, *(about.get("taken", 0) for about in submissions.values())])
        for path in _entries(self._folder / "written"):
            if path.stat().st_mtime < first:
                path.unlink(missing_ok=True)

"""The sandbox's folders: the state that may outlive a run, and the scratch space that never does."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import SandboxError

_LOCK = "gpuspawner-demo.lock"
_CONTENTS = ["demo.json", "etcd", "hub", "kubeconfig", "logs", "volumes"]
# Kernels' sockets lie under the scratch folder, and a socket's path is at most 107 bytes.
_LONGEST_TEMP_PATH = 24


def remove_tree(folder: Path) -> None:
    """Remove a folder, even where a user left read-only folders in it."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, children, _ in os.walk(folder):
        for path in (Path(parent), *(Path(parent, child) for child in children)):
            if not path.is_symlink():
                with contextlib.suppress(OSError):
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    base = tempfile.gettempdir()
    if len(os.fsencode(base)) > _LONGEST_TEMP_PATH and os.access("/tmp", os.W_OK):
        base = "/tmp"
    folder = Path(tempfile.mkdtemp(prefix="gpuspawner-", dir=base))
    # If we are killed, this reads no line; it gives the guards time to end their programs, then sweeps.
    sweeper = subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _ || { sleep 2; rm -rf -- "$0"; }', folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield folder
    finally:
        remove_tree(folder)
        sweeper.communicate(b"\n")


@contextlib.contextmanager
def state_folder(folder: Path) -> Iterator[Path]:
    """Make `folder` private, and hold it against other demos."""
    folder = folder.absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _check_is_ours(folder)
        folder.chmod(0o700)
        lock = (folder / _LOCK).open("a")
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else str(error.strerror).lower()
        raise SandboxError(f"{folder} cannot hold the demo's state ({cause}); choose another.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SandboxError(
                f"{folder} is in use by another demo; stop that one or choose another folder."
            ) from None
        yield folder


def _check_is_ours(folder: Path) -> None:
    status = folder.stat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o1000:  # sticky, as /tmp is
        raise SandboxError(f"{folder} is not yours alone; choose a new folder for the demo's state.")
    if not (folder / _LOCK).exists():
        for name in _CONTENTS:
            if os.path.lexists(folder / name):
                raise SandboxError(f"{folder} already holds a {name!r} of its own; choose an empty folder.")

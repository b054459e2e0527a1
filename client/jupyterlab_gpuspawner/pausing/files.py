"""Find the files that were written since the server began, in places that end with the pod."""

import contextlib
import glob
import os
import re
import sys
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

from . import places
from .losses import Json, loss

# For each folder that is searched, and for the whole search.
MOST_ENTRIES, MOST_SECONDS = 5000, 1.5
MOST_NAMED = 5  # in one folder; past that, the folder is named

_SYSTEM = ("/proc", "/sys", "/dev", "/run", "/etc", "/var/run", "/var/log", "/var/cache", "/var/lib")
# What Jupyter, Python and common libraries leave about, and can make again.
_LITTER = re.compile(
    r"__pycache__|.*\.(pyc|lock|pid)|\.ipynb_checkpoints|\.virtual_documents|\.jupyter.*|\.ipython|jupyter"
    r"|ipykernel_\d+|(kernel|jpserver)-.*\.(json|html)|gpuspawner-\w{8}|\.gpuspawner"
    r"|\.cache|\.config|\.npm|\.nv|\.triton|\.keras|\.conda|\.\w+_history|\.lesshst|\.viminfo|\.wget-hsts"
    r"|torchinductor_.*|torch_\d+_.*|torch_extensions|torch-shm-dir-.*|_remote_module_non_scriptable\.py"
    r"|pymp-.*|sem\..*|loky-.*|joblib_memmapping_folder_.*|__KMP_REGISTERED_LIB_.*|nccl-.*|cuda\.shm\..*"
    r"|matplotlib-\w{8}|pip-[a-z-]+-\w{8}|__autograph_generated_file.*|hsperfdata_.*|tmux-\d+|ssh-\w+"
    r"|node-compile-cache|v8-compile-cache.*|python-languageserver-cancellation|\.tensorboard-info"
)


def usual_folders() -> list[str]:
    """Where a user is likely to write, most likely first, as the search has only so much time."""
    prefixes = [sys.prefix, os.path.expanduser("~/.local"), *glob.glob(f"{glob.escape(sys.prefix)}/envs/*")]
    packages = [
        path for prefix in prefixes for path in glob.glob(f"{glob.escape(prefix)}/lib/python*/*-packages")
    ]
    mounted = [path for path, is_writable in places.mounts().items() if is_writable]  # such as an emptyDir
    others = [path for path in (*mounted, *glob.glob("/*")) if not places.is_within(path, _SYSTEM)]
    own = [os.environ.get("TMPDIR", ""), os.path.expanduser("~"), os.getcwd()]
    writable = (path for path in others if path != "/" and os.access(path, os.W_OK))
    return [*places.SHARED_TEMPORARY, *own, *packages, *writable]


def written(folders: Iterable[str], mentioned: Iterable[str], since: float) -> list[Json]:
    """Searches `folders`, and the paths that the kernels' cells and variables have `mentioned`."""
    search = _Search(since)
    # A cell that says "/" or "/tmp" has not said where it wrote.
    specific = [path for path in mentioned if os.path.realpath(path) not in ("/", *places.SHARED_TEMPORARY)]
    for path in [*specific, *folders]:
        if os.path.isabs(path):
            search.add(os.path.realpath(path))
    return list(search.losses())


class _Search:
    def __init__(self, since: float) -> None:
        self._since, self._until = since, time.monotonic() + MOST_SECONDS
        self._lasting = places.lasting()
        self._seen: set[str] = set()
        self._files: dict[str, list[str]] = defaultdict(list)  # by the folder that would stand for them
        self._packages: list[str] = []

    def add(self, root: str) -> None:
        if places.is_within(root, _SYSTEM) and not places.is_within(root, ["/dev/shm"]):
            return
        queue, entries = deque([(root, root)]), 0
        # Breadth first, so that one deep tree does not use up the search.
        while queue and time.monotonic() < self._until:
            path, group = queue.popleft()
            if path in self._seen or places.is_within(path, self._lasting):
                continue
            self._seen.add(path)
            with contextlib.suppress(OSError):
                # What changes on a read-only mount, such as a data set's, is someone else's doing.
                if os.path.islink(path) or os.statvfs(path).f_flag & os.ST_RDONLY:
                    continue
                if os.path.isfile(path):
                    is_unused = os.path.basename(path).startswith("tmp") and not os.path.getsize(path)
                    if self._is_new(path) and not is_unused:
                        self._files[group].append(path)
                elif path.endswith(("/site-packages", "/dist-packages")):
                    found = glob.glob(f"{glob.escape(path)}/*.dist-info")
                    self._packages += [package for package in found if self._is_new(package)]
                elif entries < MOST_ENTRIES:
                    with os.scandir(path) as listing:
                        for entry, _ in zip(listing, range(MOST_ENTRIES), strict=False):
                            entries += 1
                            if not _LITTER.fullmatch(entry.name):
                                is_top = path == root and entry.is_dir(follow_symlinks=False)
                                queue.append((entry.path, entry.path if is_top else group))

    def _is_new(self, path: str) -> bool:
        # Not the time of modification, which tar and unzip set to that of the original.
        status = os.stat(path)
        return status.st_ctime >= self._since and os.getuid() in (0, status.st_uid)

    def losses(self) -> Iterator[Json]:
        for group, paths in sorted(self._files.items()):
            if len(paths) > MOST_NAMED:
                yield loss("file", _text(f"{group}/"), f"{len(paths)} files outside your home")
            else:
                yield from (loss("file", _text(path), "a file outside your home") for path in sorted(paths))
        for path in sorted(self._packages):
            name = os.path.basename(path).removesuffix(".dist-info").replace("-", " ")
            yield loss("file", _text(name), "a package installed outside your home")


def _text(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")

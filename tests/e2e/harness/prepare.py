"""Fetches and builds all that the sealed cluster cannot: python -m tests.e2e.harness.prepare STATE"""

import fcntl
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import HarnessError, host, programs
from .images import Builder


def prepare(state: Path) -> None:
    cache, scratch = host.cache_folder(), state / "scratch"
    scratch.mkdir()
    (state / "images").mkdir()
    with (cache / "lock").open("w") as lock, ThreadPoolExecutor() as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another run may be filling the same cache
        folder = pool.submit(programs.cluster_programs, cache)
        Builder(cache, scratch).export_all(state / "images")
        (state / "bin").symlink_to(folder.result())
    shutil.rmtree(scratch)


if __name__ == "__main__":
    try:
        prepare(Path(sys.argv[1]))
    except HarnessError as error:
        sys.exit(str(error))

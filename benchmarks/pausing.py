"""Time a pause and a resume against a plain write or read of the same arrays, and a plain stop or spawn."""

import argparse
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from gpuspawner.sandbox.folders import scratch_folder
from tests.support.demo import Demo
from tests.support.kernels import Notebook

from . import results
from .pair import start

USER, PROFILE = "ada", "cpu"
ARRAYS = 8
POLICY = f"profiles: [{{slug: {PROFILE}}}]"

_MAKE = "import numpy, os; arrays = [numpy.random.default_rng(n).random({}) for n in range({})]"
_SUM = "print(sum(array.sum() for array in arrays))"
_WRITE = """
with open("plain", "wb") as file:
    for array in arrays:
        array.tofile(file)
    file.flush()
    os.fsync(file.fileno())
del file, array
"""
_READ = """
import numpy
with open("plain", "rb") as file:
    arrays = [numpy.fromfile(file, count={}) for _ in range({})]
"""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pausing", description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000, help="of arrays; by default 1000")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.megabytes < 1 or options.rounds < 1:
        parser.error("--megabytes and --rounds must be at least 1")
    with scratch_folder() as folder:
        (folder / "policy.yaml").write_text(POLICY)
        with closing(Demo(["--policy", folder / "policy.yaml"], folder, None)) as hub:
            hub.wait_until_ready()
            bench = _Bench(hub, options.megabytes * 10**6 // 8 // ARRAYS)
            for number in range(options.rounds):
                for turn in (bench.plain, bench.paused)[:: 1 if number % 2 else -1]:
                    turn()
    _print(bench.samples, options.megabytes)


class _Bench:
    def __init__(self, hub: Demo, length: int) -> None:
        self._hub, self._length = hub, length
        self._notebook = Notebook(f"{hub.url}/user/{USER}", hub.token(USER))
        self.samples: dict[str, list[float]] = defaultdict(list)

    def plain(self) -> None:
        total = self._fill()
        self._time("write", lambda: self._run(_WRITE))
        self._time("stop", self._stop)
        self._empty_cache()
        self._time("spawn", self._start)
        self._time("read", lambda: self._run(_READ.format(self._length, ARRAYS)))
        self._finish(total)

    def paused(self) -> None:
        total = self._fill()
        kernel = self._kernel()
        memory = kernel.memory_info().rss
        with _peak(kernel) as peak:
            self._time("pause", lambda: self._stop("POST", f"gpu/pause?user={USER}"))
        self.samples["saving"].append(peak() / memory)
        self._empty_cache()
        self._time("resume", self._start)
        self.samples["restoring"].append(_high_water(self._kernel()) / memory)
        self._finish(total)

    def _fill(self) -> str:
        self._start()
        self._run(_MAKE.format(self._length, ARRAYS))
        return self._notebook.run(_SUM)

    def _finish(self, total: str) -> None:
        if (found := self._notebook.run(_SUM)) != total:
            raise RuntimeError(f"The arrays summed to {total}, and now to {found}.")
        self._run("import pathlib; pathlib.Path('plain').unlink(missing_ok=True)")
        self._notebook.api("DELETE", f"kernels/{self._notebook.kernel()}").raise_for_status()
        self._stop()

    def _start(self) -> None:
        """Until a cell answers."""
        start(self._hub, USER, PROFILE)
        self._run("pass")

    def _stop(self, method: str = "DELETE", path: str = f"users/{USER}/server") -> None:
        if not (response := self._hub.api(method, path, timeout=600)).ok:
            raise RuntimeError(f"The hub refused: {response.text}")
        while self._hub.server(USER):
            time.sleep(0.02)

    def _run(self, code: str) -> None:
        if output := self._notebook.run(code):
            raise RuntimeError(f"A cell failed: {output}")

    def _kernel(self) -> psutil.Process:
        return psutil.Process(int(self._notebook.run("print(__import__('os').getpid())")))

    def _time(self, name: str, action: Callable[[], object]) -> None:
        began = time.perf_counter()
        action()
        self.samples[name].append(time.perf_counter() - began)

    def _empty_cache(self) -> None:
        """A new pod is seldom on the node that wrote the files."""
        for path in (self._hub.state / "volumes").rglob("*"):
            if path.is_file():
                with path.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _high_water(process: psutil.Process) -> int:
    """The most memory that it has had, or 0 once it has ended."""
    try:
        return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    except (OSError, IndexError):
        return 0


@contextmanager
def _peak(process: psutil.Process) -> Iterator[Callable[[], int]]:
    """Linux keeps the peak, but only while the process lives."""
    seen, done = [_high_water(process)], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            seen.append(_high_water(process))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield lambda: max(seen)
    finally:
        done.set()
        watcher.join()


def _print(samples: dict[str, list[float]], megabytes: int) -> None:
    results.heading()
    for name, parts in (("pause", ("write", "stop")), ("resume", ("read", "spawn"))):
        for part in parts:
            results.figure(f"A plain {part}", samples[part], None)
        plain = [[sum(pair)] for pair in zip(*(samples[part] for part in parts), strict=True)]
        title = f"A {name} with {megabytes} MB, against those two"
        results.ratio(title, plain, [[each] for each in samples[name]], 2)
    for name in ("saving", "restoring"):
        results.figure(f"Peak memory while {name}, over the kernel's", samples[name], 1.2, "{:.2f} x".format)


if __name__ == "__main__":
    main()

"""Time the save and the restore of 1 GB in a real kernel, against a plain write and read of as many bytes."""

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.kernels import Kernel

SIZE = 10**9
KINDS = {
    "nothing": "data = 1",
    "arrays": f"import numpy as np; data = [np.random.rand({SIZE // 80}) for _ in range(10)]",
    "strided": f"import numpy as np; data = np.random.rand({SIZE // 800}, 100)[::-1, ::2]",
    "frame": f"import numpy, pandas\ndata = pandas.DataFrame(numpy.ones(({SIZE // 80}, 10)), copy=False)",
    "tensors": f"import torch; data = [torch.rand({SIZE // 40}) for _ in range(10)]",
    "bytes": f"data = bytes(range(250)) * {SIZE // 250}",
}
_PLAIN = f"""
import os, time
data = bytes(range(250)) * {SIZE // 250}
began = time.perf_counter()
with open("plain", "wb") as file:
    file.write(data); file.flush(); os.fsync(file.fileno())
written = time.perf_counter() - began
del data
began = time.perf_counter()
with open("plain", "rb") as file:
    data = file.read()
print(written, time.perf_counter() - began)
os.unlink("plain")
"""


def _memory(kernel: Kernel, field: str) -> int:
    status = Path(f"/proc/{kernel.manager.provisioner.pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0])


def _timed(call, state: Path) -> float:
    began = time.perf_counter()
    answer = call(state)
    if answer["problem"] or answer["losses"]:
        raise RuntimeError(answer)
    return time.perf_counter() - began


def measure(cell: str, folder: Path) -> list[float]:
    state = folder / "state"
    with Kernel(folder) as kernel:
        write, read = map(float, kernel.run(_PLAIN).split())
    with Kernel(folder) as kernel:
        kernel.run(cell)
        before = _memory(kernel, "VmRSS")
        save = _timed(kernel.save, state)
        save_peak = _memory(kernel, "VmHWM")
    with Kernel(folder) as kernel:
        kernel.run(cell.partition("data =")[0])  # importing takes as long without a pause
        restore = _timed(kernel.restore, state)
        restore_peak = _memory(kernel, "VmHWM")
    shutil.rmtree(state)
    return [save, write, restore, read, save_peak / before, restore_peak / before]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernel_state", description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"any of {', '.join(KINDS)}; by default all")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if set(options.kinds) - set(KINDS) or options.rounds < 1:
        parser.error(f"choose from {', '.join(KINDS)}, and at least 1 round")
    print("kind", "save s", "write s", "restore s", "read s", "peak in save", "peak in restore", sep=" | ")
    with tempfile.TemporaryDirectory(prefix="kernel-state-") as folder:
        for kind in options.kinds or KINDS:
            rounds = [measure(KINDS[kind], Path(folder)) for _ in range(options.rounds)]
            medians = (f"{statistics.median(column):.2f}" for column in zip(*rounds, strict=True))
            print(kind, *medians, sep=" | ", flush=True)


if __name__ == "__main__":
    main()

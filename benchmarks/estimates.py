"""How many waits fall inside the estimate, in the half of the trace that it was not tuned on."""

import sys
from pathlib import Path

from gpuspawner.model.policy.schema import Queue

from . import results
from .replay.figures import foresight
from .replay.lines import Hub
from .replay.playing import play
from .replay.trace import GPUS_PER_NODE, half, read_tasks

_GPUS = (40, 48)  # on 32 a third of the requests never run, and the replay takes minutes
_EVERY = 3


def run(trace: Path) -> None:
    tasks = read_tasks(trace, "skewed")
    for gpus in _GPUS:
        hub = Hub(gpus // GPUS_PER_NODE, Queue(), _EVERY, judged=half(tasks, "second"))
        inside = foresight(play(tasks, hub), hub.estimates)["Inside"]
        if inside == "-":
            sys.exit(
                f"Nobody in {trace} waits for {gpus} GPUs; give the whole of the trace's list of requests."
            )
        results.share(f"Waits inside the estimate, {gpus} GPUs", float(inside.rstrip("%")) / 100, 0.8)

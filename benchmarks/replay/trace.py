"""The requests of Alibaba's cluster-trace-gpu-v2023, given to made-up users."""

import csv
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

GPUS_PER_NODE = 8
_USERS = 50

Row = dict[str, str]


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    user: int
    gpus: int  # a part of a GPU takes a whole one
    arrival: float
    duration: float


def _even(rows: Sequence[Row], random: Random) -> list[int]:
    return random.choices(range(_USERS), k=len(rows))


def _skewed(rows: Sequence[Row], random: Random) -> list[int]:
    return random.choices(range(_USERS), [1 / (rank + 1) for rank in range(_USERS)], k=len(rows))


def _alike(rows: Sequence[Row], random: Random) -> list[int]:
    """Requests for exactly the same resources are one user's, so a burst of them is one person's sweep."""
    shapes = [(row["cpu_milli"], row["memory_mib"], row["num_gpu"], row["gpu_milli"]) for row in rows]
    users = {shape: random.randrange(_USERS) for shape in dict.fromkeys(shapes)}
    return [users[shape] for shape in shapes]


ASSIGNMENTS: dict[str, Callable[[Sequence[Row], Random], list[int]]] = {
    "even": _even,
    "skewed": _skewed,
    "alike": _alike,
}


def read_tasks(path: Path, assignment: str, seed: int = 0) -> list[Task]:
    """In order of arrival. Raises OSError, or ValueError if the file is not such a trace."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        try:
            rows = list(csv.DictReader(file))
            users = ASSIGNMENTS[assignment](rows, Random(seed))
            tasks = [_task(str(n), row, user) for n, (row, user) in enumerate(zip(rows, users, strict=True))]
        except (KeyError, TypeError, csv.Error) as error:
            raise ValueError(error) from None
    if not any(task.gpus for task in tasks) or not all(0 <= task.gpus <= GPUS_PER_NODE for task in tasks):
        raise ValueError("no GPU requests, or one that no node could take")
    return sorted(tasks, key=lambda task: task.arrival)


def _task(name: str, row: Row, user: int) -> Task:
    arrival = int(row["creation_time"])
    began = int(row["scheduled_time"] or arrival)  # if never scheduled, it runs as long as it waited
    return Task(name, user, int(row["num_gpu"]), arrival, max(1, int(row["deletion_time"]) - began))


def half(tasks: Sequence[Task], which: str) -> set[Task]:
    """The "first" or "second" half of the GPU requests. Estimates are tuned on the first alone."""
    asking = [task for task in tasks if task.gpus]
    return set(asking[: len(asking) // 2] if which == "first" else asking[len(asking) // 2 :])

"""The answer to a check or a save."""

from collections.abc import Iterable

from .kernels import Kernel
from .losses import Json, listed, loss, size
from .store import Store

NO_HOME = "this server has no home that outlasts it"
FULL = "your home is full, or over its quota"
NO_TIME = "there was not enough time to save them"


def report(
    outcome: str, losses: Iterable[Json] = (), kernels: int = 0, bytes: int = 0, problem: str | None = None
) -> Json:
    return {
        "outcome": outcome,
        "losses": listed(losses),
        "kernels": kernels,
        "bytes": bytes,
        "problem": problem,
    }


def failed(problem: str) -> Json:
    return report("failed", problem=problem)


def busy(kernels: list[Kernel], programs: list[str]) -> Json:
    why = "a cell is running, so no variables have been checked"
    cells = [loss("cell", each.name, why, each.notebook) for each in kernels if each.cells]
    return report("busy", [*cells, *of_programs(programs)], len(kernels))


def of_programs(programs: list[str]) -> list[Json]:
    return [loss("program", line, "a running program") for line in programs]


def of_answer(kernel: Kernel, answer: Json) -> list[Json]:
    return [loss(each["kind"], each["name"], each["why"], kernel.notebook) for each in answer["losses"]]


def of_kernel(kernel: Kernel, why: str) -> Json:
    return loss("kernel", kernel.name, why, kernel.notebook)


def too_large(limit: float, needed: int = 0) -> str:
    if needed > limit:
        return f"they need {size(needed)}, and the limit is {size(limit)}"
    return f"they need more than the limit of {size(limit)}"


def no_room(store: Store, needed: int = 0) -> str:
    free, room = store.free(), store.room()
    if needed > free:
        return f"your home has {size(free)} free, and they need {size(needed)}"
    if needed > room:
        return f"your home has {size(free)} free, and the {size(needed)} that they need would all but fill it"
    return FULL

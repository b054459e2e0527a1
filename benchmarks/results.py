"""Print each measure as soon as it is known."""

from collections.abc import Callable, Sequence
from statistics import median

Rounds = Sequence[Sequence[float]]

_LINE = "{:<50} {:>9} {:>11}  {:<28} {}"


def heading() -> None:
    print(_LINE.format("Measure", "Stock", "gpuspawner", "Result (range over rounds)", "Target"))


def p95(values: Sequence[float]) -> float:
    return sorted(values)[round(0.95 * (len(values) - 1))]


def seconds(value: float) -> str:
    return f"{value:.2f} s" if value >= 1 else f"{value * 1000:.{1 if value < 0.1 else 0}f} ms"


def ratio(
    name: str,
    theirs: Rounds,
    ours: Rounds,
    target: float | None,
    of: Callable[[Sequence[float]], float] = median,
    each: float | None = None,
) -> None:
    """The ratio of all samples, and the least and greatest of one round's. `each` is a target for those."""
    against, own = (of([value for values in rounds for value in values]) for rounds in (theirs, ours))
    ratios = [of(mine) / of(other) for other, mine in zip(theirs, ours, strict=True)]
    result = f"{own / against:.2f} x ({min(ratios):.2f} to {max(ratios):.2f})"
    verdict = "" if target is None else _verdict(f"{target:g} x", own / against <= target)
    verdict += "" if each is None else _verdict(f"; every round below {each:g} x", max(ratios) < each)
    print(_LINE.format(name, seconds(against), seconds(own), result, verdict), flush=True)


def figure(
    name: str,
    values: Sequence[float],
    target: float | None,
    text: Callable[[float], str] = seconds,
    against: float | None = None,
) -> None:
    spread = f"({text(min(values))} to {text(max(values))})" if len(values) > 1 else ""
    verdict = "" if target is None else _verdict(text(target), median(values) <= target)
    print(
        _LINE.format(name, "" if against is None else text(against), text(median(values)), spread, verdict),
        flush=True,
    )


def share(name: str, value: float, least: float) -> None:
    print(_LINE.format(name, "", f"{value:.1%}", "", _verdict(f"{least:.0%}", value >= least)), flush=True)


def _verdict(target: str, is_met: bool) -> str:
    return f"{target}: {'met' if is_met else 'MISSED'}"

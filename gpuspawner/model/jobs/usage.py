"""How much of its GPUs a job used, from the exporter's readings. Too few give no figure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import BaseModel, ConfigDict

from ..devices.dcgm import Reading
from ..devices.gpu_types import GpuType
from ..quantities import MIB, size_text

LEAST_READINGS = 4
_LEAST_COVERED = 0.8  # of the run
_HEADROOM = 1.25  # for a peak that fell between two readings
_USABLE = 0.92  # of the memory on a card's box

Missing = Literal["shared", "short", "unread", "gaps"]
_WHY_MISSING = {
    "shared": "it shared its card with others",
    "short": "it ran too briefly to be measured",
    "unread": "the hub had no readings of it",
    "gaps": "the hub's readings cover too little of its run",
}


@dataclass(frozen=True, slots=True)
class Tally:
    """The readings of one pod so far."""

    began: float  # when its command did
    at: float  # of the last reading that counted, or `began`
    readings: int = 0
    seconds: float = 0  # that the readings cover
    load: float = 0  # the utilisation of its GPUs, times those seconds
    peak_mib: float | None = 0  # on any one GPU; None once a reading has lacked it
    worked: Sequence[str] = ()  # the GPUs that were ever seen at work
    is_shared: bool = False


def tallied(
    tally: Tally, devices: Sequence[Reading], units: int, interval: float, longest_gap: float
) -> Tally:
    """With one more round of readings, which counts only if it has every one of the pod's GPUs."""
    if any(one.shared for one in devices):
        return replace(tally, is_shared=True)
    loads = [one.mean_utilisation or 0 for one in devices if one.utilisation is not None]
    if not len(loads) == len(devices) == units:
        return tally
    at = min(one.at for one in devices)
    # An exporter puts a new pod's name on figures that it has kept from the card's last holder.
    if at <= tally.at or at < tally.began + interval:
        return tally
    seconds = at - tally.at if at - tally.at <= longest_gap else 0
    used = [tally.peak_mib, *(one.memory_used_mib for one in devices)]
    return replace(
        tally,
        at=at,
        readings=tally.readings + 1,
        seconds=tally.seconds + seconds,
        load=tally.load + seconds * sum(loads) / units,
        peak_mib=None if None in used else max(mib or 0 for mib in used),
        worked=sorted({*tally.worked, *(f"{one.uuid}/{one.slice}" for one in devices if one.utilisation)}),
    )


class Smaller(BaseModel):
    """A profile that would have done."""

    profile: str
    gpu_type: str
    share: float  # its size, as a part of what the job had


class Usage(BaseModel):
    """Part of a job's record, so the format is permanent. It has either `missing` or `mean`."""

    model_config = ConfigDict(frozen=True)

    missing: Missing | None = None
    mean: float | None = None  # a whole percentage, over its GPUs and its time
    peak_mib: int | None = None  # on any one GPU
    unused: int = 0  # GPUs that were never seen at work, while others were
    smaller: Smaller | None = None
    runs: int | None = None  # for a sweep: how many of its runs the figures are of

    @property
    def text(self) -> str:
        if self.mean is None:
            return f"Its GPU use is unknown, because {_WHY_MISSING[self.missing or 'unread']}."
        memory = "" if self.peak_mib is None else f", and peak GPU memory {size_text(self.peak_mib * MIB)}"
        of = f" over {self.runs:,} measured run{'s' * (self.runs != 1)}" if self.runs else ""
        sentences = [f"Mean GPU use was {self.mean:.0f}%{of}{memory}."]
        if self.unused:
            sentences.append(f"{self.unused} of its GPUs did no work.")
        if fit := self.smaller:
            sentences.append(
                f"By these figures, the smaller profile {fit.profile} ({fit.gpu_type}) would have done."
            )
        return " ".join(sentences)

    def row(self) -> dict[str, object]:
        figures = {"mean_utilisation": self.mean, "peak_memory_mib": self.peak_mib}
        return {**figures, "smaller_profile": self.smaller and self.smaller.profile, "text": self.text}


def usage_of(tallies: Sequence[Tally], gpu: GpuType, units: int, ended: float, interval: float) -> Usage:
    """`tallies` has one for each of the job's pods, and `units` counts the GPUs of all."""
    if gpu.is_replica or any(one.is_shared for one in tallies):
        return Usage(missing="shared")
    if min(one.readings for one in tallies) < LEAST_READINGS:
        if any(ended - one.began < (LEAST_READINGS + 2) * interval for one in tallies):
            return Usage(missing="short")
        return Usage(missing="gaps" if any(one.readings for one in tallies) else "unread")
    if any(
        not one.seconds or one.seconds + interval < _LEAST_COVERED * (ended - one.began) for one in tallies
    ):
        return Usage(missing="gaps")
    worked = sum(len(one.worked) for one in tallies)
    return Usage(
        mean=round(sum(one.load / one.seconds for one in tallies) / len(tallies)),
        peak_mib=_highest(one.peak_mib for one in tallies),
        unused=worked and max(0, units - worked),
    )


def _highest(peaks: Iterable[float | None]) -> int | None:
    found = list(peaks)
    return None if None in found else round(max(peak or 0 for peak in found))


def share_that_fits(usage: Usage, had: GpuType, other: GpuType) -> float | None:
    """The size of `other` as a part of `had`, if it is smaller and has room for both of the job's figures.

    A card's speed is not known, so it is taken to go with its memory. A shared card promises neither.
    """
    if (
        usage.mean is None
        or usage.peak_mib is None
        or other.is_replica
        or not (had.memory_gb and other.memory_gb)
    ):
        return None
    if other.memory_gb >= had.memory_gb or other.cards > had.cards:
        return None
    share = min(other.memory_gb / had.memory_gb, float(other.cards / had.cards))
    has_room = usage.peak_mib * _HEADROOM <= other.memory_gb * 1024 * _USABLE
    return round(share, 3) if has_room and usage.mean <= 100 * share else None


def of_sweep(runs: Sequence[Usage | None]) -> Usage | None:
    """The mean of its measured runs, their highest peak, and a smaller profile only if every run had one."""
    measured = [run for run in runs if run and run.mean is not None]
    if not measured:
        return next(filter(None, runs), None)
    smaller = [run.smaller for run in measured if run.smaller]
    return Usage(
        mean=round(sum(run.mean or 0 for run in measured) / len(measured)),
        peak_mib=_highest(run.peak_mib for run in measured),
        smaller=max(smaller, key=lambda one: one.share) if len(smaller) == len(runs) else None,
        runs=len(measured),
    )

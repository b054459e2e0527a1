"""The jobs and sweeps that the hub knows of, by id, name and owner."""

from collections.abc import Callable, Iterator
from functools import cache

from ...controller.workloads import Workloads
from ...model.annotations import Owner
from ...model.jobs.sweeps import number_of
from .driver import Job
from .sweep import Entry, Sweep


def _is_stored(entry: Job | Sweep) -> bool:
    return entry.is_stored if isinstance(entry, Sweep) else entry.stored_as is not None


class JobIndex:
    def __init__(self, workloads: Workloads) -> None:
        self._workloads = workloads
        self.jobs: dict[str, Job] = {}
        self.sweeps: dict[str, Sweep] = {}

    def stored(self) -> list[Job]:
        """Oldest first, with those runs of sweeps that are jobs just now."""
        return [job for job in self.jobs.values() if job.stored_as]

    def listed(self) -> list[Job | Sweep]:
        """Oldest first. A sweep stands for its runs."""
        return sorted(filter(_is_stored, self.entries()), key=lambda entry: entry.record.submitted)

    def entries(self) -> Iterator[Job | Sweep]:
        """Those that are still being submitted too."""
        yield from (job for job in self.jobs.values() if job.record.sweep not in self.sweeps)
        yield from self.sweeps.values()

    def _of(self, owner: Owner) -> list[Job | Sweep]:
        mine = (entry for entry in self.entries() if owner.is_account(entry.owner) and _is_stored(entry))
        return sorted(mine, key=lambda entry: entry.record.submitted)

    def find(self, job_id: str) -> Entry | None:
        sweep = self.sweeps.get(job_id.partition("-")[0])
        if sweep and sweep.is_stored and (number := number_of(job_id)):
            return sweep.run(number) if number <= sweep.total else None
        entry = self.jobs.get(job_id) or self.sweeps.get(job_id)
        return entry if entry and _is_stored(entry) else None

    def _finder(self, owner: Owner) -> Callable[[str], Entry | None]:
        by_name = cache(lambda: {entry.record.name: entry for entry in self._of(owner)})

        def find(id_or_name: str) -> Entry | None:
            entry = self.find(id_or_name.lower())
            return entry if entry and owner.is_account(entry.owner) else by_name().get(id_or_name)

        return find

    def forget(self, job: Job) -> None:
        del self.jobs[job.record.id], self._workloads.jobs[job.record.id]

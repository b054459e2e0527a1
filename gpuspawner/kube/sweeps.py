"""A sweep's objects: the ConfigMap that records it, and those of its runs."""

from collections.abc import AsyncIterator

from ..model.annotations import SWEEP
from ..model.jobs.sweeps import sweep_name
from ..model.scheduling import Json
from .api import ApiError, path_of
from .jobs import JobObjects


class SweepObjects:
    def __init__(self, jobs: JobObjects) -> None:
        self._jobs = jobs

    def _path(self, name: str | None = None) -> str:
        return path_of("configmaps", self._jobs.namespace, name)

    async def records(self) -> AsyncIterator[Json]:
        """In small pages, since one may have a megabyte."""
        async for page in self._jobs.api.pages(self._path(), size=4, labels=SWEEP):
            for item in page:
                yield item

    async def update(self, sweep_id: str, data: Json) -> None:
        """Keys that `data` lacks stay as they are."""
        await self._jobs.unless_gone("PATCH", self._path(sweep_name(sweep_id)), {"data": data})

    async def remove(self, sweep_id: str) -> None:
        await self._jobs.unless_gone("DELETE", self._path(sweep_name(sweep_id)), {})

    async def add_run(self, config_map: Json) -> str:
        """Create a run's record and return its uid. This is safe to repeat, since its name is fixed."""
        try:
            return await self._jobs.add_record(config_map)
        except ApiError as error:
            # A full quota answers before the name is looked at. The hub may list ConfigMaps, but not get one.
            named = f"metadata.name={config_map['metadata']['name']}"
            if error.status in (403, 409):
                async for page in self._jobs.api.pages(self._path(), fields=named):
                    for found in page:
                        return str(found["metadata"]["uid"])
            raise

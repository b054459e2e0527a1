"""Read and change a record that is kept as a series of Secrets."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Generic

from ..model.scheduling import Json
from ..model.series import Series, T
from .api import Api, ApiError, path_of


class RecordStore(Generic[T]):
    """One stored record. Each change is a new Secret, so writers cannot collide."""

    def __init__(self, api: Api, namespace: str, series: Series[T]) -> None:
        self._api, self.namespace, self._series = api, namespace, series
        self._lock = asyncio.Lock()
        self.records = series.empty  # as last read
        self.is_read = False

    async def change(self, edit: Callable[[T], T] = lambda records: records, in_thread: bool = False) -> None:
        """Read the records and store what `edit` makes of them, again and again until it changes nothing.

        Raises Damaged if they cannot be read.
        """
        async with self._lock:
            for _ in range(10):
                secrets = await self._read()
                edited = await asyncio.to_thread(edit, self.records) if in_thread else edit(self.records)
                if edited == self.records:
                    return await self._remove_older(secrets)
                try:
                    secret = await asyncio.to_thread(self._series.next_secret, edited)
                    await self._api.call("POST", path_of("secrets", self.namespace), body=secret)
                    self.records = replace(edited, version=edited.version + 1)
                except ApiError as error:
                    if error.status != 409:
                        raise
            raise TimeoutError(f"Others keep changing the record of {self._series.kind}.")

    async def _read(self) -> list[Json]:
        pages = self._api.pages(path_of("secrets", self.namespace), labels=self._series.selector)
        secrets = [secret async for page in pages for secret in page]
        secret = self._series.newest(secrets)
        if secret is None and self.records.version:
            # Someone deleted it, so put back what it held.
            restored = await asyncio.to_thread(
                self._series.next_secret, replace(self.records, version=self.records.version - 1)
            )
            await self._api.call("POST", path_of("secrets", self.namespace), body=restored)
        elif self._series.version_of(secret) != self.records.version:
            self.records = await asyncio.to_thread(self._series.read, secret)
        self.is_read = True
        return secrets

    async def _remove_older(self, secrets: list[Json]) -> None:
        for secret in secrets:
            if self._series.version_of(secret) < self.records.version:
                with suppress(ApiError):  # the next change tries again
                    await self._api.call(
                        "DELETE", path_of("secrets", self.namespace, secret["metadata"]["name"])
                    )

"""List a kind of object once, then follow its changes."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from ..model.cluster.decoding import decode
from ..model.cluster.objects import Key, key_of
from ..model.cluster.packed import PackedTable
from ..model.scheduling import Json
from ..pacing import Pace
from .api import Api, ApiError
from .retries import repeat

T = TypeVar("T")

# The server ends each watch after this long, which is how a connection that died silently is noticed.
WATCH_SECONDS = 20
STALE_SECONDS = 10
RIGHTS_RETRY_SECONDS = 30
# Less than one over the number of watches, or they would lengthen each other's slices.
_SHARE = 0.1


class Watch(Generic[T]):
    """Follows the first of `paths` that the hub has the right to, and moves up when it is granted more."""

    def __init__(
        self,
        api: Api,
        paths: Sequence[str],
        read: Callable[[Json], T | None],
        store: Callable[[Key, T | None], None],
        log: logging.Logger,
        on_rights: Callable[[], None] = lambda: None,
    ) -> None:
        self._api, self._paths, self._read, self._store, self._log = api, paths, read, store, log
        self._on_rights = on_rights
        self._keys = PackedTable()
        self._pace = Pace(_SHARE)  # or objects that have already arrived would all be read in one turn
        self._version: str | None = None
        self._lost_at: float | None = float("-inf")
        self._rights_checked_at, self._made_at = 0.0, time.monotonic()
        self._was_denied = False  # since it last listed
        self.path: str | None = None  # None while it has the right to none of them
        self.settled = asyncio.Event()  # set once it has listed, or knows that it may not

    @property
    def is_stale(self) -> bool:
        return self._lost_at is not None and time.monotonic() - self._lost_at > STALE_SECONDS

    @property
    def seconds_out_of_touch(self) -> float:
        return 0 if self._lost_at is None else time.monotonic() - max(self._lost_at, self._made_at)

    async def run(self) -> None:
        what = f"watch {self._paths[0]}"
        while True:
            await repeat(self._attempt, lambda error: isinstance(error, Exception), what, self._log)

    async def _attempt(self) -> None:
        try:
            await self._step()
        except Exception as error:
            if self._lost_at is None:
                self._lost_at = time.monotonic()
            # An expired or unknown version cannot be resumed from, and rights may have been withdrawn.
            if isinstance(error, ApiError) and error.status in (403, 404, 410, 504):
                self._version = None
                self._was_denied |= error.status in (403, 404)
            raise

    async def _step(self) -> None:
        could_gain = (
            self.path != self._paths[0] and time.monotonic() - self._rights_checked_at > RIGHTS_RETRY_SECONDS
        )
        # A watch opens even where its version has expired, which would make old data look fresh.
        if self.is_stale:
            self._version = None
        if self._version is None or could_gain:
            path = await self._permitted_path()
            if self._version is None or path != self.path:
                await self._list(path)
        if self.path is None:
            await asyncio.sleep(RIGHTS_RETRY_SECONDS)
        else:
            await self._follow(self.path)
            await asyncio.sleep(0.05)

    async def _permitted_path(self) -> str | None:
        if self.path == self._paths[0] and not self._was_denied:
            return self.path  # each request takes a busy hub many turns, during which it is out of touch
        self._rights_checked_at = time.monotonic()
        for path in self._paths:
            try:
                page = await self._api.call("GET", path, query={"limit": 1})
                query = {"watch": "true", "resourceVersion": page["metadata"]["resourceVersion"]}
                async with self._api.open("GET", path, timeout=30, query=query):
                    return path
            except ApiError as error:
                if error.status not in (403, 404):  # 404: this cluster has no such kind
                    raise
        return None

    async def _list(self, path: str | None) -> None:
        # Stored as they arrive, and removed only at the end, so usage is never undercounted meanwhile.
        unseen = self._keys.copy()
        version = None
        if path:
            async for page in self._api.pages(path):
                version = page.metadata["resourceVersion"]
                for manifest in page:
                    unseen.pop(self._put(manifest))
                    await self._pace.give_way()
        for key in unseen:
            self._remove(key)
            if path == self.path:  # otherwise they may be only out of sight, which must be known at once
                await self._pace.give_way()
        self._version, self.path, self._lost_at, self._was_denied = version, path, None, False
        self.settled.set()
        self._on_rights()

    async def _follow(self, path: str) -> None:
        query = {
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": WATCH_SECONDS,
        }
        async with self._api.open("GET", path, timeout=WATCH_SECONDS + 5, query=query) as response:
            self._lost_at = None
            async for line in response.content:
                event = decode(line)
                manifest = event["object"]
                if event["type"] == "ERROR":
                    raise ApiError.of(manifest)
                if event["type"] == "DELETED":
                    self._remove(key_of(manifest))
                elif event["type"] != "BOOKMARK":
                    self._put(manifest)
                self._version = manifest["metadata"]["resourceVersion"]
                await self._pace.give_way()

    def _put(self, manifest: Json) -> Key:
        key = key_of(manifest)
        try:
            record = self._read(manifest)
        except Exception:
            # One odd object must not blind the hub to the rest; its last reading stands.
            self._log.exception("Cannot read %s", "/".join(key))
            return key
        if record is None:
            self._remove(key)
        else:
            self._keys.put(key)
            self._store(key, record)
        return key

    def _remove(self, key: Key) -> None:
        if self._keys.pop(key) is not None:
            self._store(key, None)

"""A job's objects: the ConfigMap that records it and, from its grant, the Job and its pod."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from aiohttp import ClientResponse

from ..model.annotations import JOB, job_name
from ..model.jobs.logs import Page, PageReader, as_shown
from ..model.scheduling import Json
from ..pacing import Pace
from .api import Api, ApiError, path_of

_CHUNK_BYTES = 65536
LAST_LINES = 1000
_MOST_STREAMS = 48  # each takes one of the client's 100 connections


class JobObjects:
    """The requests that jobs make of the API server, in one namespace."""

    def __init__(self, api: Api, namespace: str) -> None:
        self.api, self.namespace = api, namespace
        self._streams = 0

    def _path(self, plural: str, job_id: str | None = None) -> str:
        return path_of(plural, self.namespace, job_id and job_name(job_id))

    async def records(self) -> AsyncIterator[Json]:
        async for page in self.api.pages(self._path("configmaps"), labels=JOB):
            for item in page:
                yield item

    async def add_record(self, config_map: Json) -> str:
        """Create the ConfigMap and return its uid."""
        return str(
            (await self.api.call("POST", self._path("configmaps"), body=config_map))["metadata"]["uid"]
        )

    async def update_record(self, job_id: str, data: Json) -> None:
        await self.unless_gone("PATCH", self._path("configmaps", job_id), {"data": data})

    async def remove_record(self, job_id: str) -> None:
        await self.unless_gone("DELETE", self._path("configmaps", job_id), {})

    async def ids_of_jobs(self) -> set[str]:
        pages = self.api.pages(self._path("jobs"), size=20, labels=JOB)
        return {job["metadata"]["labels"][JOB] async for page in pages for job in page}

    async def job(self, job_id: str) -> Json | None:
        return await self.api.get(self._path("jobs", job_id))

    async def try_pod(self, pod: Json) -> None:
        """Raise if the pod would be rejected, which the Job controller would retry in silence."""
        await self.api.call("POST", self._path("pods"), query={"dryRun": "All"}, body=pod)

    async def add_job(self, job: Json) -> None:
        """Create the Job. This is safe to repeat, since its name is fixed."""
        try:
            await self.api.call("POST", self._path("jobs"), body=job)
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise

    async def remove_job(self, job_id: str) -> None:
        await self.unless_gone("DELETE", self._path("jobs", job_id), {"propagationPolicy": "Background"})

    async def remove_pod(self, name: str, grace: int | None = None) -> None:
        """For a pod that is already terminating, `grace` can only shorten its time, and None leaves it."""
        options = {} if grace is None else {"gracePeriodSeconds": grace}
        await self.unless_gone("DELETE", path_of("pods", self.namespace, name), options)

    async def signal_pod(self, name: str, grace: int) -> None:
        """Have SIGTERM sent, and SIGKILL `grace` seconds later. A pod that has finished stays as it is."""
        path = path_of("pods", self.namespace, name)
        while (pod := await self.api.get(path)) and pod["status"].get("phase") not in ("Succeeded", "Failed"):
            if await self._remove_if_unchanged(path, pod, {"gracePeriodSeconds": grace}):
                return

    async def remove_pod_if_unbound(self, name: str) -> bool:
        """Delete the pod unless it has been given a node, and return whether it was deleted."""
        path = path_of("pods", self.namespace, name)
        pod = await self.api.get(path)
        if pod is None or pod["spec"].get("nodeName"):
            return False
        return await self._remove_if_unchanged(path, pod, {})

    async def _remove_if_unchanged(self, path: str, pod: Json, options: Json) -> bool:
        unchanged = {"preconditions": {"resourceVersion": pod["metadata"]["resourceVersion"]}}
        try:
            await self.api.call("DELETE", path, body=unchanged | options)
        except ApiError as error:
            if error.status in (404, 409):
                return False
            raise
        return True

    async def events(self, pod_uid: str) -> list[Json]:
        pages = self.api.pages(self._path("events"), fields=f"involvedObject.uid={pod_uid}")
        return [event async for page in pages for event in page]

    async def log_end(self, pod: str, size: int) -> bytes:
        end, pace = b"", Pace()
        async with self._log(pod, {"tailLines": LAST_LINES}) as response:
            async for chunk in response.content.iter_chunked(_CHUNK_BYTES):
                end = as_shown(end + chunk)[-size:]
                await pace.give_way()
        return end

    async def log_after(self, pod: str, reader: PageReader) -> Page:
        pace = Pace()
        async with self._log(pod, {"timestamps": "true", "sinceTime": reader.since_time}) as response:
            async for chunk in response.content.iter_chunked(_CHUNK_BYTES):
                reader.feed(chunk)
                if reader.is_full:
                    break
                await pace.give_way()  # buffered chunks would otherwise never yield the loop
        return reader.page()

    @asynccontextmanager
    async def last_lines(self, pod: str, follow_for: float = 0) -> AsyncIterator[AsyncIterator[bytes]]:
        """With timestamps. What comes next follows for that many seconds, if a connection can be spared."""
        follows = bool(follow_for) and self._streams < _MOST_STREAMS
        query = {"timestamps": "true", "tailLines": LAST_LINES, "follow": str(follows).lower()}
        self._streams += follows
        try:
            async with self._log(pod, query, 10 + follows * follow_for) as response:
                yield response.content.iter_chunked(_CHUNK_BYTES)
        finally:
            self._streams -= follows

    def _log(self, pod: str, query: Json, timeout: float = 10) -> AbstractAsyncContextManager[ClientResponse]:
        path = path_of("pods", self.namespace, pod) + "/log"
        return self.api.open("GET", path, timeout=timeout, query=query)

    async def unless_gone(self, method: str, path: str, body: Json) -> None:
        try:
            await self.api.call(method, path, body=body)
        except ApiError as error:
            if error.status != 404:
                raise

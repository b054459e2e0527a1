"""Raw requests to the API server. Typed models cost too much: a large list stalls the hub for seconds."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp
import msgspec
from kubernetes_asyncio.client import ApiException

from ..model.cluster.decoding import decode
from ..model.scheduling import Json

NETWORK_ERRORS = (aiohttp.ClientError, OSError, TimeoutError)
DENIED = (401, 403)

# An API server that is starting refuses everyone, until it has read who may do what.
_WARM_UP_SECONDS = 30
_READINESS = "/readyz?exclude=etcd&exclude=etcd-readiness"  # a slow etcd causes no refusals

_GROUPS = {
    "jobs": "batch",
    "networkpolicies": "networking.k8s.io",
    "storageclasses": "storage.k8s.io",
    "nodepools": "karpenter.sh",
    "nodeclaims": "karpenter.sh",
    "deviceclasses": "resource.k8s.io",
    "resourceclaims": "resource.k8s.io",
    "resourceclaimtemplates": "resource.k8s.io",
    "resourceslices": "resource.k8s.io",
}


class ApiError(Exception):
    """An error status from the API server."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(f"{status} {message}")
        self.status = status
        self.reason = reason
        self.message = message
        self.headers: Mapping[str, str] = {}

    @classmethod
    def of(cls, status: Json) -> "ApiError":
        return cls(status.get("code", 500), status.get("reason", ""), status.get("message", ""))


class Page(msgspec.Struct):
    """A part of a list, whose objects are decoded one at a time.

    Decoded together, they would outlive the young garbage collections, and so bring on full ones.
    """

    metadata: Json
    items: list[msgspec.Raw] | None = None

    def __iter__(self) -> Iterator[Json]:
        return map(decode, self.items or ())


def path_of(plural: str, namespace: str | None = None, name: str | None = None) -> str:
    group = f"/apis/{_GROUPS[plural]}/v1" if plural in _GROUPS else "/api/v1"
    return "/".join(filter(None, [group, namespace and f"namespaces/{namespace}", plural, name]))


class Api:
    """The hub's connection to the API server."""

    def __init__(self, client: Any) -> None:
        """`client` is a kubernetes_asyncio ApiClient, which brings the address and the credentials."""
        self._client = client
        self.unreachable_at = float("-inf")  # when it last was, on the monotonic clock
        self._first_look: asyncio.Future[None] | None = None

    @property
    def is_warming_up(self) -> bool:
        return time.monotonic() - self.unreachable_at < _WARM_UP_SECONDS

    def is_outage(self, error: BaseException) -> bool:
        """Whether the API server failed to answer, and did not refuse."""
        if isinstance(error, (ApiError, ApiException)):
            status = error.status
            return bool(status >= 500 or status == 429 or (status in DENIED and self.is_warming_up))
        return isinstance(error, NETWORK_ERRORS)

    async def first_look(self) -> None:
        """Find out, once, whether the API server has only just started: a new hub has missed the outage."""
        self._first_look = self._first_look or asyncio.ensure_future(self._ask_if_ready())
        await asyncio.shield(self._first_look)

    async def _ask_if_ready(self) -> None:
        with suppress(*NETWORK_ERRORS):
            async with await self._send("GET", _READINESS, timeout=30) as response:
                if not response.ok:
                    self.unreachable_at = time.monotonic()

    async def _send(
        self, method: str, path: str, timeout: float, query: Json | None = None, body: Json | None = None
    ) -> aiohttp.ClientResponse:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            response: aiohttp.ClientResponse = await self._client.call_api(
                path,
                method,
                query_params=list((query or {}).items()),
                header_params={"Accept": "application/json", "Content-Type": content_type},
                body=body,
                auth_settings=["BearerToken"],
                _preload_content=False,
                _request_timeout=timeout,
            )
        except aiohttp.ClientConnectorError:
            self.unreachable_at = time.monotonic()
            raise
        return response

    @asynccontextmanager
    async def open(
        self, method: str, path: str, *, timeout: float, query: Json | None = None, body: Json | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        await self.first_look()
        warming_up = self.is_warming_up  # as of now, however late the answer is read
        async with await self._send(method, path, timeout, query, body) as response:
            if response.status >= 400:
                text = await response.text()
                try:
                    status = {**json.loads(text), "code": response.status}
                except (ValueError, TypeError):
                    status = {"code": response.status, "message": text[:200]}
                if response.status in DENIED and (warming_up or self.is_warming_up):
                    status["code"] = 503
                error = ApiError.of(status)
                error.headers = response.headers
                raise error
            yield response

    async def call(
        self,
        method: str,
        path: str,
        *,
        timeout: float = 30,
        query: Json | None = None,
        body: Json | None = None,
    ) -> Json:
        async with self.open(method, path, timeout=timeout, query=query, body=body) as response:
            return dict(decode(await response.read()))

    async def get(self, path: str, timeout: float = 30) -> Json | None:
        try:
            return await self.call("GET", path, timeout=timeout)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def pages(
        self, path: str, size: int = 100, fields: str | None = None, labels: str | None = None
    ) -> AsyncIterator[Page]:
        """List objects in small pages, so that parsing one never holds the event loop for long."""
        selectors = {"fieldSelector": fields, "labelSelector": labels}
        query: Json = {"limit": size} | {name: value for name, value in selectors.items() if value}
        while True:
            async with self.open("GET", path, timeout=30, query=query) as response:
                page = decode(await response.read(), Page)
            yield page
            if not (token := page.metadata.get("continue")):
                return
            query["continue"] = token

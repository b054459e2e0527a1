"""Call gpuspawner's extension in a running notebook server."""

import logging
import ssl
from collections.abc import Mapping
from functools import cache
from typing import TypeVar

import aiohttp
from jupyterhub.utils import make_ssl_context, url_path_join
from pydantic import BaseModel, ValidationError

from ...model.homes.mounts import LASTING
from ...model.pausing import Report, Work
from ...model.scheduling import Json
from ..state import Spawner

_Answer = TypeVar("_Answer", bound=BaseModel)

_BRIEF_SECONDS = 5
_LATE_SECONDS = 1  # for an answer that the server gives at the end of its time
_MAX_BYTES = 512 * 1024


class ServerApi:
    """Each call gives None if the server lacks the extension, or has nowhere to save."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log

    def can_save(self, spawner: Spawner) -> bool:
        """As far as its pod shows."""
        return bool(_variables(spawner).get(LASTING))

    async def work(self, spawner: Spawner) -> Work | None:
        """Also None if it does not answer."""
        try:
            return await self._call(spawner, "work", None, _BRIEF_SECONDS, Work)
        except (aiohttp.ClientError, TimeoutError):
            return None

    async def report(self, spawner: Spawner, route: str, request: Json) -> Report | None:
        """`route` is "check" or "save". It takes little more than the request's `seconds`."""
        if not self.can_save(spawner):
            return None
        try:
            return await self._call(spawner, route, request, request["seconds"] + _LATE_SECONDS, Report)
        except (aiohttp.ClientError, TimeoutError) as error:
            self._log.warning("Cannot ask %s to %s its kernels: %r", spawner.full_name, route, error)
            return Report(outcome="failed", problem="the server did not answer")

    async def release(self, spawner: Spawner) -> None:
        """Let its kernels run on. They do so by themselves after a while, if this does not arrive."""
        try:
            await self._call(spawner, "release", {}, _BRIEF_SECONDS, Report)
        except (aiohttp.ClientError, TimeoutError) as error:
            self._log.warning("Cannot release the kernels of %s: %r", spawner.full_name, error)

    async def _call(
        self, spawner: Spawner, route: str, body: Json | None, seconds: float, model: type[_Answer]
    ) -> _Answer | None:
        # A restarted hub has only the token's hash, but the pod has the token.
        token = spawner.api_token or _variables(spawner).get("JUPYTERHUB_API_TOKEN")
        if not (token and spawner.server):
            return None
        settings = spawner.user.settings
        context = _context(*(settings.get(f"internal_ssl_{name}") for name in ("key", "cert", "ca")))
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(seconds)) as session,
            session.request(
                "GET" if body is None else "POST",
                url_path_join(spawner.server.url, "api/gpuspawner", route),
                json=body,
                headers={"Authorization": f"Bearer {token}"},
                ssl=context or True,
                allow_redirects=False,
            ) as response,
        ):
            if response.status >= 500:
                response.raise_for_status()
            content = b""
            while len(content) <= _MAX_BYTES and (more := await response.content.readany()):
                content += more
        try:
            return model.model_validate_json(content)
        except ValidationError:
            return None


@cache
def _context(key: str | None, certificate: str | None, authority: str | None) -> ssl.SSLContext | None:
    context: ssl.SSLContext | None = make_ssl_context(key, certificate, cafile=authority)
    return context


def _variables(spawner: Spawner) -> Mapping[str, str]:
    pod = spawner.current_pod
    entries = pod["spec"]["containers"][0].get("env", ()) if pod else ()
    return {entry["name"]: entry.get("value", "") for entry in entries}

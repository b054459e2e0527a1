"""Call a route of gpuspawner's extension in a running notebook server."""

import ssl
from collections.abc import Mapping
from functools import cache
from typing import TypeVar

import aiohttp
from jupyterhub.utils import make_ssl_context, url_path_join
from pydantic import BaseModel, ValidationError

from ..model.scheduling import Json
from .state import Spawner

_Answer = TypeVar("_Answer", bound=BaseModel)

_MAX_BYTES = 512 * 1024


async def call_server(
    spawner: Spawner, route: str, body: Json | None, seconds: float, model: type[_Answer]
) -> _Answer | None:
    """None if it has no such route. Raises aiohttp.ClientError or TimeoutError if it does not answer."""
    # A restarted hub has only the token's hash, but the pod has the token.
    token = spawner.api_token or pod_variables(spawner).get("JUPYTERHUB_API_TOKEN")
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


def pod_variables(spawner: Spawner) -> Mapping[str, str]:
    pod = spawner.current_pod
    entries = pod["spec"]["containers"][0].get("env", ()) if pod else ()
    return {entry["name"]: entry.get("value", "") for entry in entries}

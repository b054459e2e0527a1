"""Ask a running notebook server about its kernels, and to save them."""

import logging

import aiohttp

from ...model.homes.mounts import LASTING
from ...model.pausing import Report, Work
from ...model.scheduling import Json
from ..server_calls import call_server, pod_variables
from ..state import Spawner

_BRIEF_SECONDS = 5
_LATE_SECONDS = 1  # for an answer that the server gives at the end of its time


class ServerApi:
    """Each call gives None if the server lacks the extension, or has nowhere to save."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log

    def can_save(self, spawner: Spawner) -> bool:
        """Whether the server's pod has a volume that outlasts it."""
        return bool(pod_variables(spawner).get(LASTING))

    async def work(self, spawner: Spawner) -> Work | None:
        """What is running in the server. Also None if it does not answer."""
        try:
            return await call_server(spawner, "work", None, _BRIEF_SECONDS, Work)
        except (aiohttp.ClientError, TimeoutError):
            return None

    async def report(self, spawner: Spawner, route: str, request: Json) -> Report | None:
        """`route` is "check" or "save". It takes little more than the request's `seconds`."""
        if not self.can_save(spawner):
            return None
        try:
            return await call_server(spawner, route, request, request["seconds"] + _LATE_SECONDS, Report)
        except (aiohttp.ClientError, TimeoutError) as error:
            self._log.warning("Cannot ask %s to %s its kernels: %r", spawner.full_name, route, error)
            return Report(outcome="failed", problem="the server did not answer")

    async def release(self, spawner: Spawner) -> None:
        """Let its kernels run on. They do so by themselves after a while, if this does not arrive."""
        try:
            await call_server(spawner, "release", {}, _BRIEF_SECONDS, Report)
        except (aiohttp.ClientError, TimeoutError) as error:
            self._log.warning("Cannot release the kernels of %s: %r", spawner.full_name, error)

"""The routes by which the browser asks the hub."""

import json
from typing import TYPE_CHECKING

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from tornado.web import authenticated

from .home import HomeGauge
from .hub import GPUStatus

if TYPE_CHECKING:
    from .pausing.service import Pausing

# The hub's proxy counts every answer below 300 as the user's activity, and the idle culler believes it.
# With no Location, a browser hands this one to the page like any other, and logs no error.
NOT_ACTIVITY = 300


class _Handler(APIHandler):
    auth_resource = "gpuspawner"

    def initialize(self, gpu: GPUStatus, pausing: "Pausing | None", gauge: HomeGauge | None) -> None:
        self.gpu, self.pausing, self.gauge = gpu, pausing, gauge


class StatusHandler(_Handler):
    _track_activity = False  # for the server's own report to the hub

    @authenticated
    @authorized
    async def get(self) -> None:
        content = await self.gpu.read(fresh=self.get_argument("fresh", "") == "1")
        content |= await self.pausing.status() if self.pausing else {"held": False, "resumed": None}
        content["home"] = self.gauge and self.gauge.entry
        self.set_status(NOT_ACTIVITY)
        self.set_header("Cache-Control", "no-store")
        self.finish(json.dumps(content))

    def _log(self) -> None:
        # Two lines a minute for each tab would drown the server's log.
        if self.get_status() != NOT_ACTIVITY:
            super()._log()


class KeepHandler(_Handler):
    @authenticated
    @authorized
    async def post(self) -> None:
        kept, message = await self.gpu.keep()
        self.finish(json.dumps({"kept": kept, "message": message}))


class ProfilesHandler(_Handler):
    @authenticated
    @authorized
    async def get(self) -> None:
        status, content = await self.gpu.profiles()
        self.set_status(status)
        self.finish(json.dumps(content))


ROUTES = {"status": StatusHandler, "keep": KeepHandler, "profiles": ProfilesHandler}

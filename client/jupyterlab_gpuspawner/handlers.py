"""The routes that the browser and the hub call."""

import json

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from tornado.web import HTTPError, authenticated

from .hub import GPUStatus
from .pausing.restoring import Refused
from .pausing.service import Pausing
from .pausing.terms import Terms

# The hub's proxy counts every answer below 300 as the user's activity, and the idle culler believes it.
# With no Location, a browser hands this one to the page like any other, and logs no error.
NOT_ACTIVITY = 300


class _Handler(APIHandler):
    auth_resource = "gpuspawner"

    def initialize(self, gpu: GPUStatus, pausing: Pausing) -> None:
        self.gpu, self.pausing = gpu, pausing


class StatusHandler(_Handler):
    _track_activity = False  # for the server's own report to the hub

    @authenticated
    @authorized
    async def get(self) -> None:
        content = await self.gpu.read(fresh=self.get_argument("fresh", "") == "1")
        content |= await self.pausing.status()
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


class ResumedHandler(_Handler):
    @authenticated
    @authorized
    def delete(self) -> None:
        self.pausing.dismiss()
        self.finish("{}")


class RestoreHandler(_Handler):
    @authenticated
    @authorized
    async def post(self) -> None:
        body = self.get_json_body()
        if not isinstance(body, dict) or not isinstance(body.get("notebook"), str):
            raise HTTPError(400, "Give the notebook's path as `notebook`.")
        try:
            await self.pausing.restore(body["notebook"])
        except Refused as refusal:
            self.set_status(409)
            self.finish(json.dumps({"message": str(refusal)}))
        else:
            self.finish(json.dumps(await self.pausing.status()))


class _HubHandler(_Handler):
    _track_activity = False

    def terms(self) -> Terms:
        try:
            return Terms.read(self.get_json_body() if self.request.body else {})
        except ValueError as error:
            raise HTTPError(400, str(error)) from error


class WorkHandler(_HubHandler):
    @authenticated
    @authorized
    def get(self) -> None:
        self.finish(json.dumps(self.pausing.work.report()))


class CheckHandler(_HubHandler):
    @authenticated
    @authorized
    async def post(self) -> None:
        self.finish(json.dumps(await self.pausing.check(self.terms())))


class SaveHandler(_HubHandler):
    @authenticated
    @authorized
    async def post(self) -> None:
        self.finish(json.dumps(await self.pausing.save(self.terms())))


class ReleaseHandler(_HubHandler):
    @authenticated
    @authorized
    def post(self) -> None:
        self.pausing.release()
        self.finish("{}")


ROUTES = {
    "status": StatusHandler,
    "keep": KeepHandler,
    "profiles": ProfilesHandler,
    "resumed": ResumedHandler,
    "restore": RestoreHandler,
    "work": WorkHandler,
    "check": CheckHandler,
    "save": SaveHandler,
    "release": ReleaseHandler,
}

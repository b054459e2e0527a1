"""The routes of pausing: the browser's for the notice, and the hub's for saving."""

import json

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from tornado.web import HTTPError, authenticated

from .restoring import Refused
from .service import Pausing
from .terms import Terms


class _Handler(APIHandler):
    auth_resource = "gpuspawner"

    def initialize(self, pausing: Pausing) -> None:
        self.pausing = pausing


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
    "resumed": ResumedHandler,
    "restore": RestoreHandler,
    "work": WorkHandler,
    "check": CheckHandler,
    "save": SaveHandler,
    "release": ReleaseHandler,
}

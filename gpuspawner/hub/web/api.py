"""The routes for profiles, the queue, usage and the keeper."""

import json
import time
from typing import Any

from jupyterhub import orm
from tornado.web import HTTPError

from ...model.reasons import Refused
from ..accounts import is_keeper
from ..enforcement.keeping import keep
from ..enforcement.presence import note_activity
from ..servers.refusals import SpawnRefused
from ..state import Ticket, forget_ticket
from ..views.form import PROFILES_PATH, render_parts
from .base import Handler
from .usage import UsageHandler

_HURRIED_SECONDS = 0.25


class ProfilesHandler(Handler):
    async def get(self) -> None:
        """What the spawn form shows. Whoever may ask for a switch may see what there is to switch to."""
        switching = bool(self.get_argument("switch", None))
        user, server = self.named_user("read:servers", or_notebook=switching), self.get_argument("server", "")
        spawner = user.spawners[server] if server in user.orm_spawners else user.spawner
        if not spawner.active:
            spawner.handler = self
            await spawner.run_auth_state_hook(await user.get_auth_state())
        catalogue, began = await self.gpu.form.catalogue(spawner), time.perf_counter()
        content = self.gpu.form.describe(catalogue, self, switching)
        # On a large cluster each answer costs more, so forms ask less often.
        content["refresh_seconds"] = round(min(60, max(3, 300 * (time.perf_counter() - began))))
        if self.get_argument("html", None):
            content["html"] = render_parts(content)
        self.finish(json.dumps(content))


class QueueHandler(Handler):
    async def get(self) -> None:
        owners = self.visible_owners()
        await self.gpu.admission.source.refresh()
        caller = None if isinstance(self.current_user, orm.Service) else self.current_user
        self.finish(json.dumps(self.gpu.status.of(caller, owners)))

    def delete(self) -> None:
        """Give up a place that is kept for a server which is not starting."""
        user = self.named_user("delete:servers")
        record = user.orm_spawners.get(self.get_argument("server", ""))
        if record is None or record.server is not None or not Ticket.in_state(record.state):
            raise HTTPError(409, "No place is being kept for that server; if it is waiting, stop the server.")
        forget_ticket(user, record)
        self.set_status(204)


class KeepHandler(Handler):
    async def post(self) -> None:
        user, server = self.named_user("users:activity"), self.get_argument("server", "")
        await self.gpu.admission.source.refresh()
        try:
            kept = keep(user.spawners.get(server), self.gpu.admission, self.gpu.workloads)
        except Refused as refused:
            raise SpawnRefused(refused.reason) from None
        self.log.info("%r keeps the idle server %r of %r", self.current_user.name, server, user.name)
        self.finish(json.dumps(kept))


class KeeperHealthHandler(Handler):
    def get(self) -> None:
        """For `doctor`, whose token may read everyone's servers but need not be an admin's."""
        if not self.has_scope("read:servers"):
            raise HTTPError(403, "This needs the read:servers scope for all users.")
        self.finish(json.dumps({"seen_at": self.gpu.keeper.seen_at, "problem": self.gpu.keeper.problem}))


class _KeepersHandler(Handler):
    async def prepare(self) -> None:
        await super().prepare()
        if not is_keeper(self.current_user):
            raise HTTPError(403, "Only the keeper may ask for its duties.")


class DutiesHandler(_KeepersHandler):
    async def post(self) -> None:
        self.gpu.keeper.seen_at = time.time()
        await note_activity(self.gpu.activity.presumed_at_work(), self.users)
        duties, interval = await self.gpu.duties.due(self.users), self.gpu.keeper.interval
        interval = min(interval, max(self.gpu.duties.next_deadline - time.time(), _HURRIED_SECONDS))
        if self.gpu.switches.is_any_moving:  # its user is watching
            interval = min(interval, _HURRIED_SECONDS)
        self.finish(json.dumps(duties | {"interval": interval}))


class LeaseHandler(_KeepersHandler):
    async def delete(self, lease: str) -> None:
        """Stop the server that holds this lease, if that is still due, and no later server of its name."""
        if not self.has_scope("delete:servers"):
            raise HTTPError(403, "The keeper's role lacks the delete:servers scope.")
        if (spawner := self.gpu.duties.begin_stop(lease, self.users)) is None:
            raise HTTPError(409, "That lease has ended, or is no longer due to be stopped.")
        await self.stop_single_user(spawner.user, spawner.name)
        self.set_status(202 if spawner.pending else 204)


class ReadingsHandler(_KeepersHandler):
    def get(self) -> None:
        """Where the keeper is to read."""
        self.finish(json.dumps(self.gpu.activity.orders()))

    async def post(self) -> None:
        await self.gpu.admission.history.settled()
        working = await self.gpu.activity.take(self.request.body, self.gpu.admission.policy)
        await note_activity(working, self.users)
        self.finish("{}")


def routes() -> list[tuple[Any, ...]]:
    return [
        (PROFILES_PATH, ProfilesHandler),
        ("/api/gpu/queue", QueueHandler),
        ("/api/gpu/usage", UsageHandler),
        ("/api/gpu/keep", KeepHandler),
        ("/api/gpu/duties/readings", ReadingsHandler),
        ("/api/gpu/duties/leases/([^/]+)", LeaseHandler),
        ("/api/gpu/duties", DutiesHandler),
        ("/api/gpu/keeper", KeeperHealthHandler),
    ]

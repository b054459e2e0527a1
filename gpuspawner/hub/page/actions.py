"""Stop a server, or move or remove a waiter, and record who did it."""

import json
import time
from collections import deque
from typing import Annotated, Any, Literal

from jupyterhub.apihandlers.users import UserServerAPIHandler
from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError
from tornado.web import HTTPError

from ...allocator import Place
from ...cluster.api import NETWORK_ERRORS, ApiError, path_of
from ...rules.deadlines import Deadline
from ...rules.scheduling import Json
from ...rules.times import iso
from ...rules.wording import Refusal, quoted
from ..accounts import orphans
from ..api import _Handler
from ..tickets import Ticket, forget_ticket, save_state
from .access import MANAGE, STOP, may_stop

MAX_REASON = 200
_REMEMBERED = 100
_BY_ADMIN = "stopped by an admin"  # in the ledger
_DONE = {
    "stop": "stopped {}",
    "remove": "took {} out of the queue",
    "front": "moved {} to the front",
    "back": "moved {} to the back",
}

_Name = Annotated[str, StringConstraints(max_length=255, pattern=r"^[^/\x00]*$")]


class Action(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    action: Literal["stop", "remove", "front", "back"]
    user: Annotated[_Name, StringConstraints(min_length=1)]
    server: _Name = ""
    reason: Annotated[str, StringConstraints(max_length=MAX_REASON)] = ""

    @property
    def note(self) -> str:
        """The reason, on one line."""
        return " ".join("".join(c if c.isprintable() else " " for c in self.reason).split())

    def cause(self, what: str) -> str:
        """For its user, who does not learn which administrator."""
        return f"an administrator {what}" + (f" (“{self.note}”)" if self.note else "")


class Journal:
    """The latest actions, for the page. The hub's log has them all."""

    def __init__(self) -> None:
        self.entries: deque[Json] = deque(maxlen=_REMEMBERED)

    def add(self, handler: Any, action: Action) -> None:
        actor = handler.current_user
        target = f"the server {action.server!r} of {action.user!r}"
        because = f", saying {action.note!r}" if action.note else ""
        done = _DONE[action.action].format(target)
        handler.log.info("GPU action: %s %r %s%s", actor.kind, actor.name, done, because)
        if not _is_own(handler, action) or action.action in ("front", "back"):
            entry = action.model_dump() | {"reason": action.note, "by": actor.name, "at": iso(time.time())}
            self.entries.appendleft(entry)


def _is_own(handler: Any, action: Action) -> bool:
    return bool(handler.current_user.kind == "user" and handler.current_user.name == action.user)


class ActionsHandler(_Handler):
    def initialize(self, journal: Journal) -> None:
        self._journal = journal

    async def post(self) -> None:
        if self.current_user is None:
            raise HTTPError(403, "Log in, or send a token.")
        action = self._read()
        if action.action in ("front", "back"):
            self._move(action)
        elif not may_stop(self, action.user, action.server):
            raise HTTPError(403, f"This needs the {STOP} scope for that server.")
        elif action.action == "remove":
            self._remove(action)
        else:
            await self._stop(action)
        self.set_status(200)
        self.set_header("Content-Type", "application/json")
        self.finish(json.dumps({"done": action.action}))

    def _read(self) -> Action:
        try:
            return Action.model_validate_json(self.request.body)
        except ValidationError as error:
            first = error.errors()[0]
            where = quoted(first["loc"][0]) if first["loc"] else "The body"
            advice = "send a JSON object with action and user, and if you like server and reason"
            raise HTTPError(400, "%s", f"{where} is wrong ({first['msg']}); {advice}.") from None

    def _spawner(self, action: Action) -> Any:
        user = self.find_user(action.user)
        return user.spawners[action.server] if user and action.server in user.orm_spawners else None

    def _place(self, action: Action) -> Place:
        spawner = self._spawner(action)
        place: Place | None = spawner and spawner.launch and spawner.launch.place
        if place is None or place.outcome is not None:
            raise HTTPError(409, "That request is not in line; it may have just started or left.")
        return place

    def _move(self, action: Action) -> None:
        if not self.has_scope(MANAGE):
            raise HTTPError(403, f"Moving a request passes other people, so it needs {MANAGE} for everyone.")
        self.runtime.allocator.move(self._place(action), action.action == "front")
        self._journal.add(self, action)

    def _remove(self, action: Action) -> None:
        spawner, own = self._spawner(action), _is_own(self, action)
        cause = "you left the line" if own else action.cause("took it out of line")
        sentence = f"Your request for GPUs ended, because {cause}; start again when you need them."
        if spawner and not spawner.active and Ticket.in_state(spawner.orm_spawner.state):
            forget_ticket(self.db, spawner.orm_spawner, spawner.user.spawners)
        else:
            self.runtime.allocator.dismiss(self._place(action), Refusal("queue", sentence))
        self._journal.add(self, action)
        self._tell(action, spawner, "is out of the queue", sentence)

    async def _stop(self, action: Action) -> None:
        spawner = self._spawner(action)
        if not (spawner and spawner.active):
            await self._stop_orphan(action)
            return
        if spawner.pending == "stop":
            raise HTTPError(409, "That server is already stopping; wait a moment.")
        if not _is_own(self, action):
            self.runtime.books.explain((spawner.namespace, spawner.pod_name), _BY_ADMIN)
        self._journal.add(self, action)
        stopped = Deadline(time.time(), _BY_ADMIN, action.cause("asked for it"))
        self._tell(action, spawner, "was stopped", stopped.afterwards)
        # The hub's own way, which also knows how to interrupt a start.
        await UserServerAPIHandler.delete(self, user_name=action.user, server_name=action.server)

    async def _stop_orphan(self, action: Action) -> None:
        runtime, wanted = self.runtime, (action.user, action.server)
        keys = [
            k for k, lease in orphans(self.db, runtime) if (lease.owner.user, lease.owner.server) == wanted
        ]
        # The pod may be that of an earlier account of the same name.
        if not keys or not self.has_scope(MANAGE):
            raise HTTPError(409, "That server is not running; it may have just stopped.")
        uid = runtime.view.snapshot.notebooks[keys[0]].uid
        try:
            runtime.books.explain(keys[0], _BY_ADMIN)
            await runtime.api.call("DELETE", path_of("pods", *keys[0]), body={"preconditions": {"uid": uid}})
        except (ApiError, *NETWORK_ERRORS) as error:
            self.log.warning("Cannot stop the pod %s: %r", keys[0][1], error)
            raise HTTPError(503, "The cluster did not remove that pod; try again shortly.") from None
        self._journal.add(self, action)

    def _tell(self, action: Action, spawner: Any, news: str, sentence: str) -> None:
        """On the form and the page when its user is back, and by a notice now."""
        if _is_own(self, action):
            return
        spawner.last_stop = sentence
        save_state(spawner)
        title = f"Your server {action.server}".strip() + f" {news}"
        self.runtime.in_background(self.runtime.notices.send(action.user, title, sentence))

"""What an action says, and the record of who did it."""

import time
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError, model_validator

from ....kube.books import Deed
from ....model.reasons import Reason, Refused
from ....model.wording import one_line
from ..base import Handler
from .targets import Target

MAX_REASON = 200
MAX_IDS = 1000
MAX_BYTES = 64 * 1024
_DONE = {
    "stop": "stopped {}",
    "cancel": "cancelled {}",
    "remove": "took {} out of the queue",
    "front": "moved {} to the front",
    "back": "moved {} to the back",
    "undo": "undid the move of {}",
}

_Name = Annotated[str, StringConstraints(max_length=255, pattern=r"^[^/\x00]*$")]
_Filled = Annotated[_Name, StringConstraints(min_length=1)]


class Action(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    action: Literal["stop", "remove", "cancel", "front", "back", "undo"]
    ids: Annotated[list[_Filled], Field(max_length=MAX_IDS)] = []  # of leases, requests and jobs
    move: _Name = ""  # that is to be undone
    user: _Filled | None = None  # in place of ids, for whatever has these names by then
    server: _Name = ""
    job: _Name = ""
    reason: Annotated[str, StringConstraints(max_length=MAX_REASON)] = ""

    @model_validator(mode="after")
    def _suits_its_target(self) -> Self:
        if bool(self.ids) == bool(self.user) or (self.ids and (self.server or self.job)):
            raise ValueError("it needs either 'ids' or 'user'")
        if (self.action == "undo") != bool(self.move):
            raise ValueError("undo needs a move, and no other action takes one")
        if self.job and (self.server or self.action in ("stop", "remove")):
            raise ValueError("a job takes cancel, front or back, and no server")
        if self.action == "cancel" and not (self.job or self.ids):
            raise ValueError("cancel needs a job")
        return self

    @property
    def is_move(self) -> bool:
        return self.action in ("front", "back", "undo")

    @property
    def note(self) -> str:
        return one_line(self.reason)

    def cause(self, what: str) -> str:
        """For its user, who does not learn which administrator."""
        return f"an administrator {what}" + (f" (“{self.note}”)" if self.note else "")


def read_action(body: bytes) -> Action:
    """Raises Refused."""
    if len(body) > MAX_BYTES:
        raise Refused(Reason("action_too_large"))
    try:
        return Action.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        field = next(iter(first["loc"]), None)
        raise Refused(Reason("bad_action", field=field, problem=first["msg"])) from None


def record_action(handler: Handler, action: Action, target: Target) -> None:
    """The hub's log has them all. The stored record leaves out what users do to their own work."""
    actor, job = handler.current_user, target.job.record.id if target.job else ""
    kind = "cancel" if job and not action.is_move else action.action
    logged = f"the job {job!r}" if job else f"the server {target.server!r}"
    because = f", saying {action.note!r}" if action.note else ""
    done = _DONE[kind].format(f"{logged} of {target.user!r}")
    handler.log.info("GPU action: %s %r %s%s", actor.kind, actor.name, done, because)
    if action.is_move or not is_own(handler, target):
        what = f"job {job}" if job else f"server {target.server}".strip()
        done = _DONE[kind].format(f"{target.user}’s {what}")
        text = f"{actor.name} {done}" + (f", saying “{action.note}”." if action.note else ".")
        names = {"user": target.user, "server": target.server, "job": job, "reason": action.note}
        handler.gpu.bookkeeper.note(Deed(at=time.time(), by=actor.name, action=kind, text=text, **names))


def is_own(handler: Handler, target: Target) -> bool:
    return handler.caller == target.user and not target.is_ownerless

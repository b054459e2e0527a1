"""How a job ended, in a word and in a sentence."""

from typing import Literal

from pydantic import BaseModel

Cause = Literal[
    "succeeded", "failed", "out of memory", "time limit", "node lost", "removed", "budget", "cancelled",
    "not started", "preempted",
]  # fmt: skip


class Ending(BaseModel):
    """How a job ended, as it is stored and shown."""

    cause: Cause
    message: str
    exit_code: int | None = None  # only the command's own
    code: str | None = None  # of the reason why it was not started

    @property
    def state(self) -> str:
        return self.cause if self.cause in ("succeeded", "cancelled") else "failed"


SUCCEEDED = Ending(cause="succeeded", message="It finished.", exit_code=0)

"""What a notebook server says about saving its kernels, and what the hub stores of a pause or a switch."""

import hashlib
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field

from .wording import listing, one_line

STORED_LOSSES = 20

# A user controls their server, so all that it says is bounded.
_Text = Annotated[str, AfterValidator(lambda text: one_line(text)[:300])]
_Amount = Annotated[float, Field(ge=0, le=2**60)]
_Count = Annotated[int, Field(ge=0, le=2**60)]


class Loss(BaseModel):
    """Something that a pause cannot save."""

    name: _Text
    kind: _Text
    why: _Text
    notebook: _Text | None = None

    @property
    def digest(self) -> str:
        """A short name for it, to be stored."""
        return hashlib.sha256(ascii((self.kind, self.notebook, self.name)).encode()).hexdigest()[:12]


class Report(BaseModel):
    """How a save went, or would go."""

    outcome: Literal["saved", "whole", "busy", "losses", "failed"]
    losses: list[Loss] = []
    kernels: _Count = 0
    bytes: _Count = 0
    problem: _Text | None = None


class Work(BaseModel):
    """What is running in a server."""

    quiet_seconds: _Amount
    save_seconds: _Amount


class Paused(BaseModel):
    """A server that was stopped with its kernels saved, until it runs again."""

    at: float
    message: str
    kernels: int
    bytes: int
    losses: list[Loss]
    options: dict[str, Any]  # that it ran with
    pod: str  # the uid of the one that was saved
    cause: str


class SwitchOrder(BaseModel):
    """A running server's request for other spawn options."""

    options: dict[str, Any]
    arrived: float
    force: bool = False
    agreed: list[str] = []  # digests of the losses that `force` is for; with none, it is for any
    granted: bool = False
    pinned: float | None = None
    keeps_place: bool = False  # the server is being stopped, and is to be started with these options

    def agree_to(self, losses: list[Loss]) -> None:
        self.force, self.agreed = True, sorted({*self.agreed, *(loss.digest for loss in losses)})

    def not_agreed(self, losses: list[Loss]) -> list[Loss]:
        if self.force and not self.agreed:
            return []
        return [loss for loss in losses if loss.digest not in self.agreed]


class Problem(BaseModel):
    """Why a pause, a switch or a resume came to nothing."""

    at: float
    code: str
    message: str
    losses: list[Loss] = []


class PauseMarks(BaseModel):
    """Stored in the server's state in the hub's database. The format is permanent."""

    paused: Paused | None = None
    switch: SwitchOrder | None = None
    problem: Problem | None = None
    fresh: bool = False  # the start that is under way is not to restore anything


def losses_text(losses: list[Loss]) -> str:
    return listing((f"{loss.name} ({loss.why})" for loss in losses), most=5)

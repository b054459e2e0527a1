"""Where a job's code and environment come from. The files and the values stay in the home."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from ..scheduling import Json

_LIVE = "It runs the files as they are when it starts"
_WHY_LIVE = {
    "asked": f"{_LIVE}, as was asked.",
    "no server": f"{_LIVE}, because no server was running to take a snapshot.",
    "no extension": f"{_LIVE}, because its server cannot take a snapshot.",
}
_CHANGES = {False: "", True: " with uncommitted changes", None: " and perhaps with uncommitted changes"}


class Source(BaseModel):
    """Part of an order and of a record, so the format is permanent."""

    model_config = ConfigDict(frozen=True)

    id: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")] | None = None  # of its submission in the home
    live: Literal["asked", "no server", "no extension"] | None = None  # why it has no snapshot
    files: Annotated[int, Field(ge=0, le=10**9)] = 0
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")] | None = None
    dirty: bool | None = None

    @property
    def message(self) -> str:
        if self.live:
            return _WHY_LIVE[self.live]
        at = f", at commit {self.commit[:7]}" if self.commit else ""
        changes = _CHANGES[self.dirty] if self.commit else ""
        return f"It runs a snapshot of {self.files:,} file{'s' * (self.files != 1)}{at}{changes}."

    def row(self) -> Json:
        facts = {"id": self.id, "commit": self.commit, "dirty": self.dirty}
        return {"snapshot": not self.live, **facts, "message": self.message}

"""What a start tells its user: what came back, and what did not."""

import os
import time
from datetime import datetime, timezone

from .losses import Json, listed, loss
from .manifest import State, new_id
from .states import Found


class Notice:
    def __init__(self, found: Found) -> None:
        manifest = found.manifest if found.unread else None
        self._id = new_id()
        self._saved_at = found.manifest.saved_at if found.manifest else time.time()
        self._cause = manifest.cause if manifest else ""
        self._losses = list(manifest.losses) if manifest else []
        self._entries: dict[str, Json] = {}  # by the id of their state
        self.restoring = 0
        self.dismissed = False
        if found.problem:
            but = ", other than any listed here" if found.states else ""
            self._entries[""] = {
                **_entry(None, "", "lost", f"No variables were restored{but}, because {found.problem}."),
                "losses": [loss("kernel", "the kernels of the last session", found.problem)],
            }

    def content(self) -> Json | None:
        if self.dismissed or not (self._entries or self._losses or self.restoring):
            return None
        return {
            "id": self._id,
            "restoring": bool(self.restoring),
            "saved_at": _time(self._saved_at),
            "cause": self._cause,
            "kernels": list(self._entries.values()),
            "losses": self._losses,
        }

    def renew(self) -> None:
        self._id, self.dismissed = new_id(), False

    def can_restore(self, state: State) -> bool:
        return bool(self._entries.get(state.id, {}).get("can_restore"))

    def lost(self, state: State, why: str) -> None:
        whole = loss("kernel", state.notebook or f"kernel {state.kernel_id[:8]}", why, state.notebook)
        self._add(
            state, "lost", f"Its variables did not come back: {why}.", losses=listed([*state.losses, whole])
        )

    def kept(self, state: State, why: str, can_restore: bool) -> None:
        message = f"Its variables were not restored, because {why.rstrip('.')}; they are kept{_where(state)}."
        self._add(state, "kept", message, losses=state.losses, can_restore=can_restore)

    def restored(self, state: State, answer: Json) -> None:
        failed = [loss(each["kind"], each["name"], each["why"], state.notebook) for each in answer["losses"]]
        names = [name for name in answer["names"] if name != "_exit_code"]  # IPython's, from `!command`
        losses, count = listed([*state.losses, *failed]), len(names)
        message = f"{count} name{'' if count == 1 else 's'} came back"
        if missing := sum(each["kind"] == "variable" for each in losses):
            message += f", and {missing} did not"
        if answer["keep"]:
            message += f"; the whole state is kept{_where(state)}"
        self._add(
            state,
            "partly" if losses else "restored",
            f"{message}.",
            names=names,
            losses=losses,
            moved_to_cpu=answer["moved_to_cpu"],
            notes=answer["notes"],
            can_restore=bool(answer["keep"]),
        )

    def _add(self, state: State, outcome: str, message: str, **details: object) -> None:
        origin = {"saved_at": _time(state.saved_at), "image": state.image}
        self._entries[state.id] = {
            **_entry(state.notebook, state.kernel_id, outcome, message),
            **origin,
            **details,
        }


def _entry(notebook: str | None, kernel_id: str, outcome: str, message: str) -> Json:
    lists: Json = {key: [] for key in ("names", "losses", "moved_to_cpu", "notes")}
    named = {"notebook": notebook, "kernel_id": kernel_id, "outcome": outcome, "message": message}
    return {**named, **lists, "can_restore": False}


def _where(state: State) -> str:
    until = f" until {_time(min(state.expires_at, 2**36))[:10]}"
    python = f"Python {state.python}" if state.python else f"the kernel {state.kernelspec}"
    if not state.image:
        return f"{until}, and it was {python} that saved them"
    which = "this image," if state.image == os.environ.get("JUPYTER_IMAGE") else "the image"
    return f"{until}, and it was {which} {state.image} ({python}) that saved them"


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")

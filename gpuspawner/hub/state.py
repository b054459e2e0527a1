"""What gpuspawner keeps in a server's state in the hub's database. The format is permanent."""

from dataclasses import asdict, dataclass, fields
from typing import Any

from jupyterhub import orm
from jupyterhub.user import User
from sqlalchemy import ColumnElement, Text, literal_column

from ..model.jobs.records import JobRecord
from ..model.pausing import PauseMarks
from ..model.scheduling import Json
from ..model.usage.idleness import Marks
from .compat import KubeSpawnerAdapter
from .settings import Settings

TICKET_KEY = "gpuspawner_request"
HAS_JOBS_KEY = "gpuspawner_has_jobs"
ACCOUNTS_KEY = "gpuspawner_accounts"
LAST_STOP_KEY = "gpuspawner_last_stop"
PAUSE_KEY = "gpuspawner_pause"
_IDLE_KEY = "gpuspawner_idle"
STATE_TEXT = literal_column(
    "spawners.state", Text
)  # SQLAlchemy warns of a query that names the hub's own JSON type


@dataclass(frozen=True)
class Ticket:
    """The stored form of a server's workload, from its request until it has started."""

    id: str  # also on its pod
    profile: str | None  # as named in the options
    arrived: float
    granted: bool = False
    pinned: float | None = None  # where an admin moved it to

    @classmethod
    def in_state(cls, state: Json | None) -> "Ticket | None":
        saved = state.get(TICKET_KEY) if isinstance(state, dict) else None
        return cls(**{f.name: saved[f.name] for f in fields(cls) if f.name in saved}) if saved else None


class Spawner(Settings, KubeSpawnerAdapter):
    """KubeSpawner with gpuspawner's settings and stored state, but none of its steps."""

    job: JobRecord | None = None  # hooks can tell by this that they run for a job, and not for a server
    ticket: Ticket | None = None
    last_stop: str | None = None  # why we stopped it, until the user has been back
    pod_id: str | None = None  # KubeSpawner sets it at a start, and does not store it

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.idle_marks, self.pause_marks = Marks(), PauseMarks()
        self.foreseen_gpus: dict[str, int] = {}  # those in the settings that the form showed

    def load_state(self, state: Json) -> None:
        # KubeSpawner takes any state without its version for one of 6.x, and a job can leave only ours.
        super().load_state({key: value for key, value in state.items() if not key.startswith("gpuspawner_")})
        self.ticket, self.last_stop = Ticket.in_state(state), state.get(LAST_STOP_KEY)
        self.idle_marks, self.pause_marks = Marks(**state.get(_IDLE_KEY, {})), pause_marks_in(state)

    def get_state(self) -> Json:
        stored = (self.orm_spawner and self.orm_spawner.state) or {}
        ours = {
            HAS_JOBS_KEY: stored.get(HAS_JOBS_KEY),
            ACCOUNTS_KEY: stored.get(ACCOUNTS_KEY),
            LAST_STOP_KEY: self.last_stop,
            _IDLE_KEY: self.idle_marks != Marks() and asdict(self.idle_marks),
            PAUSE_KEY: self.pause_marks.model_dump(exclude_defaults=True),
            TICKET_KEY: self.ticket and asdict(self.ticket),
        }
        return with_values(super().get_state(), ours)

    @property
    def current_pod(self) -> Json | None:
        """As KubeSpawner last saw it."""
        reflector = self.pod_reflector
        return reflector.pods.get(f"{self.namespace}/{self.pod_name}") if reflector else None

    def save_state(self) -> None:
        """The hub itself saves it only once the server has started."""
        if self.orm_spawner:
            self.orm_spawner.state = self.get_state()
            self.user.db.commit()


def pause_marks_in(state: Json | None) -> PauseMarks:
    return PauseMarks.model_validate((state or {}).get(PAUSE_KEY, {}))


def with_values(state: Json, changes: Json) -> Json:
    """A change that has no value removes its key."""
    return {key: value for key, value in (state | changes).items() if value or key not in changes}


def state_mentions(text: str) -> ColumnElement[bool]:
    """A filter on the hub's spawners, which spares parsing the state of every one."""
    return STATE_TEXT.contains(text)


def forget_ticket(user: User, record: orm.Spawner) -> None:
    """Give up the place of a server that is not active."""
    record.state = with_values(record.state, {TICKET_KEY: None})
    if record.name in user.spawners:
        user.spawners[record.name].ticket = None
    user.db.commit()

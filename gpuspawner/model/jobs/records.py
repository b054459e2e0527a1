"""A job as it is kept in its ConfigMap, from submission until it is forgotten. The format is permanent."""

import posixpath
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from gpuspawner_client.protocol import is_notebook

from ..annotations import JOB, Owner, job_name, read_owner
from ..scheduling import Json
from .endings import Ending
from .logs import Chunk
from .sources import Source
from .usage import Usage

_KEY = "job.json"
OUTPUT_BYTES = 8 * 1024  # the end of the output, for when the pod has gone and no server shows the home
# The fields that say how an attempt went. `retry` clears them, and a sweep keeps them for each run.
OUTCOME = (
    "started",
    "node",
    "gpu_type",
    "ended",
    "ending",
    "output",
    "node_names",
    "failed_rank",
    "failed_output",
    "usage",
)


class _Stored(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class TakeBack(_Stored):
    """Stored before an attempt gets SIGTERM, so that a restarted hub knows why its pod goes."""

    pod_uid: str
    at: float  # when its grace ends
    reason: str
    cause: str
    grace: float
    output: list[Chunk] = []  # the end of the job's output until then
    is_retry: bool = False  # the attempt was lost or ran out of time, and the next uses up a retry


class JobRecord(_Stored):
    """A job's order and what has become of it."""

    version: Literal[1] = 1
    id: str
    command: list[str]
    cwd: str
    env: dict[str, str]
    source: Source | None = None
    options: dict[str, Any]
    image: str | None = None  # its server's, which it uses unless its profile names one
    size: dict[str, int] = {}  # "cpu" in millicores and "memory" in bytes, in place of its profile's
    choice: str | None = None  # says which GPU the hub chose, if no profile was named
    time_limit: float | None
    preemptible: bool = False
    requeue: bool = False  # a job from before this field was promised that it would start only once
    name: str | None = None
    request_id: str | None = None
    sweep: str | None = None  # the id of the one that it is a run of
    values: dict[str, str | int | float] = {}
    type_slug: str | None = None  # the GPU type that it or its sweep stays on; empty if unknown
    after: list[str] = []
    after_any: list[str] = []
    awaited: list[str] = []  # those of the two lists above that still keep it from starting
    retries: int = 0
    retries_used: int = 0
    signal_before: float | None = None
    submitted: float
    queued_at: float | None = None  # when it joined the queue, if that was after its submission
    attempt: int = 1
    taken_back: TakeBack | None = None  # of this attempt
    requeued_at: float = 0
    requeued_because: str = ""
    requeued_as_retry: bool = False
    kept_output: list[Chunk] = []  # the end of what its attempts printed before they were taken back
    pinned: float | None = None  # where an admin moved it to
    started: float | None = None  # while set, this attempt is not started again
    node: str | None = None
    units: int | None = None
    gpu_type: str | None = None
    ended: float | None = None
    ending: Ending | None = None
    output: str = ""
    nodes: int = 1  # which share its `units` equally
    node_names: list[str] = []  # of a job on several, by rank
    failed_rank: int | None = None  # the pod whose failure ended it, unless that was the first
    failed_output: str = ""
    usage: Usage | None = None  # of its last attempt
    interactive: bool = False

    @property
    def log(self) -> str:
        return f"~/gpu-jobs/{self.id}.log"

    def of_rank(self, rank: int) -> "JobRecord":
        """A copy with what is kept of the output of a pod other than the first."""
        output = self.failed_output if rank == self.failed_rank else ""
        return self.model_copy(update={"output": output, "kept_output": [], "taken_back": None})

    @property
    def notebook_copy(self) -> str | None:
        """Where the executed notebook is saved: beside the original, and relative if that is."""
        return (
            f"{posixpath.splitext(self.command[0])[0]}.{self.id}.ipynb" if is_notebook(self.command) else None
        )

    def next_attempt(self, because: str, output: list[Chunk], now: float) -> Json:
        """The changes with which a job that was taken back waits again."""
        cleared: Json = {**dict.fromkeys(("taken_back", "started", "node", "gpu_type")), "node_names": []}
        requeued = {"requeued_at": now, "requeued_because": because, "kept_output": output}
        is_retry = bool(self.taken_back and self.taken_back.is_retry)
        retries = {"requeued_as_retry": is_retry, "retries_used": self.retries_used + is_retry}
        return {**cleared, **requeued, **retries, "attempt": self.attempt + 1}

    def retried(self, now: float) -> Json:
        """The changes with which a job that has ended waits again, as a newcomer."""
        names = (*OUTCOME, "taken_back", "kept_output", "requeued_because", "retries_used", "pinned")
        cleared = {name: JobRecord.model_fields[name].get_default() for name in names}
        return {**cleared, "requeued_as_retry": False, "attempt": self.attempt + 1, "queued_at": now}

    def data(self) -> Json:
        return {_KEY: self.model_dump_json()}

    def config_map(self, owner: Owner) -> Json:
        metadata = {"name": job_name(self.id), "labels": {JOB: self.id}, "annotations": owner.annotations()}
        return {"metadata": metadata, "data": self.data()}


def read_record(config_map: Json) -> tuple[JobRecord, Owner]:
    """The job in a ConfigMap, and its owner. Raises ValueError if it is damaged."""
    record = JobRecord.model_validate_json((config_map.get("data") or {}).get(_KEY, ""))
    owner = read_owner(config_map["metadata"])
    if owner is None or owner.account is None or config_map["metadata"]["name"] != job_name(record.id):
        raise ValueError("its name or its owner's stamp has been changed")
    return record, owner

"""A server or a job, from its request until it has ended."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal

from ..model.cluster.objects import Key, Pod
from ..model.jobs.endings import Ending
from ..model.reasons import Reason
from ..scheduler.deadlines import Deadline
from ..scheduler.holdings import Assumption
from ..scheduler.request import Assignment, Request, Size

Kind = Literal["server", "job"]


class Phase(Enum):
    PREPARING = "preparing"  # the site's hooks run, and its profile and home are found
    BLOCKED = "blocked"  # a job that may not join the queue yet
    QUEUED = "queued"
    ADMITTED = "admitted"  # it has its assignment, and its pod is being built
    STARTING = "starting"  # its pod has been asked for
    RUNNING = "running"
    WITHDRAWING = "withdrawing"  # a pod that never ran is being removed, perhaps to try again
    SAVING = "saving"  # a job is being taken back: it gets SIGTERM, and its grace to save its work
    REQUEUING = "requeuing"  # its pod has gone, and its next attempt is being stored
    STOPPING = "stopping"
    FINISHED = "finished"


@dataclass(frozen=True)
class Outcome:
    """How a workload ended. A server that was simply stopped has none of these."""

    refusal: Reason | None = None
    error: Exception | None = None  # raised by a hook, or by a fault of ours
    ending: Ending | None = None  # a job's
    keeps_place: bool = False  # only the hub's own trouble kept it out of line, so it is resumed later


@dataclass(frozen=True)
class Workload:
    id: str
    kind: Kind
    arrived: float
    phase: Phase = Phase.PREPARING

    # Its place in line
    request: Request | None = None
    pinned: float | None = None  # its rank, if an admin has moved it
    resumed: bool = False  # it comes from before a restart of the hub, or was requeued
    has_waited: bool = False  # so it outlasts a full queue, or a node that is away for a moment
    was_admitted: bool = False

    # What it was given
    assignment: Assignment = Assignment(Size())  # noqa: RUF009
    assumption: Assumption | None = None

    # Earlier attempts
    setback: Reason | None = None  # why the last one failed
    setbacks: int = 0
    first_setback: float | None = None
    not_before: float = 0  # for a job without GPUs, which has no place in line to back off in
    rejections: tuple[str, ...] = ()  # the nodes that turned its pod away

    # Its pod
    pod_uid: str | None = None
    pod_key: Key | None = None
    pod: Pod | None = None  # as last seen
    pod_is_gone: bool = False
    observed: bool = False  # it is known only by its pod, so no step can be taken for it
    bound_at: float | None = None  # when its pod got a node
    has_run: bool = False  # after which only a requeue starts it again

    # Its end
    requeue: bool = True  # whether a job that is taken back waits again
    retries: int = 0  # how many more times a job waits again after it is lost
    saves_at_limit: bool = False  # it is signalled before its time limit, so that limit is retried too
    lost_because: str | None = None  # while it is being requeued at the cost of a retry
    deadline: Deadline | None = None  # of which its owner has been warned
    stop: Deadline | None = None  # when and why its pod began to go, whoever caused that
    interrupted: bool = False  # the cluster caused it
    outcome: Outcome | None = None

    @property
    def gpus(self) -> int:
        return self.request.count if self.request else 0

    @property
    def has_live_pod(self) -> bool:
        return bool(self.pod and self.pod.requests and not self.pod_is_gone)

    @property
    def is_taken_back(self) -> bool:
        return self.phase in (Phase.SAVING, Phase.REQUEUING)

    @property
    def is_ending(self) -> bool:
        return self.phase in (Phase.STOPPING, Phase.FINISHED)

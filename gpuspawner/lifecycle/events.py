"""What can happen to a workload."""

from dataclasses import dataclass

from ..model.cluster.objects import Key, Pod
from ..model.jobs.endings import Ending
from ..model.policy.schema import Policy
from ..model.reasons import Reason
from ..scheduler.deadlines import Deadline
from ..scheduler.holdings import Assumption
from ..scheduler.request import Assignment, Request


class Event:
    pass


class Submitted(Event):
    """Its preparation may begin."""


class Stored(Event):
    """A job has been saved, and its owner is told that it is accepted."""


class Unblocked(Event):
    """Nothing holds a blocked job back any longer."""


class Waiting(Event):
    """The workload has joined the queue, and there was no room for it at once."""


class CreateSent(Event):
    """A request that may make its pod is on its way, or was sent before the hub restarted."""


class NoPodComing(Event):
    """The request to make its pod was refused or taken back, so no pod can still appear."""


class Started(Event):
    """A server can be reached."""


class Kept(Event):
    """A job's pod could not be withdrawn, because the scheduler gave it a node first."""


class Alarm(Event):
    """The time has come for which its alarm was set."""


class Vacated(Event):
    """The pod of a job that was signalled has gone, and nothing of it can still be running."""


class Requeued(Event):
    """A job's Job has gone too, and its next attempt is stored."""


class CleanedUp(Event):
    """Its end has been recorded, and its pod is being removed."""


@dataclass(frozen=True)
class Prepared(Event):
    request: Request


class Blocked(Event):
    """A job may not join the queue yet."""


@dataclass(frozen=True)
class Changed(Event):
    """Its request is now this one, because of a hook, the policy or its owner's groups."""

    request: Request


@dataclass(frozen=True)
class Moved(Event):
    pinned: float | None
    front: bool = False  # it ranks among those who have lost a grant


@dataclass(frozen=True)
class Admitted(Event):
    """By the queue, or again by a later check. A workload without GPUs has no assumption."""

    assignment: Assignment
    assumption: Assumption | None


@dataclass(frozen=True)
class Denied(Event):
    """Admission or the cluster has said no. The policy decides whether the workload may try again."""

    reason: Reason
    policy: Policy


@dataclass(frozen=True)
class Failed(Event):
    error: Exception


@dataclass(frozen=True)
class Created(Event):
    """The cluster has accepted a server's pod, or a job's Job, whose pod comes later."""

    pod_uid: str | None = None


@dataclass(frozen=True)
class PodSeen(Event):
    """Its pod has changed, or is None and has gone. `interruption` is what the cluster may have done."""

    key: Key
    pod: Pod | None
    interruption: str | None = None


@dataclass(frozen=True)
class Withdrawn(Event):
    """The pod of a failed attempt has been removed."""

    policy: Policy


@dataclass(frozen=True)
class Warned(Event):
    """Its owner has been told when it will be stopped. None takes the warning back."""

    deadline: Deadline | None


@dataclass(frozen=True)
class Stop(Event):
    """`cause` goes in the ledger, unless there is an `interruption`, by which the pod is ending anyway."""

    cause: str
    ending: Ending | None = None
    interruption: str | None = None

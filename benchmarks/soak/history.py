"""What a soak leaves to be judged. Times are seconds since 1970, on the one machine's clock."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

NO_TRACE = "The hub has no trace of it."
NOT_BEGUN = 125  # the runner's code for a command that it does not start, as in a repeated attempt
RECOVERY_SECONDS = 5  # after an outage, for the hub to list the cluster again
IDLE, PAUSED_IDLE, BUDGET = BY_RULE = ("idle", "paused when idle", "budget")  # reasons in the ledger


@dataclass
class PodLife:
    """From the API server, except for what the hub told its user."""

    uid: str
    user: str
    server: str
    job: str | None
    cards: Fraction
    claims: tuple[str, ...]
    created: float
    node: str | None = None
    bound: float | None = None
    ran: bool = False
    ended: float | None = None  # when it finished, or was gone
    exited_by: float = math.inf  # by its status or its grace, since an outage can make `ended` late
    exit_code: int | None = None
    deleted: float | None = None  # when it was told to stop
    attempt: int = 1
    borrowed: str | None = None  # this and the next are the terms that it began with
    min_run_time: float | None = None
    promised: bool = False  # the hub has listed it as not borrowed
    warned: float | None = None  # when the hub first listed its latest warning of being taken back
    warned_of: str | None = None  # the reason of its latest warning of any kind
    lease: str | None = None  # which the pods of one attempt on several nodes share
    rank: int | None = None  # among those
    template: str | None = None  # of its ResourceClaim

    @property
    def stopped(self) -> float:
        return self.deleted or self.ended or math.inf


def held_at_once(pods: Sequence[PodLife]) -> bool:
    """Whether there was a moment at which all of them had a node."""
    last_bound = max(math.inf if pod.bound is None else pod.bound for pod in pods)
    return last_bound < min(pod.ended or math.inf for pod in pods)


@dataclass(eq=False)
class Ask:
    """A request for a server or a job, as its user experienced it."""

    user: str
    server: str
    asked: float
    job: str | None = None
    in_line: bool = False  # the hub said that it waits, or accepted the job
    withdrawn: bool = False  # the user stopped or cancelled it while the hub still had it
    dropped: str | None = None  # what the hub said, if it ended it unasked
    over: float | None = None  # when the hub said that it is no more
    left: float | None = None  # when the user began to stop or cancel it
    profile: str = ""
    cards: Fraction = Fraction()
    preemptible: bool = False
    nominated: list[float] = field(default_factory=list)  # when the hub said that it takes GPUs back for it
    cause: str | None = None  # of a job's end, as the hub gave it
    sweep: str | None = None
    max_running: int | None = None  # of its sweep
    after: list["Ask"] = field(default_factory=list)
    after_any: list["Ask"] = field(default_factory=list)
    retries: int = 0
    nodes: int = 1

    @property
    def may_be_blocked(self) -> bool:
        return bool(self.sweep or self.after or self.after_any)

    def __str__(self) -> str:
        return f"{self.user}'s job {self.job}" if self.job else f"{self.user}'s server {self.server!r}"


@dataclass
class Entry:
    """A lease in the ledger."""

    user: str
    cards: float
    start: float
    end: float | None
    reason: str | None = None


@dataclass
class Booking:
    """A reservation, maintenance or a grant, as the admin asked for it."""

    kind: str
    subject: str  # a user, or a node
    asked: float
    start: float
    end: float  # the latest at which it can have ended
    cards: int = 0
    profile: str = ""
    is_certain: bool = False  # if not, the hub's answer was lost
    cancelled: float = math.inf  # when the admin began to cancel it
    answered: float = 0  # which an outage can put after its start

    @property
    def earliest_end(self) -> float:
        return min(self.end, self.cancelled)


@dataclass
class FailedCard:
    node: str
    failed: float
    listed: float | None = None  # when the hub first showed it
    mended: float = math.inf


@dataclass
class Recall:
    """A look at a kernel's variable, in another pod than that in which it was set."""

    set_in: str  # a pod's uid
    value: str
    found: str
    at: float


@dataclass
class History:
    pods: dict[str, PodLife] = field(default_factory=dict)
    asks: list[Ask] = field(default_factory=list)
    struck: set[str] = field(default_factory=set)  # the pods that a fault or an autoscaler ended
    outages: list[tuple[float, float]] = field(default_factory=list)  # of the hub or the API server
    delays: list[tuple[float, float]] = field(default_factory=list)  # with no keeper, or a broken policy
    restoring: list[float] = field(default_factory=list)  # when the hub said that it restores its queue
    losses: list[tuple[str, float, float]] = field(default_factory=list)  # of some of a profile's GPUs
    kills: list[float] = field(default_factory=list)  # of the hub
    bookings: list[Booking] = field(default_factory=list)
    unfilled: Fraction = Fraction()  # the cards that nobody could get at the end
    ledger: dict[str, Entry] = field(default_factory=dict)  # by pod
    costs: dict[str, float] = field(default_factory=dict)  # by user, from the hub's report
    failed_cards: list[FailedCard] = field(default_factory=list)
    recalls: list[Recall] = field(default_factory=list)
    left_behind: list[str] = field(default_factory=list)  # with everything stopped
    faults: list[tuple[float, str]] = field(default_factory=list)  # when each began, for the timeline

    def was_struck(self, pod: PodLife) -> bool:
        return any(one.uid in self.struck for one in self.gang_of(pod))

    def retries_cover(self, ask: Ask, pods: Sequence[PodLife]) -> bool:
        """Whether the job asked for as many retries as it has lost attempts."""
        return sum(map(self.was_struck, pods)) <= ask.retries

    def gang_of(self, pod: PodLife) -> list[PodLife]:
        """The pods of its attempt, which is only itself unless that is on several nodes."""
        return [pod] if pod.rank is None else [one for one in self.pods.values() if one.lease == pod.lease]

    def could_begin(self, pod: PodLife) -> bool:
        """Whether its command can have begun. On several nodes, it waits until every pod is there."""
        if not pod.ran or pod.exit_code == NOT_BEGUN:
            return False
        return pod.rank is None or pod.exit_code == 0 or held_at_once(self.gang_of(pod))

    def taken_for(self, pod: PodLife) -> str | None:
        """`preempted` or `maintenance`, if the hub owns to having taken it back."""
        return next(filter(None, map(self._own_cause, self.gang_of(pod))), None)

    def _own_cause(self, pod: PodLife) -> str | None:
        reason = self.reason_of(pod)
        return reason if reason in ("preempted", "maintenance") else None

    def reason_of(self, pod: PodLife) -> str | None:
        """Why the hub says that it ended."""
        entry = self.ledger.get(pod.uid)
        # A hub that is killed just as it stops a server does not know why afterwards, but it had warned.
        if entry and entry.reason == "ended while the hub was down" and not pod.job:
            if pod.warned:
                return "maintenance" if self._was_drained(pod) else "preempted"
            return pod.warned_of or entry.reason
        return entry.reason if entry else None

    def _was_drained(self, pod: PodLife) -> bool:
        return any(one.asked <= pod.stopped <= one.end for one in self.booked("maintenance", pod.node))

    def booked(self, kind: str, subject: str | None) -> list[Booking]:
        return [one for one in self.bookings if (one.kind, one.subject) == (kind, subject)]

    def put_off(self, since: float, seconds: float) -> float:
        """That long after `since`, or after the last outage that begins meanwhile."""
        due = since + seconds
        for began, ended in sorted(self.outages):
            if began < due:
                due = max(due, ended + seconds)
        return due

    def uptime(self, since: float, until: float, also: Iterable[tuple[float, float]] = ()) -> float:
        """The seconds in between for which the hub, the keeper and the API server were all at work."""
        seconds = 0.0
        for began, ended in sorted((*self.outages, *self.delays, *also)):
            seconds += max(0, min(began, until) - since)
            since = max(since, ended + RECOVERY_SECONDS)
        return seconds + max(0, until - since)

    def answers(self) -> list[tuple[Ask, list[PodLife]]]:
        """Each request with its pods. A server's pod belongs to the last request before it.

        An attempt on several nodes is given by one pod: one that did not succeed, if there is any.
        """
        answers: list[tuple[Ask, list[PodLife]]] = [(ask, []) for ask in self.asks]
        by_name = defaultdict(list)
        for ask, pods in sorted(answers, key=lambda answer: -answer[0].asked):
            by_name[ask.job or (ask.user, ask.server)].append((ask, pods))
        attempts = defaultdict(list)
        for pod in self.pods.values():
            attempts[pod.lease or pod.uid].append(pod)
        for pod in (min(gang, key=lambda one: one.exit_code == 0) for gang in attempts.values()):
            for ask, pods in by_name[pod.job or (pod.user, pod.server)]:
                if ask.asked <= pod.created:
                    pods.append(pod)
                    break
        return answers

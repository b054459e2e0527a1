"""What a soak leaves to be judged. Times are seconds since 1970, on the one machine's clock."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from fractions import Fraction


@dataclass
class PodLife:
    """From the API server alone."""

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
    exited_by: float = math.inf  # by its status, which an outage can make late


@dataclass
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

    def __str__(self) -> str:
        return f"{self.user}'s job {self.job}" if self.job else f"{self.user}'s server {self.server!r}"


@dataclass
class Entry:
    """A lease in the ledger."""

    user: str
    cards: float
    start: float
    end: float | None


@dataclass
class History:
    pods: dict[str, PodLife] = field(default_factory=dict)
    asks: list[Ask] = field(default_factory=list)
    struck: set[str] = field(default_factory=set)  # the pods and nodes that a fault deleted
    outages: list[tuple[float, float]] = field(default_factory=list)  # of the hub or the API server
    unfilled: Fraction = Fraction()  # the cards that nobody could get at the end
    ledger: dict[str, Entry] = field(default_factory=dict)  # by pod

    def was_struck(self, pod: PodLife) -> bool:
        return pod.uid in self.struck or pod.node in self.struck

    def answers(self) -> list[tuple[Ask, list[PodLife]]]:
        """Each request with its pods. A server's pod belongs to the last request before it."""
        answers: list[tuple[Ask, list[PodLife]]] = [(ask, []) for ask in self.asks]
        by_name = defaultdict(list)
        for ask, pods in sorted(answers, key=lambda answer: -answer[0].asked):
            by_name[ask.job or (ask.user, ask.server)].append((ask, pods))
        for pod in self.pods.values():
            for ask, pods in by_name[pod.job or (pod.user, pod.server)]:
                if ask.asked <= pod.created:
                    pods.append(pod)
                    break
        return answers

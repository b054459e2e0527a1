"""When a running server has to stop. It is always warned first."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..model.policy.schema import Policy
from ..model.times import duration_text, iso, measured_text
from ..model.usage.records import Record
from .admission.budgets import Budget

IDLE = "idle"
PAUSED_IDLE = "paused when idle"  # early and with no warning, since nothing was lost
PREEMPTED = "preempted"
MAINTENANCE = "maintenance"
TAKEN_BACK = (PREEMPTED, MAINTENANCE)  # for these a job is signalled, and then requeued


@dataclass(frozen=True)
class Deadline:
    """When a server or job will be stopped, and why."""

    at: float
    reason: str  # for the ledger
    cause: str = ""  # completes "because ...", if its owner is to be told
    advice: str = "save your work"
    grace: float = 0  # the notice that it gives; a job that is taken back gets SIGTERM so long before

    def warning(self, now: float, job: str | None = None, server: str = "This server") -> str:
        left = measured_text(self.at - now)
        if job:
            advice = self.advice if self.reason in TAKEN_BACK else "submit it again later"
            return f"Your job {job} will be stopped in {left}, because {self.cause}; {advice}."
        return f"{server} will be stopped in {left}, because {self.cause}; {self.advice}."

    @property
    def afterwards(self) -> str:
        moment = (iso(self.at) or "").replace("T", " at ")[:-4]
        return f"This server was stopped on {moment} UTC, because {self.cause}."


def run_time_limit(record: Record, policy: Policy) -> float | None:
    return next((profile.max_run_time for profile in policy.profiles if profile.slug == record.profile), None)


def time_to_save(deadline: Deadline, policy: Policy) -> float:
    """The longest before a deadline that its server's kernels may be interrupted, and saved."""
    return min(policy.pause.save_time, max(deadline.grace / 2, min(deadline.grace, 10), 1))


def deadline_for(
    record: Record,
    budgets: Iterable[Budget],
    warned: Deadline | None,
    policy: Policy,
    now: float,
    idle: Deadline | None = None,
    taken_back: Deadline | None = None,
) -> Deadline | None:
    """The earliest deadline to warn of, if any. The last one, `warned`, stands while its cause does."""
    found = [
        Deadline(now + policy.stop_grace, "budget", f"{budget.name} is used up", grace=policy.stop_grace)
        for budget in budgets
        if not budget.left
    ]
    if limit := run_time_limit(record, policy):
        notice = min(policy.stop_grace, limit / 2)
        if now >= record.start + limit - notice:
            # A limit that has just been lowered gives the same notice as any other.
            at = max(record.start + limit, now + notice)
            cause = f"its profile may run for {duration_text(limit)} at most"
            found.append(Deadline(at, "time limit", cause, grace=notice))
    if taken_back:
        found.append(taken_back)
    # An idle warning offers to keep the server, which would hide that it is being taken anyway.
    if idle and not (taken_back and taken_back.reason == PREEMPTED):
        found.append(replace(idle, at=warned.at) if warned and warned.reason == IDLE else idle)
    if warned and warned.reason not in (IDLE, *TAKEN_BACK) and any(d.cause == warned.cause for d in found):
        found.append(warned)
    return min(found, key=lambda deadline: deadline.at, default=None)

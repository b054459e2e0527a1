"""Decide which idle servers are to go, or would be if that were enforced."""

import logging
import time
from collections.abc import Container
from dataclasses import dataclass, replace

from jupyterhub.user import UserDict
from sqlalchemy.orm import Session

from ...controller.accounting import Accountant
from ...controller.activity import Activity
from ...controller.admission import Admission
from ...controller.workloads import Workloads
from ...model.cluster.objects import Key, Pod
from ...model.usage.idleness import Verdict, cause_of, idle_rule, is_spared, may_pause, shortest_wait, verdict
from ...model.usage.records import Record
from ...pacing import paced
from ...scheduler.allocations import STUCK_SECONDS
from ...scheduler.deadlines import IDLE, MAINTENANCE, Deadline
from ...scheduler.idle_plan import Plan
from ...scheduler.victims import Candidate, Tier
from ..state import Spawner
from .asking import Asker
from .early_pauses import EarlyPauses, Pausable
from .presence import groups_of, is_unopened, server_of


@dataclass(frozen=True)
class _Choice:
    verdict: Verdict | None  # by the long windows
    record: Record
    spawner: Spawner
    idle_since: float
    pausable: Pausable | None


class Reclaimer:
    def __init__(
        self,
        admission: Admission,
        workloads: Workloads,
        accountant: Accountant,
        activity: Activity,
        warned_before_restart: Container[str],
        asker: Asker,
        pauses: EarlyPauses,
        log: logging.Logger,
    ) -> None:
        self._admission, self._workloads, self._accountant = admission, workloads, accountant
        self._activity, self._warned_before_restart, self._log = activity, warned_before_restart, log
        self._asker, self._pauses = asker, pauses
        self._chosen: dict[str, _Choice] = {}
        self._counted: set[str] = set()
        self._reviewed: object = None

    def deadline(self, record: Record, now: float) -> Deadline | None:
        """The deadline that an idle server would get if its user were warned now."""
        choice = self._chosen.get(record.id)
        # A reading or a "keep it" may have come since the review.
        if not (choice and choice.verdict) or self._activity.idle_since(record.id) != choice.idle_since:
            return None
        rule, marks = idle_rule(record, self._admission.policy), choice.spawner.idle_marks
        if not rule.enforce or now < marks.kept_until:
            return None
        advice = "use the GPU or save your work"
        if marks.keeps < rule.max_keeps:
            advice = "use the GPU, choose Keep it on the hub's GPU page, or save your work"
        return Deadline(
            now + rule.grace, IDLE, cause_of(choice.verdict, rule, record.units), advice, rule.grace
        )

    async def review(self, users: UserDict) -> None:
        """Choose afresh which idle servers are to go, if the readings, the queue or the policy changed."""
        activity, accountant, now = self._activity, self._accountant, time.time()
        for lease, chosen in self._chosen.items():
            if chosen.spawner.pending == "stop":  # so that a slow stop keeps its reason, and takes no other
                self._workloads.stop(lease, "stopped")
        self._asker.begin_round(users)
        news = activity.read_at, activity.heard_at, self._pauses.changed_at
        state = news, list(self._admission.allocator.places), self._admission.policy
        if state == self._reviewed and not any(w.deadline and w.deadline.at <= now for w in self._workloads):
            return
        self._reviewed = state
        found: dict[str, _Choice] = {}
        async for key, pod, record in paced(accountant.running()):
            if choice := self._judge(key, pod, record, users):
                found[record.id] = choice
        self._pauses.keep_only({record.id for _, _, record in accountant.running()})
        wanted = await self._wanted(found, users.db)
        self._chosen = {
            i: one for i, one in found.items() if one.verdict == "stop" or (one.verdict and i in wanted)
        }
        self._report(now)

    async def _wanted(self, found: dict[str, _Choice], db: Session) -> set[str]:
        """Begin the pauses that need no warning, and return the leases to warn for a waiter's sake."""
        waits = bool(self._admission.allocator.places)
        paused = await self._pause_early(found, db) if waits else set()
        if not waits or all(choice.verdict != "if wanted" for choice in found.values()):
            return set()
        # A pause may yet be refused, and a warning that it had replaced would then begin its grace again.
        standing = set(filter(self._is_warned, found)) if self._pauses.is_undecided else set()
        wanted: set[str] = set()
        # A server that only would be stopped must not stand in for one that can be.
        for enforced in (True, False):
            leaving, candidates = self._sorted_out(found, enforced, paused | wanted, db)
            wanted = wanted.union(*await self._plan(leaving, candidates))
        return wanted | standing

    def _is_warned(self, lease: str) -> bool:
        return lease in self._chosen or lease in self._warned_before_restart

    async def _pause_early(self, found: dict[str, _Choice], db: Session) -> set[str]:
        """Pause the servers whose pauses alone start a waiter, and return their leases.

        If a waiter also needs a server that must be warned, none is paused early for it.
        """
        pausable = {i: choice.pausable for i, choice in found.items() if choice.pausable}
        if not pausable:
            return set()
        # One that is to be stopped anyway need not keep a waiter waiting through its grace.
        unhurried = {i: replace(one, verdict=None) if one.pausable else one for i, one in found.items()}
        leaving, candidates = self._sorted_out(unhurried, True, self._pauses.leaving_anyway(), db)
        groups = await self._plan(leaving, [one for one in candidates if one.id in pausable])
        for group in groups:
            self._pauses.advance([pausable[lease] for lease in group])
        return set().union(*groups)

    async def _plan(self, leaving: set[str], candidates: list[Candidate]) -> list[set[str]]:
        if not candidates:
            return []
        allocator = self._admission.allocator
        plan = Plan(allocator.withholding(allocator.granted()), leaving, candidates)
        async for place in paced(list(allocator.places.values())):
            if place.outcome is None:  # some start meanwhile
                hold = place.status and place.status.hold
                plan.serve(place.waiter, [node for node, _ in hold.placements] if hold else ())
        return plan.groups

    def _sorted_out(
        self, found: dict[str, _Choice], enforced: bool, wanted: set[str], db: Session
    ) -> tuple[set[str], list[Candidate]]:
        """The leases that are going anyway, and those that may be asked to."""
        leaving, candidates, now = set(), [], time.time()
        for key, pod, record in self._accountant.running():
            if (lease := self._admission.allocator.lease_of(key, pod)) is None:
                continue
            choice = found.get(record.id)
            deadline = self._workloads.deadline(record.id)
            in_play = choice is not None and idle_rule(record, self._admission.policy).enforce == enforced
            if record.end:
                if now - record.end < STUCK_SECONDS:
                    leaving.add(lease.id)
            elif (
                # Maintenance may be weeks away, and frees nothing.
                (deadline and deadline.reason not in (IDLE, MAINTENANCE))
                or self._workloads.is_going(record.id)
                or self._pauses.is_leaving(record.id)
                or (choice and choice.verdict == "stop" and (in_play or not enforced))
                or record.id in wanted
                or (not enforced and record.id in self._counted)
            ):
                leaving.add(lease.id)
            elif choice and in_play:
                candidates.append(self._candidate(choice, lease.id, db))
        return leaving, candidates

    def _candidate(self, choice: _Choice, lease_id: str, db: Session) -> Candidate:
        lease, pausable = choice.record.id, choice.pausable
        unopened = is_unopened(choice.spawner, db) and not self._activity.track(lease).has_worked
        # A check is not moved to another server either, or none might ever be finished.
        checked = bool(pausable and self._pauses.stage(lease, pausable.quiet_since))
        tier = Tier.PAUSABLE if pausable else Tier.IDLE
        return Candidate(
            lease, lease_id, choice.idle_since, unopened, self._is_warned(lease) or checked, tier
        )

    def _report(self, now: float) -> None:
        """Count the stops that `idle.enforce` would have made. Each stands until its server is busy again."""
        would_stop, policy = self._activity.would_stop, self._admission.policy
        for lease in list(would_stop):
            known = self._accountant.usage.records.get(lease)
            if known is None or idle_rule(known, policy).enforce:
                del would_stop[lease]
        self._counted &= would_stop.keys()
        for lease in would_stop.keys() - self._chosen.keys() - self._counted:
            del would_stop[lease]
        for lease, choice in self._chosen.items():
            record, rule = choice.record, idle_rule(choice.record, policy)
            if rule.enforce or not choice.verdict:
                continue
            if would_stop.setdefault(lease, now + rule.grace) <= now and lease not in self._counted:
                self._counted.add(lease)
                self._activity.counts.would_have_stopped += 1
                self._log.info(
                    "With idle.enforce, the server %r of %r would now be stopped, because %s",
                    *(record.server, record.user, cause_of(choice.verdict, rule, record.units)),
                )

    def _judge(self, key: Key, pod: Pod, record: Record, users: UserDict) -> _Choice | None:
        idle_since = self._activity.idle_since(record.id)
        if idle_since is None or record.end:
            return None
        rule, idle_for = idle_rule(record, self._admission.policy), self._activity.track(record.id).idle_for
        if idle_for < shortest_wait(rule) or not (spawner := server_of(key, pod, users)):
            return None
        groups, marks, now = groups_of(spawner, rule), spawner.idle_marks, time.time()
        if is_spared(rule, groups, marks, now):
            return None
        found = verdict(idle_for, rule, groups, marks, now)
        pausable = self._pausable(record, spawner, idle_for)
        return _Choice(found, record, spawner, idle_since, pausable) if found or pausable else None

    def _pausable(self, record: Record, spawner: Spawner, idle_for: float) -> Pausable | None:
        policy, quiet = self._admission.policy, self._activity.quiet(record.id)
        rule = idle_rule(record, policy)
        if (
            quiet.use.state != "idle"
            or quiet.idle_since is None
            or not (policy.pause.enabled and may_pause(rule, idle_for, quiet.idle_for))
            or self._pauses.stage(record.id, quiet.idle_since) == "refused"
        ):
            return None
        cause = cause_of("pause", rule, record.units)
        return Pausable(record.id, spawner, quiet.idle_since, rule.pause_after, cause)

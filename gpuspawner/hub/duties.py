"""What the keeper has to start and stop. Worked out here, where the queue and the ledger are."""

import asyncio
import time
from dataclasses import replace
from functools import cache
from typing import Any

from jupyterhub import orm

from ..rules.admission.budgets import group_budget, personal_budget
from ..rules.admission.limits import Person
from ..rules.inventory.scheduling import Json
from ..rules.inventory.stamps import Owner
from ..rules.usage.deadlines import IDLE, deadline_for
from .accounts import account_of, holder_of, orphans, user_of
from .idle.reclaiming import Reclaimer
from .runtime import Runtime
from .spawning.tickets import forget_ticket


class Duties:
    def __init__(self) -> None:
        self._orphaned_at: dict[str, float] = {}
        self._reclaimer = Reclaimer()

    async def due(self, runtime: Runtime, db: Any, users: Any) -> Json:
        await runtime.source.refresh()
        if runtime.doubt:
            self._orphaned_at.clear()
            return {"resume": [], "stop": []}
        resume = self._to_resume(runtime, db, users)
        await self._stop_orphans(runtime, db)
        return {
            "resume": resume,
            "stop": [*await self._to_stop(runtime, db, users), *self._lost(runtime, db, users)],
        }

    def _to_resume(self, runtime: Runtime, db: Any, users: Any) -> list[Json]:
        resume = []
        for record, ticket in runtime.resumption.dormant():
            blocked = record.user.name in users.settings["authenticator"].blocked_users
            if blocked or time.time() - ticket.arrived > runtime.policy.queue.max_wait:
                forget_ticket(db, record, users[record.user].spawners)
            elif runtime.resumption.is_due(record):
                resume.append({"user": record.user.name, "server": record.name})
        return resume

    async def _to_stop(self, runtime: Runtime, db: Any, users: Any) -> list[Json]:
        await self._reclaimer.review(runtime, users)
        books, policy, now, stop = runtime.books, runtime.policy, time.time(), []
        limits = policy.limits
        personal = any(
            e.gpu_hours is not None for e in (limits.default, *limits.groups.values(), *limits.users.values())
        )
        of_group = cache(lambda group: group_budget(group, policy, books.usage, now))
        for _, pod, record in books.running():
            await asyncio.sleep(0)
            if pod.notebook is None or pod.notebook.terminating or books.usage.records[record.id].end:
                continue
            if books.is_going(record.id):
                continue
            owner, budgets = pod.notebook.owner, [of_group(record.group)]
            if personal and (user := holder_of(db, owner)):
                person = Person(
                    Owner(owner.hub, user.name, account_of(user)), frozenset(g.name for g in user.groups)
                )
                budgets.append(personal_budget(person, policy, books.usage, now))
            warned = books.deadlines.pop(record.id, None)
            idle = self._reclaimer.deadline(record, runtime, now)
            job = pod.notebook.job  # the kubelet keeps its time limit, and it stops itself at a deadline
            timed = replace(record, profile="") if job else record
            deadline = deadline_for(timed, filter(None, budgets), warned, policy, now, idle)
            if deadline is None or (user := holder_of(db, owner)) is None:
                continue
            books.deadlines[record.id] = deadline
            if warned is None or (deadline.at, deadline.reason) != (warned.at, warned.reason):
                runtime.activity.counts.warned += deadline.reason == IDLE
                runtime.log.info("To %r of %r: %s", owner.server, user.name, deadline.warning(now))
                what = f"Your job {job}" if job else f"Your server {owner.server}".strip()
                warning = deadline.warning(now, job)
                runtime.in_background(runtime.notices.send(user.name, f"{what} will be stopped", warning))
            server: orm.Spawner | None = None if job else user.orm_spawners.get(owner.server)
            # An idle server goes only once a reading from after its deadline still shows it idle.
            reached = min(now, runtime.activity.of(record.id).live_at) if deadline.reason == IDLE else now
            if deadline.at <= reached and server and server.server:
                stop.append({"user": user.name, "server": owner.server})
        return stop

    def _lost(self, runtime: Runtime, db: Any, users: Any) -> list[Json]:
        """Servers whose node has gone. The hub itself would notice late, or never."""
        books = runtime.books
        owners = [
            pod.notebook.owner
            for key, pod, _ in books.running()
            if pod.notebook and not pod.notebook.job and books.is_stranded(key)
        ]
        owners += [
            owner
            for key, (owner, _) in books.interrupted.items()
            if key not in runtime.view.snapshot.notebooks
        ]
        holders = ((holder_of(db, owner), owner.server) for owner in owners)
        return [
            {"user": user.name, "server": name}
            for user, name in holders
            if user and (spawner := users[user].spawners.get(name)) and spawner.ready
        ]

    async def _stop_orphans(self, runtime: Runtime, db: Any) -> None:
        """Only those of living accounts: to a hub that lost its database, every pod is an orphan."""
        now, notebooks = time.time(), runtime.view.snapshot.notebooks
        found = {
            notebooks[key].uid: key
            for key, lease in orphans(db, runtime)
            if lease.owner.account and user_of(db, lease.owner.account)
        }
        self._orphaned_at = {uid: self._orphaned_at.get(uid, now) for uid in found}
        for uid, key in found.items():
            if now - self._orphaned_at.get(uid, now) >= runtime.policy.orphan_grace:
                runtime.log.warning("Stopping the pod %s, for which the hub has no server", key[1])
                await runtime.stop_orphan(key, uid, "orphan")

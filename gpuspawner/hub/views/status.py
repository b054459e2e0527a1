"""Who runs and who waits, and one person's limits and budgets, as plain data."""

import time
from collections.abc import Iterable, Sequence
from functools import partial

from jupyterhub import orm
from jupyterhub.app import JupyterHub
from jupyterhub.user import User

from ...controller.accounting import Accountant
from ...controller.activity import Activity
from ...controller.admission import Admission
from ...controller.queue_reports import QueueReports
from ...controller.workloads import Workloads
from ...messages.terms import terms_text
from ...model.annotations import Owner, Terms
from ...model.calendar.records import Grant
from ...model.cluster.objects import Pod
from ...model.quantities import cards_text, number_text
from ...model.scheduling import Json
from ...model.times import iso, moment_text
from ...model.usage.idleness import idle_rule
from ...model.usage.records import Record
from ...scheduler.admission.budgets import budgets_of, in_order_of_charge
from ...scheduler.allocator import Place
from ...scheduler.deadlines import IDLE, run_time_limit
from ...scheduler.queue.estimates import Bounds, estimate_text
from ...scheduler.quota import Cap, Person
from ...scheduler.snapshot import Snapshot
from ..accounts import owner_of, person_of
from ..bookings.entries import grant_entry
from ..bookings.names import current_names
from ..enforcement.presence import server_of
from ..pausing.saver import Saver
from ..pausing.switches import Switches
from ..servers.resumption import Resumption
from ..state import Ticket
from . import pausing


def allowances(person: Person, snapshot: Snapshot, admission: Admission, choosing: bool = False) -> Json:
    """Someone who is `choosing` an account is shown the budgets of all of their groups."""
    now = time.time()
    caveat = (
        ""
        if admission.history.loaded.is_set()
        else " Earlier use cannot be read just now, and is not counted."
    )
    grant = snapshot.calendar.grants.get(person.owner.user)
    groups = sorted(person.groups) if choosing else _paying_now(person, snapshot, admission)
    return {
        "grant": grant and grant_entry(grant, shows_by=False),
        "limits": []
        if snapshot.not_ready
        else [_limit(cap, grant) for cap in snapshot.caps(person, blind=not snapshot.inventory.knows_nodes)],
        "budgets": [
            {
                "group": budget.group,
                "gpu_hours": budget.hours,
                "used": round(budget.used, 4),
                "left": round(budget.left, 4),
                "recovers_at": None if budget.recovers_in is None else iso(now + budget.recovers_in),
                "text": budget.text + caveat,
            }
            for budget in budgets_of(person, groups, admission.policy, admission.history.usage, now)
        ],
    }


def _paying_now(person: Person, snapshot: Snapshot, admission: Admission) -> list[str]:
    """The groups that pay for what they hold, or else the one with the most left."""
    paying = {one.lease.charged_group for one in snapshot.allocations.held_by(person)}
    usage, groups = admission.history.usage, sorted(person.groups)
    return (
        sorted(filter(None, paying))
        or in_order_of_charge(groups, (), snapshot.policy, usage, time.time())[:1]
    )


def _limit(cap: Cap, grant: Grant | None) -> Json:
    who = (
        f"Your group {cap.group} holds"
        if cap.group
        else "You hold or wait for"
        if cap.includes_waiting
        else "You hold"
    )
    text = f"{who} {number_text(cap.held)} of the {cards_text(cap.cards, cap.noun)} allowed."
    if grant and cap.model is None:
        text += f" Your grant of {cards_text(grant.gpus)} ends on {moment_text(grant.until)}."
    return {
        "group": cap.group,
        "model": cap.model,
        "used": float(cap.held),
        "limit": float(cap.cards),
        "text": text,
    }


def _estimate(bounds: Bounds) -> Json:
    low, high = (round(bounds[0]), round(bounds[1])) if bounds else (None, None)
    return {"min_seconds": low, "max_seconds": high, "text": estimate_text(bounds)}


def _kept(record: orm.Spawner, ticket: Ticket) -> Json:
    return {
        "id": ticket.id,
        "user": record.user.name,
        "server": record.name,
        "profile": ticket.profile,
        "switch": False,
        **dict.fromkeys(["job", "units", "gpu_type", "place", "hold"]),
        "since": iso(ticket.arrived),
        "reason": "The hub has restarted, and keeps this place until it can ask for this server again; "
        "if that lasts, its user should log in again.",
        "code": "restoring_queue",
        "estimate": _estimate(None),
    }


def _present_names(owners: Iterable[Owner], known: Iterable[Owner]) -> dict[Owner, str]:
    """A pod and a request keep the name that their user had at the start. The `known` were just read."""
    accounts = {owner: str(owner.account) for owner in owners}
    names = {str(owner.account): owner.user for owner in known}
    names |= current_names(JupyterHub.instance(), {*accounts.values()} - names.keys())
    return {owner: names.get(account, owner.user) for owner, account in accounts.items()}


def _rounded(value: float | None) -> int | None:
    return None if value is None else round(value)


class Status:
    """Who runs and who waits."""

    def __init__(
        self,
        admission: Admission,
        workloads: Workloads,
        accountant: Accountant,
        activity: Activity,
        queue: QueueReports,
        resumption: Resumption,
        saver: Saver,
        switches: Switches,
    ) -> None:
        self._saver, self._switches = saver, switches
        self._admission, self._workloads, self._accountant = admission, workloads, accountant
        self._activity, self._queue, self._resumption = activity, queue, resumption

    def of(self, caller: User | None, owners: Sequence[Owner] | None) -> Json:
        """`owners` are those whom the caller may see; None is everyone."""

        by_id = {seen.account.id: seen for seen in owners or () if seen.account}

        def visible(owner: Owner) -> bool:
            if owners is None:
                return True
            if owner.account is None:
                return any(seen.user == owner.user for seen in owners)
            return owner.account.id in by_id and by_id[owner.account.id].is_account(owner)

        places, kept = list(self._admission.allocator.places.values()), self._resumption.dormant()
        waiting = [(one, one.waiter.least.owner) for one in places if visible(one.waiter.least.owner)]
        running = [
            (record, pod, pod.notebook.owner)
            for _, pod, record in self._accountant.running()
            if pod.notebook and visible(pod.notebook.owner)
        ]
        names = _present_names([*(row[1] for row in waiting), *(row[2] for row in running)], owners or ())
        content: Json = {
            "length": len(places),
            "waiting": [
                *(self._waiter(place, names[owner]) for place, owner in waiting),
                *(
                    _kept(record, ticket)
                    for record, ticket in kept
                    if visible(owner_of(record.user, self._admission.hub))
                ),
            ],
            "running": [self._running(record, pod, names[owner]) for record, pod, owner in running],
            "limits": [],
            "budgets": [],
            "grant": None,
            "servers": [],
        }
        if caller is not None and visible((person := person_of(caller, "", self._admission)).owner):
            content |= allowances(person, self._admission.allocator.limits_snapshot(person), self._admission)
            servers = (self.server(caller, record) for record in caller.orm_spawners.values())
            content["servers"] = [one for one in servers if one["state"] != "stopped" or one["problem"]]
        return content

    def server(self, user: User, record: orm.Spawner) -> Json:
        return pausing.entry(user, record, self._saver, self._switches, partial(self._waiter, user=user.name))

    def _waiter(self, place: Place, user: str) -> Json:
        waiter, found = place.waiter, self._queue.report(place)
        return {
            "id": waiter.request.job or waiter.id,
            "user": user,
            "server": None if waiter.request.job else waiter.least.owner.server,
            "job": waiter.request.job,
            "switch": waiter.request.replaces is not None,
            "profile": waiter.request.profile.slug,
            "units": waiter.request.total,
            "gpu_type": waiter.least.type.name,
            "since": iso(waiter.arrived),
            "place": found and found.place,
            "reason": found and found.reason,
            "code": found and found.code,
            "hold": found and found.hold,
            "estimate": _estimate(found.bounds if found else None),
        }

    def _running(self, record: Record, pod: Pod, user: str) -> Json:
        deadline, limit = self._workloads.deadline(record.id), run_time_limit(record, self._admission.policy)
        job = pod.notebook.job if pod.notebook else None
        limit = pod.notebook.time_limit if pod.notebook and job else limit
        return {
            **{key: getattr(record, key) for key in ("id", "server", "profile", "units", "gpu_type")},
            "user": user,
            **({"server": None, "job": job} if job else {"job": None}),
            "node": record.node,
            "since": iso(record.start),
            "stops_at": iso(deadline.at if deadline else limit and record.start + limit),
            "warning": deadline.warning(time.time(), job) if deadline else None,
            "stop_reason": deadline.reason if deadline else None,
            **self._terms_fields(record, pod, user),
            **self._idle_fields(record),
        }

    def _terms_fields(self, record: Record, pod: Pod, user: str) -> Json:
        allocator, lease = self._admission.allocator, pod.notebook and pod.notebook.lease
        terms = allocator.terms_of(lease) if lease else Terms()
        calendar = allocator.calendars.calendar
        return {
            "borrowed": bool(terms.borrowed),
            "preemptible": terms.preemptible,
            "terms": terms_text(terms, user, record.node, calendar, self._admission.policy),
        }

    def _idle_fields(self, record: Record) -> Json:
        use, rule = self._activity.of(record.id), idle_rule(record, self._admission.policy)
        namespace, _, name = record.pod.partition("/")
        pod = self._admission.inventory.notebooks.get((namespace, name))
        spawner = pod and server_of((namespace, name), pod, JupyterHub.instance().users)
        marks = spawner.idle_marks if spawner else None
        left = max(0, rule.max_keeps - marks.keeps) if marks else 0
        deadline = self._workloads.deadline(record.id)
        return {
            "state": use.state,
            "utilisation": _rounded(use.utilisation),
            "memory_used_mib": _rounded(use.memory_used_mib),
            "memory_total_mib": _rounded(use.memory_total_mib),
            "idle_since": iso(self._activity.idle_since(record.id)),
            "would_stop_at": iso(self._activity.would_stop.get(record.id)),
            "can_keep": bool(left and deadline and deadline.reason == IDLE),
            "keeps_left": left,
            "kept_until": iso(marks.kept_until) if marks and marks.kept_until > time.time() else None,
        }

"""Reports in SQL: hours held from the leases, used from their stretches, borrowed from their marks."""

from functools import cache
from typing import Any

import sqlalchemy as sa

from ..model.annotations import job_of_pod
from ..model.times import DAY, HOUR, iso
from ..model.usage.reports import HOURS, LENDING, MAX_ROWS, Query
from ..scheduler.deadlines import TAKEN_BACK
from .tables import SUMS, leases, marks, stretches

Sql = sa.ColumnElement[Any]


def _later(one: Any, other: Any) -> Sql:
    return sa.case((one > other, one), else_=other)


def _earlier(one: Any, other: Any) -> Sql:
    """The earlier of two times. `one` may be NULL, as the end of a running lease is."""
    return sa.case((one < other, one), else_=other)


def _day_of(moment: Any, dialect: str) -> Sql:
    # SQLite may lack floor(), and PostgreSQL's cast rounds.
    days = moment / DAY
    return sa.cast(days if dialect == "sqlite" else sa.func.floor(days), sa.Integer)


def _held(hub: str, query: Query, now: float, dialect: str, *only: Sql) -> sa.Subquery:
    """The leases that were asked for, cut to the period and, for a report by day, into days."""
    c = leases.c
    start, end = _later(c.start, query.since), _earlier(c.end, min(query.until, now))
    wanted = [c.hub == hub, end >= start, c.start < query.until, *only]
    wanted += [c[name] == value for name, value in query.only.items()]
    if query.owners is not None:
        accounts, names = [str(o.account) for o in query.owners], [o.user for o in query.owners]
        # By account, so that a new user of an old name does not see its history.
        wanted.append(c.account.in_(accounts) | (c.account.is_(None) & c.user.in_(names)))
    names = ["id", "cards", "start", "end", *(["reason"] if only else SUMS), *query.keys]
    names += ["pod"] if query.by == ("lease",) else []
    carried = [name for name in dict.fromkeys(names) if name != "day"]
    cut = [start.label("since"), end.label("until"), _day_of(start, dialect).label("day")]
    whole = sa.select(*(c[name] for name in carried), *cut).where(*wanted)
    if "day" not in query.by:
        return whole.subquery("held")
    # Recursion is slow, so only leases that see a midnight go through it.
    is_long = (_day_of(start, dialect) + 1) * DAY < end
    days = whole.where(is_long).cte("days", recursive=True)
    d = days.c
    following = sa.select(*(d[name] for name in carried), d.since, d.until, d.day + 1)
    days = days.union_all(following.where((d.day + 1) * DAY < d.until))
    d = days.c
    since, until = _later(d.since, d.day * DAY), _earlier(d.until, (d.day + 1) * DAY)
    parts = sa.select(*(d[name] for name in carried), since, until, d.day)
    return sa.union_all(whole.where(~is_long), parts).subquery("held")


def _measured(lease: Sql, since: Sql, until: Sql) -> list[Sql]:
    """The seconds of each of SUMS within a period. A stretch that is cut counts in proportion."""
    s = stretches.c
    overlap, length = _earlier(s.end, until) - _later(s.start, since), s.end - s.start
    return [
        sa.select(sa.func.coalesce(sa.func.sum(overlap * share), 0.0))
        .where(s.lease == lease, s.end > since, s.start < until)
        .scalar_subquery()
        for share in (1, s.used / length, s.reclaimable / length)
    ]


@cache
def summing_up() -> sa.Update:
    """The UPDATE that stores an ended lease's sums, so that most reports never read its stretches."""
    c = leases.c
    sums = dict(zip(SUMS, _measured(c.id, c.start, c.end), strict=True))
    return leases.update().where(c.id == sa.bindparam("lease_id"), c.end.is_not(None)).values(sums)


def _borrowed(lease: Sql, since: Sql, until: Sql, kind: Sql) -> Sql:
    """The seconds within a period for which a lease had a mark of this kind."""
    m, later = marks.c, marks.alias("later").c
    following = sa.select(sa.func.min(later.at)).where(later.lease == m.lease, later.at > m.at)
    overlap = _earlier(following.correlate(marks).scalar_subquery(), until) - _later(m.at, since)
    seconds = sa.func.coalesce(sa.func.sum(_later(overlap, 0.0)), 0.0)
    return sa.select(seconds).where(m.lease == lease, kind).scalar_subquery()


def _lending(connection: sa.Connection, hub: str, query: Query, now: float) -> dict[Any, dict[str, Any]]:
    """The LENDING columns by each row's keys. They are asked for apart, since few leases have any."""
    has_any = leases.c.id.in_(sa.select(marks.c.lease)) | leases.c.reason.in_(TAKEN_BACK)
    h = _held(hub, query, now, connection.dialect.name, has_any).c
    kinds = marks.c.borrowed.is_not(None), marks.c.borrowed == "preemptible"
    hours = [_borrowed(h.id, h.since, h.until, kind) * h.cards / HOUR for kind in kinds]
    # A lease counts once, in the period in which it ended.
    was_taken = h.reason.in_(TAKEN_BACK) & (h.until == h.end) & (h.end > query.since)
    keys = [h[name] for name in _identity(query)]
    sums = map(sa.func.sum, [*hours, sa.case((was_taken, 1), else_=0)])
    return {
        tuple(key): dict(zip(LENDING, (borrowed, preemptible, int(taken)), strict=True))
        for *key, borrowed, preemptible, taken in connection.execute(sa.select(*keys, *sums).group_by(*keys))
    }


def _identity(query: Query) -> tuple[str, ...]:
    return ("id",) if query.by == ("lease",) else query.by


def report(connection: sa.Connection, hub: str, query: Query, now: float) -> list[dict[str, Any]]:
    h = _held(hub, query, now, connection.dialect.name).c
    is_whole = (h.since == h.start) & (h.until == h.end)
    measured = zip(SUMS, _measured(h.id, h.since, h.until), strict=True)
    seconds = [h.until - h.since, *(sa.case((is_whole, h[name]), else_=part) for name, part in measured)]
    hours = [each * h.cards / HOUR for each in seconds]
    keys = [h[name] for name in query.keys]
    if query.by == ("lease",):
        select = sa.select(h.id, h.pod, *keys, *map(sa.label, HOURS, hours)).order_by(h.start, h.id)
    else:
        totals = list(map(sa.label, HOURS, map(sa.func.sum, hours)))
        select = sa.select(*keys, *totals, sa.func.count().label("leases")).group_by(*keys)
        select = select.order_by(*([h.day] if "day" in query.by else []), totals[0].desc(), *keys)
    rows = [dict(row) for row in connection.execute(select.limit(MAX_ROWS + 1)).mappings()]
    lending, none = _lending(connection, hub, query, now), dict(zip(LENDING, (0.0, 0.0, 0), strict=True))
    for row in rows:
        row |= lending.get(tuple(row[name] for name in _identity(query)), none)
        if row.pop("id", None):
            row["job"] = job_of_pod(row.pop("pod"))
        if "day" in query.by:
            row["day"] = str(iso(row["day"] * DAY))[:10]
    return rows

"""The SQL of usage reports: hours held, from the leases, and hours used, from their measured stretches."""

from typing import Any

import sqlalchemy as sa

from ..rules.reports import HOURS, MAX_ROWS, Query
from ..rules.times import DAY, HOUR, iso
from .tables import leases, stretches

Sql = sa.ColumnElement[Any]


def _later(one: Any, other: Any) -> Sql:
    return sa.case((one > other, one), else_=other)


def _earlier(one: Any, other: Any) -> Sql:
    """`one` may be NULL, as the end of a running lease is."""
    return sa.case((one < other, one), else_=other)


def _day_of(moment: Any, dialect: str) -> Sql:
    # SQLite may lack floor(), and PostgreSQL's cast rounds.
    days = moment / DAY
    return sa.cast(days if dialect == "sqlite" else sa.func.floor(days), sa.Integer)


def _held(hub: str, query: Query, now: float, dialect: str) -> sa.CTE:
    """The leases that were asked for, cut to the period and, for a report by day, into days."""
    c = leases.c
    start, end = _later(c.start, query.since), _earlier(c.end, min(query.until, now))
    wanted = [c.hub == hub, end >= start, c.start < query.until]
    wanted += [c[name] == value for name, value in query.only.items()]
    if query.owners is not None:
        accounts, names = [str(o.account) for o in query.owners], [o.user for o in query.owners]
        # By account, so that a new user of an old name does not see its history.
        wanted.append(c.account.in_(accounts) | (c.account.is_(None) & c.user.in_(names)))
    columns = [c.id, start.label("since"), end.label("until"), _day_of(start, dialect).label("day")]
    if "day" not in query.by:
        return sa.select(*columns).where(*wanted).cte("held")
    days = sa.select(*columns).where(*wanted).cte("days", recursive=True)
    d = days.c
    midnight = (d.day + 1) * DAY
    days = days.union_all(sa.select(d.id, d.since, d.until, d.day + 1).where(midnight < d.until))
    d = days.c
    since, until = _later(d.since, d.day * DAY), _earlier(d.until, (d.day + 1) * DAY)
    return sa.select(d.id, since.label("since"), until.label("until"), d.day).cte("held")


def report(connection: sa.Connection, hub: str, query: Query, now: float) -> list[dict[str, Any]]:
    held, c, s = _held(hub, query, now, connection.dialect.name), leases.c, stretches.c
    h = held.c
    overlap = _earlier(s.end, h.until) - _later(s.start, h.since)

    def measured(share: Any) -> Sql:
        """A stretch that is cut counts in proportion."""
        seconds = sa.select(sa.func.coalesce(sa.func.sum(overlap * share), 0.0))
        return seconds.where(s.lease == h.id, s.end > h.since, s.start < h.until).scalar_subquery()

    length = s.end - s.start
    seconds = [h.until - h.since, measured(1), measured(s.used / length), measured(s.reclaimable / length)]
    hours = [each * c.cards / HOUR for each in seconds]
    keys = [h.day if name == "day" else c[name] for name in query.keys]
    if query.by == ("lease",):
        select = sa.select(*keys, *map(sa.label, HOURS, hours)).order_by(c.start, c.id)
    else:
        totals = list(map(sa.label, HOURS, map(sa.func.sum, hours)))
        select = sa.select(*keys, *totals, sa.func.count().label("leases")).group_by(*keys)
        select = select.order_by(*([h.day] if "day" in query.by else []), totals[0].desc(), *keys)
    select = select.select_from(held.join(leases, c.id == h.id)).limit(MAX_ROWS + 1)
    rows = [dict(row) for row in connection.execute(select).mappings()]
    for row in rows if "day" in query.by else ():
        row["day"] = str(iso(row["day"] * DAY))[:10]
    return rows

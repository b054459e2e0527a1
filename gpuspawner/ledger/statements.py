"""Pieces of SQL that several of the ledger's modules use."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql, postgresql, sqlite

from .engines import MYSQL
from .tables import SUMS, leases, stretches

Sql = sa.ColumnElement[Any]

_AT_ONCE = 500  # older SQLite takes no more than 999 values in a query


def all_rows(connection: sa.Connection, select: sa.Select[Any]) -> list[tuple[Any, ...]]:
    """As plain tuples, which the garbage collector soon ignores. So many Rows would bring on a full pass."""
    return [row[:] for rows in connection.execute(select).partitions(200) for row in rows]


def rows_with(
    connection: sa.Connection, select: sa.Select[Any], column: Sql, values: Iterable[str]
) -> Iterator[Any]:
    """The rows of `select` whose `column` has one of these values, however many they are."""
    wanted = sorted(values)
    for first in range(0, len(wanted), _AT_ONCE):
        yield from connection.execute(select.where(column.in_(wanted[first : first + _AT_ONCE]))).all()


@cache
def upsert(table: sa.Table, dialect: str, overwrite: bool = True) -> sa.Insert:
    names = [c.name for c in table.c if c.name not in ("hub", *(SUMS if table is leases else ()))]
    if dialect in MYSQL:
        theirs = mysql.insert(table)
        changes = {name: theirs.inserted[name] for name in names} if overwrite else {"id": table.c.id}
        return theirs.on_duplicate_key_update(changes)
    insert = (sqlite if dialect == "sqlite" else postgresql).insert(table)
    latest = {name: insert.excluded[name] for name in names}
    statement: sa.Insert = (
        insert.on_conflict_do_update(index_elements=table.primary_key, set_=latest)
        if overwrite
        else insert.on_conflict_do_nothing()
    )
    return statement


@cache
def summing_up() -> sa.Update:
    """The UPDATE that stores an ended lease's sums, so that most reports never read its stretches."""
    c, s = leases.c, stretches.c
    since = sa.case((s.start > c.start, s.start), else_=c.start)
    overlap, length = sa.case((s.end < c.end, s.end), else_=c.end) - since, s.end - s.start
    sums = {
        name: sa.select(sa.func.coalesce(sa.func.sum(overlap * share), 0.0))
        .where(s.lease == c.id, s.end > c.start, s.start < c.end)
        .scalar_subquery()
        for name, share in zip(SUMS, (1, s.used / length, s.reclaimable / length), strict=True)
    }
    return leases.update().where(c.id == sa.bindparam("lease_id"), c.end.is_not(None)).values(sums)

"""Keep the totals of past days, months, quarters and years, and withdraw those that a late write outdates.

They only make reports quicker. Whatever has no totals is added up from the leases, to the same figures.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import tzinfo
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

from ..model.times import HOUR
from ..model.usage.spans import Span, Summed, due
from .statements import rows_with, upsert
from .tables import TOTALS, leases, marks, spans, spells, stretches
from .tallying import FIGURES, Cell, Figures, Selection, Source, add_to

Rows = Sequence[Mapping[str, Any]]

_SETTLED = HOUR  # after which writes about a day are rare


def summed(connection: sa.Connection, hub: str) -> Summed:
    rows = connection.execute(sa.select(spans.c.id, spans.c.start, spans.c.end).where(spans.c.hub == hub))
    return {span: (start, end) for span, start, end in rows}


def sum_more(source: Source, zone: tzinfo) -> bool:
    """Make the next totals that are missing. False if none are."""
    connection, hub = source.connection, source.hub
    if source.began is None:
        return False
    if (batch := next(due(source.began, source.now - _SETTLED, summed(connection, hub), zone), None)) is None:
        return False
    # Before the first write, so that SQLite is not locked for as long as this takes.
    daily = _daily_totals(source, batch) if batch[0].unit == "day" else None
    rows = [{"hub": hub, "id": span.id, "start": span.start, "end": span.end} for span in batch]
    connection.execute(upsert(spans, connection.dialect.name), rows)  # first, so that two writers take turns
    for table in TOTALS:
        connection.execute(table.delete().where(table.c.hub == hub, table.c.span.in_([s.id for s in batch])))
        if daily is None:
            connection.execute(_from_children(table, hub, batch[0], zone))
        elif daily[table]:
            connection.execute(table.insert(), daily[table])
    return True


def _daily_totals(source: Source, days: Sequence[Span]) -> dict[sa.Table, Rows]:
    edges, ids = (
        sorted({edge for day in days for edge in (day.start, day.end)}),
        {d.start: d.id for d in days},
    )
    cells = source.cells(edges, Selection(), ("lease", "wait", "lent", "capacity"))
    found: dict[sa.Table, Rows] = {}
    for table in TOTALS:
        keys, names = table.info["keys"], table.info["figures"]
        key_of = itemgetter(0, *map(Cell._fields.index, keys))
        places, sums = list(map(FIGURES.index, names)), dict[tuple[Any, ...], Figures]()
        for cell, figures in cells.items():
            if edges[cell.part] in ids and any(its := [figures[place] for place in places]):
                add_to(sums, key_of(cell), its)
        columns = ("hub", "span", *keys, *names)
        found[table] = [
            dict(zip(columns, (source.hub, ids[edges[part]], *values, *map(float, figures)), strict=True))
            for (part, *values), figures in sorted(sums.items(), key=lambda item: item[0][0])
        ]
    return found


def _from_children(table: sa.Table, hub: str, span: Span, zone: tzinfo) -> sa.Insert:
    c, keys, names = table.c, table.info["keys"], table.info["figures"]
    children = [child.id for child in span.children(zone)]
    sums = [
        sa.func.sum(sa.case((c.span == children[0], c[name]), else_=0.0) if name == "carried" else c[name])
        for name in names
    ]
    by = [c.hub, *(c[key] for key in keys)]
    select = sa.select(sa.literal(span.id), *by, *sums).where(c.hub == hub, c.span.in_(children))
    return table.insert().from_select(["span", "hub", *keys, *names], select.group_by(*by))


def withdraw(connection: sa.Connection, hub: str, since: float, until: float = math.inf) -> None:
    outdated = spans.delete().where(spans.c.hub == hub, spans.c.end > since)
    connection.execute(outdated.where(spans.c.start <= until) if until < math.inf else outdated)


def withdraw_before_writing(connection: sa.Connection, hub: str, batches: Mapping[sa.Table, Rows]) -> None:
    """Withdraw the totals of the time about which these rows say something new."""
    if connection.scalar(sa.select(spans.c.id).where(spans.c.hub == hub).limit(1)) is None:
        return
    times = [
        *(time for table in (leases, spells) for time in _changed_times(connection, table, batches[table])),
        *(time for row in batches[stretches] for time in (row["start"], row["end"])),
        *_marked_times(connection, batches[marks]),
    ]
    if min(times, default=math.inf) < math.inf:
        withdraw(connection, hub, min(times), max(times))


def _stored(connection: sa.Connection, table: sa.Table, ids: Iterator[str]) -> dict[str, Any]:
    return {row.id: row._mapping for row in rows_with(connection, table.select(), table.c.id, set(ids))}


def _end(row: Mapping[str, Any]) -> float:
    return math.inf if row["end"] is None else float(row["end"])


def _changed_times(connection: sa.Connection, table: sa.Table, rows: Rows) -> Iterator[float]:
    stored = _stored(connection, table, (row["id"] for row in rows))
    for row in rows:
        old = stored.get(row["id"], row)
        changed = {name for name in row if name != "seen" and (old is row or old[name] != row[name])}
        if changed:
            # A lease that is taken back at midnight counts for the day before.
            yield from (time for end in (_end(old), _end(row)) for time in (end - 1, end))
        if changed - {"end", "reason"}:
            yield from (old["start"], row["start"])


def _marked_times(connection: sa.Connection, rows: Rows) -> Iterator[float]:
    """A mark whose lease is not stored yet counts for nothing until it is."""
    stored = _stored(connection, marks, (row["id"] for row in rows))
    new = [row for row in rows if dict(stored.get(row["id"], {})) != row]
    theirs = _stored(connection, leases, (row["lease"] for row in new))
    for row in new:
        if lease := theirs.get(row["lease"]):
            yield from (max(row["at"], lease["start"]), _end(lease))

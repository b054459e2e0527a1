"""Read the leases and spells of a period, and add them up."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from operator import add
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from ..model.usage.holders import holder_id
from ..model.usage.marks import Mark
from ..model.usage.stretches import Stretch
from ..model.usage.tallies import OF_LEASES, OF_SPELLS, Held, Tally
from ..scheduler.deadlines import TAKEN_BACK
from .prices import price_lists
from .statements import Sql, all_rows, rows_with
from .tables import SUMS, holders, leases, marks, spells, stretches

K = TypeVar("K")

FIGURES = (*OF_LEASES, *OF_SPELLS)
Figures = Sequence[float]

_NO_LEASE, _NO_SPELL = (0.0,) * len(OF_LEASES), (0.0,) * len(OF_SPELLS)


def add_to(sums: dict[K, Figures], key: K, figures: Figures) -> None:
    sums[key] = tuple(map(add, sums[key], figures)) if key in sums else figures


class Cell(NamedTuple):
    """The finest that a report can tell apart."""

    part: int  # the index of its first edge
    holder: str | None
    group: str | None
    profile: str | None
    gpu_type: str


@dataclass(frozen=True)
class Selection:
    """Which rows to count. None is any."""

    holders: Collection[str] | None = None
    groups: Collection[str] | None = None
    but_groups: Collection[str] = ()
    profile: str | None = None
    gpu_type: str | None = None

    def conditions(self, table: sa.Table) -> Iterator[Sql]:
        c = table.c
        if self.holders is not None and "holder" in c:
            yield c.holder.in_(self.holders)
        elif self.holders is not None:
            names = [holder[1:] for holder in self.holders if holder.startswith(":")]
            by_account = c.account.in_(self.holders)
            yield by_account | (c.account.is_(None) & c.user.in_(names)) if names else by_account
        if self.groups is not None:
            yield c.group.in_(self.groups)
        if self.but_groups:
            yield c.group.is_(None) | c.group.not_in(self.but_groups)
        if self.profile is not None:
            yield c.profile == self.profile
        if self.gpu_type is not None:
            yield c.gpu_type == self.gpu_type


class Source:
    """One hub's leases and spells, as they stand at one moment."""

    def __init__(self, connection: sa.Connection, hub: str, now: float) -> None:
        self.connection, self.hub, self.now = connection, hub, now
        self.price_lists = price_lists(connection, hub)
        s = spells.c
        capacity = connection.scalar(
            sa.select(sa.func.min(s.start)).where(s.kind == "capacity", s.hub == hub)
        )
        held = connection.scalar(sa.select(sa.func.min(holders.c.since)).where(holders.c.hub == hub))
        self.began: float | None = min((one for one in (capacity, held) if one is not None), default=None)
        self._tally = Tally(self.price_lists, capacity, now)

    def within(self, table: sa.Table, edges: Sequence[float], selection: Selection) -> list[Sql]:
        c, since, until = table.c, edges[0], edges[-1]
        # Each side names both columns of the index, so that no row is read only to be left out.
        overlaps = (c.end.is_(None) & (c.start < until)) | ((c.end >= since) & (c.start < until))
        return [c.hub == self.hub, overlaps, *selection.conditions(table)]

    def leases(
        self, edges: Sequence[float], selection: Selection, names: Sequence[str]
    ) -> Iterator[tuple[Sequence[Any], int, Figures]]:
        """The columns of these names for each lease and part, with the part and its figures of OF_LEASES."""
        c, tally, count = leases.c, self._tally, len(names)
        taken_back = sa.case((c.reason.in_(TAKEN_BACK), 1), else_=0)
        held = c.id, c.model, c.gpu_type, c.cards, c.start, c.end, taken_back, *(c[name] for name in SUMS)
        has_marks = sa.case((sa.exists().where(marks.c.lease == c.id), 1), else_=0)
        select = sa.select(*(c[name].label(f"its_{name}") for name in names), *held, has_marks)
        rows = all_rows(self.connection, select.where(*self.within(leases, edges, selection)))
        start, end = (count + Held._fields.index(name) for name in ("start", "end"))
        cut = [row[count] for row in rows if tally.needs_stretches(row[start], row[end], edges)]
        measured, marked = self._stretches(cut, edges), self._marks([row[count] for row in rows if row[-1]])
        for row in rows:
            one = Held._make(row[count:-1])
            for part, figures in tally.of_lease(one, edges, measured.get(one.id), marked.get(one.id, ())):
                yield row[:count], part, figures

    def _stretches(self, ids: Sequence[str], edges: Sequence[float]) -> dict[str, list[Stretch]]:
        s, found = stretches.c, {lease: list[Stretch]() for lease in ids}
        select = stretches.select().where(s.end > edges[0], s.start < edges[-1])
        for row in rows_with(self.connection, select, s.lease, ids):
            found[row.lease].append(Stretch(*row))
        return found

    def _marks(self, ids: Sequence[str]) -> dict[str, list[Mark]]:
        found = defaultdict(list)
        for row in rows_with(self.connection, marks.select().order_by(marks.c.at), marks.c.lease, ids):
            found[row.lease].append(Mark(*row))
        return found

    def cells(
        self, edges: Sequence[float], selection: Selection, kinds: Collection[str]
    ) -> dict[Cell, Figures]:
        """The FIGURES of the spells of these kinds and, if one is "lease", of the leases."""
        found: dict[Cell, Figures] = {}
        names = "account", "user", "group", "profile", "gpu_type"

        def count(values: Sequence[Any], part: int, figures: Figures) -> None:
            account, user, *rest = values
            cell = Cell(part, None if user is None else holder_id(account, user), *rest)
            add_to(found, cell, figures)

        for values, part, figures in self.leases(edges, selection, names) if "lease" in kinds else ():
            count(values, part, (*figures, *_NO_SPELL))
        s = spells.c
        select = sa.select(s.kind, s.cards, s.start, s.end, *(s[name] for name in names))
        rows = self.connection.execute(select.where(*self.within(spells, edges, selection))).all()
        for kind, cards, start, end, *values in (row for row in rows if row.kind in kinds):
            for part, figures in self._tally.of_spell(kind, cards, start, end, edges):
                count(values, part, (*_NO_LEASE, *figures))
        return found

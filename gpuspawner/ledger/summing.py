"""A report's sums by its keys: from the totals where there are any, and otherwise from the leases."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any

import sqlalchemy as sa

from ..model.usage.spans import Part
from .statements import all_rows
from .tables import capacity_totals, group_totals, holder_totals
from .tallying import FIGURES, Figures, Selection, Source

Key = tuple[Any, ...]  # a row's day, week or month, and then its other keys

_KINDS = {
    holder_totals: ("lease", "wait"),
    group_totals: ("lease", "wait", "lent"),
    capacity_totals: ("capacity",),
}
# Short reads keep no writer waiting, and let a report that is too long be given up early.
_DAYS_AT_ONCE = 31
_SPANS_AT_ONCE = 125


class Summing:
    """Sums some figures over the parts of one period. The figure "leases" counts each lease once a row."""

    def __init__(self, source: Source, parts: Sequence[Part]) -> None:
        self._source, self._parts = source, parts
        later = (part for before, part in pairwise(parts) if part.labels != before.labels)
        self._firsts = {*parts[:1], *later}  # of each row

    def pieces(
        self, table: sa.Table, selection: Selection, keys: Sequence[str], names: Sequence[str]
    ) -> Iterator[tuple[Key, Figures]]:
        """A key may come more than once."""
        kept = [part for part in self._parts if part.span is not None]
        for first in range(0, len(kept), _SPANS_AT_ONCE):
            yield from self._from_totals(kept[first : first + _SPANS_AT_ONCE], table, selection, keys, names)
        for is_missing, run in groupby(self._parts, lambda part: part.span is None):
            days = list(run) if is_missing else []
            for first in range(0, len(days), _DAYS_AT_ONCE):
                yield from self._from_leases(
                    days[first : first + _DAYS_AT_ONCE], table, selection, keys, names
                )

    def _from_totals(
        self,
        parts: list[Part],
        table: sa.Table,
        selection: Selection,
        keys: Sequence[str],
        names: Sequence[str],
    ) -> Iterator[tuple[Key, Figures]]:
        c, labels = table.c, {part.span: part.labels for part in parts}

        def figure(name: str) -> Any:
            if name != "leases":
                return sa.func.sum(c[name]) if name in c else sa.literal_column("0.0", sa.Double)
            firsts = [part.span for part in parts if part in self._firsts]
            carried = sa.case((c.span.in_(firsts), c.carried), else_=0.0)
            return sa.func.sum(c.begun + (c.carried if len(firsts) == len(parts) else carried))

        # With no time among the keys, any one span will do to look the empty labels up.
        by = [*([c.span] if parts[0].labels else []), *(c[key] for key in keys)]
        span = c.span if parts[0].labels else sa.func.min(c.span)
        select = sa.select(span, *(c[key] for key in keys), *map(figure, names)).group_by(*by)
        select = select.where(c.hub == self._source.hub, c.span.in_(labels), *selection.conditions(table))
        figures_at = 1 + len(keys)
        for row in all_rows(self._source.connection, select):
            if row[0] is not None:
                yield labels[row[0]] + row[1:figures_at], row[figures_at:]

    def _from_leases(
        self,
        parts: list[Part],
        table: sa.Table,
        selection: Selection,
        keys: Sequence[str],
        names: Sequence[str],
    ) -> Iterator[tuple[Key, Figures]]:
        edges = [*(part.start for part in parts), parts[-1].end]
        places = [(*FIGURES, "leases").index(name) for name in names]
        begun, carried = FIGURES.index("begun"), FIGURES.index("carried")
        for cell, figures in self._source.cells(edges, selection, _KINDS[table]).items():
            part = parts[cell.part]
            every = (*figures, figures[begun] + figures[carried] * (part in self._firsts))
            yield (*part.labels, *(getattr(cell, key) for key in keys)), [every[place] for place in places]

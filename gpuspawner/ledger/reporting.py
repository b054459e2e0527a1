"""Answer a query with a report."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

from ..model.annotations import Account, job_of_pod
from ..model.usage.holders import Holder, holder_id
from ..model.usage.periods import bounds
from ..model.usage.prices import currencies_in
from ..model.usage.queries import Query
from ..model.usage.reports import (
    HOURS,
    LEASE_KEYS,
    LENDING,
    MAX_ROWS,
    WAITING,
    Report,
    Table,
    TooLong,
    columns_of,
    shows_lent,
)
from ..model.usage.spans import cover
from ..model.usage.tallies import OF_LEASES
from .holders import all_holders
from .summing import Key, Summing
from .tables import capacity_totals, group_totals, holder_totals, leases
from .tallying import Figures, Selection, Source, add_to
from .totals import summed

_SUMMED = (*HOURS, "leases", *LENDING, *WAITING, "lent_hours", "cost")


class Reporter:
    """Makes one report."""

    def __init__(self, source: Source, query: Query) -> None:
        self._source, self._query = source, query
        self._currencies = currencies_in(source.price_lists, query.since, query.until)
        self._columns = columns_of(query, bool(self._currencies))
        self._keys = [key for key in query.by if key not in query.time_keys]
        self._capacity_hours = self._compared_hours = 0.0

    def report(self) -> Report:
        """Raises TooLong."""
        table: Table = {column: [] for column in self._columns}
        for since, until, currency in self._periods():
            found = self._leases(since, until) if self._query.lists_leases else self._sums(since, until)
            found["currency"] = [currency] * len(found["gpu_hours"])
            for column, values in found.items():
                table.setdefault(column, []).extend(values)
        order = list(range(len(table["gpu_hours"])))
        if len(order) > MAX_ROWS:
            raise TooLong
        for ranks in reversed(self._ranks(table) if order else []):
            order.sort(key=ranks.__getitem__)
        return Report(
            {column: list(map(table[column].__getitem__, order)) for column in self._columns},
            list(dict.fromkeys(currency for _, currency in self._currencies)),
            self._capacity_hours,
            _share(self._compared_hours, self._capacity_hours),
            self._source.began,
        )

    def _periods(self) -> Iterator[tuple[float, float, str | None]]:
        """As much of the period as the ledger has, cut wherever the currency changed."""
        query, source = self._query, self._source
        if source.began is None:
            return
        since = max(query.since, bounds("year", source.began, query.zone)[0])
        until, currencies = min(query.until, source.now), self._currencies[: 1 if query.demand else None]
        edges = pairwise([since, *(at for at, _ in currencies[1:]), until])
        for (start, end), (_, currency) in zip(edges, currencies or [(since, None)], strict=True):
            if max(start, since) < min(end, until):
                yield max(start, since), min(end, until), currency

    def _ranks(self, table: Table) -> list[list[Any]]:
        """The columns to sort by, the weightiest first."""
        query = self._query
        if query.lists_leases:
            # Kubernetes stamps whole seconds, and one short job after another may start in the same one.
            ends = [end or math.inf for end in table["end"]]
            return [table["start"], ends, table["pod"], table["id"]]
        size = [] if query.demand else [[-round(hours * 1e7) for hours in table["gpu_hours"]]]
        names = ([name or "" for name in table[key]] for key in self._keys)
        return [*(table[key] for key in query.time_keys), *size, *names]

    @cached_property
    def _holders(self) -> dict[str, Holder]:
        return {one.id: one for one in all_holders(self._source.connection, self._source.hub)}

    def _holders_of(self, accounts: Sequence[Account]) -> set[str]:
        wanted = {str(account.id): account for account in accounts}
        return {
            one.id
            for one in self._holders.values()
            if (account := wanted.get((one.account or "").partition("@")[0]))
            and account.is_same(Account.parse(one.account))
        }

    @cached_property
    def _selections(self) -> list[Selection]:
        """What was asked for and may be read. No lease is in two of them."""
        query, scope = self._query, self._query.scope
        user, group, holders = query.only.get("user"), query.only.get("group"), None
        if query.account:
            holders = self._holders_of([query.account])
        elif user:
            holders = {one.id for one in self._holders.values() if user in (one.name, one.account, one.id)}
        groups = {group} if group else None
        asked = Selection(holders, groups, (), query.only.get("profile"), query.only.get("gpu_type"))
        if scope is None:
            return [asked]
        led, own = scope.groups & (groups or scope.groups), self._holders_of(scope.accounts)
        own &= own if holders is None else holders
        return [
            *([replace(asked, groups=led)] if led else []),
            *([replace(asked, holders=own, but_groups=led)] if own else []),
        ]

    def _named(self, holders: Iterable[str]) -> Table:
        found = list(map(self._holders.__getitem__, holders))
        return {
            "user": [one.name for one in found],
            "user_id": [one.account for one in found],
            "deleted": [one.deleted for one in found],
        }

    def _leases(self, since: float, until: float) -> Table:
        source, edges, rows = self._source, (since, until), list[Sequence[Any]]()
        names = ("id", "account", "pod", *LEASE_KEYS)
        for selection in self._selections:
            beyond = sa.select(leases.c.id).where(*source.within(leases, edges, selection)).offset(MAX_ROWS)
            if source.connection.scalar(beyond.limit(1)):
                raise TooLong
            rows += ((*values, *figures) for values, _, figures in source.leases(edges, selection, names))
        table = _table((*names, *OF_LEASES), rows)
        table["taken_back"] = list(map(int, table["taken_back"]))
        table["job"] = list(map(job_of_pod, table["pod"]))
        return table | self._named(map(holder_id, table["account"], table["user"]))

    def _sums(self, since: float, until: float) -> Table:
        query, source = self._query, self._source
        parts = cover(since, until, query.time_keys, summed(source.connection, source.hub), query.zone)
        summing, names = Summing(source, parts), [name for name in _SUMMED if name in self._columns]
        names.append("compared_hours")
        sums, capacity = self._held(summing, names), self._capacity(summing)
        if query.demand:  # a type that nobody wanted is part of the answer, unlike one that was only lent
            sums = dict.fromkeys(capacity, (0.0,) * len(names)) | sums
            kept = [key for key, figures in sums.items() if key in capacity or any(figures)]
        else:  # whoever only waited is left out
            count, lent = names.index("leases"), names.index("lent_hours" if shows_lent(query) else "leases")
            kept = [key for key, figures in sums.items() if figures[count] or figures[lent]]
        keys = (*query.time_keys, *self._keys)
        table = _table(keys, kept) | _table(names, [sums[key] for key in kept])
        of_capacity = [table[key] for key in keys if key in (*query.time_keys, "gpu_type")]
        places = zip(*of_capacity, strict=True) if of_capacity else [()] * len(kept)
        table["capacity_hours"] = [capacity.get(place, (0.0,))[0] for place in places]
        table["capacity_share"] = list(map(_share, table["compared_hours"], table["capacity_hours"]))
        for name in () if query.demand else ("leases", "taken_back"):
            table[name] = list(map(round, table[name]))
        self._compared_hours += sum(table["compared_hours"])
        self._capacity_hours += sum(hours for (hours,) in capacity.values())
        return table | self._named(table["user"]) if "user" in table else table

    def _held(self, summing: Summing, names: Sequence[str]) -> dict[Key, Figures]:
        keys, sums = ["holder" if key == "user" else key for key in self._keys], dict[Key, Figures]()
        place = len(self._query.time_keys) + keys.index("holder") if "holder" in keys else None
        for selection in self._selections:
            table = group_totals if place is None and selection.holders is None else holder_totals
            for key, figures in summing.pieces(table, selection, keys, names):
                if place is not None and (same := self._same.get(key[place])):
                    key = (*key[:place], same, *key[place + 1 :])
                add_to(sums, key, figures)
                if len(sums) > MAX_ROWS:
                    raise TooLong
        return sums

    @cached_property
    def _same(self) -> dict[str, str]:
        """For each further holder of an account, such as its pods from KubeSpawner, the first one."""
        known = [one for one in self._holders.values() if one.account]
        first = {one.account: one.id for one in known}
        return {one.id: first[one.account] for one in known if first[one.account] != one.id}

    def _capacity(self, summing: Summing) -> dict[Key, Figures]:
        keys, sums = [key for key in self._keys if key == "gpu_type"], dict[Key, Figures]()
        selection = Selection(gpu_type=self._query.only.get("gpu_type"))
        for key, figures in summing.pieces(capacity_totals, selection, keys, ["capacity_hours"]):
            add_to(sums, key, figures)
        return sums


def _table(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> Table:
    return {column: list(map(itemgetter(place), rows)) for place, column in enumerate(columns)}


def _share(hours: float, capacity: float) -> float | None:
    return hours / capacity if capacity else None

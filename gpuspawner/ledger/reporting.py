"""Answer a query with a report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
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
    Row,
    TooLong,
    columns_of,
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
        rows: list[Row] = []
        for since, until, currency in self._periods():
            found = self._leases(since, until) if self._query.lists_leases else self._sums(since, until)
            for row in found:
                row["currency"] = currency
            rows += found
        if len(rows) > MAX_ROWS:
            raise TooLong
        rows.sort(key=self._rank)
        return Report(
            self._columns,
            [{column: row[column] for column in self._columns} for row in rows],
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

    def _rank(self, row: Row) -> tuple[Any, ...]:
        if self._query.lists_leases:
            return row["start"], row["id"]
        size = 0 if self._query.demand else -round(row["gpu_hours"], 7)
        return *map(row.get, self._query.time_keys), size, *(row[key] or "" for key in self._keys)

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

    def _named(self, holder: str) -> Row:
        one = self._holders[holder]
        return {"user": one.name, "user_id": one.account, "deleted": one.deleted}

    def _leases(self, since: float, until: float) -> list[Row]:
        source, edges, rows = self._source, (since, until), list[Row]()
        names = ("id", "account", "pod", *LEASE_KEYS)
        for selection in self._selections:
            beyond = sa.select(leases.c.id).where(*source.within(leases, edges, selection)).offset(MAX_ROWS)
            if source.connection.scalar(beyond.limit(1)):
                raise TooLong
            for values, _, figures in source.leases(edges, selection, names):
                rows.append(dict(zip((*names, *OF_LEASES), (*values, *figures), strict=True)))
        for row in rows:
            row |= self._named(holder_id(row["account"], row["user"]))
            row["taken_back"], row["job"] = int(row["taken_back"]), job_of_pod(row["pod"])
        return rows

    def _sums(self, since: float, until: float) -> list[Row]:
        query, source = self._query, self._source
        parts = cover(since, until, query.time_keys, summed(source.connection, source.hub), query.zone)
        summing, names = Summing(source, parts), [name for name in _SUMMED if name in self._columns]
        names.append("compared_hours")
        sums, capacity = self._held(summing, names), self._capacity(summing)
        if query.demand:  # a type that nobody wanted is part of the answer
            sums = dict.fromkeys(capacity, (0.0,) * len(names)) | sums
        keys, rows = (*query.time_keys, *self._keys), []
        of_capacity = [key for key in keys if key in (*query.time_keys, "gpu_type")]
        for key, figures in sums.items():
            row: Row = dict(zip((*keys, *names), (*key, *figures), strict=True))
            if query.demand and not (key in capacity or any(figures)):
                continue  # it only lent
            if not (query.demand or row["leases"] or row.get("lent_hours")):
                continue  # it only waited
            (row["capacity_hours"],) = capacity.get(tuple(map(row.get, of_capacity)), (0.0,))
            row["capacity_share"] = _share(row["compared_hours"], row["capacity_hours"])
            if not query.demand:
                row["leases"], row["taken_back"] = round(row["leases"]), round(row["taken_back"])
            if "user" in row:
                row |= self._named(row["user"])
            self._compared_hours += row["compared_hours"]
            rows.append(row)
        self._capacity_hours += sum(hours for (hours,) in capacity.values())
        return rows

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


def _share(hours: float, capacity: float) -> float | None:
    return hours / capacity if capacity else None

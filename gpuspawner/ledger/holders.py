"""The ledger's list of everyone who has held GPUs or waited for them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

import sqlalchemy as sa

from ..model.usage.holders import Holder, holder_id
from .statements import rows_with, upsert
from .tables import holders

_COLUMNS = [holders.c[field.name] for field in fields(Holder)]


def all_holders(connection: sa.Connection, hub: str) -> list[Holder]:
    return [Holder(*row) for row in connection.execute(sa.select(*_COLUMNS).where(holders.c.hub == hub))]


def enrol(connection: sa.Connection, rows: Iterable[Mapping[str, Any]]) -> None:
    """Add the holders of these leases or spells. A known one keeps their name, since a pod's may be old."""
    found: dict[tuple[str, str], dict[str, Any]] = {}
    for row in (row for row in rows if row["user"] is not None):
        new = Holder(holder_id(row["account"], row["user"]), row["user"], row["account"], row["start"])
        if (key := (row["hub"], new.id)) not in found or new.since < found[key]["since"]:
            found[key] = asdict(new) | {"hub": row["hub"]}
    select = holders.select().where(holders.c.hub.in_({hub for hub, _ in found}))
    for known in rows_with(connection, select, holders.c.id, {holder for _, holder in found}):
        if (seen := found.pop((known.hub, known.id), None)) and seen["since"] < known.since:
            found[known.hub, known.id] = known._asdict() | {"since": seen["since"]}
    if found:
        connection.execute(upsert(holders, connection.dialect.name), list(found.values()))


def update_holders(connection: sa.Connection, hub: str, changed: Sequence[Holder]) -> None:
    update = holders.update().where(holders.c.hub == hub, holders.c.id == sa.bindparam("holder"))
    rows = [{"holder": h.id, "name": h.name, "account": h.account, "deleted": h.deleted} for h in changed]
    if rows:
        connection.execute(update, rows)

"""Prices, the holders of leases, capacity and waiting, and the totals that make reports quick."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "4"
down_revision = "3"

_ID = sa.Text().with_variant(sa.String(255), "mysql", "mariadb")
_HUB = sa.Text().with_variant(sa.String(320), "mysql", "mariadb")
_OF_LEASES = (
    *("gpu_hours", "measured_hours", "used_hours", "reclaimable_hours", "borrowed_hours"),
    *("preemptible_hours", "taken_back", "begun", "carried", "compared_hours", "cost"),
)
_WAITING = ("waited_hours", "waited_gpu_hours")


def _table(name: str, *columns: sa.Column[Any]) -> sa.Table:
    exact: dict[str, Any] = {"mysql_collate": "utf8mb4_bin", "mariadb_collate": "utf8mb4_bin"}
    return op.create_table(f"gpuspawner_{name}", *columns, if_not_exists=True, **exact)


def _index(table: str, name: str, columns: list[str]) -> None:
    table = f"gpuspawner_{table}"
    if not sa.inspect(op.get_bind()).has_index(table, f"{table}_{name}"):
        lengths = {column: 100 for column in columns if column in ("hub", "holder", "kind")}
        op.create_index(f"{table}_{name}", table, columns, mysql_length=lengths, mariadb_length=lengths)


def _columns(kind: Any, *names: str, nullable: bool = False) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=nullable) for name in names]


def _key(kind: Any) -> list[sa.Column[Any]]:
    return [sa.Column("hub", _HUB, primary_key=True), sa.Column("id", kind, primary_key=True)]


def upgrade() -> None:
    _table(
        "prices",
        *_key(_ID),
        *_columns(sa.Double, "at"),
        *_columns(sa.Text, "currency", nullable=True),
        *_columns(sa.Text().with_variant(mysql.LONGTEXT(), "mysql", "mariadb"), "prices"),
    )
    _table(
        "spells",
        sa.Column("id", _ID, primary_key=True),
        *_columns(sa.Text, "hub", "kind", "gpu_type"),
        *_columns(sa.Double, "cards", "start", "seen"),
        *_columns(sa.Double, "end", nullable=True),
        *_columns(sa.Text, "group", "user", "account", "profile", nullable=True),
    )
    _index("spells", "end", ["end", "start"])
    _index("spells", "kind", ["kind", "hub", "start"])
    _table("spans", *_key(sa.Integer), *_columns(sa.Double, "start", "end"))
    for name, keys, figures in [
        ("holder_totals", ["holder", "group", "profile"], [*_OF_LEASES, *_WAITING]),
        ("group_totals", ["group", "profile"], [*_OF_LEASES, *_WAITING, "lent_hours"]),
        ("capacity_totals", [], ["capacity_hours"]),
    ]:
        _table(
            name,
            *_columns(sa.Text, "hub", "gpu_type"),
            *_columns(sa.Integer, "span"),
            *_columns(sa.Text, *keys, nullable=True),
            *_columns(sa.Double, *figures),
        )
        _index(name, "span", ["span"])
    _index("holder_totals", "holder", ["holder", "span"])
    _index("leases", "period", ["end", "start"])
    if sa.inspect(op.get_bind()).has_index("gpuspawner_leases", "gpuspawner_leases_end"):
        op.drop_index("gpuspawner_leases_end", "gpuspawner_leases")
    holders = _table(
        "holders",
        *_key(sa.Text().with_variant(sa.String(300), "mysql", "mariadb")),
        *_columns(sa.Text, "name"),
        *_columns(sa.Text, "account", nullable=True),
        *_columns(sa.Double, "since"),
        *_columns(sa.Boolean, "deleted"),
    )
    op.execute(holders.delete())  # what an interrupted upgrade may have left
    op.bulk_insert(holders, _holders())


def _holders() -> list[dict[str, Any]]:
    """Each under the name of their latest lease."""
    c = sa.table("gpuspawner_leases", *map(sa.column, ("hub", "account", "user", "start"))).c
    keys, found = (c.hub, c.account, c.user), dict[tuple[str, str], dict[str, Any]]()
    names = sa.select(*keys, sa.func.min(c.start)).group_by(*keys).order_by(sa.func.max(c.start))
    for hub, account, user, since in op.get_bind().execute(names):
        key = hub, account or f":{user}"
        row = {"hub": hub, "id": key[1], "name": user, "account": account, "deleted": False}
        found[key] = row | {"since": min(since, found[key]["since"]) if key in found else since}
    return list(found.values())

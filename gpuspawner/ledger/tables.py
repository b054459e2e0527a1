"""The ledger's tables, as the last migration leaves them. Times are seconds since 1970."""

from sqlalchemy import Boolean, Column, Double, Index, Integer, MetaData, Table, Text

from ..model.usage.reports import WAITING
from ..model.usage.tallies import OF_LEASES

metadata = MetaData()

SUMS = ("measured", "used", "reclaimable")  # seconds, over the stretches of a lease that has ended

leases = Table(
    "gpuspawner_leases",
    metadata,
    Column("id", Text, primary_key=True),
    Column("hub", Text, nullable=False),
    Column("user", Text, nullable=False),
    Column("account", Text),
    Column("server", Text, nullable=False),
    Column("group", Text),
    Column("profile", Text, nullable=False),
    Column("gpu_type", Text, nullable=False),
    Column("model", Text),
    Column("units", Integer, nullable=False),
    Column("cards", Double, nullable=False),
    Column("node", Text, nullable=False),
    Column("pod", Text, nullable=False),
    Column("start", Double, nullable=False),
    Column("seen", Double, nullable=False),
    Column("end", Double),
    Column("reason", Text),
    *(Column(name, Double, nullable=False, server_default="0") for name in SUMS),
    Index("gpuspawner_leases_period", "end", "start"),
    Index("gpuspawner_leases_account", "account"),
    Index("gpuspawner_leases_user", "user", "hub", "start", "end", "cards", *SUMS),
)

stretches = Table(
    "gpuspawner_stretches",
    metadata,
    Column("id", Text, primary_key=True),
    Column("lease", Text, nullable=False),
    Column("start", Double, nullable=False),
    Column("end", Double, nullable=False),
    Column("used", Double, nullable=False),
    Column("reclaimable", Double, nullable=False),
    Index("gpuspawner_stretches_lease", "lease"),
)

marks = Table(
    "gpuspawner_marks",
    metadata,
    Column("id", Text, primary_key=True),
    Column("lease", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("borrowed", Text),
    Index("gpuspawner_marks_lease", "lease", "at"),
)

notes = Table(
    "gpuspawner_notes",
    metadata,
    Column("hub", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

prices = Table(
    "gpuspawner_prices",
    metadata,
    Column("hub", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("at", Double, nullable=False),
    Column("currency", Text),
    Column("prices", Text, nullable=False),  # JSON
)

holders = Table(
    "gpuspawner_holders",
    metadata,
    Column("hub", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("account", Text),
    Column("since", Double, nullable=False),
    Column("deleted", Boolean, nullable=False),
)

spells = Table(
    "gpuspawner_spells",
    metadata,
    Column("id", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("hub", "kind", "gpu_type")),
    *(Column(name, Double, nullable=False) for name in ("cards", "start", "seen")),
    Column("end", Double),
    *(Column(name, Text) for name in ("group", "user", "account", "profile")),
    Index("gpuspawner_spells_end", "end", "start"),
    Index("gpuspawner_spells_kind", "kind", "hub", "start"),
)

# The rest can be worked out again from the tables above. A span's totals hold while it has a row here.
spans = Table(
    "gpuspawner_spans",
    metadata,
    Column("hub", Text, primary_key=True),
    Column("id", Integer, primary_key=True),
    Column("start", Double, nullable=False),
    Column("end", Double, nullable=False),
)


def _totals(name: str, keys: tuple[str, ...], figures: tuple[str, ...], *indexes: Index) -> Table:
    return Table(
        f"gpuspawner_{name}_totals",
        metadata,
        Column("hub", Text, nullable=False),
        Column("span", Integer, nullable=False),
        Column("gpu_type", Text, nullable=False),
        *(Column(key, Text) for key in keys),
        *(Column(figure, Double, nullable=False) for figure in figures),
        Index(f"gpuspawner_{name}_totals_span", "span"),
        *indexes,
        info={"keys": (*keys, "gpu_type"), "figures": figures},
    )


holder_totals = _totals(
    "holder",
    ("holder", "group", "profile"),
    (*OF_LEASES, *WAITING),
    Index("gpuspawner_holder_totals_holder", "holder", "span"),
)
group_totals = _totals("group", ("group", "profile"), (*OF_LEASES, *WAITING, "lent_hours"))
capacity_totals = _totals("capacity", (), ("capacity_hours",))
TOTALS = (holder_totals, group_totals, capacity_totals)

"""The leases, and the stretches of them that were measured."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "gpuspawner_leases",
        sa.Column("id", sa.Text, primary_key=True),
        *(
            sa.Column(name, sa.Text, nullable=False)
            for name in ("hub", "user", "server", "profile", "gpu_type")
        ),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("node", "pod")),
        *(sa.Column(name, sa.Text) for name in ("account", "group", "model", "reason")),
        sa.Column("units", sa.Integer, nullable=False),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("cards", "start", "seen")),
        sa.Column("end", sa.Double),
        *(
            sa.Column(name, sa.Double, nullable=False, server_default="0")
            for name in ("measured", "used", "reclaimable")
        ),
        if_not_exists=True,  # SQLite does not roll back a table if the hub dies here
    )
    op.create_index("gpuspawner_leases_end", "gpuspawner_leases", ["end"], if_not_exists=True)
    op.create_index("gpuspawner_leases_account", "gpuspawner_leases", ["account"], if_not_exists=True)
    by_user = ["user", "hub", "start", "end", "cards", "measured", "used", "reclaimable"]
    op.create_index("gpuspawner_leases_user", "gpuspawner_leases", by_user, if_not_exists=True)
    op.create_table(
        "gpuspawner_stretches",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("lease", sa.Text, nullable=False),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("start", "end", "used", "reclaimable")),
        if_not_exists=True,
    )
    op.create_index("gpuspawner_stretches_lease", "gpuspawner_stretches", ["lease"], if_not_exists=True)

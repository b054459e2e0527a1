"""Run by Alembic, on the connection that `Store` hands it."""

from alembic import context

# A version table of our own, so that the ledger can share the hub's database.
context.configure(connection=context.config.attributes["connection"], version_table="gpuspawner_version")
with context.begin_transaction():
    context.run_migrations()

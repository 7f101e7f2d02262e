"""Alembic's entry point. `db.schema` supplies the connection, inside a transaction that holds the exclusive lock."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()

"""Bringing a database up to this version's schema."""

import time
from pathlib import Path

from sqlalchemy import inspect, text
from sqlalchemy.orm import Session

from db import space
from db.database import Database, StorageError, Unreachable

REVISION = "0007"  # the newest in migrations/versions; named here so that a usual start need not import Alembic
MIGRATIONS = Path(__file__).with_name("migrations")


def open_database(url: str) -> Database:
    """Connect, and migrate if need be. Any number of processes may do this at once."""
    database = Database(url)
    space.despite_full_disk(database, lambda: _bring_up_to_date(database))  # SQLite needs some room even to read
    return database


def _bring_up_to_date(database: Database) -> None:
    if database.sqlite:
        _use_write_ahead_log(database)  # a restored backup has lost the setting
    with database.read() as session:
        if _revision(session) == REVISION:
            return
    with database.write(exclusive=True) as session:
        _upgrade(session)
    space.shrink(database)


def _revision(session: Session) -> str | None:
    if not inspect(session.connection()).has_table("alembic_version"):
        return None
    revision: str | None = session.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def _use_write_ahead_log(database: Database) -> None:
    """With it, readers never wait for a writer. Switching needs a lock that SQLite does not wait for, so we retry."""
    for tries_left in reversed(range(100)):
        try:
            with database.read() as session:
                session.execute(text("PRAGMA journal_mode = WAL"))
            return
        except Unreachable:
            if not tries_left:
                raise
            time.sleep(0.05)


def _upgrade(session: Session) -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.script import ScriptDirectory

    config = Config(attributes={"connection": session.connection()})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    if (found := _revision(session)) and found not in known:
        raise StorageError(
            f"the database has schema {found}, which is newer than this Tilewright's {REVISION}: upgrade Tilewright"
        )
    command.upgrade(config, REVISION)

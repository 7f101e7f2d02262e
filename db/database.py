"""Connections and transactions."""

import errno
import select
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Engine, create_engine, event, exc, make_url, text
from sqlalchemy.orm import Session

_EXCLUSIVE_LOCK = 0x74696C65  # any number, as long as every server uses the same
_OLDEST_SQLITE = (3, 35)  # the first with RETURNING, by which a job is claimed
_POOL: dict[str, Any] = {"pool_size": 8, "max_overflow": 16, "pool_use_lifo": True}
_SQLITE_SETTINGS = """
    PRAGMA foreign_keys = ON;
    PRAGMA secure_delete = FAST;  -- some builds overwrite freed pages, so that deleting a blob would log all of it
    PRAGMA wal_autocheckpoint = 256;  -- pages: what the log holds must fit in the reserve of `db.space`
    PRAGMA journal_size_limit = 2097152;
"""


class StorageError(Exception):
    """The database cannot do what was asked. No transaction was left half done."""


class Unreachable(StorageError):
    """The database is down or busy, so trying again later may work."""


class DiskFull(StorageError):
    pass


def is_disk_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


class Database:
    def __init__(self, url: str) -> None:
        self.engine = _engine(url)
        self.sqlite = self.engine.dialect.name == "sqlite"
        # PostgreSQL gives each statement its own snapshot anyway, so a transaction would only add two round trips.
        self._reader = self.engine if self.sqlite else self.engine.execution_options(isolation_level="AUTOCOMMIT")

    @contextmanager
    def read(self) -> Iterator[Session]:
        with _explained(), Session(self._reader, autoflush=False) as session:
            yield session

    @contextmanager
    def write(self, exclusive: bool = False) -> Iterator[Session]:
        """One transaction. Those that are `exclusive` run one at a time, across all servers; on SQLite all do."""
        with _explained(), Session(self.engine, expire_on_commit=False) as session, session.begin():
            if self.sqlite:
                session.execute(text("BEGIN IMMEDIATE"))
            elif exclusive:
                session.execute(text(f"SELECT pg_advisory_xact_lock({_EXCLUSIVE_LOCK})"))
            yield session

    def close(self) -> None:
        self.engine.dispose()


def _engine(address: str) -> Engine:
    try:
        url = make_url(address)
    except (exc.ArgumentError, ValueError):
        raise StorageError("the database URL is not of the form postgresql://USER:PASSWORD@HOST/NAME") from None
    match url.get_backend_name():
        case "sqlite" if url.database not in (None, "", ":memory:"):
            if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
                raise StorageError(
                    f"this Python has SQLite {sqlite3.sqlite_version}, and Tilewright needs "
                    f"{'.'.join(map(str, _OLDEST_SQLITE))} or later: use a Python with a newer one, or PostgreSQL"
                )
            engine = create_engine(url, connect_args={"timeout": 30}, **_POOL)
            event.listen(engine, "connect", lambda connection, _: connection.executescript(_SQLITE_SETTINGS))
        case "postgresql" | "postgres":
            try:
                url = url.set(drivername="postgresql+psycopg")
                engine = create_engine(url, connect_args={"connect_timeout": 5}, **_POOL)
            except ImportError:
                raise StorageError("PostgreSQL needs psycopg: install Tilewright with its `postgres` extra") from None
            event.listen(engine, "connect", _limit_idle_transactions)
            event.listen(engine, "checkout", _refuse_if_closed)
        case _:
            raise StorageError(f"{url} is neither a SQLite file nor a PostgreSQL database")
    return engine


def _refuse_if_closed(connection: Any, *_: object) -> None:
    """A server says nothing to an idle connection, unless it is closing it. A ping would cost a round trip."""
    watcher = select.poll()
    watcher.register(connection.fileno(), select.POLLIN)
    if watcher.poll(0):
        raise exc.DisconnectionError  # the pool then opens another


def _limit_idle_transactions(connection: Any, _: object) -> None:
    """A frozen process must not keep its locks, or no other could take over its job."""
    connection.execute("SET idle_in_transaction_session_timeout = '15s'")
    connection.commit()


@contextmanager
def _explained() -> Iterator[None]:
    """Turn the drivers' exceptions into ours, which name the cause."""
    try:
        yield
    except exc.TimeoutError as error:
        raise Unreachable("the database is too busy") from error
    except (exc.DBAPIError, sqlite3.Error) as error:
        original = getattr(error, "orig", error)
        cause = str(original).partition("\n")[0]
        code = getattr(original, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_FULL or getattr(original, "sqlstate", None) == "53100":
            raise DiskFull(f"the database's disk is full ({cause})") from error
        if code == sqlite3.SQLITE_IOERR:
            raise DiskFull(f"the database cannot write to its disk, which may be full ({cause})") from error
        if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            raise StorageError(f"the database file is damaged ({cause})") from error
        is_lost = getattr(error, "connection_invalidated", False)
        if is_lost or isinstance(error, exc.OperationalError | exc.InterfaceError | sqlite3.OperationalError):
            raise Unreachable(f"the database is unavailable ({cause})") from error
        raise

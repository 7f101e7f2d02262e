"""Disk space: deleting when there is none left, and handing what was deleted back to the file system.

Even a deletion has to write something first. So the database keeps a reserve, a few megabytes of filler that it
discards when a deletion meets a full disk. No new job or blob is accepted until the reserve is back.
"""

import os
import secrets
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import text
from sqlalchemy.orm import Session

from db.database import Database, DiskFull, is_disk_full

RESERVE_BYTES = 4 << 20  # covers SQLite's write-ahead log and one step of deleting

_STEP_PAGES = 256  # SQLite logs every page that it moves, so it shrinks its file a megabyte at a time
_INCREMENTAL = 2  # the value of SQLite's `auto_vacuum` that lets a file shrink on request

T = TypeVar("T")


def despite_full_disk(database: Database, work: Callable[[], T]) -> T:
    """Do some work, and if the disk is full, do it again in the reserve's place."""
    try:
        return work()
    except DiskFull:
        _discard_reserve(database)
        return work()


def freeing(database: Database, change: Callable[[Session], T]) -> T:
    """Make a change that leads to free space, in an exclusive transaction that may use the reserve."""

    def commit() -> T:
        with database.write(exclusive=True) as session:
            return change(session)

    return despite_full_disk(database, commit)


def require_room(database: Database, size: int = 0) -> None:
    """Put the reserve back if it was discarded, and check that `size` more bytes fit. Raises `DiskFull`."""
    if database.sqlite:
        _fill_reserve_file(_reserve_file(database))
        needed = size + RESERVE_BYTES  # running jobs must have room to go on
        if size and needed > (free := _free_bytes(database)):
            raise DiskFull(f"the database's disk is full: this needs {needed:,} free bytes, and there are {free:,}")
        return
    if not _run(database, "SELECT to_regclass('reserve')"):
        with database.write(exclusive=True) as session:
            session.execute(text(f"CREATE TABLE IF NOT EXISTS reserve AS {_filler(RESERVE_BYTES)}"))
    if size:
        _try_out_room(database, size)


def shrink(database: Database) -> None:
    """Give the file system the space of deleted rows, and put the reserve back if there is room for it."""
    with suppress(DiskFull):
        if database.sqlite:
            _allow_shrinking(database)
            release_free_pages(database)
        else:
            _run(database, "VACUUM (SKIP_LOCKED) kernels, checkpoints")  # autovacuum sees to the tables of small rows
    with suppress(DiskFull):
        _empty_log(database)
        require_room(database)


def release_free_pages(database: Database) -> None:
    """Move pages from the end of a SQLite file into its holes, and cut the end off."""

    def step() -> None:
        with database.read() as session:
            connection: Any = session.connection().connection.driver_connection
            connection.executescript(f"PRAGMA incremental_vacuum({_STEP_PAGES})")  # `execute` would move one page

    while _run(database, "PRAGMA auto_vacuum") == _INCREMENTAL and _run(database, "PRAGMA freelist_count"):
        despite_full_disk(database, step)


def _try_out_room(database: Database, size: int) -> None:
    """PostgreSQL does not tell how much room it has, and it shuts down if its write-ahead log meets a full disk.

    An unlogged table that does not fit is only an error. So make one as large as the data and the log's growth.
    """
    setting = "SELECT pg_size_bytes(current_setting('{}'))"
    log_bytes = min(size, _run(database, setting.format("max_wal_size")))
    log_bytes += _run(database, setting.format("wal_segment_size"))
    with database.write() as session:
        table = f"room_{secrets.token_hex(8)}"
        session.execute(text(f"CREATE UNLOGGED TABLE {table} AS {_filler(size + log_bytes)}"))
        session.execute(text(f"DROP TABLE {table}"))


def _filler(size: int) -> str:
    """A query for rows that take up about that much. Rows this short are stored without compression."""
    return f"SELECT repeat('0', 990) AS filler FROM generate_series(1, {size // 1024})"


def _allow_shrinking(database: Database) -> None:
    """A SQLite file can shrink in place only after it has been rewritten once, which needs room for a copy."""
    if _run(database, "PRAGMA auto_vacuum") == _INCREMENTAL:
        return
    pages = _run(database, "PRAGMA page_count") - _run(database, "PRAGMA freelist_count")
    if pages * _run(database, "PRAGMA page_size") < _free_bytes(database) + RESERVE_BYTES:
        despite_full_disk(database, lambda: _run(database, "PRAGMA auto_vacuum = INCREMENTAL", "VACUUM"))


def _empty_log(database: Database) -> None:
    if database.sqlite:
        _run(database, "PRAGMA wal_checkpoint(TRUNCATE)")


def _discard_reserve(database: Database) -> None:
    if database.sqlite:
        _reserve_file(database).unlink(missing_ok=True)
        with suppress(DiskFull):
            _empty_log(database)
    else:
        _run(database, "DROP TABLE IF EXISTS reserve")


def _reserve_file(database: Database) -> Path:
    return Path(f"{database.engine.url.database}-reserve")


def _free_bytes(database: Database) -> int:
    return shutil.disk_usage(_reserve_file(database).parent).free


def _fill_reserve_file(path: Path) -> None:
    """If only a part fits, that part stays. The filler is random so that no file system can compress it away."""
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "wb", buffering=0) as file:
            file.seek(0, os.SEEK_END)
            while file.tell() < RESERVE_BYTES:
                file.write(os.urandom(RESERVE_BYTES - file.tell()))
    except OSError as error:
        if not is_disk_full(error):
            raise
        raise DiskFull(f"the database's disk is full ({error.strerror})") from error


def _run(database: Database, *statements: str) -> Any:
    """Run statements on one connection, outside any transaction, and give the last one's value if it has one."""
    with database.read() as session:
        for statement in statements:
            result = session.connection().exec_driver_sql(statement)
        return result.scalar() if result.returns_rows else None

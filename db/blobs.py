"""Large content, such as a model's weights: stored once under its SHA-256, and written and read a chunk at a time.

Blobs are in the database, so servers that share one need no shared disk, and a backup of it misses nothing. Each
blob's chunks have a table of their own, because dropping a table is the only way in which PostgreSQL hands space back
without needing more.

A blob stays for as long as a row refers to it or a writer has a pin on it. Pins expire, so whatever a crashed writer
leaves behind is collected in the end.
"""

import hashlib
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Protocol

from sqlalchemy import (
    Column,
    ColumnElement,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    delete,
    exists,
    insert,
    inspect,
    select,
    text,
    update,
)
from sqlalchemy.orm import Session
from sqlalchemy.schema import DropTable

from db import space
from db.columns import Now
from db.database import Database, StorageError, Unreachable
from db.tables import Blob, Checkpoint, Kernel, ModelFile, Pin

CHUNK_BYTES = 1 << 20
PIN_SECONDS = 120.0

_CHUNKS_PER_DELETION = 32
_REFERENCES = (Kernel.weights_id, Checkpoint.weights_id, ModelFile.blob_id, Pin.blob_id)


class File(Protocol):
    """A local file whose hash and size are known."""

    @property
    def path(self) -> Path: ...

    @property
    def sha256(self) -> str: ...

    @property
    def size(self) -> int: ...


@contextmanager
def storing(database: Database, files: Sequence[File]) -> Iterator[Callable[[Session], list[int]]]:
    """Store those of the files that are new. Each chunk is its own transaction, so no other writer is kept waiting.

    This yields a function that gives the files' blob ids. Call it in the transaction that refers to them.
    """
    sizes, writer = {file.sha256: file.size for file in files}, _Writer(database)
    with database.read() as session:
        stored = set(session.scalars(select(Blob.sha256).where(Blob.sha256.in_(sizes))))
    if new_bytes := sum(size for sha256, size in sizes.items() if sha256 not in stored):
        space.require_room(database, new_bytes)

    def confirmed(session: Session) -> list[int]:
        writer.renew_pins(session)
        return ids

    try:
        ids = [writer.store(file) for file in files]
        yield confirmed
    finally:
        if writer.pins:
            with suppress(StorageError):  # the pins expire, and a later collection does this
                space.freeing(database, lambda session: session.execute(delete(Pin).filter_by(writer=writer.name)))
                collect(database)


def read(database: Database, blob: Blob) -> Iterator[bytes]:
    """The blob's chunks. No connection is held between two of them, however slow the reader is."""
    table = _chunks(blob.id)
    for number in range(-(-blob.size // CHUNK_BYTES)):
        with database.read() as session:
            is_there = session.scalar(select(Blob.sha256).filter_by(id=blob.id))
            content = session.scalar(select(table.c.content).filter_by(number=number)) if is_there else None
        if content is None:
            raise StorageError(f"the stored file {blob.sha256} was deleted while it was being read")
        yield content


def collect(database: Database) -> bool:
    """Delete the blobs that nothing uses, and say whether there were any. It works on a full disk."""
    with database.read() as session:
        if not session.scalar(select(exists(Blob.id).where(*_unused()) | exists().where(Pin.until < Now()))):
            return False
    for blob_id in space.freeing(database, _condemn):
        while database.sqlite and space.freeing(database, partial(_delete_some_chunks, blob_id=blob_id)):
            space.release_free_pages(database)
        with suppress(Unreachable):  # a backup has the table locked, and a later collection will drop it
            space.despite_full_disk(database, partial(_drop, database, blob_id))
    space.shrink(database)
    return True


def _chunks(blob_id: int) -> Table:
    number = Column("number", Integer, primary_key=True, autoincrement=False)
    return Table(f"blob_{blob_id}", MetaData(), number, Column("content", LargeBinary, nullable=False))


class _Writer:
    """Stores files one after another, and keeps all their pins alive meanwhile."""

    def __init__(self, database: Database) -> None:
        self._database, self._renewed_at = database, time.time()
        self.name, self.pins = secrets.token_hex(8), 0

    def store(self, file: File) -> int:
        with self._writing(exclusive=True) as session:
            if stored := self._pin_if_stored(session, file):
                return stored
        with self._writing(exclusive=True) as session:
            session.add(blob := Blob(size=file.size))
            session.flush()
            self._pin(session, blob.id)
            (table := _chunks(blob.id)).create(session.connection())
        digest = hashlib.sha256()
        with file.path.open("rb") as source:
            for number, content in enumerate(iter(partial(source.read, CHUNK_BYTES), b"")):
                digest.update(content)
                with self._writing() as session:
                    session.execute(insert(table), {"number": number, "content": content})
        if digest.hexdigest() != file.sha256:
            raise StorageError(f"{file.path} changed while it was being stored")
        with self._writing(exclusive=True) as session:
            if stored := self._pin_if_stored(session, file):  # another writer of the same content finished first
                return stored
            session.execute(update(Blob).filter_by(id=blob.id).values(sha256=file.sha256))
        return blob.id

    def renew_pins(self, session: Session) -> None:
        renewal = update(Pin).filter_by(writer=self.name).values(until=Now() + PIN_SECONDS)
        if session.connection().execute(renewal).rowcount < self.pins:
            raise Unreachable("storing a file stalled for so long that it was given up; try again")
        self._renewed_at = time.time()

    @contextmanager
    def _writing(self, exclusive: bool = False) -> Iterator[Session]:
        with self._database.write(exclusive) as session:
            if time.time() - self._renewed_at > PIN_SECONDS / 10:
                self.renew_pins(session)
            yield session

    def _pin_if_stored(self, session: Session, file: File) -> int | None:
        if blob_id := session.scalar(select(Blob.id).filter_by(sha256=file.sha256)):
            self._pin(session, blob_id)
        return blob_id

    def _pin(self, session: Session, blob_id: int) -> None:
        session.add(Pin(writer=self.name, blob_id=blob_id, until=Now() + PIN_SECONDS))
        self.pins += 1


def _unused() -> list[ColumnElement[bool]]:
    return [~exists().where(reference == Blob.id).correlate(Blob) for reference in _REFERENCES]


def _condemn(session: Session) -> Sequence[int]:
    """Take the hashes of unused blobs away, so that no writer can find one that is half deleted."""
    session.execute(delete(Pin).where(Pin.until < Now()).execution_options(synchronize_session=False))
    condemning = update(Blob).where(*_unused()).values(sha256=None).returning(Blob.id)
    return sorted(session.scalars(condemning.execution_options(synchronize_session=False)), reverse=True)


def _delete_some_chunks(session: Session, blob_id: int) -> bool:
    """SQLite logs something for every page that it frees, and a full disk has room for only a short log."""
    table = _chunks(blob_id)
    if not inspect(session.connection()).has_table(table.name):  # another process is collecting too
        return False
    some = select(table.c.number).order_by(table.c.number.desc()).limit(_CHUNKS_PER_DELETION)
    return session.connection().execute(delete(table).where(table.c.number.in_(some))).rowcount > 0


def _drop(database: Database, blob_id: int) -> None:
    with database.write() as session:
        if not database.sqlite:
            session.execute(text("SET LOCAL lock_timeout = '2s'"))
        session.execute(DropTable(_chunks(blob_id), if_exists=True))
        session.execute(delete(Blob).filter_by(id=blob_id))

import sqlite3
import subprocess
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import inspect, select, update

from db import blobs, deleting, tables
from db.database import StorageError, Unreachable
from db.schema import open_database
from tests import postgres
from tests.db.acts import begin, get, random_file, stored_model, weights_of


def counts(database):
    """The rows of blobs, and the tables of their chunks."""
    with database.read() as session:
        names = inspect(session.connection()).get_table_names()
        return len(session.scalars(select(tables.Blob)).all()), sum(name.startswith("blob_") for name in names)


def expire_pins(database):
    with database.write() as session:
        session.execute(update(tables.Pin).values(until=0))


@pytest.mark.parametrize("size", [0, 1, blobs.CHUNK_BYTES, blobs.CHUNK_BYTES + 1])
def test_a_blob_reads_back_whatever_its_size(database, tmp_path, size):
    file = random_file(tmp_path, 0, size)
    assert weights_of(database, stored_model(database, file)) == file.path.read_bytes()


def test_a_blob_is_never_whole_in_memory(database, tmp_path):
    file = random_file(tmp_path, 0, 24 * blobs.CHUNK_BYTES)
    tracemalloc.start()
    with blobs.storing(database, [file]) as blob_ids:
        with database.write() as session:
            blob = session.get(tables.Blob, *blob_ids(session))
        size = sum(map(len, blobs.read(database, blob)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size == file.size and peak < size / 2


def test_shared_weights_are_stored_once_and_go_with_their_last_model(database, tmp_path):
    file = random_file(tmp_path, 0)
    with ThreadPoolExecutor(3) as pool:
        *others, last = pool.map(lambda size: stored_model(database, file, size), (1, 2, 3))
    assert counts(database) == (1, 1)
    for kernel in others:
        deleting.delete_kernel(database, kernel)
    deleting.prune(database, 0)
    assert weights_of(database, last) == file.path.read_bytes()
    deleting.delete_kernel(database, last)
    assert counts(database) == (0, 0)


def test_a_failed_writer_leaves_nothing(database, tmp_path):
    kept, lost = random_file(tmp_path, 0), random_file(tmp_path, 1)
    lost.path.unlink()
    with pytest.raises(FileNotFoundError), blobs.storing(database, [kept, lost]):
        pass
    assert counts(database) == (0, 0)


def test_a_file_that_changed_is_not_stored_under_its_old_hash(database, tmp_path):
    file = random_file(tmp_path, 0)
    file.path.write_bytes(bytes(file.size))
    with pytest.raises(StorageError, match="changed while"), blobs.storing(database, [file]):
        pass
    assert counts(database) == (0, 0)


def test_a_silent_writer_keeps_its_blob_only_until_its_pin_expires(database, tmp_path):
    with blobs.storing(database, [random_file(tmp_path, 0)]) as blob_ids:
        assert not blobs.collect(database) and counts(database) == (1, 1)
        expire_pins(database)
        assert blobs.collect(database) and counts(database) == (0, 0)
        with pytest.raises(Unreachable, match="given up"), database.write() as session:
            blob_ids(session)


def test_a_reader_hears_that_its_blob_was_deleted(database, tmp_path):
    kernel = stored_model(database, random_file(tmp_path, 0))
    with database.read() as session:
        chunks = blobs.read(database, session.scalar(select(tables.Blob)))
    next(chunks)
    deleting.delete_kernel(database, kernel)
    with pytest.raises(StorageError, match="deleted while"):
        next(chunks)
    assert get(database, kernel.job_id).kernel_id is None


def test_a_kernel_that_a_running_job_must_beat_is_not_deleted(database, tmp_path):
    kernel = stored_model(database, random_file(tmp_path, 0, 10))
    begin(database)
    with pytest.raises(deleting.InUse, match="cancel it first"):
        deleting.delete_kernel(database, kernel)


def test_the_documented_backup_holds_the_weights(database, new_database_url, tmp_path):
    kernel, copy = stored_model(database, file := random_file(tmp_path, 0)), new_database_url()
    if database.sqlite:
        with closing(sqlite3.connect(database.engine.url.database)) as connection:
            connection.execute("VACUUM INTO ?", [copy.removeprefix("sqlite:///")])
    else:
        url = database.engine.url.set(drivername="postgresql").render_as_string(hide_password=False)
        dump = subprocess.check_output([postgres.programs() / "pg_dump", url])
        subprocess.run([postgres.programs() / "psql", "--quiet", copy], input=dump, check=True)
    with closing(open_database(copy)) as restored:
        assert weights_of(restored, kernel) == file.path.read_bytes()

import sqlite3
import subprocess
import sys
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from random import Random

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import insert, select, text

from db import blobs, jobs, schema, tables
from db.database import Database, DiskFull, StorageError, Unreachable
from db.paging import Slice
from service.jobs import conversions
from service.operations import views
from tests.db.acts import add, begin, get, measure
from tests.postgres import free_port
from tests.service.seeding import job_columns


def test_the_migrations_make_the_tables_that_the_code_uses(database):
    assert ScriptDirectory(str(schema.MIGRATIONS)).get_heads() == [schema.REVISION]
    with database.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"include_name": lambda name, *_: name != "reserve"})
        assert compare_metadata(context, tables.Base.metadata) == []


def test_servers_may_start_at_once_on_an_empty_database(new_database_url):
    script = "import sys, alembic.command, db.schema; print(flush=True); input(); db.schema.open_database(sys.argv[1])"
    command = [sys.executable, "-c", script, new_database_url()]
    starters = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) for _ in range(2)]
    for starter in starters:
        starter.stdout.readline()
    for starter in starters:
        starter.stdin.write(b"\n")
    for starter in starters:
        starter.communicate()
    assert [starter.returncode for starter in starters] == [0, 0]


def test_a_newer_schema_is_refused_by_name(new_database_url):
    url = new_database_url()
    with closing(schema.open_database(url)) as database, database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(StorageError, match="schema 9999, which is newer"):
        schema.open_database(url)


@pytest.mark.parametrize(
    "revision", [script.revision for script in ScriptDirectory(str(schema.MIGRATIONS)).walk_revisions()]
)
def test_a_database_of_each_revision_still_opens(revision, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((Path(__file__).parents[1] / f"formats/database-{revision}.sql").read_text())
    with closing(schema.open_database(f"sqlite:///{tmp_path}/old.db")) as database, database.read() as session:
        done, running = (views.job(job, ()) for job in reversed(jobs.find(session, Slice(10)).items))
        kernel = views.kernel(session.get(tables.Kernel, int(done.kernel_id)))
        history, _ = conversions.history_of(session, tables.Search.of(session.get(tables.Job, int(running.id))))
        assert session.scalar(select(tables.Token.name)) == "reader"
    assert (done.state, done.trials_done, running.state) == ("succeeded", 2, "running")
    assert (kernel.is_best, kernel.cost, kernel.device.cores) == (True, 0.001, 4)
    assert (len(history.own), len(history.earlier), history.incumbent.bundle) == (1, 2, b"zip")


def test_migrating_makes_a_blob_of_an_upload_and_leaves_a_stored_model_whole(new_database_url):
    url, content = new_database_url(), Random(0).randbytes(blobs.CHUNK_BYTES + 7)
    with closing(Database(url)) as database, pytest.MonkeyPatch.context() as patch:
        patch.setattr(schema, "REVISION", "0002")
        schema.open_database(url).close()
        with database.write() as session:
            made = [
                session.scalar(insert(tables.Job).values(**job_columns(kind="model")).returning(tables.Job.id))
                for _ in range(2)
            ]
            uploads = [{"id": id, "content": content} for id in made]
            session.execute(text("INSERT INTO uploads VALUES (:id, :content)"), uploads)
            subject = {column: job_columns(kind="model")[column] for column in tables.SUBJECT}
            placed = {"key": "key", "device_kind": "kind", "device": {}, "threads": 1, "compiler_version": 1}
            session.execute(insert(tables.Kernel).values(**subject, **placed, cost={}, schedule=[], bundle=content))
    with closing(schema.open_database(url)) as database, database.read() as session:
        [blob], files = session.scalars(select(tables.Blob)), session.scalars(select(tables.ModelFile))
        assert [(file.location, file.blob_id) for file in files] == [("", blob.id)] * 2
        assert (b"".join(blobs.read(database, blob)), blob.sha256) == (content, sha256(content).hexdigest())
        model = session.scalar(select(tables.Kernel))
        assert (model.bundle, model.weights_id) == (content, None)


def test_any_text_and_any_number_can_be_stored(database):
    assert get(database, add(database, error="a\0b\udc80é").id).error == "a\\0b\\udc80é"
    lease = begin(database)
    measure(database, lease, 1.0)
    with database.read() as session:
        assert jobs.trials(session, lease.job_id, Slice(1)).items[0].features == [float("inf")]


def test_a_full_disk_is_named_and_spoils_nothing(tmp_path):
    with closing(schema.open_database(f"sqlite:///{tmp_path}/small.db")) as database:
        kept = add(database)
        with pytest.raises(DiskFull, match="disk is full"), database.write() as session:
            session.execute(text("PRAGMA max_page_count = 1"))
            jobs.add(session, tables.Job(**job_columns(definition="x" * 100_000)))
        with database.read() as session:
            assert session.scalar(text("PRAGMA integrity_check")) == "ok"
            assert [job.id for job in jobs.find(session, Slice(10)).items] == [kept.id]


@pytest.mark.parametrize("url", ["nonsense", "mysql://host/name", "sqlite://", "postgresql://host:port/name"])
def test_a_bad_url_is_explained(url):
    with pytest.raises(StorageError, match=r"PostgreSQL|postgresql"):
        Database(url)


def test_a_database_that_is_not_one_or_not_there_is_explained(tmp_path):
    (tmp_path / "notes.db").write_text("not a database" * 100)
    with pytest.raises(StorageError, match="damaged"):
        schema.open_database(f"sqlite:///{tmp_path}/notes.db")
    with pytest.raises(Unreachable, match="unavailable") as raised:
        schema.open_database(f"postgresql://someone:hush@127.0.0.1:{free_port()}/name")
    assert "hush" not in str(raised.value)


def test_a_sqlite_without_returning_is_refused_before_a_file_is_made(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with pytest.raises(StorageError, match=r"has SQLite 3\.34\.1, and Tilewright needs 3\.35 or later"):
        schema.open_database(f"sqlite:///{tmp_path}/old.db")
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 35, 0))
    schema.open_database(f"sqlite:///{tmp_path}/new.db").close()

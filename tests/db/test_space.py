"""Deleting gives space back, and works when there is none left."""

import os
import shutil
import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest
from sqlalchemy import text

from db import deleting, jobs, space, tables
from db.database import DiskFull
from db.paging import Slice
from db.schema import open_database
from tests.db.acts import random_file, stored_model, weights_of
from tests.disks import fill, small_disk, used
from tests.service.seeding import seed

MB = 1 << 20


@pytest.fixture(params=["sqlite", "postgresql"])
def on_small_disk(request):
    """A disk, and the URL of a database on it. For PostgreSQL the disk is a tablespace."""
    with small_disk(64) as disk:
        if request.param == "sqlite":
            yield disk, f"sqlite:///{disk}/test.db"
            return
        import psycopg

        url, name = request.getfixturevalue("postgres_url"), f"small_{os.getpid()}"
        (folder := disk / "tablespace").mkdir()
        shutil.chown(folder, "postgres")
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"CREATE TABLESPACE {name} LOCATION '{folder}'")
            connection.execute(f"CREATE DATABASE {name} TABLESPACE {name}")
            yield disk, f"{url.rpartition('/')[0]}/{name}"
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
            connection.execute(f"DROP TABLESPACE {name}")


def test_a_full_disk_loses_nothing_and_deleting_frees_it(on_small_disk, tmp_path):
    disk, url = on_small_disk
    with closing(open_database(url)) as database:
        seed(database, 2, 3000)
        start, models = used(disk), []
        with pytest.raises(DiskFull, match="disk"):
            for number in count():
                models.append(stored_model(database, random_file(tmp_path, number, 4 * MB), number))
        assert len(models) >= 5
        fill(disk)
        assert deleting.prune(database, 0) == 2 + len(models)
        fill(disk)
        full = used(disk)
        deleting.delete_kernel(database, models[0])
        assert used(disk) < full - 3.5 * MB
        for number, kernel in enumerate(models[1:], 1):
            assert weights_of(database, kernel) == (tmp_path / f"file-{number}").read_bytes()
            deleting.delete_kernel(database, kernel)
        assert used(disk) - (disk / "filler").stat().st_size < start + MB
        stored_model(database, random_file(tmp_path, 99, 4 * MB))


def folder_size(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


def test_pruning_shrinks_the_folder(tmp_path):
    with closing(open_database(f"sqlite:///{tmp_path}/test.db")) as database:
        empty = folder_size(tmp_path)
        seed(database, 4, 1000)
        assert folder_size(tmp_path) > empty + 2 * MB
        deleting.prune(database, 0)
        assert folder_size(tmp_path) <= empty


@pytest.mark.parametrize("megabytes", [40, 14], ids=["room to rewrite the file", "no such room"])
def test_a_model_with_its_weights_in_its_row_is_pruned_and_deleted_on_a_full_disk(megabytes):
    with small_disk(megabytes) as disk:
        with closing(sqlite3.connect(disk / "old.db")) as connection:
            connection.executescript((Path(__file__).parents[1] / "formats/database-0002.sql").read_text())
            with connection:
                connection.execute("UPDATE kernels SET kind = 'model', bundle = randomblob(?)", [12 * MB])
                connection.execute("UPDATE jobs SET state = 'failed', finished_at = 0")
        with closing(open_database(f"sqlite:///{disk}/old.db")) as database:
            assert folder_size(disk) < 13 * MB + space.RESERVE_BYTES
        fill(disk)
        with closing(open_database(f"sqlite:///{disk}/old.db")) as database:
            assert deleting.prune(database, 0) == 2
            with database.read() as session:
                kernel = session.get(tables.Kernel, 1)
                assert len(kernel.bundle) == 12 * MB and not jobs.find(session, Slice(1)).items
            deleting.delete_kernel(database, kernel)
            assert (disk / "old.db").stat().st_size < MB and shutil.disk_usage(disk).free > 8 * MB
            with database.read() as session:
                assert session.scalar(text("PRAGMA integrity_check")) == "ok"

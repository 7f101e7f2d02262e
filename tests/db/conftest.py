from contextlib import closing

import pytest

from db import blobs
from db.schema import open_database
from db.tables import Base, Blob


@pytest.fixture(scope="module")
def _migrated(new_database_url):
    with closing(open_database(new_database_url())) as database:
        yield database


@pytest.fixture
def database(_migrated):
    with _migrated.write() as session:
        for table in reversed(Base.metadata.sorted_tables):
            if table is not Blob.__table__:
                session.execute(table.delete())
    blobs.collect(_migrated)
    return _migrated

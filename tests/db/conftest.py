from contextlib import closing

import pytest

from db.schema import open_database
from db.tables import Base


@pytest.fixture(scope="module")
def _migrated(new_database_url):
    with closing(open_database(new_database_url())) as database:
        yield database


@pytest.fixture
def database(_migrated):
    with _migrated.write() as session:
        for table in reversed(Base.metadata.sorted_tables):
            session.execute(table.delete())
    return _migrated

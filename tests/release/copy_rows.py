"""Run by the release: copies its SQLite database into an empty PostgreSQL one, which is quicker than tuning again."""

import sys

from sqlalchemy import func, select

from db.schema import open_database
from db.tables import Base

if __name__ == "__main__":
    source, target = map(open_database, sys.argv[1:])
    with source.read() as old, target.write() as new:
        for table in Base.metadata.sorted_tables:
            if rows := old.execute(select(table)).mappings().all():
                new.execute(table.insert(), rows)
                if "id" in table.c:
                    new.scalar(func.setval(func.pg_get_serial_sequence(table.name, "id"), max(row.id for row in rows)))

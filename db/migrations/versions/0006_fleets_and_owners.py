"""A job may serve one machine of another job's fleet, may belong to a local command, and may say what it waits for.

None of that holds for a job that is stored already, so the new columns are empty for it.
"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("parent_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True))
    for name in ("machine", "owner", "waiting_for"):
        op.add_column("jobs", sa.Column(name, sa.Text(), nullable=True))
    op.create_index(op.f("jobs_by_parent_id"), "jobs", ["parent_id"])

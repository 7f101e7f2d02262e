"""Jobs for whole models."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    for table in ("jobs", "kernels"):
        op.add_column(table, sa.Column("kind", sa.Text(), nullable=False, server_default="operator"))
    op.add_column("jobs", sa.Column("parts", sa.Text(), nullable=True))
    op.add_column("trials", sa.Column("part", sa.Integer(), nullable=True))
    op.create_table(
        "uploads",
        sa.Column("job_id", ID, nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("uploads_job_id_fkey"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", name=op.f("uploads_pkey")),
    )

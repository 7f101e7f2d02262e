"""Each change of a key's best is stored, so that history outlives jobs.

The past is rebuilt from what is left of it: each key's best, and every kernel with which its own search answered.
"""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_PAST = """
INSERT INTO best_changes (key, kernel_id, job_id, cost, created_at)
SELECT k.key, k.id, k.job_id, k.cost, k.created_at
FROM kernels k JOIN kernels best ON best.best_for = k.key AND k.id <= best.id
WHERE k.id = best.id OR EXISTS (
    SELECT 1 FROM jobs j
    WHERE j.kernel_id = k.id AND j.own_kernel_id = k.id AND j.state = 'succeeded' AND j.shared
        AND j.schedule IS NULL AND j.max_trials > 0
)
ORDER BY k.id
"""


def upgrade() -> None:
    op.create_table(
        "best_changes",
        sa.Column("id", _ID, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("kernel_id", _ID, nullable=False),
        sa.Column("job_id", _ID, nullable=True),
        sa.Column("cost", sa.Text(), nullable=False),
        sa.Column("gain", sa.Double(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("best_changes_pkey")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("best_changes_by_key"), "best_changes", ["key"])
    op.execute(_PAST)

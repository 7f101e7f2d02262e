"""A trial says which sizes it served and what it cost at each, and a kernel whose sizes vary can be found as one.

All that is stored already has fixed sizes, so the new columns are empty for it.
"""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("trials", sa.Column("box", sa.Text(), nullable=True))
    op.add_column("trials", sa.Column("curve", sa.Text(), nullable=True))
    op.add_column("kernels", sa.Column("outline", sa.Text(), nullable=True))
    op.create_index(op.f("kernels_by_outline_id"), "kernels", ["outline", "id"])

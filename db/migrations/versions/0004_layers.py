"""Models name their layers' keys, and a kernel says whether only models have asked for it.

Nothing is known of the kernels that are stored already, so they stay when a model is deleted.
"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("kernels", sa.Column("only_for_models", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.create_table(
        "layers",
        sa.Column("model_id", ID, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["model_id"], ["kernels.id"], name=op.f("layers_model_id_fkey"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("model_id", "key", name=op.f("layers_pkey")),
    )
    op.create_index(op.f("layers_by_key"), "layers", ["key"])

"""Models' files and weights become blobs.

A stored model keeps its weights inside its bundle. Moving them would need free space, and this must run without any.
"""

import hashlib

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
CHUNK_BYTES = 1 << 20


def upgrade() -> None:
    blobs = op.create_table(
        "blobs",
        sa.Column("id", ID, nullable=False),
        sa.Column("sha256", sa.Text(), nullable=True),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("blobs_pkey")),
        sa.UniqueConstraint("sha256", name=op.f("blobs_unique_sha256")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "pins",
        sa.Column("id", ID, nullable=False),
        sa.Column("writer", sa.Text(), nullable=False),
        sa.Column("blob_id", ID, nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["blob_id"], ["blobs.id"], name=op.f("pins_blob_id_fkey")),
        sa.PrimaryKeyConstraint("id", name=op.f("pins_pkey")),
    )
    id_type = ID.compile(op.get_context().dialect)
    for table in ("checkpoints", "kernels"):  # Alembic would copy a SQLite table to give it a foreign key
        constraint = f"CONSTRAINT {table}_weights_id_fkey REFERENCES blobs (id)"
        op.execute(f"ALTER TABLE {table} ADD COLUMN weights_id {id_type} {constraint}")
    op.create_index(op.f("kernels_by_weights_id"), "kernels", ["weights_id"])
    files = op.create_table(
        "model_files",
        sa.Column("job_id", ID, nullable=False),
        sa.Column("location", sa.Text(), nullable=False),
        sa.Column("blob_id", ID, nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("model_files_job_id_fkey"), ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["blob_id"], ["blobs.id"], name=op.f("model_files_blob_id_fkey")),
        sa.PrimaryKeyConstraint("job_id", "location", name=op.f("model_files_pkey")),
    )
    op.create_index(op.f("model_files_by_blob_id"), "model_files", ["blob_id"])

    connection = op.get_bind()
    for job_id in connection.scalars(sa.text("SELECT job_id FROM uploads")).all():
        content = connection.scalar(sa.text("SELECT content FROM uploads WHERE job_id = :id"), {"id": job_id})
        connection.execute(files.insert().values(job_id=job_id, location="", blob_id=_blob(blobs, content)))
    op.drop_table("uploads")


def _blob(blobs: sa.Table, content: bytes) -> object:
    connection, sha256 = op.get_bind(), hashlib.sha256(content).hexdigest()
    if found := connection.scalar(sa.select(blobs.c.id).filter_by(sha256=sha256)):
        return found
    blob_id = connection.scalar(blobs.insert().values(sha256=sha256, size=len(content)).returning(blobs.c.id))
    chunks = op.create_table(
        f"blob_{blob_id}",
        sa.Column("number", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
    )
    for number, start in enumerate(range(0, len(content), CHUNK_BYTES)):
        connection.execute(chunks.insert().values(number=number, content=content[start : start + CHUNK_BYTES]))
    return blob_id

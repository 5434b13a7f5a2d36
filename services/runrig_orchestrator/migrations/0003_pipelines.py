"""Say which pipeline a job is a stage of."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("pipeline", sa.BigInteger(), nullable=True))
    staged = sa.text("pipeline IS NOT NULL")
    op.create_index(
        "jobs_by_pipeline", "jobs", ["pipeline"], sqlite_where=staged, postgresql_where=staged
    )

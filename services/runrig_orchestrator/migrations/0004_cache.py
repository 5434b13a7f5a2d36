"""Store the keys of `--cache`, and which task a cached result came from."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("attempts", sa.Column("cached_from", sa.BigInteger(), nullable=True))
    op.add_column("attempts", sa.Column("cached_task", sa.BigInteger(), nullable=True))
    cached = sa.text("cached_from IS NOT NULL")
    op.create_index(
        "attempts_cached", "attempts", ["cached_from"], sqlite_where=cached, postgresql_where=cached
    )
    op.create_table(
        "cache_keys",
        sa.Column("key", sa.LargeBinary(), primary_key=True),
        sa.Column("job", sa.BigInteger(), primary_key=True),
        sa.Column("task", sa.BigInteger(), nullable=False),
    )
    op.create_index("ix_cache_keys_job", "cache_keys", ["job"])

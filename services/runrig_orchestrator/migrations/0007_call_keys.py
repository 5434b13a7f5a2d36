"""Store the key of an Executor, and that of each of its calls."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "executor_keys",
        sa.Column("job", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("run", sa.Text(), nullable=False),
    )
    op.create_index("executor_keys_by_key", "executor_keys", ["user", "key"])
    op.create_table(
        "call_keys",
        sa.Column("job", sa.BigInteger(), primary_key=True),
        sa.Column("task", sa.BigInteger(), primary_key=True),
        sa.Column("key", sa.Text(), nullable=False),
    )

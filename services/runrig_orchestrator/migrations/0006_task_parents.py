"""Store the calls whose values an Executor's call takes as arguments."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "task_parents",
        sa.Column("job", sa.BigInteger(), primary_key=True),
        sa.Column("task", sa.BigInteger(), primary_key=True),
        sa.Column("position", sa.Integer(), primary_key=True),
        sa.Column("parent_job", sa.BigInteger(), nullable=False),
        sa.Column("parent_task", sa.BigInteger(), nullable=False),
    )
    op.create_index("task_parents_by_parent", "task_parents", ["parent_job", "parent_task"])

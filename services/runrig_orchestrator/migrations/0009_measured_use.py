"""Keep each attempt's use of GPUs, and each job's use over time."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("attempts", sa.Column("gpu_time", sa.Double()))
    op.add_column("attempts", sa.Column("peak_gpu_memory", sa.BigInteger()))
    ident = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        "use_histories",
        sa.Column("job", ident, primary_key=True, autoincrement=False),
        sa.Column("history", sa.LargeBinary(), nullable=False),
    )

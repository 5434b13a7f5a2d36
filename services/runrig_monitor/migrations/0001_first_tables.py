"""First tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

KEY = ("job", "task", "attempt")


def upgrade() -> None:
    op.create_table(
        "facts",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "terms",
        *_numbers(*KEY),
        sa.Column("terms", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint(*KEY),
    )
    op.create_table(
        "records",
        *_numbers(*KEY),
        sa.Column("over_at", sa.Double(), nullable=True),
        sa.Column("violations", sa.Integer(), nullable=False),
        sa.Column("span", sa.BigInteger(), nullable=False),
        sa.Column("record", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint(*KEY),
    )
    op.create_index("ix_records_over_at", "records", ["over_at"])
    op.create_table(
        "points",
        *_numbers(*KEY, "place"),
        sa.Column("point", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint(*KEY, "place"),
    )


def _numbers(*names: str) -> list[sa.Column[int]]:
    return [sa.Column(name, sa.BigInteger(), autoincrement=False, nullable=False) for name in names]

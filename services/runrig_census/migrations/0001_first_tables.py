"""First tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "facts",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "nodes",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("node", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "paces",
        sa.Column("node", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("device", sa.LargeBinary(), nullable=False),
        sa.Column("pace", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("node", "version", "device"),
    )
    op.create_table(
        "figures",
        sa.Column("app", sa.Text(), nullable=False),
        sa.Column("flops", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("app"),
    )
    op.create_table(
        "records",
        sa.Column("node", sa.Text(), nullable=False),
        sa.Column("record", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("node"),
    )
    op.create_table(
        "balances",
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("balance", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "name"),
    )
    op.create_table(
        "measures",
        sa.Column("nodes", sa.Text(), nullable=False),
        sa.Column("measure", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("nodes"),
    )

"""Store the notifications that have yet to be sent."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "notifications",
        sa.Column("job", sa.BigInteger(), primary_key=True),
        sa.Column("occasion", sa.Text(), primary_key=True),
        sa.Column("destination", sa.Text(), primary_key=True),
        sa.Column("notification", sa.LargeBinary(), nullable=False),
    )

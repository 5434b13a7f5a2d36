"""Store which jobs are kept, and which are being deleted."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    for name in ("kept_jobs", "deleted_jobs"):
        job = sa.Column("job", sa.BigInteger(), primary_key=True, autoincrement=False)
        op.create_table(name, job)

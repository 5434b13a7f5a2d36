"""Tells the gateway which of the secrets that it keeps can still be used."""

import sqlalchemy as sa

from runrig_orchestrator.storage.tables import definitions, jobs, secret_ids
from runrig_shared.events.gateway import CheckSecrets
from runrig_shared.events.orchestrator import SecretsChecked


def check(sql: sa.Connection, request: CheckSecrets) -> SecretsChecked:
    may_be_retried = sa.and_(
        jobs.c.listed,
        jobs.c.state != "succeeded",
        jobs.c.ended >= request.failed_since,
        ~sa.exists().where(definitions.c.retry_of == jobs.c.id),
    )
    asked = sa.select(secret_ids.c.id).join(jobs, jobs.c.id == secret_ids.c.job)
    asked = asked.where(secret_ids.c.id.in_(request.ids)).group_by(secret_ids.c.id)
    needed = sql.scalars(asked.where(jobs.c.ended.is_(None) | may_be_retried)).all()
    ends = sql.execute(asked.add_columns(sa.func.max(jobs.c.ended)))
    last_ended = {ident: ended for ident, ended in ends if ident not in needed}
    return SecretsChecked(ask=request.ask, needed=tuple(needed), last_ended=last_ended)

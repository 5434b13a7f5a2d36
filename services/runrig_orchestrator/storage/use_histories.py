"""Stores each job's use over time."""

from collections.abc import Mapping

import sqlalchemy as sa

from runrig_orchestrator.state.use_history import History
from runrig_shared.messaging.codec import pack, unpack
from runrig_shared.service.database import select

_OF_JOB = "SELECT history FROM jobs LEFT JOIN use_histories ON job = id WHERE id = ?"


def read(sql: sa.Connection, job: int) -> History | None:
    """It is None if the job has been deleted."""
    for (blob,) in select(sql, _OF_JOB, job):
        return History(*unpack(blob)) if blob else History()
    return None


def grown_rows(sql: sa.Connection, additions: Mapping[int, History]) -> list[tuple[int, bytes]]:
    grown = []
    for job, addition in additions.items():
        if history := read(sql, job):
            history.merge(addition)
            grown.append((job, pack(history.to_plain())))
    return grown

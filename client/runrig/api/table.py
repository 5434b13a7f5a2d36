"""Asks the gateway for a job's table of results."""

from collections.abc import Sequence

from runrig.api.connection import Api
from runrig_shared.answers.table import Table

TIMEOUT = 600.0  # Nothing is heard until the gateway has read every task.


def read_table(
    api: Api,
    job: int,
    *,
    source: str | None,
    sort: Sequence[str],
    tasks: str | None,
    limit: int | None,
) -> Table:
    """Tell the user what the table lacks, if anything."""
    query = {"from": source, "sort": sort, "tasks": tasks, "limit": limit}
    with Api(api.tell, api.login, timeout=TIMEOUT) as slow:
        table = slow.get(Table, f"/jobs/{job}/table", **query)
    for text in table.notices:
        api.tell(text)
    return table

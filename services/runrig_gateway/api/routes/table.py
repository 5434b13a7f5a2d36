"""The route that gives a job's table of results."""

import dataclasses
from typing import Annotated

from fastapi import Header, Query, Response

from runrig_gateway.api.routing import new_router
from runrig_gateway.api.schemas.parameters import Authenticated, JobId
from runrig_gateway.api.table_reader import TableReader
from runrig_gateway.http.json_response import json_or_msgpack
from runrig_shared import limits
from runrig_shared.answers.table import Table, as_strict_json
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.net.http import MSGPACK

Source = Annotated[
    str | None,
    Query(alias="from", max_length=limits.MAX_PATH, description="An output to read, not stdout"),
]
Sort = Annotated[
    list[str] | None,
    Query(max_length=20, description="Columns. A - before one puts its largest value first"),
]

router = new_router()


@router.get("/jobs/{job}/table", response_model=Table)
async def table(
    job: JobId,
    call: Authenticated,
    source: Source = None,
    sort: Sort = None,
    tasks: Annotated[str | None, Query(description="A range of indices")] = None,
    limit: Annotated[int | None, Query(ge=1, le=limits.MAX_TASKS)] = None,
    accept: Annotated[str, Header()] = "",
) -> Response:
    """Give a row for each task, with its parameters and the fields of its JSON result."""
    wanted = None if tasks is None else IndexSet.parse(tasks)
    made = await TableReader(call, job, source, wanted).read(sort or (), limit)
    if MSGPACK not in accept:
        made = dataclasses.replace(made, rows=list(map(as_strict_json, made.rows)))
    return json_or_msgpack(made, accept)

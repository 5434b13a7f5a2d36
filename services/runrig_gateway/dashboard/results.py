"""The table of results on a job's page, with its plot."""

import asyncio
from typing import Annotated, NamedTuple

from fastapi import Depends, Query

from runrig_gateway.api.routes.table import Source
from runrig_gateway.api.table_reader import TableReader
from runrig_gateway.dashboard.scatter import Scatter, is_finite, scatter
from runrig_gateway.dashboard.visit import Visit
from runrig_shared import limits
from runrig_shared.answers.job_details import JobDetails
from runrig_shared.answers.table import Row, Table
from runrig_shared.errors import Refused

ROWS = 20
COLUMNS = 50
READ_UNASKED = 2000  # tasks; a page is fetched again and again, and must stay cheap


class Choices(NamedTuple):
    source: str
    sort: str
    x: str
    y: str
    row: int
    is_asked: bool


class Results(NamedTuple):
    """With no table and no problem, it has too many tasks to be read unasked."""

    chosen: Choices
    is_large: bool
    problem: str = ""
    table: Table | None = None
    columns: tuple[str, ...] = ()
    rows: tuple[Row, ...] = ()
    xs: tuple[str, ...] = ()
    ys: tuple[str, ...] = ()
    plot: Scatter | None = None


async def _choices(
    source: Source = None,
    sort: str = "",
    x: str = "",
    y: str = "",
    row: Annotated[int, Query(ge=0, le=limits.MAX_TASKS)] = 0,
    results: bool = False,
) -> Choices:
    return Choices(source or "", sort, x, y, row, results)


Chosen = Annotated[Choices, Depends(_choices)]


async def read(visit: Visit, job: JobDetails, chosen: Choices) -> Results | None:
    """Give None if there is nothing to show."""
    if job.function or not job.tasks.succeeded + job.tasks.failed:
        return None
    is_large = job.tasks.total > READ_UNASKED
    if is_large and not chosen.is_asked:
        return Results(chosen, is_large)
    try:
        reader = TableReader(visit.call, job.id, chosen.source or None, None)
        table = await reader.read([chosen.sort] if chosen.sort else [], None)
    except Refused as refusal:
        return Results(chosen, is_large, problem=str(refusal))
    may_be_in_files = job.sweep and job.outputs
    if table.fields or chosen.is_asked or chosen.source or may_be_in_files:
        return await asyncio.to_thread(_laid_out, table, chosen, is_large)
    return None


def _laid_out(table: Table, chosen: Choices, is_large: bool) -> Results:
    """By default, it plots the first field of numbers against the first parameter that varies."""
    rows = table.rows
    varying = [name for name in table.parameters if any(r[name] != rows[0][name] for r in rows)]
    xs = (*varying[:COLUMNS], "index")
    numeric = (name for name in table.fields[:COLUMNS] if any(is_finite(r[name]) for r in rows))
    ys = (*numeric, "duration")
    x, y = chosen.x if chosen.x in xs else xs[0], chosen.y if chosen.y in ys else ys[0]
    return Results(
        chosen._replace(x=x, y=y),
        is_large,
        table=table,
        columns=tuple(table.columns[:COLUMNS]),
        rows=tuple(rows[chosen.row : chosen.row + ROWS]),
        xs=xs,
        ys=ys,
        plot=scatter(table, x, y) if len(rows) > 1 else None,
    )

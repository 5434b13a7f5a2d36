"""The base of every request body, and the parameters that many routes take."""

from typing import Annotated

from fastapi import Path, Query
from pydantic import BaseModel, ConfigDict, Field

from runrig_gateway.context import Call
from runrig_shared import limits
from runrig_shared.errors import BadInput
from runrig_shared.job.index_ranges import IndexSet


class Body(BaseModel):
    """A misspelt field is refused, not ignored."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


Authenticated = Call  # `AnswerRoute` fills it in
JobId = Annotated[int, Path(ge=0, lt=1 << 62)]
Number = Annotated[int, Field(ge=0, lt=1 << 62)]  # what a database and msgpack can hold
TaskIndex = Annotated[int | None, Query(ge=0, lt=1 << 62)]
Timeout = Annotated[float, Query(ge=0, le=60)]  # of a request that waits for a job
Text = Annotated[str, Query(max_length=limits.MAX_NAME, pattern=r"^[^\x00]*$")]


def job_ids(text: str, most: int) -> tuple[int, ...]:
    """Read a range of jobs, such as 1-5,9."""
    if len(ids := IndexSet.parse(text)) > most:
        raise BadInput(f"ids: one request takes at most {most:,} jobs")
    return tuple(ids)

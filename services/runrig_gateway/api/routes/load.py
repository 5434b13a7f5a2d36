"""Routes that show the cluster's load, now and over time."""

import time
from dataclasses import dataclass, replace
from typing import Annotated

from fastapi import Query

from runrig_gateway.api.routing import new_router
from runrig_gateway.api.schemas.parameters import Authenticated
from runrig_gateway.monitoring.load_history import POINTS, SPANS, Point, Span
from runrig_shared.answers.cluster import Load
from runrig_shared.events.gateway import ShowLoad
from runrig_shared.events.views import LoadShown

router = new_router()


@dataclass(frozen=True)
class History:
    span: int
    step: float
    points: list[Point]


@router.get("/load")
async def load(call: Authenticated, users: Annotated[int, Query(ge=0, le=1000)] = 100) -> Load:
    """Show what is in use, and what waits."""
    shown = await call.gateway.runtime.ask(ShowLoad(users=users), LoadShown)
    succeeded, failed = call.gateway.history.throughput(time.time())
    return replace(shown.load, throughput={"succeeded": succeeded, "failed": failed})


@router.get("/history")
async def history(call: Authenticated, span: Span = "1h") -> History:
    """Show the load over time."""
    points = call.gateway.history.points(span, time.time())
    return History(SPANS[span], SPANS[span] / POINTS, points)

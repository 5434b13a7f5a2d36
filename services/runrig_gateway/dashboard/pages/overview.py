"""The first page: use over time, who is using it, and what is wrong."""

import asyncio
import time
from dataclasses import replace

from fastapi import APIRouter, Response

from runrig_gateway.api.routes import cluster, jobs, load, nodes, providers
from runrig_gateway.context import Call
from runrig_gateway.dashboard import charts, formatting
from runrig_gateway.dashboard.charts import Series
from runrig_gateway.dashboard.visit import Visiting
from runrig_gateway.monitoring.load_history import SPANS, Span
from runrig_shared.answers.jobs import JobSummary
from runrig_shared.answers.nodes import NodesPage

ROWS = 8
MOST_USERS = 1000


def _use(key: str) -> tuple[Series, Series]:
    return Series(f"{key}_used", "in use", "first", filled=True), Series(key, "offered", "limit")


CHARTS = {
    "cpus": (_use("cpus"), formatting.number),
    "memory": (_use("memory"), formatting.size),
    "gpus": (_use("gpus"), formatting.number),
    "running": ([Series("running_tasks", "running", "first", filled=True)], formatting.number),
    "queue": ([Series("waiting_tasks", "waiting", "second", filled=True)], formatting.number),
    "throughput": (
        [Series("failed", "failed", "bad"), Series("succeeded", "succeeded", "good", filled=True)],
        formatting.number,
    ),
}

router = APIRouter()


@router.get("/")
async def overview_page(
    visit: Visiting, span: Span | None = None, everyone: bool = False
) -> Response:
    call, now = visit.call, time.time()
    current, live, unwell, provided = await asyncio.gather(
        visit.optional("orchestrator", load.load(call, MOST_USERS), "what is in use, and by whom"),
        visit.optional("orchestrator", _in_progress(call), "the jobs in progress"),
        visit.optional("census", _in_need(call), "the nodes that need attention"),
        visit.optional("feeder", providers.list_providers(call), "any providers"),
    )
    span = span or ("1h" if len(call.gateway.history.points("1h", now)) > 20 else "10m")
    history = await load.history(call, span)
    return visit.page(
        "overview.html",
        load=current,
        users=current and (current.users if everyone else current.users[:ROWS]),
        live=live,
        unwell=unwell,
        providers=provided.providers if provided else [],
        rows=ROWS,
        status=(await cluster.status(call)),
        span=span,
        spans=list(SPANS),
        charts={name: charts.over_time(history, now, *each) for name, each in CHARTS.items()},
    )


async def _in_need(call: Call) -> NodesPage:
    """Volunteers come and go, so only those that await approval are listed, after the others."""
    unwell, unapproved = await asyncio.gather(
        nodes.list_nodes(call, state=["lost", "quarantined", "draining"], trusted=True, limit=ROWS),
        nodes.list_nodes(call, state=["unapproved"], limit=ROWS),
    )
    both = [*unwell.nodes, *unapproved.nodes]
    return replace(unwell, nodes=both, next=unwell.next or unapproved.next)


async def _in_progress(call: Call) -> list[JobSummary]:
    """Those that run come first. A job that starts between the two questions is listed once."""
    others = await jobs.list_jobs(call, state=["waiting", "held"], limit=ROWS)
    running = await jobs.list_jobs(call, state=["running"], limit=ROWS)
    started = {job.id for job in running.jobs}
    return [*running.jobs, *(job for job in others.jobs if job.id not in started)][:ROWS]

"""Routes that compare what jobs used with what they reserved. All of it is public."""

import heapq
from collections import Counter
from datetime import date
from typing import Annotated, Any

from fastapi import Query

from runrig_gateway.api import suggestions
from runrig_gateway.api.routes.sharing import EPOCH, HOUR, check_report
from runrig_gateway.api.routing import new_router
from runrig_gateway.api.schemas.parameters import Authenticated, JobId
from runrig_shared.answers.use import EfficiencyReport, JobEfficiency, JobUse, UserEfficiency
from runrig_shared.events.use import ListUse, ShowUse, Use, UseListed, UseOfJob, UseShown
from runrig_shared.limits import MAX_EFFICIENCY_JOBS
from runrig_shared.units import GIGABYTE

DAY = 86400
# To put waste in order, a CPU counts as this much memory, and a GPU as this many CPUs.
MEMORY_OF_CPU, CPUS_OF_GPU = 4 * GIGABYTE, 10

router = new_router()


@router.get("/jobs/{job}/use")
async def job_use(job: JobId, call: Authenticated) -> JobUse:
    """Show what a job has used, in all and over time."""
    shown = await call.gateway.runtime.ask(ShowUse(job=job), UseShown)
    return JobUse(
        **_efficiency(shown.use),
        job=job,
        peak_gpu_memory=shown.use.peak_gpu_memory or None,
        idle_gpus=list(shown.idle_gpus),
        suggestions=suggestions.suggest(shown),
        step=shown.step,
        points=list(shown.points),
    )


@router.get("/usage/efficiency")
async def efficiency(
    call: Authenticated,
    since: date = EPOCH,
    until: date = date.max,
    user: str | None = None,
    project: Annotated[str | None, Query(pattern=r"^[^\x00]*$")] = None,
    limit: Annotated[int, Query(ge=0, le=MAX_EFFICIENCY_JOBS)] = 1000,
) -> EfficiencyReport:
    """Report what was used over what was reserved, by user and job."""
    check_report(call, since, until, user)
    start, end = (since - EPOCH).days * DAY, ((until - EPOCH).days + 1) * DAY
    totals, counts, worst = dict[str, Use](), Counter[str](), list[UseOfJob]()
    after: int | None = 0
    while after is not None:
        request = ListUse(since=start, until=end, user=user, project=project, after=after)
        listed = await call.gateway.runtime.ask(request, UseListed)
        for each in listed.jobs:
            totals[each.user] = totals.get(each.user, Use()).plus(each.use)
            counts[each.user] += 1
        worst += listed.jobs
        if (after := listed.next) is None or len(worst) > 2 * limit:
            worst = heapq.nlargest(limit, worst, key=lambda each: (_unused(each.use), each.job))
    users = sorted(totals, key=lambda name: (-_unused(totals[name]), name))
    return EfficiencyReport(
        users=[UserEfficiency(**_efficiency(totals[u]), user=u, jobs=counts[u]) for u in users],
        jobs=[
            JobEfficiency(**_efficiency(j.use), job=j.job, user=j.user, name=j.name) for j in worst
        ],
        more_jobs=counts.total() - len(worst),
    )


def _efficiency(use: Use) -> dict[str, Any]:
    def ratio(used: float, reserved: float) -> float | None:
        return used / reserved if reserved else None

    return {
        "cpu_efficiency": ratio(use.cpu_used, use.cpu_reserved),
        "memory_efficiency": ratio(use.memory_used, use.memory_reserved),
        "gpu_efficiency": ratio(use.gpu_used, use.gpu_reserved),
        "cpu_hours": use.cpu_reserved / HOUR or None,
        "memory_gb_hours": use.memory_reserved / GIGABYTE / HOUR or None,
        "gpu_hours": use.gpu_reserved / HOUR or None,
    }


def _unused(use: Use) -> float:
    return (
        max(0, use.cpu_reserved - use.cpu_used)
        + max(0, use.memory_reserved - use.memory_used) / MEMORY_OF_CPU
        + max(0, use.gpu_reserved - use.gpu_used) * CPUS_OF_GPU
    )

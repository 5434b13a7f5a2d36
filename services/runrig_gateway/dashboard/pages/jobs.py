"""The page that lists jobs."""

from typing import Literal, get_args

from fastapi import APIRouter, Response

from runrig_gateway.api.routes import jobs
from runrig_gateway.api.schemas.parameters import Number, Text
from runrig_gateway.dashboard.visit import Visiting
from runrig_shared.answers.jobs import JobsPage
from runrig_shared.events.gateway import ListJobs
from runrig_shared.events.views import JobsListed
from runrig_shared.job.states import LIVE, State

ROWS = 50

router = APIRouter()


@router.get("/jobs")
async def jobs_page(
    visit: Visiting,
    search: Text = "",
    user: Text = "",
    state: State | Literal["", "live"] = "",
    before: Number | None = None,
) -> Response:
    call, search, user = visit.call, search.strip(), user.strip()
    asked = {"search": search, "user": user, "state": state, "before": before}
    shown = {"asked": asked, "states": get_args(State), "rows": ROWS}
    if user and not call.gateway.accounts.has(user):
        return visit.page("jobs.html", found=JobsPage([], None), no_user=True, **shown)
    states = [*LIVE] if state == "live" else [state] if state else []
    listing = jobs.list_jobs(call, user or None, states, search, before, ROWS)
    found = await visit.required("orchestrator", listing)
    ident = search.removeprefix("#")
    if ident.isascii() and ident.isdecimal() and len(ident) < 19 and before is None:
        asking = call.gateway.runtime.ask(ListJobs(ids=(int(ident),)), JobsListed)
        named = jobs.summaries(call, await visit.required("orchestrator", asking))
        fits = (j for j in named if user in ("", j.user) and (not states or j.state in states))
        others = (job for job in found.jobs if job.id != int(ident))
        found = JobsPage([*fits, *others], found.next)
    return visit.page("jobs.html", found=found, no_user=False, **shown)

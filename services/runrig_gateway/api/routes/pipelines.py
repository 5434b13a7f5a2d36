"""Routes that submit, show, retry and control a pipeline as one."""

import time
from typing import Any, Literal

from runrig_gateway.api import job_secrets
from runrig_gateway.api.routes import jobs, submit
from runrig_gateway.api.routing import new_router
from runrig_gateway.api.schemas import pipeline as schemas
from runrig_gateway.api.schemas.parameters import Authenticated, JobId, Timeout
from runrig_gateway.api.schemas.pipeline import NewPipeline
from runrig_gateway.api.schemas.submission import OptionsBody, with_options
from runrig_gateway.context import Call
from runrig_shared import limits
from runrig_shared.answers.pipelines import AcceptedPipeline, PipelineSummary
from runrig_shared.events import gateway as asks
from runrig_shared.events.orchestrator import BatchAccepted, JobsAccepted
from runrig_shared.events.views import PipelineShown
from runrig_shared.job.states import ENDED

_ACCEPTING: dict[str, Any] = {
    "status_code": 201,
    "responses": {200: {"description": "A request had this key", "model": AcceptedPipeline}},
}

router = new_router()


@with_options("key", "secrets")
class PipelineRetry(OptionsBody):
    pass


@router.post("/pipelines", **_ACCEPTING)
async def submit_pipeline(body: NewPipeline, call: Authenticated) -> AcceptedPipeline:
    """Submit a pipeline: all its stages, or none."""
    given, order = body.given(), body.order()
    # A stage is checked as any job is, so for now its parents have ids that no job will have.
    ids = {name: limits.MAX_INDEX - place for place, name in enumerate(order)}
    places = {ids[name]: -number for number, name in enumerate(order, 1)}
    bodies = {}
    for name in order:
        stage = body.stages[name].with_ids(ids)
        own = {"name": getattr(stage, "name", None) or name, "user": given.get("user")}
        bodies[f"stage {name}"] = stage.model_copy(update=own)
    request = await submit.checked_batch(call, body.env, {}, bodies)

    key, stages = submit.key_or_new(given.get("key")), list[asks.NewJob]()
    for name, job in zip(order, request.jobs, strict=True):
        own_key = f"\tstage {len(stages) + 1} of {key}" if stages else key
        spec = job.spec.with_parents(places)
        stages.append(asks.NewJob(job_key=own_key, spec=spec, hold=job.hold, stage=name))
    whole = {"jobs": tuple(stages), "pipeline": given.get("name") or "pipeline"}
    request = request.model_copy(update=whole)
    reply = await call.gateway.runtime.ask(request, BatchAccepted, within=submit.LONGEST_WAIT)
    return await _accepted(call, reply.jobs[0].id, reply.created[0], reply.notices)


@router.get("/pipelines/{pipeline}")
async def show_pipeline(pipeline: JobId, call: Authenticated) -> PipelineSummary:
    """Show a pipeline, and how each of its stages stands."""
    shown = await call.gateway.runtime.ask(asks.ShowPipeline(pipeline=pipeline), PipelineShown)
    return schemas.summary(call.user, pipeline, shown)


@router.get("/pipelines/{pipeline}/wait")
async def wait_for_pipeline(
    pipeline: JobId, call: Authenticated, timeout: Timeout = 30
) -> PipelineSummary:
    """Wait until a pipeline ends or the time is up, and show how it then stands."""
    deadline = time.monotonic() + timeout
    while (shown := await show_pipeline(pipeline, call)).state not in ENDED and timeout:
        for job in (stage.job for stage in shown.stages if stage.job.state not in ENDED):
            left = max(0, deadline - time.monotonic())
            if (await jobs.wait_for_job(job.id, call, left)).state not in ENDED:
                timeout = 0
                break
    return shown


@router.post("/pipelines/{pipeline}/retry", **_ACCEPTING)
async def retry_pipeline(
    pipeline: JobId, body: PipelineRetry, call: Authenticated
) -> AcceptedPipeline:
    """Rerun what did not succeed in each stage of a pipeline."""
    given = body.given()
    stages = [each.job.id for each in (await show_pipeline(pipeline, call)).stages]
    await job_secrets.renew(call, f"p{pipeline}", stages, given.get("secrets", {}))
    key = submit.key_or_new(given.get("key"))
    request = asks.RetryPipeline(caller=call.user.caller, pipeline=pipeline, job_key=key)
    reply = await call.gateway.runtime.ask(request, JobsAccepted, within=submit.LONGEST_WAIT)
    return await _accepted(call, pipeline, reply.created, reply.notices)


@router.post("/pipelines/{pipeline}/{action}")
async def control_pipeline(
    pipeline: JobId, action: Literal["cancel", "hold", "release"], call: Authenticated
) -> PipelineSummary:
    """Cancel, hold or release all the stages of a pipeline."""
    stages = (await show_pipeline(pipeline, call)).stages
    await jobs.control_jobs(action, jobs.Control(jobs=[each.job.id for each in stages]), call)
    return await show_pipeline(pipeline, call)


async def _accepted(
    call: Call, pipeline: int, created: bool, notices: tuple[str, ...]
) -> AcceptedPipeline:
    shown = await show_pipeline(pipeline, call)
    return AcceptedPipeline(**vars(shown), created=created, notices=list(notices))

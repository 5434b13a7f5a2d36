"""The page of one pipeline, and its forms."""

import asyncio
import secrets
from typing import Literal

from fastapi import APIRouter, Response

from runrig_gateway.api import privacy
from runrig_gateway.api.routes import job_reports, pipelines
from runrig_gateway.api.schemas.parameters import JobId
from runrig_gateway.dashboard import graph, retrying
from runrig_gateway.dashboard.visit import Form, Submitting, Visiting, see_other

EXPLAINED = 5  # stages

router = APIRouter()


@router.get("/pipelines/{pipeline}")
async def pipeline_page(pipeline: JobId, visit: Visiting) -> Response:
    call = visit.call
    shown = await visit.required("orchestrator", pipelines.show_pipeline(pipeline, call))
    # Where none has failed or is held, the first stage that waits is what holds up the rest.
    notable = [each for each in shown.stages if each.job.state in ("failed", "held")][:EXPLAINED]
    notable = notable or [each for each in shown.stages if each.job.state == "waiting"][:1]
    asked = (
        visit.optional("feeder", job_reports.why(each.job.id, call), "why a stage waits")
        for each in notable
    )
    reasons = list(zip(notable, await asyncio.gather(*asked), strict=True))
    own = privacy.may_read(call.user, shown.user)
    to_retry = [each.job.id for each in shown.stages if each.job.state != "succeeded"]
    may_retry = own and shown.ended and to_retry
    return visit.page(
        "pipeline.html",
        pipeline=shown,
        own=own,
        may_retry=may_retry,
        no_retry=await retrying.refusal(visit, pipeline, to_retry) if may_retry else "",
        graph=graph.lay_out(shown.stages),
        box=(graph.WIDTH, graph.HEIGHT),
        reasons=reasons,
        retry_key=secrets.token_hex(16),  # so that a double click retries it once
    )


@router.post("/pipelines/{pipeline}/retry")
async def retry_pipeline_form(pipeline: JobId, call: Submitting, form: Form) -> Response:
    body = pipelines.PipelineRetry.model_validate({"key": form.get("key") or None})
    await pipelines.retry_pipeline(pipeline, body, call)
    return see_other(f"/pipelines/{pipeline}")


@router.post("/pipelines/{pipeline}/{action}")
async def pipeline_form(
    pipeline: JobId, action: Literal["cancel", "hold", "release"], call: Submitting
) -> Response:
    await pipelines.control_pipeline(pipeline, action, call)
    return see_other(f"/pipelines/{pipeline}")

"""Asks the gateway about a pipeline as one."""

import time
from collections.abc import Mapping

from runrig.api import waiting
from runrig.api.connection import Api
from runrig_shared.answers.job_details import Why
from runrig_shared.answers.pipelines import AcceptedPipeline, PipelineSummary
from runrig_shared.job.states import ENDED
from runrig_shared.net.http import Unreachable


def show(api: Api, pipeline: int) -> PipelineSummary:
    return api.get(PipelineSummary, f"/pipelines/{pipeline}")


def submit(api: Api, body: Mapping[str, object]) -> AcceptedPipeline:
    return api.keyed(AcceptedPipeline, "/pipelines", body, "Pipeline p{}")


def retry(api: Api, pipeline: int, body: Mapping[str, object]) -> AcceptedPipeline:
    return api.keyed(AcceptedPipeline, f"/pipelines/{pipeline}/retry", body, "Pipeline p{}")


def is_over(pipeline: PipelineSummary) -> bool:
    """A stage that is held for its failures holds up the rest, until a person looks at it."""
    live = (stage.job for stage in pipeline.stages if stage.job.state not in ENDED)
    return pipeline.state in ENDED or any(map(waiting.is_over, live))


def wait(api: Api, pipeline: int, deadline: float) -> PipelineSummary:
    """Give the pipeline once it is over, or the deadline has passed."""
    shown = show(api, pipeline)
    while not is_over(shown) and (left := deadline - time.monotonic()) > 0:
        api.patience = min(left, waiting.PATIENCE)
        try:
            shown = api.get(PipelineSummary, f"/pipelines/{pipeline}/wait", timeout=min(left, 1))
        except Unreachable:
            if time.monotonic() < deadline:
                raise
    return shown


def why(api: Api, pipeline: PipelineSummary) -> dict[str, Why]:
    unfinished = (stage for stage in pipeline.stages if stage.job.state != "succeeded")
    return {stage.name: api.why(stage.job.id) for stage in unfinished}


def in_words(pipeline: PipelineSummary, reasons: Mapping[str, Why]) -> str:
    lines = [f"{name}: {waiting.in_words(each)}" for name, each in reasons.items()]
    return "\n".join(lines) or f"Pipeline p{pipeline.id} succeeded."

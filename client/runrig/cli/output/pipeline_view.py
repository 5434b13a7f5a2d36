"""Prints a pipeline's stages, or their output as it comes."""

import sys
from typing import NoReturn

from runrig import interrupts
from runrig.api import pipelines, waiting
from runrig.api.connection import Api
from runrig.cli.output import job_stream, printing
from runrig.cli.output.job_table import tasks_done
from runrig.cli.output.printing import notice
from runrig_shared.answers.jobs import JobSummary
from runrig_shared.answers.pipelines import AcceptedPipeline, PipelineSummary, Stage
from runrig_shared.net.http import Unreachable
from runrig_shared.units import plural


def print_stages(pipeline: PipelineSummary) -> None:
    print(
        printing.plain(
            f"Pipeline p{pipeline.id} ({pipeline.name}), of {pipeline.user}: {pipeline.state}"
        )
    )
    header = ("STAGE", "JOB", "STATE", "DONE", "CACHED", "RUNNING", "FAILED", "AFTER")
    printing.table(header, map(_row, pipeline.stages))


def print_why(api: Api, pipeline: PipelineSummary, json_output: bool) -> None:
    reasons = pipelines.why(api, pipeline)
    if json_output:
        printing.as_json(reasons)
    else:
        print(*map(printing.plain, pipelines.in_words(pipeline, reasons).split("\n")), sep="\n")


def _row(stage: Stage) -> tuple[object, ...]:
    job = stage.job
    after = ", ".join(f"each {p}" if p in stage.after_each else p for p in stage.parents)
    progress = (tasks_done(job), job.cached, job.tasks.running, job.tasks.failed)
    return stage.name, job.id, job.state, *progress, after or None


def run_to_end(api: Api, accepted: AcceptedPipeline) -> NoReturn:
    """Print each stage's output in turn, and exit as the pipeline did. Ctrl-C cancels it."""
    word = f"p{accepted.id}"
    notice(f"Pipeline {word}: {', '.join(stage.name for stage in accepted.stages)}.")
    api.patience = waiting.PATIENCE
    try:
        for stage in accepted.stages:
            if _follow(api, stage, explain=not accepted.notices).state == "held":
                break
        pipeline = pipelines.show(api, accepted.id)
    except KeyboardInterrupt:
        interrupt(api, accepted)
    except (Unreachable, BrokenPipeError):
        notice(f"Pipeline {word} was not cancelled. `runrig wait {word}` returns to it.")
        raise
    if pipeline.state != "succeeded":
        notice(pipelines.in_words(pipeline, pipelines.why(api, pipeline)))
        if pipeline.ended:
            notice(f"To run what is left of it:\n  runrig retry {word}")
        sys.exit(1)
    for stage in pipeline.final_stages:
        if api.job(stage.job.id).outputs:
            job_stream.offer_outputs(api, stage.job)
    sys.exit(0)


def _follow(api: Api, stage: Stage, explain: bool) -> JobSummary:
    shown = api.job(stage.job.id)
    if shown.open and not shown.driver:
        notice(job_stream.open_job_notice(shown.id, shown.assign))
    job = job_stream.follow(api, shown, explain, driven=bool(shown.driver))
    words: str = job.state
    if job.sweep:
        words = f"{job.tasks.succeeded:,} of {plural(job.tasks.total, 'task')} succeeded"
    if job.cached:
        words += f", {job.cached:,} cached" if job.sweep else ", cached"
    notice(f"Stage {stage.name} (job {job.id}): {words}.")
    return job


def interrupt(api: Api, pipeline: PipelineSummary) -> NoReturn:
    interrupts.clear()
    api.connection.close()  # It was in the middle of a request.
    api.patience, word = 5, f"p{pipeline.id}"
    jobs = [stage.job.id for stage in pipeline.stages]
    api.change("cancel", jobs)
    notice(f"\nCancelled pipeline {word}. To run what is left of it:\n  runrig retry {word}")
    api.cancel(jobs, None)
    sys.exit(130)

"""Turns the services' replies into the API's answers. Nothing here hides what is private."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_type_hints

from pydantic import BaseModel, Field, create_model

from runrig_shared import routing_keys
from runrig_shared.answers.conversion import from_attributes, from_json
from runrig_shared.answers.job_details import JobDetails, Task
from runrig_shared.answers.job_options import SHOWN, shown_options
from runrig_shared.answers.jobs import JobSummary
from runrig_shared.answers.nodes import (
    Fleet,
    Node,
    Standing,
)
from runrig_shared.events import orchestrator as replies
from runrig_shared.events.untrusted import FleetSpeeds
from runrig_shared.events.values import NodeInfo
from runrig_shared.events.views import JobView, RankView, TaskView
from runrig_shared.units import from_millicpus


def summary(job: replies.JobSummary) -> JobSummary:
    return from_attributes(JobSummary, job)


def job_details(shown: JobView) -> JobDetails:
    related = shown.model_dump(exclude={"ask", "job", "spec"})
    return from_json(JobDetails, vars(summary(shown.job)) | shown_options(shown.spec) | related)


def _described_job() -> type[BaseModel]:
    """Describe `JobDetails` for OpenAPI, with every option in the table and its help."""
    types = {name: option.value_type.json | None for name, option in SHOWN.items()}
    types |= get_type_hints(JobDetails)
    fields: dict[str, Any] = {
        name: (kind, Field(description=SHOWN[name].help if name in SHOWN else None))
        for name, kind in types.items()
    }
    return create_model("Job", __doc__=JobDetails.__doc__, **fields)


DESCRIBED_JOB = _described_job()


def task_columns(tasks: Sequence[TaskView], names: Sequence[str]) -> dict[str, Sequence[Any]]:
    """Each field of a `Task`, for all of these. `names` are those of an item's parts."""
    cells = list(zip(*tasks, strict=True)) or [()] * len(TaskView._fields)
    of: dict[str, Sequence[Any]] = dict(zip(TaskView._fields, cells, strict=True))
    of["index"], of["cached"] = of["task"], [each is not None for each in of["cached_task"]]
    of["item"] = [dict(zip(names, i, strict=True)) if type(i) is tuple else i for i in of["item"]]
    of["ranks"] = [[*map(_rank, ranks)] if ranks else () for ranks in of["ranks"]]
    for name in ("version", "slot", "validity", "peak_memory"):
        of[name] = [each or None for each in of[name]]
    return {name: of[name] for name in Task.__annotations__}


def _rank(rank: RankView) -> dict[str, object]:
    ending = {name: getattr(rank, name) for name in ("node", "outcome", "exit_code", "signal")}
    return ending | {
        "cpu_time": rank.cpu_time,
        "peak_memory": rank.peak_memory or None,
        "gpu_time": rank.gpu_time,
        "peak_gpu_memory": rank.peak_gpu_memory,
    }


def node(info: NodeInfo, standing: Standing | None) -> Node:
    gpus = [gpu.shown() for gpu in info.gpus]
    return from_attributes(
        Node,
        info,
        trusted=not routing_keys.is_untrusted(info.id),
        team=info.team or None,
        cpus=from_millicpus(info.capacity.millicpus),
        memory=info.capacity.memory,
        resources=info.capacity.counted,
        gpus=gpus if info.connected else [replace(gpu, idle_since=None) for gpu in gpus],
        platform=next(iter(info.host.platforms), None),
        standing=standing,
    )


def fleet(speeds: FleetSpeeds) -> Fleet:
    percentiles = {str(rank): speed for rank, speed in speeds.percentiles}
    return from_attributes(Fleet, speeds, percentiles=percentiles)

"""Answers that say how a pipeline stands."""

from dataclasses import dataclass

from runrig_shared.answers.jobs import JobSummary
from runrig_shared.job.states import State


@dataclass(frozen=True)
class Stage:
    """A stage's job, or that job's latest retry. The lists name the stages that it depends on."""

    name: str
    job: JobSummary
    after: list[str]
    after_any: list[str]
    after_each: list[str]
    input_from: list[str]

    @property
    def parents(self) -> list[str]:
        return [*dict.fromkeys([*self.after, *self.after_any, *self.after_each, *self.input_from])]


@dataclass(frozen=True)
class PipelineSummary:
    """How a pipeline stands. Each stage comes after those that it depends on."""

    id: int
    name: str
    user: str
    state: State
    submitted: float
    ended: float | None
    stages: list[Stage]

    @property
    def final_stages(self) -> list[Stage]:
        """Those that no other stage depends on."""
        needed = {parent for stage in self.stages for parent in stage.parents}
        return [stage for stage in self.stages if stage.name not in needed]


@dataclass(frozen=True)
class AcceptedPipeline(PipelineSummary):
    """`created` is false if a request had this key already."""

    created: bool
    notices: list[str]

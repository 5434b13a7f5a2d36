"""The body that asks for a pipeline, and the answer that shows one."""

from collections.abc import Iterator, Mapping

from pydantic import Field, StrictInt

from runrig_gateway.api import privacy
from runrig_gateway.api.schemas.submission import OptionsBody, Submission, with_options
from runrig_gateway.auth.accounts import User
from runrig_shared import stages as rules
from runrig_shared.answers.pipelines import PipelineSummary, Stage
from runrig_shared.errors import BadInput
from runrig_shared.events.views import PipelineShown
from runrig_shared.job.states import ENDED, State

# A pipeline's state is the first of these that any of its stages has.
_STATES: tuple[State, ...] = ("running", "held", "waiting", "failed", "cancelled", "succeeded")
_PARENTS = "The names of stages, or the ids of jobs."

Parents = list[StrictInt | str]


class NewStage(Submission):
    after: Parents = Field(default_factory=list, description=_PARENTS)
    after_any: Parents = Field(default_factory=list, description=_PARENTS)
    after_each: Parents = Field(default_factory=list, description=_PARENTS)
    input_from: Parents = Field(default_factory=list, description=f"{_PARENTS} Each may have :DIR.")

    def parents(self) -> Iterator[str]:
        """List the stages that it names."""
        for option in rules.DEPENDENCIES:
            names = (rules.named_in(option, str(word)) for word in getattr(self, option))
            yield from (name for name in names if not name.isdecimal())

    def with_ids(self, ids: Mapping[str, int]) -> "NewStage":
        """Copy it with these ids in place of the stages' names."""

        def numbered(option: str, word: str) -> str:
            name = rules.named_in(option, word)
            return f"{ids.get(name, name)}{word.removeprefix(name)}"

        given = self.model_fields_set.intersection(rules.DEPENDENCIES)
        words = {each: [numbered(each, str(w)) for w in getattr(self, each)] for each in given}
        return self.model_copy(update=words)


@with_options("name", "key", "user")
class NewPipeline(OptionsBody):
    env: dict[str, str] = Field(default_factory=dict, description="Beneath each stage's own.")
    stages: dict[str, NewStage] = Field(description="By name, in any order.")

    def order(self) -> list[str]:
        """Check what the stages name, and put each after those that it depends on."""
        rules.check_names(self.stages)
        for name, stage in self.stages.items():
            if misplaced := stage.model_fields_set & {"key", "user"}:
                raise BadInput(f"stage {name}: {min(misplaced)} is for the whole pipeline")
            for parent in stage.parents():
                if parent not in self.stages:
                    raise BadInput(f"stage {name}: {rules.unknown(parent, self.stages)}")
        return rules.in_order({name: [*each.parents()] for name, each in self.stages.items()})


def summary(reader: User, ident: int, shown: PipelineShown) -> PipelineSummary:
    jobs = [privacy.summary(reader, stage.job) for stage in shown.stages]
    stages = [
        Stage(stage.name, job, **{each: list(getattr(stage, each)) for each in rules.DEPENDENCIES})
        for stage, job in zip(shown.stages, jobs, strict=True)
    ]
    state = min((job.state for job in jobs), key=_STATES.index)
    ended = max(job.ended or 0 for job in jobs) if state in ENDED else None
    return PipelineSummary(ident, shown.name, jobs[0].user, state, shown.submitted, ended, stages)

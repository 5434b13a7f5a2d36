"""Checks a whole pipeline as far as can be done with no cluster, and then submits it."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping

from runrig.api.connection import Api
from runrig.api.transport import Tell
from runrig.client import batches, pipeline_file
from runrig.client.pipeline_file import PipelineFile, Source, blaming
from runrig.files.meter import Meters
from runrig.files.uploads import Uploads
from runrig.submit import preflight, submission
from runrig.submit.followed import Connect
from runrig.submit.submission import Submission
from runrig_shared.errors import BadInput


@dataclasses.dataclass
class PipelineSubmission:
    file: PipelineFile
    stages: dict[str, Submission]

    def commands(self) -> dict[str, list[list[str]]]:
        return {name: list(stage.commands()) for name, stage in self.stages.items()}

    def upload(self, api: Api, meters: Meters) -> dict[str, object]:
        """Send the files and items that must go ahead, and return the body that names them."""
        bodies, uploads = {}, Uploads(meters)
        for name, stage in self.stages.items():
            with blaming(self.file.stages[name].table):
                bodies[name] = body = stage.upload(api, meters, self.stages, uploads)
            body.pop("key", None)
            body.pop("user", None)
        env = batches.take_common_env(list(bodies.values()))
        return {**self.file.whole, "env": env, "stages": bodies}


@contextlib.contextmanager
def prepared(
    source: Source,
    given: Mapping[str, object],
    tell: Tell,
    connect: Connect,
    *,
    dry_run: bool = False,
) -> Iterator[PipelineSubmission]:
    """Check every stage before anything is sent. Their files of items stay open meanwhile."""
    file = pipeline_file.read(source, given)
    here, stages = preflight.Surroundings(file.path), dict[str, Submission]()
    with contextlib.ExitStack() as stack:
        for name, stage in file.stages.items():
            followed = {each: stages[each] for each in stage.named("after_each") if each in stages}
            checking = submission.prepared(
                stage.options,
                functools.partial(_tell_of, name, tell),
                connect,
                stage.items,
                dry_run=dry_run,
                here=here,
                after_each=list(followed.values()),
            )
            with blaming(stage.table):
                stages[name] = stack.enter_context(checking)
                _check_tasks(stages[name], followed)
        yield PipelineSubmission(file, stages)


def _check_tasks(stage: Submission, followed: Mapping[str, Submission]) -> None:
    if stage.later:
        raise BadInput(
            "an open stage gets its items from `runrig add`, since a pipeline has no client to "
            "feed it: drop open, or the items"
        )
    for name, parent in followed.items():  # The cluster compares the indices themselves.
        if parent.indices and len(parent.indices) != len(stage.indices):
            both = f"it has {stage.indices!s:.100}, and {name} has {parent.indices!s:.100}"
            raise BadInput(f"with after_each, the indices must be equal: {both}")


def _tell_of(stage: str, tell: Tell, text: str) -> None:
    tell(f"Stage {stage}: {text}")

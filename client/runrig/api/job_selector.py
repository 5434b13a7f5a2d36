"""What JOB means: an id, a pipeline or its stage, `last`, `all`, a range, or a list of those."""

import re
import time
from collections.abc import Sequence
from functools import cached_property
from itertools import islice, takewhile
from typing import TYPE_CHECKING

from runrig.api.connection import Api
from runrig_shared.answers.jobs import JobsPage, JobSummary
from runrig_shared.answers.users import User
from runrig_shared.errors import BadInput
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.states import LIVE

if TYPE_CHECKING:
    from runrig_shared.answers.pipelines import PipelineSummary

_PIPELINE = re.compile(r"p([0-9]{1,18})(?:/(.+))?")


def names_a_job(word: str) -> bool:
    """Whether it is the id of a job, a pipeline or a stage, and so always means the same."""
    return word.isdecimal() or bool(_PIPELINE.fullmatch(word))


class Selector:
    def __init__(self, api: Api, user: str | None = None, all_users: bool = False) -> None:
        self.api, self.user, self.all_users = api, user, all_users

    @cached_property
    def me(self) -> User:
        return self.api.me()

    @property
    def owner(self) -> str | None:
        """Whose jobs `last` and `all` mean. None is everyone."""
        return None if self.all_users else self.user or self.me.name

    def latest(
        self, states: Sequence[str], most: int | None, search: str | None, since: float | None
    ) -> list[JobSummary]:
        """List jobs, newest first. An administrator sees everyone's."""
        user = None if not self.user and self.me.admin else self.owner
        listed = self.api.jobs(
            user=user,
            state=states,
            search=search,
            since=None if since is None else time.time() - since,
            limit=min(most or 1000, 1000),
        )
        return list(islice(listed, most))

    @cached_property
    def _last(self) -> JobSummary:
        jobs = self.api.get(JobsPage, "/jobs", user=self.owner, limit=1).jobs
        if not jobs:
            raise BadInput(f"there is no last job: {self.owner or 'the cluster'} has none")
        return jobs[0]

    def pipeline(self, word: str) -> int | None:
        """The id of the whole pipeline that a word names, if it names one."""
        if word == "last":
            return self._last.pipeline
        found = _PIPELINE.fullmatch(word)
        return int(found[1]) if found and not found[2] else None

    def one(self, word: str) -> int:
        """Where only one job will do, a pipeline stands for its final stage."""
        if word == "last":
            return self._last.id
        if word.startswith("last/"):
            if self._last.pipeline is None:
                raise BadInput(f"the last job, {self._last.id}, is not a stage of a pipeline")
            return self._stage(self._last.pipeline, word.removeprefix("last/"))
        if found := _PIPELINE.fullmatch(word):
            return self._stage(int(found[1]), found[2])
        if not (word.isascii() and word.isdecimal() and len(word) < 19):
            raise BadInput(f"{word!r} is not a job: give its id, or `last`")
        return int(word)

    def several(
        self, words: Sequence[str], to_change: bool = False, every_stage: bool = True
    ) -> list[int]:
        """`all` is the jobs that have not ended. A range skips ids that cannot be meant."""
        ids: set[int] = set()
        for word in (part.strip() for each in words for part in each.split(",")):
            if word == "all":
                ids.update(job.id for job in self.api.jobs(user=self.owner, state=LIVE))
            elif every_stage and (pipeline := self.pipeline(word)) is not None:
                ids.update(stage.job.id for stage in self._shown(pipeline).stages)
            elif "-" in word and "/" not in word:
                ids.update(self._range(word, to_change))
            else:
                ids.add(self.one(word))
        return sorted(ids)

    def _shown(self, pipeline: int) -> "PipelineSummary":
        from runrig.api import pipelines  # A plain job does not pay for loading it.

        return pipelines.show(self.api, pipeline)

    def _stage(self, pipeline: int, name: str | None) -> int:
        shown = self._shown(pipeline)
        named = [each for each in shown.stages if each.name == name] if name else shown.final_stages
        if len(named) != 1:
            cause = f"has no stage {name!r}" if name else "has several final stages"
            words = ", ".join(f"p{pipeline}/{each.name}" for each in named or shown.stages)
            raise BadInput(f"pipeline p{pipeline} {cause}: give one of {words}")
        return named[0].job.id

    def _range(self, word: str, to_change: bool) -> list[int]:
        wanted = IndexSet.parse(word)
        ((first, last, _),) = wanted.to_runs()
        user = self.me.name if to_change and not self.me.admin else self.user
        listed = takewhile(lambda job: job.id >= first, self.api.jobs(last + 1, user=user))
        if not (ids := [job.id for job in listed if job.id in wanted]):
            raise BadInput(f"there is no job in {word}" + (f" that is {user}'s" if user else ""))
        return ids

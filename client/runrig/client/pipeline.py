"""A pipeline on a cluster, and all that can be done with it as one."""

import math
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Self

from runrig import answers
from runrig.api import pipelines
from runrig.arguments import Time, checked
from runrig.client.job import Job
from runrig.client.session import Session
from runrig.errors import Failed
from runrig.submit.options import request_fields
from runrig_shared.answers.pipelines import PipelineSummary
from runrig_shared.job import value_types

if TYPE_CHECKING:
    from runrig_shared.job.states import State


class Pipeline:
    """Made by `Client.submit_pipeline` and `Client.pipeline`.

    Its attributes say how it stood when it was last heard of: `refresh` asks again, as do `wait`
    and the methods that change it. `stages` has each stage's `Job`, or that job's latest retry.
    """

    def __init__(self, session: Session, shown: PipelineSummary) -> None:
        self._session = session
        self._take(shown)

    def __repr__(self) -> str:
        return f"<runrig.Pipeline {self} {self.name!r} {self.state}>"

    def __str__(self) -> str:
        return f"p{self.id}"

    def refresh(self) -> Self:
        """Ask how it stands now."""
        with self._session.api() as api:
            return self._take(pipelines.show(api, self.id))

    def wait(self, timeout: Time | None = None, *, check: bool = False) -> Self:
        """Wait until every stage has ended, or one is held because all its first tasks failed.

        Raises `TimeoutError` after `timeout`, leaving the pipeline as it is; and with `check`,
        `Failed` if it did not succeed. It rides out an outage of up to ten minutes.
        """
        seconds = checked("timeout", value_types.seconds, timeout)
        deadline = math.inf if seconds is None else time.monotonic() + seconds
        with self._session.api() as api:
            self._take(shown := pipelines.wait(api, self.id, deadline))
            if not pipelines.is_over(shown):
                raise TimeoutError(f"the time is up, and pipeline {self} is still {self.state}")
            if check and self.state != "succeeded":
                raise Failed(pipelines.in_words(shown, pipelines.why(api, shown)))
        return self

    def why(self) -> dict[str, answers.Why]:
        """Why each stage that has not succeeded waits, or how it ended."""
        with self._session.api() as api:
            return pipelines.why(api, pipelines.show(api, self.id))

    def cancel(self) -> Self:
        """Cancel every stage, and return when their processes are gone."""
        jobs = [job.id for job in self.refresh().stages.values()]
        with self._session.api() as api:
            api.cancel(jobs, None)
        return self.refresh()

    def hold(self) -> Self:
        """Start no more tasks of any stage. Running ones finish."""
        return self._change("hold")

    def release(self) -> Self:
        """Let every stage go on after a hold."""
        return self._change("release")

    def retry(self, *, secret: str | Iterable[str] | Mapping[str, str | None] = ()) -> Self:
        """Rerun what did not succeed. Each stage that has any such tasks gets a new job."""
        with self._session.api() as api:
            return self._take(pipelines.retry(api, self.id, request_fields(secret=secret)))

    def _change(self, action: str) -> Self:
        with self._session.api() as api:
            return self._take(api.post(PipelineSummary, f"/pipelines/{self.id}/{action}"))

    def _take(self, shown: PipelineSummary) -> Self:
        self.id, self.name, self.user = shown.id, shown.name, shown.user
        self.state: State = shown.state
        self.submitted, self.ended = shown.submitted, shown.ended
        self.stages = {stage.name: Job(self._session, stage.job) for stage in shown.stages}
        return self

"""What a job may wait for in another job, besides its success or its end as a whole."""

from typing import Literal, NamedTuple

Until = Literal["start", "success", "failure", "end"]


class Condition(NamedTuple):
    job: int
    task: int | None  # None stands for the whole job.
    until: Until

    @property
    def subject(self) -> str:
        return f"job {self.job}" if self.task is None else f"task {self.task} of job {self.job}"

    def is_met_by(self, succeeded: bool) -> bool:
        """Judge it once its subject has ended. Whatever is cancelled counts as a failure."""
        return self.until in ("start", "end") or succeeded == (self.until == "success")

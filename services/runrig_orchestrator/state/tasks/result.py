"""How one attempt ended."""

from typing import NamedTuple

from runrig_shared.events.untrusted import Validity
from runrig_shared.job.causes import Cause
from runrig_shared.job.states import Outcome


class Result(NamedTuple):
    """A row of the attempts table."""

    job: int
    task: int
    attempt: int
    node: str
    node_id: str
    final: bool
    outcome: Outcome
    exit_code: int | None = None
    signal: str | None = None
    detail: str = ""
    started: float | None = None
    duration: float | None = None
    cpu_time: float | None = None
    peak_memory: int | None = None
    stdout_size: int | None = None  # None if it was lost. The gateway has whatever there is.
    stderr_size: int | None = None
    stdout: bytes = b""
    stderr: bytes = b""
    io_bytes: int = 0
    outputs: str = ""
    slot: str = ""
    gpus: str = ""  # UUIDs, separated by spaces.
    version: str = ""
    validity: Validity = ""
    number: int | None = None  # Among the final results of an open job, from 1.
    cause: Cause | None = None
    cached_from: int | None = None  # The job that ran it, if this row is a copy.
    cached_task: int | None = None  # Its index there.
    gpu_time: float | None = None
    peak_gpu_memory: int | None = None

    def copy_for(self, job: int, task: int) -> "Result":
        copy = self._replace(job=job, task=task, detail=f"cached from job {self.job}")
        return copy._replace(cached_from=self.job, cached_task=self.task)

"""Requests by which the gateway deletes jobs, retires users and learns what files are needed."""

from pydantic import Field

from runrig_shared import limits
from runrig_shared.events.base import Count, Reply, Request
from runrig_shared.events.values import Caller

STILL_STOPPING = "still-stopping"  # The cause of a refusal that will pass by itself.


class _ToOrchestrator(Request, abstract=True):
    OWNER = "orchestrator"


class PlanDeletion(_ToOrchestrator):
    """Asks whether jobs may be deleted, and which go with them. Answered by `jobs-chosen`."""

    caller: Caller
    jobs: tuple[Count, ...] = Field(max_length=limits.MAX_BATCH)


class DeleteJobs(_ToOrchestrator):
    """Deletes those of these jobs that are still there, all or none. Answered by `jobs-chosen`."""

    caller: Caller
    jobs: tuple[Count, ...]


class JobsChosen(Reply):
    """Lists jobs, each with its user and the time at which it ended."""

    jobs: tuple[tuple[Count, str, float], ...]


class KeepJobs(_ToOrchestrator):
    """Exempts jobs from `keep_finished`, or undoes that. Answered by `jobs-listed`."""

    caller: Caller
    jobs: tuple[Count, ...] = Field(max_length=limits.MAX_BATCH)
    keep: bool = True


class ListKept(_ToOrchestrator):
    """Asks which jobs are exempt from `keep_finished`. Answered by `kept-listed`."""

    user: str | None = None


class KeptListed(Reply):
    """Lists the jobs that are exempt from `keep_finished`."""

    jobs: tuple[Count, ...]


class ListJobFiles(_ToOrchestrator):
    """Asks for a page of some jobs' manifests, or a user's. Answered by `job-files-listed`."""

    jobs: tuple[Count, ...] | None = Field(default=None, max_length=limits.MAX_DESCRIBED)
    user: str | None = None
    after: tuple[str, Count] = ("", 0)


class JobFilesListed(Reply):
    """Lists manifests in order, each with a job that refers to it. The last page is empty."""

    manifests: tuple[tuple[str, Count], ...]


class ListUploaders(_ToOrchestrator):
    """Asks whose tasks may have stored files ahead of a result. Answered by `uploaders-listed`."""


class UploadersListed(Reply):
    """Says when the oldest such job was submitted: each user's, and any on an untrusted node."""

    users: dict[str, float]
    untrusted: float | None = None


class PauseUsers(_ToOrchestrator):
    """Holds the jobs of just these users, who are disabled. Answered by `done`."""

    users: tuple[str, ...]


class RetireUser(_ToOrchestrator):
    """Cancels a user's jobs, and then gives some to another name. Answered by `user-retired`."""

    user: str
    new_name: str


class UserRetired(Reply):
    """Says how many of a user's jobs are still stopping, and whether all have the new name."""

    stopping: Count
    done: bool

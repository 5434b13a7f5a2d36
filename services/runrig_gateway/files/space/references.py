"""Asks the orchestrator what refers to files. Each function raises `Refused` if it is down."""

from collections.abc import AsyncIterator, Iterable, Sequence

from runrig_shared import limits
from runrig_shared.events.gateway import ListJobs
from runrig_shared.events.orchestrator import JobSummary
from runrig_shared.events.storage import JobFilesListed, ListJobFiles
from runrig_shared.events.views import JobsListed
from runrig_shared.service.runtime import Runtime

JOBS_AT_ONCE = 500


async def summaries(runtime: Runtime, jobs: Iterable[int]) -> dict[int, JobSummary]:
    """A job that is gone is left out."""
    ordered, found = sorted(jobs), dict[int, JobSummary]()
    for start in range(0, len(ordered), JOBS_AT_ONCE):
        request = ListJobs(ids=tuple(ordered[start : start + JOBS_AT_ONCE]))
        found |= {job.id: job for job in (await runtime.ask(request, JobsListed)).jobs}
    return found


async def pages(
    runtime: Runtime, user: str | None = None, jobs: Sequence[int] | None = None
) -> AsyncIterator[tuple[tuple[str, int], ...]]:
    """Yield manifests, each with a job that refers to it. By default they are all jobs'."""
    most = limits.MAX_DESCRIBED
    starts = range(0, len(jobs or ()), most)
    for some in [None] if jobs is None else (tuple(jobs[at : at + most]) for at in starts):
        request = ListJobFiles(user=user, jobs=some)
        while page := (await runtime.ask(request, JobFilesListed)).manifests:
            yield page
            request = ListJobFiles(user=user, jobs=some, after=page[-1])

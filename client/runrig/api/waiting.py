"""Waits for jobs and follows their output, through an outage if need be."""

import contextlib
import time
from collections.abc import Collection, Iterator, Sequence

from runrig.api.connection import Api
from runrig_shared.answers.job_details import JobDetails, Why
from runrig_shared.answers.jobs import JobSummary
from runrig_shared.answers.output import OutputPage
from runrig_shared.errors import BadInput
from runrig_shared.job.states import ENDED
from runrig_shared.net.http import Unreachable

PATIENCE = 600.0  # how long to retry with a cluster that was there a moment ago
LOOKING = 0.1  # the part of its time that a wait for many jobs spends asking about them all
LONGEST_REST = 10.0


def is_over(job: JobSummary) -> bool:
    """A sweep held for its failures needs a person, and a script must not wait for ever."""
    return job.state in ENDED or (job.held_for_failures and not job.tasks.running)


def poll(api: Api, job: JobSummary, deadline: float, pause: float) -> Iterator[JobSummary]:
    """Give the job after each pause, until it is over or the deadline has passed."""
    while not is_over(job) and (left := deadline - time.monotonic()) > 0:
        with _until(api, deadline):
            job = api.summary(job.id, wait=min(left, pause))
        yield job


def standing(api: Api, jobs: Sequence[int]) -> dict[int, JobSummary]:
    """Say how each of these jobs stands. All must exist."""
    found = {job.id: job for job in api.summaries(jobs)}
    return {job: found.get(job) or api.summary(job) for job in jobs}


def poll_all(
    api: Api, jobs: dict[int, JobSummary], deadline: float, pause: float
) -> Iterator[JobSummary]:
    """Keep `jobs` up to date until all are over. Before each pause, give the first that is not."""
    look_at = 0.0
    while (left := unfinished(jobs.values())) and time.monotonic() < deadline:
        yield left[0]
        *others, last = left  # Jobs tend to end in order.
        jobs[last.id] = last = next(poll(api, last, deadline, pause), last)
        early = min(look_at, deadline) - time.monotonic()
        if others and (early <= 0 or is_over(last)):
            time.sleep(min(max(early, 0), pause))
            began = time.monotonic()
            with _until(api, deadline):
                jobs |= standing(api, [job.id for job in others])
            look_at = began + min((time.monotonic() - began) / LOOKING, LONGEST_REST)


@contextlib.contextmanager
def _until(api: Api, deadline: float) -> Iterator[None]:
    """Ride out an outage, which is no error if the deadline comes first."""
    api.patience = min(deadline - time.monotonic(), PATIENCE)
    try:
        yield
    except Unreachable:
        if time.monotonic() < deadline:
            raise


def unfinished(jobs: Collection[JobSummary]) -> list[JobSummary]:
    """A stage that is held for its failures holds up the rest of its pipeline, so that is over."""
    stuck = {job.pipeline for job in jobs if job.pipeline and job.state == "held" and is_over(job)}
    return [job for job in jobs if not is_over(job) and job.pipeline not in stuck]


def output_pages(api: Api, job: int, **query: object) -> Iterator[OutputPage]:
    cursor = None
    while True:
        page = api.get(OutputPage, f"/jobs/{job}/output", cursor=cursor, **query)
        api.patience = PATIENCE
        yield page
        if (cursor := page.next) is None:
            return


def is_stuck(page: OutputPage) -> bool:
    """Say whether no more output will come until a person releases the job."""
    return page.caught_up and page.job.held_for_failures and is_over(page.job)


def logs(
    api: Api,
    job: int,
    task: int | None,
    stderr: bool,
    follow: bool,
    attempt: int | None,
    rank: int | None,
    driver: bool,
) -> Iterator[OutputPage]:
    """Give the output that the options of `runrig logs` ask for."""
    if follow and attempt:
        raise BadInput("--attempt cannot go with --follow, which moves on to later attempts")
    job = _driver_of(api.job(job), task) if driver else job
    stream = "stderr" if stderr or driver else "stdout"
    yield from output_pages(
        api, job, stream=stream, task=task, attempt=attempt, rank=rank, follow=follow, timeout=5
    )
    api.tell_doubts(api.job(job))


def _driver_of(shown: JobDetails, task: int | None) -> int:
    """Find the hidden job whose stderr is the driver's."""
    if task is not None:
        raise BadInput("give --driver or --task, not both")
    if not shown.driver:
        raise BadInput(f"job {shown.id} was submitted without --driver")
    if not shown.driver_job:
        raise BadInput(f"no driver has run for job {shown.id}: see `runrig why {shown.id}`")
    return shown.driver_job


def in_words(why: Why) -> str:
    """Give each reason on a line. The summary holds the first."""
    return "\n".join([why.summary, *(reason.text for reason in why.reasons[1:])])

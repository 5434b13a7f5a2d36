"""Makes typed requests to the gateway."""

import os
import shlex
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict, TypeVar

from runrig.api.transport import Transport
from runrig_shared.answers.conversion import from_columns, from_json
from runrig_shared.answers.job_details import (
    JobDescription,
    JobDescriptions,
    JobDetails,
    Task,
    TaskColumns,
    TasksPage,
    Why,
)
from runrig_shared.answers.jobs import Accepted, Jobs, JobsPage, JobSummary
from runrig_shared.answers.users import User
from runrig_shared.errors import BadInput
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.states import ENDED
from runrig_shared.limits import MAX_DESCRIBED, MAX_INDEX
from runrig_shared.net.http import Unreachable
from runrig_shared.units import plural

if TYPE_CHECKING:
    from runrig_shared.answers.pipelines import AcceptedPipeline

T = TypeVar("T")
P = TypeVar("P", JobsPage, JobDescriptions)
A = TypeVar("A", bound="Accepted | AcceptedPipeline")

JOBS_AT_ONCE = 1000
STOPPING = 15.0  # how long to wait for a cancelled job's processes to go


class JobBody(TypedDict, total=False):
    """A request for a job. The table of options gives it the rest of its fields."""

    key: str
    user: str | None
    env: dict[str, str]
    inherits_env: bool
    secrets: dict[str, str]
    after: list[int]
    after_any: list[int]
    after_each: list[int]
    input_from: list[int | str]
    inputs: str
    items: list[str | list[str]]
    columns: list[str]
    upload: str  # Items that were sent ahead.
    count: int | None  # Of those items, or of a reservation's nodes.
    node: Sequence[str]  # This and the next are for a reservation.
    maintenance: bool
    only: Sequence[str]  # This and the next are for a retry.
    dependents: bool


class Api(Transport):
    """Each request names the class of the answer that it expects."""

    def get(self, kind: type[T], path: str, /, **query: object) -> T:
        return self.call(kind, "GET", path, None, **query)

    def post(self, kind: type[T], path: str, body: object = None, /, **query: object) -> T:
        return self.call(kind, "POST", path, body or {}, **query)

    def call(self, kind: type[T], method: str, path: str, body: object, /, **query: object) -> T:
        return from_json(kind, self.send(method, path, body, **query))

    def submit(self, path: str, body: JobBody) -> Accepted:
        return self.keyed(Accepted, path, body, "Job {}")

    def keyed(self, kind: type[A], path: str, body: Mapping[str, object], label: str) -> A:
        """Every request for work has a key, so one whose answer was lost can be sent again.

        `label` names what is made, with {} for its id.
        """
        key = str(body.get("key") or os.urandom(8).hex())
        try:
            made = self.post(kind, path, {**body, "key": key})
        except Unreachable as error:
            if error.never_sent:
                raise
            self.patience = 15
            try:
                made = self.post(kind, path, {**body, "key": key})
            except Unreachable as again:
                advice = f"submit it again with --key {shlex.quote(key)}"
                advice = advice if path in ("/jobs", "/pipelines") else "see `runrig jobs`"
                raise Unreachable(f"{again}. The job may yet be accepted: {advice}") from None
        if "key" in body and not made.created:
            name = label.format(made.id)
            self.tell(f"{name} has this key already, so nothing new was submitted.")
        for text in made.notices:
            self.tell(text)
        return made

    def me(self) -> User:
        return self.get(User, "/me")

    def job(self, job: int) -> JobDetails:
        return self.get(JobDetails, f"/jobs/{job}")

    def summary(self, job: int, wait: float = 0) -> JobSummary:
        """Say how a job stands, once it has ended or `wait` seconds have passed."""
        return self.get(JobSummary, f"/jobs/{job}/wait", timeout=wait)

    def summaries(self, jobs: Iterable[int]) -> Iterator[JobSummary]:
        """Say how jobs stand, in the order of their ids. An unknown one is left out."""
        for page in self._in_pages(JobsPage, "/jobs", jobs, JOBS_AT_ONCE):
            yield from reversed(page.jobs)

    def descriptions(self, jobs: Iterable[int]) -> Iterator[JobDescription]:
        """Describe jobs, in the order of their ids. An unknown one is left out."""
        for page in self._in_pages(JobDescriptions, "/job-descriptions", jobs, MAX_DESCRIBED):
            yield from page.jobs

    def _in_pages(self, kind: type[P], path: str, jobs: Iterable[int], size: int) -> Iterator[P]:
        """The cluster makes the next page while this one is being used."""
        rest = sorted({job for job in jobs if job <= MAX_INDEX})
        try:
            while rest:
                page = self.get(kind, path, ids=str(IndexSet.of(rest[:size])))
                if rest := rest[size if page.next is None else rest.index(page.next) :]:
                    self.connection.send_ahead(path, ids=str(IndexSet.of(rest[:size])))
                yield page
        finally:
            self.connection.abandon_ahead()

    def why(self, job: int) -> Why:
        return self.get(Why, f"/jobs/{job}/why")

    def jobs(self, before: int | None = None, **filters: object) -> Iterator[JobSummary]:
        """List jobs, newest first."""
        while True:
            page = self.get(JobsPage, "/jobs", before=before, **filters)
            yield from page.jobs
            if (before := page.next) is None:
                return

    def tasks(self, job: int) -> Iterator[Task]:
        page = self.page_of_tasks(job, 0)
        yield from page.tasks  # Many callers want no more.
        try:
            while page.next is not None:
                page = self.page_of_tasks(job, page.next, ahead=True)
                yield from page.tasks
        finally:
            self.connection.abandon_ahead()

    def page_of_tasks(
        self, job: int, first: int, limit: int | None = None, ahead: bool = False
    ) -> TasksPage:
        """With `ahead`, the next page is asked for at once."""
        page = self.get(TaskColumns, path := f"/jobs/{job}/task-columns", first=first, limit=limit)
        if ahead and page.next is not None:
            self.connection.send_ahead(path, first=page.next, limit=limit)
        return TasksPage(from_columns(Task, page.columns), page.next)

    def change(self, action: str, jobs: Sequence[int], **more: object) -> list[JobSummary]:
        """Cancel, hold, release or update jobs."""
        if action == "update" and all(value is None for value in more.values()):
            raise BadInput("say what to change: give --time, --max-running, --priority or --class")
        found = []
        for start in range(0, len(jobs), JOBS_AT_ONCE):
            body = {"jobs": jobs[start : start + JOBS_AT_ONCE], **more}
            found += self.post(Jobs, f"/jobs/{action}", body).jobs
        named = set(jobs)
        for later in (job for job in found if job.id not in named):
            self.tell(f"That applies to job {later.id}, a later run of a recurring job.")
        return [job for job in found if job.id in named]

    def cancel(self, jobs: Sequence[int], tasks: str | None) -> list[JobSummary]:
        """Cancel some tasks, or whole jobs. For whole jobs, wait until their processes are gone."""
        found = self.change("cancel", jobs, tasks=tasks)
        if tasks is not None:
            return found
        deadline, latest = time.monotonic() + STOPPING, {job.id: job for job in found}
        while live := [job.id for job in latest.values() if job.state not in ENDED]:
            if (left := deadline - time.monotonic()) <= 0:
                for ident in live:
                    self.tell(f"Job {ident} will end when its nodes have stopped its tasks.")
                break
            latest[live[0]] = self.summary(live[0], wait=left)
            latest |= {job.id: job for job in self.summaries(live[1:])}
        return [latest[job.id] for job in found]

    def tell_doubts(self, job: JobDetails) -> None:
        """Warn of results from untrusted nodes that are in doubt."""
        if job.suspect:
            self.tell(
                f"Job {job.id} has {plural(job.suspect, 'suspect result')}, taken unchecked from a "
                "node that has since been caught. A recheck has yet to confirm them: see "
                f"`runrig tasks {job.id}`."
            )
        if job.refuted:
            self.tell(
                f"Job {job.id} has {plural(job.refuted, 'result')} that a recheck found wrong. "
                f"`runrig tasks {job.id}` shows which, and `runrig retry {job.id}` runs them again."
            )

"""`Client`: what the command line does with a cluster, from Python."""

import inspect
import math
import time as clock
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Concatenate, Literal, ParamSpec, Self, TypeVar

from runrig import answers, arguments
from runrig.api import pipelines, waiting
from runrig.api.connection import Api
from runrig.api.job_selector import Selector
from runrig.api.transport import find_login
from runrig.arguments import Indices, Item, Moment, PathName, Size, Time, Word, checked
from runrig.client import batches, submit_arguments
from runrig.client.job import Job
from runrig.client.pipeline import Pipeline
from runrig.client.session import Session, meters, tell
from runrig.cluster import Cluster
from runrig.errors import Failed
from runrig.submit import submission
from runrig.submit.options import request_fields
from runrig_shared.answers.jobs import JobSummary
from runrig_shared.errors import BadInput
from runrig_shared.home import Home
from runrig_shared.job import value_types
from runrig_shared.job.value_types import word

__all__ = ["Client", "Job", "Pipeline"]

P = ParamSpec("P")
T = TypeVar("T")

Jobs = Job | Pipeline | int | str | Iterable[Job | Pipeline | int | str]


def _with_arguments_of(
    method: Callable[Concatenate["Client", P], Job],
) -> Callable[[Callable[..., T]], Callable[Concatenate["Client", P], T]]:
    return lambda other: other


def _ids(jobs: Iterable[Job | int]) -> list[int]:
    parse = value_types.whole(0, 10**18, hint=", so it is not a job's id").parse
    return [job.id if isinstance(job, Job) else parse(job) for job in jobs]


class Client(Cluster):
    """A connection to a cluster, which several threads may share.

    With no arguments it finds the cluster as the command line does: by RUNRIG_URL and RUNRIG_TOKEN,
    else by `runrig login`, else in RUNRIG_HOME. With `home`, those variables are not looked at.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, home: PathName | None = None
    ) -> None:
        chosen = None if home is None else Home(Path(home))
        self._session = Session(find_login(url, token, chosen))
        super().__init__(tell, meters, chosen or Home())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<runrig.Client {self._session.login.url}>"

    def _api(self, may_repeat: bool = True) -> AbstractContextManager[Api]:
        return self._session.api(may_repeat)

    def _use_token(self, token: str) -> None:
        self._session.login = self._session.login._replace(token=token)

    def close(self) -> None:
        """Drop the connections. Jobs go on, and a `Job` can still be used."""
        self._session.close()

    def submit(
        self,
        command: Sequence[Word] = (),
        *,
        array: Indices | None = None,
        grid: Mapping[str, Iterable[Word] | Word] | Iterable[str] = (),
        items: Iterable[Item] | None = None,
        columns: Sequence[str] = (),
        each_line: PathName | None = None,
        null: bool = False,
        each_row: PathName | None = None,
        driver: str | None = None,
        open: bool = False,  # noqa: A002
        backlog: int | None = None,
        close_after: Time | None = None,
        worker: bool = False,
        init_time: Time | None = None,
        max_running: int | None = None,
        cpus: float | None = None,
        memory: Size | None = None,
        time: Time | None = None,
        gpus: int | None = None,
        gpu_memory: Size | None = None,
        require: Mapping[str, Word] | Iterable[str] = (),
        uses: Mapping[str, int] | Iterable[str] = (),
        on: str | Iterable[str] = (),
        not_on: str | Iterable[str] = (),
        exclusive: bool = False,
        app: str | None = None,
        flops: float | None = None,
        memory_growth: float | None = None,
        retries: int = 0,
        no_requeue: bool = False,
        max_failures: int | None = None,
        after: Jobs = (),
        after_any: Jobs = (),
        after_failure: Jobs = (),
        after_start: Jobs = (),
        after_each: Jobs = (),
        singleton: bool = False,
        begin: Moment | None = None,
        every: Time | None = None,
        timezone: str | None = None,
        notify: str | Iterable[str] = (),
        notify_on: str | Iterable[str] = (),
        input_from: Jobs = (),
        cache: bool = False,
        name: str | None = None,
        env: Mapping[str, Word | None] | Iterable[str] = (),
        secret: str | Iterable[str] | Mapping[str, str | None] = (),
        image: str | None = None,
        inherit_env: Literal["all", "none"] | None = None,
        chdir: PathName | None = None,
        stdin: PathName | None = None,
        stdout: PathName | None = None,
        stderr: PathName | None = None,
        append: bool = False,
        warn: str | None = None,
        sandbox: bool = False,
        ship: bool = False,
        exclude: PathName | Iterable[PathName] = (),
        input: PathName | Iterable[PathName] = (),  # noqa: A002
        output: PathName | Iterable[PathName] = (),
        keep_slot: bool = False,
        setup: str | None = None,
        setup_time: Time | None = None,
        checkpoint: PathName | None = None,
        checkpoint_every: Time | None = None,
        untrusted: bool = False,
        quorum: int | None = None,
        target: int | None = None,
        max_errors: int | None = None,
        max_total: int | None = None,
        max_successes: int | None = None,
        adaptive: bool | None = None,
        tolerance: float | None = None,
        abs_tolerance: float | None = None,
        validator: str | None = None,
        homogeneous: Literal["coarse", "fine"] | None = None,
        deadline: Time | None = None,
        assign: str | None = None,
        nodes: int | None = None,
        first_rank_only: bool = False,
        contract: str | None = None,
        on_violation: Literal["report", "cancel", "migrate"] | None = None,
        migrate_gain: float | None = None,
        hold: bool = False,
        key: str | None = None,
        class_: str | None = None,
        project: str | None = None,
        priority: int = 0,
        reserved: bool = False,
        user: str | None = None,
        no_check: bool = False,
    ) -> Job:
        """Submit a job. The keywords are the options of `runrig submit`, and two more:

        `items` makes a task for each of an iterable's: text, as `each_line` reads from a file, or
        dicts, as `each_row` does. `columns` names the keys of the dicts that an open job will take.

        A size is "4G" or bytes, a time is "5m", seconds or a `timedelta`, and `array` is "1-100" or
        a `range`. An option that can be repeated takes one value or several.
        """
        job_options, listed = submit_arguments.parse(locals(), lazily=True)
        with (
            submission.prepared(job_options, tell, self._api, listed) as prepared,
            self._api() as api,
        ):
            accepted = api.submit("/jobs", prepared.upload(api, meters))
            prepared.check_repeat(api, accepted)
            job = Job(self._session, accepted)
            if accepted.created and prepared.later:
                job._add(prepared.later, prepared.spec.tasks.backlog)
        return job

    def submit_many(
        self, jobs: Iterable[Sequence[Word] | Mapping[str, Any]], **common: Any
    ) -> list[Job]:
        """Submit separate jobs, far faster than one by one.

        Each is a command, or a dict of the arguments of `submit`, which are laid over `common`.
        They go in batches, and a batch is taken whole or not at all. If one is refused, a note on
        the exception says how many jobs had been taken.
        """
        each_one = (job if isinstance(job, Mapping) else {"command": job} for job in jobs)
        with self._api() as api:
            taken = batches.submit(api, common, each_one, not isinstance(jobs, list | tuple))
        return [Job(self._session, job) for job in taken]

    @_with_arguments_of(submit)
    def dry_run(self, *given: Any, **named: Any) -> list[list[str]]:
        """Check the arguments of `submit`, and give the commands that it would run."""
        with self._checked(given, named) as prepared:
            return list(prepared.commands())

    @_with_arguments_of(submit)
    def list_inputs(self, *given: Any, **named: Any) -> list[str]:
        """Check the arguments of `submit`, and give the files that it would send."""
        with self._checked(given, named) as prepared:
            return prepared.inputs.paths() if prepared.inputs else []

    def _checked(
        self, given: Sequence[Any], named: Mapping[str, Any]
    ) -> AbstractContextManager[submission.Submission]:
        bound = inspect.signature(self.submit).bind(*given, **named)
        job_options, listed = submit_arguments.parse(bound.arguments, lazily=False)
        return submission.prepared(job_options, tell, self._api, listed, dry_run=True)

    def submit_pipeline(self, file: PathName | Mapping[str, Any], **defaults: Any) -> Pipeline:
        """Submit a pipeline: all its stages, or none.

        `file` is its TOML file, or a dict of the same form. `defaults` are arguments of `submit`,
        for every stage that lacks them, but `name`, `key` and `user` are for the whole.
        """
        from runrig.client import pipeline_submission  # Only a pipeline pays for loading it.

        with (
            pipeline_submission.prepared(file, defaults, tell, self._api) as prepared,
            self._api() as api,
        ):
            return Pipeline(self._session, pipelines.submit(api, prepared.upload(api, meters)))

    def dry_run_pipeline(
        self, file: PathName | Mapping[str, Any], **defaults: Any
    ) -> dict[str, list[list[str]]]:
        """Check the arguments of `submit_pipeline`, and give the commands of each stage."""
        from runrig.client import pipeline_submission

        with pipeline_submission.prepared(
            file, defaults, tell, self._api, dry_run=True
        ) as prepared:
            return prepared.commands()

    def pipeline(
        self, pipeline: int | str, *, user: str | None = None, all_users: bool = False
    ) -> Pipeline:
        """The pipeline with an id, such as 12 or "p12"; or with "last", that of your last job."""
        name = f"p{pipeline}" if word(pipeline).isdecimal() else word(pipeline)
        with self._api() as api:
            if (ident := Selector(api, user, all_users).pipeline(name)) is None:
                raise BadInput(f"{name!r} is not a pipeline: give its id, such as 12 or 'p12'")
            return Pipeline(self._session, pipelines.show(api, ident))

    def job(self, job: int | str, *, user: str | None = None, all_users: bool = False) -> Job:
        """The job with an id, or "last": yours, unless `user` or `all_users` says otherwise."""
        with self._api() as api:
            ident = Selector(api, user, all_users).one(arguments.job_word(job))
            return Job(self._session, api.job(ident))

    def jobs(
        self,
        state: answers.State | Iterable[answers.State] = (),
        *,
        search: str | None = None,
        since: Time | None = None,
        limit: int | None = None,
        user: str | None = None,
        all_users: bool = False,
    ) -> list[Job]:
        """Your jobs, or everyone's for an administrator, oldest first. `limit` keeps the latest."""
        states = checked("state", arguments.states, state) or []
        limit = checked("limit", value_types.whole(1), limit)
        search = checked("search", word, search)
        seconds = checked("since", value_types.seconds, since)
        with self._api() as api:
            found = Selector(api, user, all_users).latest(states, limit, search, seconds)
        return [Job(self._session, job) for job in reversed(found)]

    def describe(self, jobs: Iterable[Job | int]) -> Iterator[answers.JobDescription]:
        """Give many jobs' options, and how they stand, far faster than by asking each `Job`.

        They come in the order of their ids. One that does not exist is left out.
        """
        with self._api() as api:
            yield from api.descriptions(_ids(jobs))

    def wait(
        self, jobs: Iterable[Job | int], timeout: Time | None = None, *, check: bool = False
    ) -> list[Job]:
        """Do as `Job.wait` does for many jobs, in few requests. Gives them, up to date."""
        seconds = checked("timeout", value_types.seconds, timeout)
        deadline, given = math.inf if seconds is None else clock.monotonic() + seconds, list(jobs)
        with self._api() as api:
            api.patience = min(deadline - clock.monotonic(), waiting.PATIENCE)
            found = waiting.standing(api, _ids(given))
            for _ in waiting.poll_all(api, found, deadline, pause=1):
                pass
            updated = self._updated(given, found)
            for job in waiting.unfinished(found.values())[:1]:
                raise TimeoutError(f"the time is up, and job {job.id} is still {job.state}")
            for job in found.values() if check else ():
                if job.state != "succeeded":
                    raise Failed(waiting.in_words(api.why(job.id)))
        return updated

    def cancel(self, jobs: Iterable[Job | int], *, wait: bool = True) -> list[Job]:
        """Do as `Job.cancel` does for many jobs, in few requests. Gives them, up to date."""
        ids = _ids(given := list(jobs))
        with self._api() as api:
            found = api.cancel(ids, None) if wait else api.change("cancel", ids)
        return self._updated(given, {job.id: job for job in found})

    def _updated(self, jobs: Sequence[Job | int], found: Mapping[int, JobSummary]) -> list[Job]:
        return [
            job._heard(found[ident]) if isinstance(job, Job) else Job(self._session, found[ident])
            for job, ident in zip(jobs, _ids(jobs), strict=True)
        ]

    def reserve(
        self,
        *,
        node: str | Iterable[str] = (),
        memory: Size | None = None,
        cpus: float | None = None,
        count: int = 1,
        time: Time | None = None,
        begin: Moment | None = None,
        maintenance: bool = False,
        name: str | None = None,
        class_: str | None = None,
        project: str | None = None,
        user: str | None = None,
    ) -> Job:
        """Take whole nodes for your own jobs. A reservation is a job, and `cancel` ends it."""
        body = request_fields(memory=memory, cpus=cpus, time=time, class_=class_, project=project)
        body |= request_fields(begin=begin, name=name)
        body["count"] = checked("count", arguments.nodes_reserved, count)
        body |= {"node": value_types.NAMES(node or ()), "maintenance": maintenance, "user": user}
        with self._api() as api:
            return Job(self._session, api.submit("/reservations", body))

"""A job on a cluster, and all that can be done with it."""

import dataclasses
import math
import time as clock
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from runrig import answers, arguments
from runrig.api import waiting
from runrig.api.connection import Api
from runrig.api.table import read_table
from runrig.arguments import Indices, Item, PathName, Size, Time, Word, checked, each
from runrig.client import display, results
from runrig.client import items as iterables
from runrig.client.session import Session, log, meters, tell
from runrig.errors import Failed
from runrig.items import item_adder
from runrig.items.sweep import Items
from runrig.submit.options import request_fields
from runrig_shared.answers import job_options
from runrig_shared.answers.contracts import Performance
from runrig_shared.answers.job_details import JobDetails, TasksReached
from runrig_shared.answers.jobs import JobSummary
from runrig_shared.answers.table import Row
from runrig_shared.job import value_types
from runrig_shared.job.process import signals
from runrig_shared.job.states import ENDED
from runrig_shared.job.value_types import word

if TYPE_CHECKING:
    from subprocess import CompletedProcess

    from runrig.api.forwarding import Forward

    _Fields = JobDetails  # At run time, `Job.__getattr__` supplies them.
else:
    _Fields = object

_SUMMARY_FIELDS = {field.name for field in dataclasses.fields(JobSummary)}
_ALL_FIELDS = {field.name for field in dataclasses.fields(JobDetails)} | {
    "class_" if name == "class" else name for name in job_options.SHOWN
}
# These change as a job runs, so they are fetched again after a newer summary has come.
_CHANGING_DETAILS = {"indices", "driver_job", "validator_job", "rechecked_by", "suspect", "refuted"}


class Job(_Fields):
    """Made by `Client.submit`, `Client.job` and `Client.jobs`.

    Its attributes are the fields of `runrig show --json`, with `counts` for `tasks` and `class_`
    for `class`. They say how it stood when it was last heard of: `refresh` asks again, as do `wait`
    and the methods that change it. Its options cost a request when the first of them is read.
    """

    def __init__(self, session: Session, summary: JobSummary) -> None:
        self._session, self._summary = session, summary
        self._details = summary if isinstance(summary, JobDetails) else None

    if not TYPE_CHECKING:  # A type checker would take any name for a field.

        def __getattr__(self, name: str) -> object:
            if name in _SUMMARY_FIELDS:
                return getattr(self._summary, name)
            if name not in _ALL_FIELDS:
                raise AttributeError(f"'Job' object has no attribute {name!r}", name=name, obj=self)
            details = self._details
            if details is None or (name in _CHANGING_DETAILS and details is not self._summary):
                details = self._fetch_details()
            return getattr(details, name)

    @property
    def counts(self) -> answers.Counts:
        """Its tasks, by state."""
        return self._summary.tasks

    def __dir__(self) -> Iterable[str]:
        return {*super().__dir__(), *_ALL_FIELDS}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Job):
            return NotImplemented
        return (self.id, self._session.login.url) == (other.id, other._session.login.url)

    def __hash__(self) -> int:
        return self.id

    def __repr__(self) -> str:
        progress = f": {display.progress(self.counts)}" if self.sweep else ""
        return f"<runrig.Job {self.id} {self.name!r} {self.state}{progress}>"

    def _repr_html_(self) -> str:
        login, is_current = self._session.login, self.state in ENDED
        if not is_current and (summary := display.ask_briefly(login, self.id)):
            self._summary, is_current = summary, True
        return display.job_table(login, self._summary, is_current)

    def refresh(self) -> Self:
        """Ask how it stands now."""
        self._fetch_details()
        return self

    def wait(self, timeout: Time | None = None, *, check: bool = False) -> Self:
        """Wait until it has ended, or is held because all its first tasks failed.

        Raises `TimeoutError` after `timeout`, leaving the job as it is; and with `check`, `Failed`
        if it did not succeed. It rides out an outage of up to ten minutes.
        """
        seconds = checked("timeout", value_types.seconds, timeout)
        deadline = math.inf if seconds is None else clock.monotonic() + seconds
        with self._session.api() as api:
            if self.state not in ENDED:
                # A hold that was seen earlier may have been lifted since.
                job = dataclasses.replace(self._summary, held_for_failures=False)
                pause = 1 if self.sweep else 30  # A hold does not cut a pause short.
                seen = None
                for seen in waiting.poll(api, job, deadline, pause):
                    self._summary = seen
                if seen is None:  # There was no time to wait, but the job is still looked at.
                    self._summary = api.summary(self.id)
            if not waiting.is_over(self._summary):
                raise TimeoutError(f"the time is up, and job {self.id} is still {self.state}")
            if check and self.state != "succeeded":
                raise Failed(waiting.in_words(api.why(self.id)))
        return self

    def tasks(  # type: ignore[override]
        self, state: answers.State | Iterable[answers.State] = ()
    ) -> Iterator[answers.Task]:
        """Its tasks in index order, or those in some states, fetched a page at a time."""
        states = checked("state", arguments.states, state)
        with self._session.api() as api:
            yield from (task for task in api.tasks(self.id) if not states or task.state in states)

    def logs(
        self,
        *,
        task: int | None = None,
        stderr: bool = False,
        attempt: int | None = None,
        rank: int | None = None,
        driver: bool = False,
    ) -> bytes:
        """Its stdout so far, byte for byte, in index order. With `driver`, its driver's stderr."""
        return b"".join(
            self.stream_logs(task=task, stderr=stderr, attempt=attempt, rank=rank, driver=driver)
        )

    def stream_logs(
        self,
        *,
        follow: bool = False,
        task: int | None = None,
        stderr: bool = False,
        attempt: int | None = None,
        rank: int | None = None,
        driver: bool = False,
    ) -> Iterator[bytes]:
        """What `logs` gives, in pieces. With `follow`, they go on coming until the job ends."""
        task = checked("task", value_types.whole(0), task)
        attempt = checked("attempt", value_types.whole(1), attempt)
        rank = checked("rank", value_types.whole(0), rank)
        with self._session.api() as api:
            api.patience = waiting.PATIENCE
            for page in waiting.logs(api, self.id, task, stderr, follow, attempt, rank, driver):
                yield from (piece.data for piece in page.pieces)

    def results(self, default: Any = results.NO_DEFAULT) -> Iterator[Any]:
        """A worker's results, parsed, one for each item in index order, as they come.

        It ends when the job does. An item that has no result gives `default`, or if there is none,
        raises `Failed` with the cause.
        """
        with self._session.api() as api:
            api.patience = waiting.PATIENCE
            self._summary = self._details = shown = api.job(self.id)
            yield from results.Results(api, shown, default)
            self._summary = api.summary(self.id)

    def table(
        self,
        *,
        from_: PathName | None = None,
        sort: str | Iterable[str] = (),
        limit: int | None = None,
        task: Indices | None = None,
    ) -> list[Row]:
        """The rows of `runrig results`, as they are now: `pandas.DataFrame(job.table())`."""
        source, columns = checked("from_", word, from_), checked("sort", each(word), sort) or []
        limit = checked("limit", value_types.whole(1), limit)
        tasks = checked("task", value_types.indices, task)
        with self._session.api() as api:
            table = read_table(api, self.id, source=source, sort=columns, tasks=tasks, limit=limit)
        return table.rows

    def why(self) -> answers.Why:
        """Why it waits, or how it ended."""
        with self._session.api() as api:
            return api.why(self.id)

    def use(self) -> answers.JobUse:
        """What it has used of what it reserved, in all and over time, and what to ask for next."""
        with self._session.api() as api:
            return api.get(answers.JobUse, f"/jobs/{self.id}/use")

    def performance(self, *, task: int | None = None) -> answers.Performance:
        """A task against the contract: by default the first with a violation, or else the first."""
        task = checked("task", value_types.whole(0), task)
        with self._session.api() as api:
            return api.get(Performance, f"/jobs/{self.id}/contract", task=task)

    def exec(
        self,
        command: Sequence[Word],
        *,
        task: int | None = None,
        rank: int = 0,
        input: bytes | Iterable[bytes] = b"",  # noqa: A002 - as `subprocess.run` has it
    ) -> "CompletedProcess[bytes]":
        """Run a command beside a running task, and wait for its status and output."""
        from runrig.api import remote_exec

        words = checked("command", arguments.command_words, command) or []
        request: remote_exec.Request = {
            "command": words,
            "task": checked("task", value_types.whole(0), task),
            "rank": checked("rank", value_types.whole(0), rank),
        }
        with self._session.api() as api:
            return remote_exec.run(api, self.id, request, input)

    def forward(
        self,
        port: int,
        *,
        local_port: int | None = None,
        task: int | None = None,
        rank: int = 0,
        timeout: Time | None = None,
    ) -> "Forward":
        """Bring a port of its task to this machine, once the task runs. Use it in a `with`."""
        from runrig.api.forwarding import Forward

        with self._session.api() as api:
            return Forward(
                api,
                self.id,
                checked("port", value_types.whole(1, 65535), port) or 0,
                local_port=checked("local_port", value_types.whole(0, 65535), local_port),
                task=checked("task", value_types.whole(0), task),
                rank=checked("rank", value_types.whole(0), rank) or 0,
                timeout=checked("timeout", value_types.seconds, timeout),
            )

    def fetch(
        self, to: PathName = ".", *, task: Indices | None = None, running: bool = False
    ) -> answers.Fetched:
        """Copy its output files into a folder; a sweep's go under `to/INDEX/`.

        With `running`, tasks that have not finished give their outputs so far.
        """
        from runrig.files import outputs

        wanted = checked("task", value_types.indices, task)
        shown = self._fetch_details()
        with self._session.api() as api:
            return outputs.fetch(api, shown, Path(to), wanted, meters, running)

    def add(self, items: Iterable[Item]) -> answers.Added:
        """Give more items to an open job: text, or dicts if it has columns.

        A list is checked whole first. Any other iterable is drawn on only as fast as the backlog
        allows, so it may be endless. If this stops part-way, a note on the exception says how many
        were taken.
        """
        iterables.check_iterable(items)
        item_adder.check_open(shown := self._fetch_details())
        return self._add(iterables.read(items, shown.columns, lazily=True), shown.backlog)

    def close(self) -> Self:
        """Let an open job take no more items, so that it ends when it has done those it has."""
        with self._session.api() as api:
            self._summary = item_adder.close(api, self.id)
        return self

    def cancel(self, task: Indices | None = None, *, wait: bool = True) -> Self:
        """Cancel it, and with `wait`, return when its processes are gone; or only some tasks."""
        wanted = checked("task", value_types.indices, task)
        if not wait:
            return self._change("cancel", tasks=wanted)
        with self._session.api() as api:
            (self._summary,) = api.cancel([self.id], wanted)
        return self

    def signal(
        self, signal: str | int, *, task: Indices | None = None, to: signals.Audience = "main"
    ) -> int:
        """Send a signal to its running tasks, or to some. Gives how many there were."""
        checked("to", value_types.one_of(*signals.AUDIENCES), to)
        return self._signal_or_requeue("signal", task, signal=signals.name_of(signal), to=to)

    def requeue_tasks(self, task: Indices | None = None) -> int:
        """Stop its running tasks, or some, to start again. Gives how many there were."""
        return self._signal_or_requeue("requeue", task)

    def hold(self) -> Self:
        """Start no more of its tasks. Running ones finish."""
        return self._change("hold")

    def release(self) -> Self:
        """Let it go on after a hold."""
        return self._change("release")

    def keep(self, *, undo: bool = False) -> Self:
        """Keep it, with its logs and files, past `keep_finished`."""
        return self._change("keep", undo=undo)

    def delete(self) -> answers.Deleted:
        """Delete it for good, once it has ended, with the files that nothing else needs."""
        with self._session.api(may_repeat=False) as api:
            return api.post(answers.Deleted, "/jobs/delete", {"jobs": [self.id]})

    def update(
        self,
        *,
        time: Time | None = None,
        max_running: int | str | None = None,
        priority: int | None = None,
        class_: str | None = None,
    ) -> Self:
        """Change what is given. The text "none" lifts a limit."""
        changes = {
            "class": checked("class_", word, class_),
            "time": checked("time", arguments.time_limit, time),
            "max_running": checked("max_running", arguments.running_limit, max_running),
            "priority": checked("priority", value_types.PRIORITY, priority),
        }
        return self._change("update", **changes)

    def retry(
        self,
        *,
        only: str | Iterable[str] = (),
        dependents: bool = False,
        cpus: float | None = None,
        memory: Size | None = None,
        time: Time | None = None,
        gpus: int | None = None,
        gpu_memory: Size | None = None,
        secret: str | Iterable[str] | Mapping[str, str | None] = (),
    ) -> "Job":
        """A new job that reruns what did not succeed, or `only` those outcomes, with new needs."""
        body = request_fields(cpus=cpus, memory=memory, time=time, gpus=gpus, gpu_memory=gpu_memory)
        body |= request_fields(secret=secret)
        outcome = value_types.one_of(*arguments.RETRIED_OUTCOMES)
        body |= {"only": checked("only", each(outcome), only) or [], "dependents": dependents}
        with self._session.api() as api:
            new = api.submit(f"/jobs/{self.id}/retry", body)
        return Job(self._session, new)

    def _heard(self, summary: JobSummary) -> Self:
        self._summary = summary
        return self

    def _add(self, items: Items, backlog: int | None) -> answers.Added:
        with self._session.api() as api:
            # The relay's thread may outlive a Ctrl-C, so it cannot use a connection that is lent.
            own = Api(tell, api.login) if items.is_iterator else api
            adder = item_adder.Adder(own, self.id, backlog, log.info)
            try:
                (iterables.Relay(adder) if items.is_iterator else adder).add(items)
            except BaseException as error:
                error.add_note(adder.how_far())
                raise
        self._summary = adder.latest or self._summary
        return adder.taken

    def _signal_or_requeue(self, action: str, task: Indices | None, **body: object) -> int:
        body["tasks"] = checked("task", value_types.indices, task)
        with self._session.api(may_repeat=False) as api:
            return api.post(TasksReached, f"/jobs/{self.id}/{action}", body).tasks

    def _change(self, action: str, **more: object) -> Self:
        with self._session.api() as api:
            (self._summary,) = api.change(action, [self.id], **more)
        self._details = None
        return self

    def _fetch_details(self) -> JobDetails:
        with self._session.api() as api:
            self._summary = self._details = details = api.job(self.id)
        return details

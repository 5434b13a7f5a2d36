"""The promises that concern `--after-each`, `--input-from` and `--cache`."""

from collections.abc import Iterator

from runrig_cluster.simulation.nodes.runner import Run, outputs_of
from runrig_cluster.simulation.promises.broken import require
from runrig_orchestrator.state import Definition, Job, Result
from runrig_shared.job.index_ranges import IndexSet


class StagePromises:
    def __init__(self) -> None:
        self.cancelled_in_part: set[int] = set()  # A user has cancelled some of these jobs' tasks.
        self._jobs: dict[int, Definition] = {}
        self._successes: dict[tuple[int, int], Result] = {}

    def admitted(self, job: Job) -> None:
        self._jobs[job.id] = job.definition

    def started(self, run: Run) -> None:
        self._check_counterparts(run.job, run.task)

    def accepted(self, result: Result) -> None:
        """Whether it ran or was cached, a success has the outputs that its true inputs give."""
        if not (result.final and result.outcome == "ok"):
            return
        self._successes[result.job, result.task] = result
        self._check_counterparts(result.job, result.task)
        job, name = self._jobs[result.job], f"task {result.task} of job {result.job}"
        if result.cached_from and job.spec.tasks.executor_key:
            first = self._jobs[result.cached_from]
            owners = {(each.identity, each.spec.tasks.executor_key) for each in (job, first)}
            require(len(owners) == 1, f"{name} has a result from under another key")
            return
        require(job.spec.files.cache or not result.cached_from, f"{name} was cached unasked")
        sources = tuple(self._sources(result.job, result.task))
        right = outputs_of(job.identity.user, job.spec, result.task, sources)
        require(result.outputs == right, f"{name} has the outputs of other inputs")

    def ended(self, job: Job) -> None:
        """Only a user, or a counterpart's failure, may keep a task from running."""
        if job.progress.stop or job.id in self.cancelled_in_part:
            return
        parents = job.spec.policy.after_each
        for task in job.dropped if parents else ():
            blocked = not all(self._success(parent, task) for parent in parents)
            require(blocked, f"task {task} of job {job.id} was left out for no reason")

    def _check_counterparts(self, job: int, task: int) -> None:
        for parent in self._jobs[job].spec.policy.after_each:
            early = f"task {task} of job {job} went before that of job {parent} had succeeded"
            require(self._success(parent, task), early)

    def _success(self, job: int, task: int) -> Result | None:
        found = (self._successes.get((each, task)) for each in (job, *self._jobs[job].earlier))
        return next(filter(None, found), None)

    def _sources(self, job: int, task: int) -> Iterator[tuple[str, str]]:
        spec = self._jobs[job].spec
        for parent, folder in spec.files.input_from:
            tasks, is_own = self._jobs[parent].spec.tasks, parent in spec.policy.after_each
            for index in [task] if is_own else IndexSet.from_runs(tasks.indices):
                result = self._success(parent, index)
                require(result, f"job {job} ran without task {index} of job {parent}")
                assert result
                is_apart = tasks.sweep and not is_own
                yield f"{folder}/{index}".lstrip("/") if is_apart else folder, result.outputs

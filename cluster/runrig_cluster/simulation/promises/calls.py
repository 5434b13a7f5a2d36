"""The promises that concern an Executor's calls that take other calls' values, or have keys."""

from base64 import b64encode
from collections import defaultdict

from runrig_cluster.simulation.nodes.runner import Run
from runrig_cluster.simulation.promises.broken import require
from runrig_orchestrator.state import Job, Result
from runrig_orchestrator.state.batch import Appended

Address = tuple[int, int]


class CallPromises:
    def __init__(self) -> None:
        self.results_may_expire = False
        self._parents: dict[Address, list[Address]] = defaultdict(list)
        self._jobs: dict[int, Job] = {}
        self._finals: dict[Address, Result] = {}
        self._keys: dict[Address, str] = {}
        self._ran: dict[object, Address] = {}  # The success of each distinct call.

    def stored(self, added: Appended) -> None:
        for task, job, index in added.parents:
            self._parents[added.job, task].append((job, index))
        for task, key in enumerate(added.call_keys, added.pages[0].first):
            self._keys[added.job, task] = key

    def committed(self, job: Job) -> None:
        self._jobs[job.id] = job

    def started(self, run: Run) -> None:
        parents = self._parents.get((run.job, run.task), [])
        words = str(run.item).split()[2:] if run.grant.spec.tasks.function else []
        require(len(words) == len(parents), f"{run} lacks a parent's value")
        for word, (job, task) in zip(words, parents, strict=True):
            result = self._finals.get((job, task))
            require(
                result and result.outcome == "ok", f"{run} went before its parent had succeeded"
            )
            assert result
            is_right = word == f"#{job}.{task}" or word == f"={b64encode(result.stdout).decode()}"
            require(is_right, f"{run} got another's value")

    def accepted(self, result: Result) -> None:
        if result.final:
            self._finals[result.job, result.task] = result
        if result.outcome == "ok" and (key := self._keys.get(own := (result.job, result.task))):
            made = (_ran_as(self._finals[parent]) for parent in self._parents.get(own, ()))
            call = self._jobs[result.job].user, key, *made
            if self.results_may_expire and not result.cached_from:
                self._ran.pop(call, None)
            first = self._ran.setdefault(call, own)
            wrong = "has another call's result" if result.cached_from else "ran after an equal call"
            require(first == _ran_as(result), f"task {result.task} of job {result.job} {wrong}")
        if result.outcome == "dependency-failed":
            causes = map(self._cause, self._parents[result.job, result.task])
            is_due = any(cause and result.detail.startswith(cause) for cause in causes)
            require(is_due, f"task {result.task} of job {result.job} lacks its first cause")

    def _cause(self, parent: Address) -> str | None:
        (job, task), result = parent, self._finals.get(parent)
        if result and result.outcome == "dependency-failed":
            return result.detail
        failed = result.outcome != "ok" if result else task in self._jobs[job].dropped
        return f"it depends on task {task} of job {job}," if failed else None


def _ran_as(result: Result) -> Address:
    return result.cached_from or result.job, result.cached_task or result.task

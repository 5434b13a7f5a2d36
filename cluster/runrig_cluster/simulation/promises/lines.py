"""The promises for jobs that follow one another in an allocation."""

import math
from collections import defaultdict

from runrig_cluster.simulation.nodes.runner import Run
from runrig_cluster.simulation.promises.broken import require
from runrig_orchestrator.state import ClusterState, Job, Result
from runrig_orchestrator.state.batch import PendingWrites
from runrig_shared.job.spec import JobSpec

TURN = 0.25  # While anybody else waits, an allocation takes more jobs for no longer than this.


def _rank(job: Job) -> tuple[int, int, int]:
    return job.job_class.priority, -job.spec.policy.priority, job.id


class LinePromises:
    def __init__(self) -> None:
        self._fed: dict[int, int] = {}  # By allocation.
        self._least_limit: dict[int, float] = defaultdict(lambda: math.inf)  # By job, ever.
        self._ran_in_line: set[int] = set()

    def admitted(self, job: Job) -> None:
        limit = job.spec.resources.time or math.inf
        self._least_limit[job.id] = min(self._least_limit[job.id], limit)

    def committed(self, writes: PendingWrites, state: ClusterState) -> None:
        for job in writes.redefined.values():
            self.admitted(job)
        for allocation in writes.allocations.values():
            if allocation and allocation.serves_line:
                known, self._fed[allocation.id] = (
                    self._fed.get(allocation.id, 1),
                    allocation.queue.fed,
                )
                for position in filter(known.__le__, allocation.attempts):
                    age = state.now.mono - allocation.opened_at
                    self._check_turn(state, state.jobs[allocation.job_at(position)], age)

    def _check_turn(self, state: ClusterState, job: Job, age: float) -> None:
        for other in (each for each in state.jobs.values() if each.wanted > each.held):
            is_own = other.user == job.user
            overtakes = is_own and _rank(other) < _rank(job)
            require(not overtakes, f"job {job.id} was queued ahead of its user's job {other.id}")
            require(is_own or age <= TURN, f"job {job.id} took room that job {other.id} waits for")

    def stepped(self, state: ClusterState) -> None:
        queued = {
            job: (allocation, position)
            for allocation in state.allocations.values()
            for position, job in allocation.queue.jobs.items()
        }
        for job in state.jobs.values():
            require(job.queued_at == queued.pop(job.id, None), f"job {job.id} lost its place")
            require((job.wanted > job.held) == bool(job.line), f"job {job.id} lost its line")
            is_unseen = job.line and job.line.hides(job.line.waiting[0])
            require(not is_unseen, f"the feeder has not heard of the line of job {job.id}")
        require(not queued, f"jobs {list(queued)} have gone, and are still queued")

    def started(self, run: Run, spec: JobSpec) -> None:
        if run.grant.line:
            self._ran_in_line.add(run.job)
            given, own = run.grant.spec, spec.for_node(trusted=True)
            is_own = given.execution == own.execution
            require(is_own, f"job {run.job} ran with another job's command or variables")
            is_own = all(given.get(name) == own.get(name) for name in ("inputs", "outputs"))
            require(is_own, f"job {run.job} ran with another job's files")

    def accepted(self, result: Result) -> None:
        if result.outcome == "timeout" and result.job in self._ran_in_line:
            is_own = (result.duration or 0) >= self._least_limit[result.job] - 1e-6
            require(is_own, f"job {result.job} was stopped by another job's time limit")

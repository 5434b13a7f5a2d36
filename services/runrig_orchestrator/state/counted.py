"""The jobs that hold the cluster's counted resources, and those that wait for them."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Hashable, Iterable

from runrig_orchestrator.state.job import Job


class Counted:
    """None of this is stored. What is held follows from the jobs' allocations."""

    def __init__(self) -> None:
        self.holding: dict[int, Job] = {}
        # Like jobs wait in one queue, by priority and id, so that only its front is looked at.
        self.queues: dict[Hashable, list[tuple[int, int]]] = {}
        self.allowed: dict[int, Job] = {}  # These may have more allocations than they hold.
        self.next_for: dict[str, int] = {}  # The job whose turn it is, for each that is short.
        self.too_few: set[str] = set()  # The configuration has lowered these below what is held.
        self.served: dict[str, float] = {}  # When each user's job last took any.
        self.stale = False
        self.passed_over = False  # Some job could not start, and any change to a node may end that.
        self._places: dict[int, tuple[Hashable, tuple[int, int]]] = {}

    def follow(self, job: Job) -> None:
        """Take in a change to a job that uses some, or did before the configuration changed."""
        self.stale, job.quota = True, 0
        self.holding.pop(job.id, None)
        if place := self._places.pop(job.id, None):
            queue = self.queues[place[0]]
            del queue[bisect_left(queue, place[1])]
            if not queue:
                del self.queues[place[0]]
        if job.counted and job.held:
            self.holding[job.id] = job
        if job.counted and job.could_use > job.held:
            key = (job.counted, job.needs, job.job_class.name)
            self._places[job.id] = key, (-job.spec.policy.priority, job.id)
            insort(self.queues.setdefault(key, []), self._places[job.id][1])

    def knows(self, job: Job) -> bool:
        return job.id in self.holding or job.id in self._places

    def is_wanted_by_another(self, job: Job) -> bool:
        """Whether it should give some up: it is another job's turn, or there are now too few."""
        names = [name for name, _ in job.counted]
        return any(
            name in self.too_few or self.next_for.get(name, job.id) != job.id for name in names
        )


def amounts(jobs: Iterable[tuple[Job, int]]) -> Counter[str]:
    """Add up what so many tasks of each job take."""
    found = Counter[str]()
    for job, tasks in jobs:
        for name, count in job.counted:
            found[name] += count * tasks
    return found

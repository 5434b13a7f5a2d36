"""How much work there is, and whose. It is updated as jobs change, so a look at it is cheap."""

from collections import Counter
from collections.abc import Iterable
from operator import add, sub
from typing import NamedTuple, get_args

from runrig_orchestrator.state.job import Job
from runrig_shared.config.pools import reserved_pool
from runrig_shared.job.states import ENDED, Outcome
from runrig_shared.scheduling.resources import Resources, total
from runrig_shared.service.metrics import Histogram, Samples


class Share(NamedTuple):
    """One job's part in the totals."""

    waiting_jobs: int = 0
    held_jobs: int = 0
    running_jobs: int = 0
    waiting_tasks: int = 0
    running_tasks: int = 0
    millicpus: int = 0
    memory: int = 0
    milligpus: int = 0

    @classmethod
    def of(cls, job: Job) -> "Share":
        if job.progress.ended is not None or not job.listed:
            return NOTHING
        state, running, own = job.state, job.under_way, reserved_pool(job.user)
        # A booking for maintenance has a task only in name, which never asks for room.
        waiting = 0 if state == "held" or job.spec.role.maintenance else job.unfinished - running
        # What runs on a reserved node is within the room of its reservation.
        room = total(held.room for held in job.staying.values() if held.pool != own)
        kind = (state == "waiting", state == "held", state == "running")
        return cls(*kind, waiting, running, *room[:3])

    @property
    def room(self) -> Resources:
        return Resources(self.millicpus, self.memory, self.milligpus)


NOTHING = Share()


class Workload:
    def __init__(self) -> None:
        # The first three count from the start of the service.
        self.attempts = Counter(dict.fromkeys(get_args(Outcome), 0))
        self.ended = Counter(dict.fromkeys(ENDED, 0))
        self.waits = Histogram(0.1, 1, 10, 60, 600, 3600, 6 * 3600, 86400)
        self.pipelines: dict[int, dict[int, Job]] = {}  # The stages of each that have not ended.
        self._by_job: dict[int, Share] = {}
        self._by_user: dict[str, Share] = {}

    def count(self, job: Job) -> None:
        before, now = self._by_job.pop(job.id, NOTHING), Share.of(job)
        if now != NOTHING:
            self._by_job[job.id] = now
        if pipeline := job.definition.pipeline:
            live = self.pipelines.setdefault(pipeline, {})
            live[job.id] = job
            if now == NOTHING:
                del live[job.id]
            if not live:
                del self.pipelines[pipeline]
        if now != before:
            had = self._by_user.pop(job.user, NOTHING)
            if (has := Share(*map(add, had, map(sub, now, before)))) != NOTHING:
                self._by_user[job.user] = has

    @property
    def whole(self) -> Share:
        return summed(self._by_user.values())

    def users(self, capacity: Resources, most: int) -> list[tuple[str, Share]]:
        def rank(user: str) -> tuple[float, int, str]:
            share = self._by_user[user]
            return -share.room.dominant_share(capacity), -share.waiting_tasks, user

        return [(user, self._by_user[user]) for user in sorted(self._by_user, key=rank)[:most]]

    def samples(self) -> Samples:
        whole = self.whole
        return {
            "jobs:waiting": whole.waiting_jobs,
            "jobs:held": whole.held_jobs,
            "jobs:running": whole.running_jobs,
            "tasks:waiting": whole.waiting_tasks,
            "tasks:running": whole.running_tasks,
            **{f"jobs_ended:{state}": count for state, count in self.ended.items()},
            **{f"attempts_ended:{outcome}": count for outcome, count in self.attempts.items()},
            **self.waits.samples("job_wait_seconds"),
        }


def summed(shares: Iterable[Share]) -> Share:
    return Share(*map(sum, zip(*shares, strict=True)))

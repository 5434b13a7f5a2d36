"""Keeps what the feeder has been told of a job, and says whether that still serves."""

from typing import NamedTuple

from runrig_orchestrator.state import Job
from runrig_shared.events.orchestrator import Demand

DEEP_BACKLOG = 100  # Past so many waiting tasks for each allocation, their count decides little.


class PublishedDemand(NamedTuple):
    demand: Demand
    revision: int

    @classmethod
    def of(cls, job: Job) -> "PublishedDemand":
        resources, policy, resting = job.spec.resources, job.spec.policy, job.mode.resting()
        demand = Demand(
            job=job.id,
            needs=job.needs,
            held=job.held - resting,
            wanted=job.wanted - resting,
            placed=job.progress.placed,
            finishing=not job.ready,
            staying=tuple(sorted(job.staying.values())),
            job_class=job.job_class.name,
            project=policy.project,
            priority=policy.priority,
            name=policy.name,
            time_limit=resources.time and resources.time + job.mode.startup_limit,
            task_seconds=job.task_seconds,
            since=job.since,
            files=job.spec.files.large_inputs,
            near=job.near,
            waiting=job.ready if policy.untrusted else 0,
            flops=resources.flops or job.progress.size.flops,
            model=job.spec.ranks.contract or "",
        )
        return cls(demand, job.revision)

    def is_near_enough(self, job: Job) -> bool:
        """A long sweep's demand falls with every result, and the feeder need not hear of each."""
        sent, held, ready = self.demand, job.held, job.ready
        before = (sent.held, sent.placed, sent.finishing, self.revision, sent.staying)
        working, staying = held - job.mode.resting(), tuple(sorted(job.staying.values()))
        if before != (working, job.progress.placed, not ready, job.revision, staying):
            return False
        more, sent_more = job.wanted - held, sent.wanted - sent.held
        kept = 0.5 if 0 < DEEP_BACKLOG * held < more else 0.9
        flops = job.spec.resources.flops or job.progress.size.flops
        return (
            min(sent_more, kept * sent_more) <= more <= sent_more
            and _is_much_the_same(sent.task_seconds, job.task_seconds)
            and (not job.spec.policy.untrusted or 0.9 * sent.waiting <= ready <= sent.waiting)
            and abs(sent.flops - flops) <= sent.flops / 4
            and sent.needs == job.needs
            and sent.near == job.near
        )


def _is_much_the_same(sent: float | None, seconds: float | None) -> bool:
    if sent is None or seconds is None:
        return sent == seconds
    return abs(sent - seconds) <= 1 + sent / 4

"""Tells the feeder, the schedulers and the agents what a batch has changed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from runrig_orchestrator.modes.gang import contracts
from runrig_orchestrator.publish import orders
from runrig_orchestrator.publish.confirmations import Confirmations
from runrig_orchestrator.publish.demand import PublishedDemand
from runrig_orchestrator.publish.fronts import Fronts
from runrig_orchestrator.publish.new_results import NewResults
from runrig_orchestrator.state import Allocation, ClusterState, Node
from runrig_orchestrator.state.batch import PendingEvents
from runrig_orchestrator.state.job import BRIEF, Job
from runrig_shared import routing_keys
from runrig_shared.events import orchestrator as events
from runrig_shared.events.base import StreamEvent
from runrig_shared.events.runtime import OffencesSeen
from runrig_shared.service.core import Effects, LogLine, Steps, earliest

ENDED_PER_EVENT = 1000
HOLD_BACK = 0.1  # Seconds for which demand and load may wait, while no job waits on them.


class Announcer:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._new_results = NewResults(state)
        self._confirmations = Confirmations(state)
        self._fronts = Fronts(state)
        self._jobs: dict[int, Job] = {}  # The changes to these and to `_nodes` are unpublished.
        self._nodes: dict[str, None] = {}
        self.due_at: float | None = None
        self._count(state.jobs)
        self._jobs.clear()
        self._demands = {j.id: PublishedDemand.of(j) for j in state.jobs.values() if _is_listed(j)}
        self._fronts.changed_counts()

    def wake_at(self) -> float | None:
        return earliest(
            self.due_at, self._fronts.due_at, self._new_results.due_at, self._confirmations.due_at
        )

    def announce(self) -> Effects:
        """Publish the most urgent first, so that a reader that waits hears soonest."""
        state = self._state
        pending, state.batch.events = state.batch.events, PendingEvents()
        for start in range(0, len(pending.ended), ENDED_PER_EVENT):
            yield events.JobsEnded(jobs=tuple(pending.ended[start : start + ENDED_PER_EVENT]))
        for job in pending.ended:
            state.workload.ended[job.state] += 1
            yield LogLine("job ended", {"job": job.id, "user": job.user, "state": job.state})
        for outcome, count in pending.outcomes.items():
            state.workload.attempts[outcome] += count
        for each in pending.started:
            due = max(each.progress.submitted, each.spec.policy.begin or 0)
            state.workload.waits.observe(max(0.0, (each.progress.started or 0) - due))
        yield from self._new_results.announce(pending)
        self._confirmations.add_those_due(pending)
        for node, drafts in pending.orders.items():
            yield (yield from orders.for_node(state, node, drafts))
        if pending.runs:  # These two come before the demand, which removes jobs that have ended.
            yield events.RunsMeasured(runs=tuple(self._run(*each) for each in pending.runs.items()))
        if pending.watched:
            yield contracts.changes(state, pending.watched)
        yield from self._demand_and_load(pending)
        yield from pending.gangs
        yield from (events.NodeFaulted(node=n, reason=why) for n, why in pending.faults.items())
        if pending.offences:
            yield OffencesSeen(counts=tuple((*key, n) for key, n in pending.offences.items()))

    def streams(self) -> Iterable[str]:
        nodes = list(filter(_is_loaded, self._state.nodes.values()))
        yield routing_keys.DEMAND
        yield routing_keys.USAGE
        if contracts.under_contract(self._state):
            yield routing_keys.CONTRACTS
        yield from sorted({routing_keys.shard(node.shard) for node in nodes})
        yield from (routing_keys.to_node(node.id) for node in nodes)

    def snapshot(self, key: str) -> Steps[StreamEvent | None]:
        state = self._state
        if key == routing_keys.DEMAND:
            demands = tuple(each.demand for each in self._demands.values())
            return events.DemandChanged(
                snapshot=True, jobs=demands, unlisted=self._fronts.unlisted()
            )
        if key == routing_keys.USAGE:
            return state.meter.snapshot()
        if key == routing_keys.CONTRACTS:
            return contracts.changes(state, contracts.under_contract(state), snapshot=True)
        if routing_keys.is_to_node(key):
            return (yield from orders.snapshot(state, routing_keys.subject(key)))
        if (shard := routing_keys.shard_in(key)) is not None:
            nodes = (n for n in state.nodes.values() if n.shard == shard and _is_loaded(n))
            loads = tuple(self._load(node.id) for node in nodes)
            return events.LoadChanged(snapshot=True, shard=shard, nodes=loads, at=state.now.wall)
        return None

    def _run(self, allocation: Allocation, seconds: list[float]) -> events.Run:
        assert allocation.tenancy.choice
        return events.Run(
            node=allocation.node,
            choice=allocation.tenancy.choice,
            flops=self._state.jobs[allocation.job].spec.resources.flops,
            seconds=tuple(seconds),
            gpu=bool(allocation.room.parts),
        )

    def _demand_and_load(self, pending: PendingEvents) -> Effects:
        """While placements are being repeated, a short job comes and goes with no word of it."""
        state, mono = self._state, self._state.now.mono
        self._count(pending.jobs)
        self._nodes |= pending.nodes
        if self.due_at is None and (self._jobs or self._nodes):
            self.due_at = mono + HOLD_BACK
        is_awaited = pending.verdicts or state.lines
        if is_awaited or not state.allocations.last_placement or mono >= (self.due_at or 0):
            jobs, nodes, self._jobs, self._nodes, self.due_at = (
                self._jobs,
                self._nodes,
                {},
                {},
                None,
            )
            yield from self._demand_changes(jobs.values())
            yield from self._load_changes(nodes, pending.verdicts)

    def _count(self, jobs: Mapping[int, Job]) -> None:
        for job in jobs.values():
            self._state.workload.count(job)
            self._state.lines.follow(job)
        self._jobs |= jobs
        self._jobs |= {job.id: job for job in self._fronts.advance()}

    def _demand_changes(self, jobs: Iterable[Job]) -> Effects:
        changed, gone, ran = [], [], []
        for job in jobs:
            if not _is_listed(job):
                if self._demands.pop(job.id, None):
                    gone.append(job.id)
            elif not ((sent := self._demands.get(job.id)) and sent.is_near_enough(job)):
                self._demands[job.id] = PublishedDemand.of(job)
                changed.append(self._demands[job.id].demand)
            if job.progress.ended is not None and not job.allocations and job.mode.retire():
                if job.task_seconds is not None and job.mode.predicts_run_time:
                    ran.append(_run_time(job, job.task_seconds))
                self._state.jobs.remove(job)
        if (unlisted := self._fronts.changed_counts()) or changed or gone or ran:
            yield events.DemandChanged(
                jobs=tuple(changed), gone=tuple(gone), ran=tuple(ran), unlisted=unlisted
            )

    def _load_changes(
        self, changed: Iterable[str], verdicts: Mapping[str, list[events.Verdict]]
    ) -> Effects:
        shards: dict[int, list[str]] = defaultdict(list)
        for node in dict.fromkeys((*changed, *verdicts)):
            shards[routing_keys.shard_of(node)].append(node)
        for shard, nodes in shards.items():
            yield events.LoadChanged(
                shard=shard,
                nodes=tuple(map(self._load, nodes)),
                verdicts=tuple(each for node in nodes for each in verdicts.get(node, ())),
                at=self._state.now.wall,
            )

    def _load(self, ident: str) -> events.NodeLoad:
        if (node := self._state.nodes.get(ident)) is None:
            return events.NodeLoad(node=ident)
        return events.NodeLoad(
            node=ident,
            holdings=tuple(self._holding(a) for a in node.allocations.values() if not a.reserves),
            earmarks=tuple(node.earmarks.values()),
            missing_folders=tuple(node.missing_folders),
            reserved_for=node.reserved_for,
            free_for=node.free_for,
            lives_for=node.lives_for,
            sent=node.sent,
            owed=tuple(sorted(node.owed)),
        )

    def _holding(self, allocation: Allocation) -> events.Holding:
        job, began = self._state.jobs[allocation.job], allocation.queue.began
        resources, common = job.spec.resources, (allocation.room, allocation.id, job.id, began)
        beside = resources.app or "" if resources.non_cpu_intensive else ""
        if allocation.untrusted or beside:  # Nothing is evicted or earmarked for the sake of these.
            holding = events.Holding(*common, version=allocation.version, beside=beside)
        else:
            predicted = allocation.tenancy.seconds
            holding = events.Holding(
                *common,
                seconds=predicted if job.task_seconds is None else job.task_seconds,
                measured=job.task_seconds is not None,
                limit=resources.time,
                brief=job.is_brief and self._state.now.wall - began <= BRIEF,
                evictable=job.job_class.priority if job.job_class.preempt else None,
                leaving=allocation.is_leaving,
                uses=allocation.loan.jobs,
                lent=allocation.loan.revocable,
            )
        return job.mode.adjust_holding(allocation, holding)


def _is_listed(job: Job) -> bool:
    return not (job.line and job.line.hides(job.id)) and job.wanted > job.mode.resting()


def _run_time(job: Job, seconds: float) -> events.RunTime:
    name, limit = job.spec.policy.name, job.spec.resources.time
    return events.RunTime(user=job.user, name=name, time_limit=limit, seconds=seconds)


def _is_loaded(node: Node) -> bool:
    has_work = node.allocations or node.earmarks or node.sent or node.owed
    return bool(has_work or node.missing_folders or (node.free_for, node.lives_for) != (None, None))

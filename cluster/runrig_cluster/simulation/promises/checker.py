"""The promises, checked against what was committed and what really ran."""

from collections import defaultdict

from runrig_agent.core.agent import AgentCore
from runrig_cluster.simulation.cluster import SimulatedCluster
from runrig_cluster.simulation.environment.world import Process
from runrig_cluster.simulation.nodes.runner import Run
from runrig_cluster.simulation.promises.broken import require
from runrig_cluster.simulation.promises.calls import CallPromises
from runrig_cluster.simulation.promises.items import ItemPromises
from runrig_cluster.simulation.promises.lines import LinePromises
from runrig_cluster.simulation.promises.ranks import RankPromises
from runrig_cluster.simulation.promises.replicas import ReplicaPromises
from runrig_cluster.simulation.promises.stages import StagePromises
from runrig_cluster.simulation.promises.waiting import WaitingPromises
from runrig_gateway.core import Log
from runrig_orchestrator.core import OrchestratorCore
from runrig_orchestrator.state import ClusterState, Job, Result
from runrig_orchestrator.state.batch import PendingWrites
from runrig_orchestrator.state.changes import JobAdded
from runrig_orchestrator.state.workload import Share, summed
from runrig_shared import limits
from runrig_shared.events.orchestrator import JobSummary
from runrig_shared.job.causes import Cause
from runrig_shared.job.spec import JobSpec
from runrig_shared.job.states import ENDED
from runrig_shared.scheduling.resources import total
from runrig_shared.service.core import Change
from runrig_shared.service.engine import Output


def _holds_any(state: ClusterState) -> bool:
    slices = state.jobs.drivers or any(node.slices for node in state.nodes.values())
    return bool(state.jobs or state.nodes.earmarked or slices)


class Promises:
    def __init__(self) -> None:
        self.cluster: SimulatedCluster
        self.nodes_may_be_lost = False
        self.specs: dict[int, JobSpec] = {}  # Of committed jobs.
        self.ended: dict[int, JobSummary] = {}
        self.runs: dict[tuple[int, int], list[Run]] = defaultdict(list)
        self.items, self.replicas, self.ranks = ItemPromises(), ReplicaPromises(), RankPromises()
        self.stages, self.calls, self.lines = StagePromises(), CallPromises(), LinePromises()
        self.waiting = WaitingPromises(self.specs, self.ended)
        self.counted: dict[str, int] = {}  # The cluster's resources.
        self._keys: dict[str, int] = {}
        self._finals: dict[int, dict[int, Result]] = defaultdict(dict)
        self._todo: dict[int, set[int]] = {}

    def watch(self, cluster: SimulatedCluster) -> None:
        self.cluster = cluster
        cluster.disks["orchestrator"].on_commit = self._committed
        cluster.disks["census"].on_commit = self.replicas.census_committed
        cluster.world.after_step = self._stepped

    def acknowledged(self, key: str, job: JobSummary) -> None:
        require(self._keys.get(key) == job.id, f"job {job.id} was acknowledged, and is not stored")

    def started(self, run: Run) -> None:
        machine = next(each for each in self.cluster.machines.values() if each.node == run.node)
        self.items.started(run)
        self.stages.started(run)
        self.calls.started(run)
        require(machine.capacity.holds(machine.in_use), f"node {run.node} runs more than it holds")
        self.ranks.started(run)
        self.runs[run.job, run.task].append(run)
        earlier = [
            each
            for each in self.runs[run.job, run.task]
            if each is not run and (run.grant.rank is None or each.gang != run.gang)
        ]
        spec = self.specs[run.job]
        require(spec.retry.requeue or not earlier, f"{run} started again under --no-requeue")
        self.replicas.started(run, spec)
        self.lines.started(run, spec)
        self.waiting.started(run, None if self.nodes_may_be_lost else self.counted)
        if not (self.nodes_may_be_lost or spec.has_replicas):
            ends = ("exit", "timeout", "cancelled")  # The last is for an eviction.
            stopped = {each.gang for each in earlier if spec.ranks.nodes and each.outcome in ends}
            failed = all(each.outcome in ends or each.gang in stopped for each in earlier)
            require(failed, f"{run} ran again, though no node was lost")
        for parent in spec.must_succeed:
            done = parent in self.ended and self.ended[parent].state == "succeeded"
            require(done, f"{run} started before job {parent} had succeeded")

    def unfinished(self) -> str | None:
        """Say what is still left anywhere. Once all work has ended, nothing may be."""
        if live := sorted(self.specs.keys() - self.ended.keys()):
            return f"jobs {live} have not ended"
        if self.cluster.unanswered:
            return "a request has no answer"
        for process in self.cluster.world.processes:
            core = process.engine.core if process.engine else None
            if core is None:
                return f"the {process.name} is not working"
            if isinstance(core, OrchestratorCore) and _holds_any(core.state):
                return "the orchestrator still holds a job, an earmark or a slice"
            if isinstance(core, AgentCore) and self.cluster.machines[process].runners:
                return f"node {process.name} still holds an allocation"
        return self.replicas.unfinished()

    def _stepped(self, process: Process, output: Output) -> None:
        engine = process.engine
        assert engine
        healthy = engine.problem in ("", "the disk is full") and not engine.counters["dead_letters"]
        require(healthy, f"the {process.name} failed: {engine.problem or 'a dead letter'}")
        if isinstance(engine.core, OrchestratorCore):
            for promises in (self.items, self.replicas, self.ranks, self.lines, self.waiting):
                promises.stepped(engine.core.state)
            self._check_counts(engine.core.state)

    def _check_counts(self, state: ClusterState) -> None:
        for machine in self.cluster.machines.values():
            held = total(a.occupies for a in state.allocations.values() if a.node == machine.node)
            require(machine.capacity.holds(held), f"node {machine.node} is overbooked")
        for job in state.jobs.values():
            most = job.spec.tasks.max_running or job.held
            require(job.held <= most, f"job {job.id} is past its --max-running")
            staying = [a for a in job.allocations.values() if a.is_staying and a.tenancy.counts_as]
            counted = sum(held.tasks for held in job.staying.values())
            require(counted == len(staying), f"job {job.id} lost count of its allocations")
        recounted = summed(map(Share.of, state.jobs.values()))
        require(state.workload.whole == recounted, "the load shown is not that of the jobs")

    def _committed(self, changes: list[Change]) -> None:
        for change in changes:
            if isinstance(change, JobAdded):
                require(change.key not in self._keys, f"the key {change.key} made a second job")
                require(change.job.id not in self.specs, f"the id {change.job.id} was used twice")
                self._keys[change.key], self.specs[change.job.id] = change.job.id, change.job.spec
                self._todo[change.job.id] = set(change.job.definition.to_run())
                self.items.admitted(change.job)
                self.stages.admitted(change.job)
                self.lines.admitted(change.job)
                self.waiting.admitted(change.job)
            elif isinstance(change, PendingWrites):
                for job in change.jobs.values():
                    self.calls.committed(job)
                for added in change.items:
                    self.calls.stored(added)
                    self._todo[added.job].update(self.items.stored(added))
                for result in change.results:
                    self._accepted(result)
                self.replicas.committed(change)
                self.lines.committed(change, self._state())
        writes = [each for each in changes if isinstance(each, PendingWrites)]
        for job in (job for each in writes for job in each.jobs.values()):
            self._check_end(job)

    def _state(self) -> ClusterState:
        engine = self.cluster.orchestrator.engine
        assert engine
        assert isinstance(engine.core, OrchestratorCore)
        return engine.core.state

    def _check_end(self, job: Job) -> None:
        name, summary, finals = f"job {job.id}", job.summary(), self._finals[job.id]
        require(self.ended.get(job.id, summary) == summary, f"{name} changed after its end")
        if summary.state in ENDED:
            self.ended[job.id] = summary
            self.items.ended(job)
            self.stages.ended(job)
            accounted = sorted([*finals, *job.dropped])
            require(accounted == sorted(self._todo[job.id]), f"{name} lost count of a task")
            failed = [each for each in finals.values() if each.outcome not in ("ok", "cancelled")]
            causes = sum(count for count, _ in job.progress.figures.commonest())
            require(causes == len(failed), f"{name}'s causes are not its failures")

    def _accepted(self, result: Result) -> None:
        name, finals = f"task {result.task} of job {result.job}", self._finals[result.job]
        spec = self.specs[result.job]
        if spec.has_replicas:
            self.replicas.accepted(result, spec)
        is_late = spec.has_replicas and not result.final
        require(result.task not in finals or is_late, f"{name} got a result after its final one")
        if result.final:
            finals[result.task] = result
        if result.outcome not in ("ok", "cancelled"):
            require(result.detail, f"{name} failed unexplained")
        self.stages.accepted(result)
        self.calls.accepted(result)
        self.lines.accepted(result)
        if result.cached_from and result.cached_task is not None:
            result = result._replace(job=result.cached_from, task=result.cached_task)
        if spec.ranks.nodes:
            self.ranks.accepted(result, spec.ranks.nodes)
        elif result.outcome in ("ok", "exit") and not spec.is_booking:  # The clock ends that.
            real = [(r.node, r.attempt, r.outcome) for r in self.runs[result.job, result.task]]
            claimed = (result.node_id, result.attempt, result.outcome)
            # A reservation's time limit is a proper end, as is a validator's finding a difference.
            proper = "timeout" if spec.role.reservation else "exit" if spec.role.validates else None
            real += [(node, n, "ok") for node, n, outcome in real if outcome == proper]
            require(claimed in real, f"{name} got a result that no run of it had")
        planned = result.cause in (Cause.EVICTED, Cause.MOVED)
        excused = self.nodes_may_be_lost or spec.has_replicas or planned
        require(result.outcome != "lost" or excused, f"{name} was lost with no cause")
        if (result.stdout_size or 0) > limits.INLINE_OUTPUT:
            log = Log(result.job, result.task, result.attempt, result.node_id, "stdout")
            stored = self.cluster.logs.sizes.get(log)
            require(stored == result.stdout_size, f"{name} ended, and its output cannot be read")

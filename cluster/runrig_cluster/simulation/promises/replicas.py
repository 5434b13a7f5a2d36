"""The promises that concern untrusted nodes."""

from collections import Counter

from runrig_census.reputation.ledger import ReputationSaved
from runrig_cluster.simulation.nodes.runner import Run
from runrig_cluster.simulation.promises.broken import require
from runrig_orchestrator.modes.replicated.replica_sets import Agenda
from runrig_orchestrator.state import ClusterState, Result
from runrig_orchestrator.state.batch import PendingWrites
from runrig_shared import routing_keys
from runrig_shared.job.spec import JobSpec
from runrig_shared.service.core import Change


def right_size(spec: JobSpec) -> int:
    """The size of a replicated task's output, as its command gives it. A wrong answer is longer."""
    return int(spec.execution.command[2])


class ReplicaPromises:
    def __init__(self) -> None:
        self._judged = Counter[tuple[str, str]]()  # By node and finding.
        self._taken: dict[tuple[str, str], int] = {}

    def started(self, run: Run, spec: JobSpec) -> None:
        if routing_keys.is_untrusted(run.node):
            require(spec.policy.untrusted, f"{run} is on an untrusted node")
        if spec.is_broadcast:
            require(run.item == f"node{run.node[1:]}", f"{run} was meant for another node")

    def accepted(self, result: Result, spec: JobSpec) -> None:
        name = f"task {result.task} of job {result.job}"
        if result.final and result.outcome == "ok":
            rules, right = spec.replication, result.stdout_size == right_size(spec)
            checked = rules.quorum > 1 and not rules.adaptive
            require(right or not (checked or result.validity == "valid"), f"{name} is wrong")
        elif result.validity == "invalid":
            require(result.stdout_size != right_size(spec), f"{name} was right, and is invalid")

    def committed(self, change: PendingWrites) -> None:
        for judgement in change.judgements.values():
            self._judged.update((effort.node, finding) for finding, effort in judgement.findings)
        for (job, task), replica_set in change.replica_sets.items():
            replicas = (*replica_set.out, *replica_set.successes) if replica_set else ()
            distinct = len({each.voter for each in replicas}) == len(replicas)
            require(distinct, f"one owner has two replicas of task {task} of job {job}")

    def census_committed(self, changes: list[Change]) -> None:
        for change in (each for each in changes if isinstance(each, ReputationSaved)):
            for node, record in change.records.items():
                for finding, count in record.findings.items() if record else ():
                    self._taken[node, finding] = count
                    require(count <= self._judged[node, finding], f"{node} was judged twice")

    def unfinished(self) -> str | None:
        return None if self._taken == self._judged else "the census lacks some judgements"

    def stepped(self, state: ClusterState) -> None:
        for sets in state.part(Agenda).jobs.values():
            job = sets.job
            held = {
                (allocation.id, task, tries.attempts)
                for allocation in state.allocations_of(job)
                for task, tries in allocation.attempts.values()
            }
            replica_sets = sets.by_task.values()
            out = {(r.allocation, b.task, r.number) for b in replica_sets for r in b.out}
            require(held == out, f"job {job.id} lost count of its replicas")
            live = {each.task: each for each in replica_sets if not each.closed}
            firsts = (
                next(iter(a.attempts.values())) for a in state.allocations_of(job) if a.attempts
            )
            started = {
                t for t, n in firsts if t in live and live[t].replicas[n.attempts].is_awaited
            }
            sent = {t for t, each in live.items() if each.is_awaited and not each.is_being_compared}
            is_counted = started <= sets.running and sent - started == sets.queued
            require(is_counted, f"job {job.id} lost count of what is queued on nodes")
            undecided = sum(not replica_set.closed for replica_set in replica_sets)
            fresh = len(job.fresh.all)
            require(undecided + fresh == job.unfinished, f"job {job.id} lost count of a task")

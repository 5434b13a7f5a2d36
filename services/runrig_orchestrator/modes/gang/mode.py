"""The gang mode. Ranks start when all are prepared, and are all stopped when one fails."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from runrig_orchestrator.modes.base import Mode
from runrig_orchestrator.results import ingest, outcomes
from runrig_orchestrator.state import FIRST, Attempt, ClusterState, EndedAttempt, Job, Node, Result
from runrig_orchestrator.state.allocation import Allocation, Tenancy
from runrig_orchestrator.state.changes import Stored
from runrig_orchestrator.state.tasks.gang import Gang
from runrig_orchestrator.state.transitions import AttemptState
from runrig_shared.events.agent import Results
from runrig_shared.events.orchestrator import Eviction, Holding, Refusal
from runrig_shared.events.ranks import Peer, Site
from runrig_shared.events.scheduler import Proposal
from runrig_shared.job.causes import Cause
from runrig_shared.scheduling.resources import Resources


class GangMode(Mode):
    takes_columns = False
    blames_nodes = False  # Ranks fail together, so a failure says little about any one node.

    def __init__(self, state: ClusterState, job: Job) -> None:
        super().__init__(state, job)
        self.gangs: dict[int, Gang] = {}

    def gang_of(self, allocation: Allocation) -> Gang | None:
        """It is None only after a repair."""
        return self.gangs.get(allocation.id - _rank(allocation))

    def ranks_of(self, gang: Gang) -> list[Allocation]:
        return [each for ident in gang.allocations if (each := self.job.allocations.get(ident))]

    def running(self) -> list[Gang]:
        return [gang for gang in self.gangs.values() if not gang.concluded]

    def is_cancelled(self, gang: Gang) -> bool:
        return any(each.queue.positions_in(AttemptState.CANCELLED) for each in self.ranks_of(gang))

    def edit(self, gang: Gang) -> Gang:
        """Return a gang for changing. It is stored as the batch leaves it."""
        self.state.batch.writes.gangs[gang.id] = gang
        return gang

    def begin(self, sites: tuple[Site, ...]) -> Attempt:
        """Make a gang for the next task. Its allocations must be the next to be opened."""
        job, state = self.job, self.state
        attempt = job.take_requeued() if job.requeued.due else Attempt(job.take_fresh(1)[0], FIRST)
        gang = Gang(state.allocations.next_id, job.id, *attempt, sites, state.now.wall)
        self.gangs[gang.id] = self.edit(gang)
        job.end_exclusions(math.inf)
        return attempt

    def restore(self, stored: Stored) -> None:
        self.gangs = {gang.id: gang for gang in stored.gangs.get(self.job.id, ())}

    def resume(self) -> None:
        for allocation in self.state.allocations_of(self.job):
            if self.gang_of(allocation) is None:
                ingest.end(self.state, allocation, "the cluster was restored or repaired")
        for gang in list(self.gangs.values()):
            for rank, (ident, site) in enumerate(zip(gang.allocations, gang.sites, strict=True)):
                if ident not in self.job.allocations and rank not in gang.ended:
                    tenancy = Tenancy(self.job.id, None, rank)
                    stand_in = Allocation(ident, site.node, site.name, Resources(), tenancy)
                    self._end_rank(stand_in, False, _lost(gang, rank, "it was lost"))
            self._drop_if_empty(gang)

    def held(self) -> int:
        return len(self.gangs)

    def under_way(self) -> int:
        return len(self.running())

    def refusal(self, node: Node, proposal: Proposal) -> Refusal | None:
        """Ranks are placed all at once, by `forming`."""
        return None if proposal.earmark else "not-wanted"

    def attach(self, allocation: Allocation) -> None:
        allocation.tenancy.waits = True

    def detach(self, allocation: Allocation, lost: str | None) -> None:
        """A rank that had ended may still have held processes of the others."""
        if gang := self.gang_of(allocation):
            if lost and not gang.concluded:
                self._halt(gang, _rank(allocation), _lost(gang, _rank(allocation), lost))
            self._drop_if_empty(gang)

    def _drop_if_empty(self, gang: Gang) -> None:
        if not self.ranks_of(gang):
            del self.gangs[gang.id]
            self.state.batch.writes.gangs[gang.id] = None

    def feed(self, allocation: Allocation) -> None:
        """A rank has only its one attempt."""

    def wind_down(self, allocation: Allocation) -> None:
        """A rank is closed when its gang ends."""

    def evict(self, allocation: Allocation, for_job: int | None) -> None:
        gang = self.gang_of(allocation)
        if gang and not gang.is_stopping:
            self.edit(gang).planned, gang.evicted_for = True, for_job
        for each in self.ranks_of(gang) if gang else ():
            self.state.allocations.evict(each, for_job)

    def adjust_holding(self, allocation: Allocation, holding: Holding) -> Holding:
        return holding._replace(brief=False)

    def order_fields(self, allocation: Allocation) -> dict[str, Any]:
        gang, fields = self.gang_of(allocation), dict[str, Any]()
        if gang and gang.started is not None and allocation.attempts:
            fields["peers"] = tuple(peer for _, peer in sorted(gang.peers.items()))
        if gang and gang.migrating and allocation.is_being_evicted:
            grace = self.state.config.contracts.grace
            fields["eviction"] = Eviction(warning=self.job.job_class.warning, grace=grace)
        return fields

    def take_notice(self, allocation: Allocation, report: Results, row: int) -> None:
        """A rank is prepared, and gives its address."""
        gang = self.gang_of(allocation)
        if gang is None or gang.started is not None or gang.is_stopping:
            return
        address, _, port = report.details[row].partition(" ")
        peer = Peer(allocation.node_name, address, int(port) if port.isdecimal() else 0)
        self.edit(gang).peers[_rank(allocation)] = peer
        if len(gang.peers) == len(gang.sites) and not self.is_cancelled(gang):
            gang.started = self.state.now.wall
            for each in self.ranks_of(gang):
                self.state.allocations.restart_clock(each)
            self._tell_monitor(gang)

    def conclude(self, allocation: Allocation, attempt: EndedAttempt, result: Result) -> None:
        self._end_rank(allocation, attempt.cancelled, result)

    def take_back(self, allocation: Allocation, attempts: Sequence[EndedAttempt]) -> None:
        for attempt in attempts:
            self._end_rank(allocation, attempt.cancelled, None)

    def tick(self) -> None:
        self.job.end_exclusions(self.state.now.mono)
        if not self.job.excluded:
            del self.state.jobs.ticking[self.job.id]

    def _end_rank(self, allocation: Allocation, cancelled: bool, result: Result | None) -> None:
        """The result is None if the rank never started."""
        gang, rank = self.gang_of(allocation), _rank(allocation)
        if gang is None or gang.concluded:
            return
        result = result or _unreported(gang, rank)
        self.edit(gang).add_result(rank, result, cancelled)
        self.state.batch.writes.ranks[*result[:3], rank] = result
        if result.outcome != "ok":
            self._halt(gang, rank, result)
        elif rank == 0 and self.job.spec.ranks.first_rank_only:
            for each in self.ranks_of(gang):
                if each is not allocation:
                    self.state.allocations.close(each)  # That ends a rank that is idle.
        if len(gang.ended) == len(gang.sites):
            self._conclude(gang, allocation)

    def _halt(self, gang: Gang, rank: int, result: Result) -> None:
        for each in self.ranks_of(gang):
            self.state.allocations.mark(each, each.attempts, "halt")
        self.edit(gang).blame(rank, result)

    def _conclude(self, gang: Gang, last: Allocation) -> None:
        self.edit(gang).concluded = True
        for each in self.ranks_of(gang):
            self.state.allocations.close(each)
        self._tell_monitor(gang)
        attempt = EndedAttempt(0, gang.task, gang.tries, gang.cancelled)
        rank, cause = gang.cause or (0, None)
        if gang.started is None and (cause is None or cause.outcome in ("cancelled", "lost")):
            outcomes.take_back(self.job, [attempt])
            return
        # The attempt is concluded as if it had run in one allocation: that of the rank at fault.
        site, own = gang.sites[rank], self.job.allocations.get(gang.id + rank, last)
        stand_in = replace(own, node=site.node, node_name=site.name, evicted_for=gang.evicted_for)
        super().conclude(stand_in, attempt, whole_result(gang))

    def _tell_monitor(self, gang: Gang) -> None:
        if self.job.spec.ranks.contract and gang.started is not None:
            self.state.batch.events.watched[gang] = None


def _rank(allocation: Allocation) -> int:
    return allocation.tenancy.rank or 0


def _unreported(gang: Gang, rank: int) -> Result:
    site = gang.sites[rank]
    return Result(gang.job, gang.task, gang.tries.attempts, site.name, site.node, True, "cancelled")


def _lost(gang: Gang, rank: int, detail: str) -> Result:
    return _unreported(gang, rank)._replace(outcome="lost", detail=detail)


def whole_result(gang: Gang) -> Result:
    """Give rank 0's result, with the usage of all ranks and the failure of the one at fault."""
    assert gang.first
    whole = gang.first._replace(
        cpu_time=gang.cpu_time,
        peak_memory=gang.peak_memory,
        gpu_time=gang.gpu_time,
        peak_gpu_memory=gang.peak_gpu_memory,
        io_bytes=gang.io_bytes,
    )
    if gang.cause is None:
        return whole
    rank, failure = gang.cause
    if gang.violation and gang.migrating:
        detail = f"it was moved, as {gang.violation}"
        return whole._replace(outcome="cancelled", detail=detail, cause=Cause.MOVED)
    if gang.violation and gang.cancelled:
        return whole._replace(outcome="cancelled", detail=f"it was cancelled, as {gang.violation}")
    if gang.planned or failure.outcome == "cancelled":
        return whole._replace(outcome="cancelled")
    where = f"rank {rank} on {failure.node}: " if len(gang.sites) > 1 else ""
    return whole._replace(
        outcome=failure.outcome,
        exit_code=failure.exit_code,
        signal=failure.signal,
        detail=where + (failure.detail or failure.outcome),
        cause=failure.cause,
    )

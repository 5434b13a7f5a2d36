"""Enters how a replica ended in its set, believing no more than its node could have done."""

from runrig_orchestrator.modes.replicated import quorum, verdicts
from runrig_orchestrator.modes.replicated.replica_sets import ReplicaSets
from runrig_orchestrator.state import Allocation, Attempt, EndedAttempt, Result
from runrig_orchestrator.state.tasks.replica_set import Replica, ReplicaSet
from runrig_shared.limits import INLINE_OUTPUT
from runrig_shared.units import MILLI, printable

DRIFT = 60.0  # A run time further than this, and a tenth, beyond what was possible is absurd.


def take(sets: ReplicaSets, allocation: Allocation, attempt: EndedAttempt, result: Result) -> None:
    if (found := find(sets, attempt)) is None:
        return
    replica_set, replica = found
    if allocation.untrusted:
        result = _vetted(sets, allocation, replica, result)
    turnaround = max(0.0, sets.state.now.wall - replica.sent)
    replica.effort = replica.effort._replace(seconds=result.duration or 0.0, turnaround=turnaround)
    replica.result = result._replace(final=False)
    if replica.written or result.outcome in ("lost", "cancelled"):
        replica.step("lose")
        if result.outcome == "cancelled" and not replica_set.closed:
            replica.result = replica.result._replace(outcome="lost", detail="it was stopped")
    elif result.outcome == "ok":
        replica.step("succeed")
        largest = max(result.stdout_size or 0, result.stderr_size or 0)
        replica.read = replica.is_trusted or not (result.outputs or largest > INLINE_OUTPUT)
    else:
        replica.step("fail")
        sets.job.last_failure = result.detail or result.outcome
        if not replica.missed:
            verdicts.tell_census(sets, [("error", replica.effort)])
    quorum.count(sets, replica_set, setback=not replica.is_success)


def take_back(sets: ReplicaSets, attempt: EndedAttempt) -> None:
    """A replica that never started does not count, unless its deadline has passed."""
    if found := find(sets, attempt):
        replica_set, replica = found
        if replica.missed:
            quorum.lose(sets, replica_set, replica)
        else:
            del replica_set.replicas[replica.number]
        quorum.count(sets, replica_set)


def find(sets: ReplicaSets, attempt: Attempt | EndedAttempt) -> tuple[ReplicaSet, Replica] | None:
    """It is None only after a repair."""
    replica_set = sets.by_task.get(attempt.task)
    replica = replica_set.replicas.get(attempt.tries.attempts) if replica_set else None
    return (replica_set, replica) if replica_set and replica and replica.is_out else None


def _vetted(sets: ReplicaSets, allocation: Allocation, replica: Replica, result: Result) -> Result:
    """An allocation runs one task at a time, so its run times add up to no more than its age."""
    if result.duration is None:  # The node did not report it.
        return result
    stored = allocation.tenancy.mode_data  # Its earlier run times reach up to "accounted".
    wall, began = sets.state.now.wall, max(replica.sent, stored.get("accounted", 0.0))
    possible, cpus = max(0.0, wall - began), max(1, allocation.room.millicpus / MILLI)
    if result.duration > 1.1 * possible + DRIFT:
        sets.state.batch.events.offences[result.node_id, "run-time"] += 1
    seconds = min(result.duration, possible)
    stored["accounted"] = began + seconds
    stdout_size, stderr_size = result.stdout_size or 0, result.stderr_size or 0
    ok, unheard_of = result.outcome == "ok", result.outcome in ("no-consensus", "dependency-failed")
    return result._replace(
        outcome="exit" if unheard_of else result.outcome,
        exit_code=0 if ok else result.exit_code,
        signal=None if ok else result.signal and printable(result.signal),
        detail="" if ok else printable(result.detail) or result.outcome,
        started=min(max(result.started or 0.0, began), wall - seconds),
        duration=seconds,
        cpu_time=min(result.cpu_time or 0.0, seconds * cpus),
        io_bytes=0,
        cause=None,
        outputs=result.outputs if ok and sets.job.spec.files.outputs else "",
        slot="",
        stdout_size=stdout_size if stdout_size > INLINE_OUTPUT else len(result.stdout),
        stderr_size=stderr_size if stderr_size > INLINE_OUTPUT else len(result.stderr),
    )

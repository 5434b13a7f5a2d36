"""Checks the jobs that a new job depends on, and gives it what it takes from them."""

import operator
from collections.abc import Mapping

from runrig_orchestrator.state import ClusterState
from runrig_orchestrator.state.changes import Failures, JobById, Past, Summaries
from runrig_shared import limits
from runrig_shared.errors import BadInput, Refused
from runrig_shared.job import request
from runrig_shared.job.conditions import Condition
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.spec import JobSpec
from runrig_shared.job.states import Outcome
from runrig_shared.service.core import Effects, Steps, read


def resolve(
    state: ClusterState, user: str, spec: JobSpec, batch: Mapping[int, JobSpec]
) -> Steps[JobSpec]:
    """`batch` has the earlier jobs of its batch, under the negative ids that stand for them."""
    if stored := tuple(p for p in spec.parents if p not in state.jobs and p not in batch):
        known = yield from read(Summaries(stored))
        for parent in stored:
            if parent not in known:
                raise BadInput(f"there is no job {parent} to depend on", "unknown-dependency")
    for each in spec.policy.after_task:
        yield from _check_task(each, batch)
    sources = [parent for parent, _ in spec.files.input_from]
    if not (sources or spec.policy.after_each):
        return spec
    found = {}
    for parent in (*spec.policy.after_each, *sources):
        found[parent] = batch[parent] if parent < 0 else (yield from _own(state, user, parent))
    if spec.policy.after_each:
        sweeps = [parent for parent in sources if found[parent].tasks.sweep]
        spec = spec.replace(after_each=tuple(dict.fromkeys((*spec.policy.after_each, *sweeps))))
        spec = _with_tasks_of_parents(spec, found)
    for parent in sources:
        _check_source(spec, parent, found[parent])
    return spec


def unsuccessful(past: Past) -> Steps[dict[Outcome, IndexSet]]:
    """List a job's tasks that have ended and did not succeed."""
    found = yield from read(Failures(past.summary.id))
    carried = past.definition.carried_tasks().items()
    for outcome, tasks in [(past.progress.dropped_as, past.dropped), *carried]:
        if tasks:
            found[outcome] = tasks.joined(found.get(outcome, IndexSet()))
    return found


def _check_task(condition: Condition, batch: Mapping[int, JobSpec]) -> Effects:
    if (spec := batch.get(condition.job)) is None:
        past = yield from read(JobById(condition.job))
        assert past
        spec = past.definition.spec
    assert condition.task is not None
    if condition.task not in (indices := IndexSet.from_runs(spec.tasks.indices)):
        has = f"it has {indices!s:.100}" if indices else "it has none yet"
        raise BadInput(f"there is no {condition.subject} to depend on: {has}", "unknown-dependency")


def _own(state: ClusterState, user: str, ident: int) -> Steps[JobSpec]:
    """A job's items and outputs are private to its user."""
    job = state.jobs.get(ident) or (yield from read(JobById(ident)))
    assert job
    spec, owner = job.definition.spec, job.definition.identity.user
    if owner != user:
        raise Refused("forbidden", f"job {ident} belongs to {owner}: use --after to wait for it")
    return spec.replace(open=job.progress.open)


def _with_tasks_of_parents(spec: JobSpec, found: Mapping[int, JobSpec]) -> JobSpec:
    """A job with no items of its own takes the first parent's that has any."""
    chosen = {parent: found[parent] for parent in spec.policy.after_each}
    for parent, other in chosen.items():
        if other.tasks.open:
            cause = f"{_name(parent, other)} is open, so its tasks are not known yet"
            raise BadInput(f"{cause}: use --after, or --input-from without --after-each")
        if other.tasks.function or other.role.reservation or not other.tasks.indices:
            raise BadInput(f"{_name(parent, other)} has no tasks for --after-each to follow")
    model, label = spec, "this job"
    if not spec.tasks.sweep:
        parent = next((p for p in chosen if chosen[p].tasks.items), next(iter(chosen)))
        model, label = chosen[parent], _name(parent, chosen[parent])
        taken = ("indices", "sweep", "items", "columns")
        spec = spec.replace(**{name: model.get(name) for name in taken})
        request.check_values(spec)
    own = IndexSet.from_runs(model.tasks.indices)
    for parent, other in chosen.items():
        if not _are_equal(own, theirs := IndexSet.from_runs(other.tasks.indices)):
            both = f"{label} has {own!s:.100}, and {_name(parent, other)} has {theirs!s:.100}"
            raise BadInput(f"with --after-each, the indices must be equal: {both}")
    return spec


def _are_equal(one: IndexSet, other: IndexSet) -> bool:
    """The same indices may be written as a range with a step, or one by one."""
    if len(one) != len(other):
        return False
    return one.to_runs() == other.to_runs() or all(map(operator.eq, one, other))


def _check_source(spec: JobSpec, parent: int, source: JobSpec) -> None:
    name = _name(parent, source)
    if not source.files.outputs:
        raise BadInput(f"{name} has no --output, so --input-from would get nothing from it")
    if parent in spec.policy.after_each:
        if spec.tasks.worker:
            raise BadInput(
                "a worker's items share one slot folder, so each cannot have its own inputs: "
                "drop --after-each to get them all"
            )
    elif len(IndexSet.from_runs(source.tasks.indices)) > limits.MAX_LISTED:
        most = f"{limits.MAX_LISTED:,} tasks whose outputs go into one slot folder"
        raise BadInput(f"{name} is past the limit of {most}: add --after-each")


def _name(ident: int, spec: JobSpec) -> str:
    return spec.policy.name if ident < 0 else f"job {ident}"

"""Runs an app's validator on trusted nodes, as an open job that listings hide.

Each of its items is a bundle of two results, so it is placed, limited and retried as any task is.
"""

from collections.abc import Mapping
from dataclasses import replace

from runrig_orchestrator.jobs import admission, lifecycle, open_jobs
from runrig_orchestrator.modes.base import Mode
from runrig_orchestrator.modes.replicated import quorum, verdicts
from runrig_orchestrator.modes.replicated.replica_sets import Agenda, ReplicaSets
from runrig_orchestrator.results import outcomes
from runrig_orchestrator.state import Allocation, Definition, EndedAttempt, Job, Result, Wording
from runrig_orchestrator.state.tasks.replica_set import Pair, ReplicaSet
from runrig_shared import limits
from runrig_shared.job.spec import JobSpec
from runrig_shared.service.core import Effects, Steps

CRASHES = 10  # After this many in a row, the job is held.


class ValidatorMode(Mode):
    listed = takes_columns = holds_on_failures = False

    def decide(self, allocation: Allocation, attempt: EndedAttempt, result: Result) -> None:
        if (result.outcome, result.exit_code) == ("exit", 1):  # The two results differ.
            result = result._replace(outcome="ok", detail="")
        if (result := outcomes.decide(self.state, self.job, allocation, attempt, result)).final:
            self.state.part(Agenda).validated.append((self.job.spec.role.validates or 0, result))


def submit(sets: ReplicaSets, replica_set: ReplicaSet, bundles: Mapping[Pair, str]) -> Effects:
    validator = _open_validator(sets) or (yield from _start(sets))
    for item, pair in enumerate(bundles, validator.total + 1):
        replica_set.at_validator[pair] = (validator.id, item)
        sets.at_validator[validator.id, item] = replica_set.task
    digests = tuple(bundles.values())
    open_jobs.append(validator, [digests], blobs=digests)


def take(sets: ReplicaSets, result: Result) -> None:
    """Take a final result of a job's validator. A crash counts as a difference."""
    job, item = sets.job, (result.job, result.task)
    if (replica_set := sets.by_task.get(sets.at_validator.pop(item, -1))) is None:
        return
    pair = next((p for p, at in replica_set.at_validator.items() if at == item), None)
    if pair is None:
        return
    del replica_set.at_validator[pair]
    crashed, rejected = result.outcome != "ok", False
    if result.outcome != "cancelled":  # If it was, the comparison is asked for again.
        replica_set.compared[pair] = passed = not (crashed or result.exit_code)
        job.edit().crashes = job.progress.crashes + 1 if crashed else 0
        replica = replica_set.replicas[pair[0]]
        if rejected := pair[0] == pair[1] and not passed and replica.is_success:
            cause = f"failed on it: {result.detail}" if crashed else "rejected it"
            verdicts.reject(sets, replica, f"the validator {cause}", None if crashed else "invalid")
    if job.progress.crashes >= CRASHES and job.progress.ended is None:
        job.edit().crashes, latest = 0, f" (the latest: {result.detail})"
        why = Wording.of(f"its validator failed {CRASHES} times in a row", latest)
        lifecycle.hold(sets.state, job, why)
    quorum.count(sets, replica_set, setback=rejected)
    lifecycle.review(sets.state, job)


def review(sets: ReplicaSets) -> None:
    """Ask again for what a cancelled validator had in hand, and close one that is not needed."""
    jobs = sets.state.jobs
    for ident, item in list(sets.at_validator):
        if not jobs.is_live(ident) or item in jobs[ident].dropped:
            take(sets, Result(ident, item, 0, "", "", True, "cancelled"))
    validator = _open_validator(sets)
    if validator and not (sets.at_validator or jobs.is_live(sets.job.id)):
        if validator.unfinished:  # Nobody is left to hear the answers.
            lifecycle.cancel_tasks(sets.state, validator, lifecycle.EVERY_TASK)
        open_jobs.close(sets.state, validator)


def _open_validator(sets: ReplicaSets) -> Job | None:
    validator = sets.state.jobs.get(sets.job.progress.validator_job or 0)
    return validator if validator and validator.progress.open else None


def _start(sets: ReplicaSets) -> Steps[Job]:
    state, job, rules = sets.state, sets.job, sets.state.config.untrusted
    spec = JobSpec.build(
        command=("a", "b"),
        name=f"validator of job {job.id}",
        app=sets.rules.validator,
        indices=(),
        sweep=True,
        open=True,
        memory=rules.validator_memory,
        time=rules.validator_time,
        retries=1,
        job_class=state.config.classes[rules.validator_class].name,
        project=job.spec.policy.project,
        priority=limits.MAX_PRIORITY,
        validates=job.id,
    )
    definition = Definition(identity=replace(job.definition.identity, as_root=False), spec=spec)
    validator = yield from admission.admit(state, definition, f"\tvalidator {state.jobs.next_id}")
    job.edit().validator_job = validator.id
    return validator

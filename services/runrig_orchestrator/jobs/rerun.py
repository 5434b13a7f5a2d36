"""`runrig retry`: makes a new job that runs only the tasks that did not succeed."""

from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from runrig_orchestrator.jobs import admission, class_rules, driver_slices, lifecycle, parents
from runrig_orchestrator.state import ClusterState, Job, changes
from runrig_orchestrator.state.changes import Past
from runrig_orchestrator.state.progress import NEVER_FINISHED, Definition, Progress
from runrig_shared.errors import Refused
from runrig_shared.events.gateway import CheckRetry, RetryJob, RetryPipeline, ShowPipeline
from runrig_shared.events.orchestrator import JobsAccepted
from runrig_shared.events.runtime import Done
from runrig_shared.events.values import Caller
from runrig_shared.events.views import PipelineShown
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.spec import JobSpec
from runrig_shared.job.states import ENDED, Outcome
from runrig_shared.service.core import Effects, Steps, read


def retry(state: ClusterState, request: RetryJob) -> Effects:
    past = yield from lifecycle.stored_job(state, request.job)
    lifecycle.check_rights(request.caller, request.job, past.summary.user)
    if known := (yield from read(changes.JobByKey(past.summary.user, request.job_key))):
        if known.definition.earlier[:1] != (request.job,):
            words = f"job {known.summary.id} has this key, and is not a retry of job {request.job}"
            raise Refused("conflict", f"{words}: give a new key")
        yield JobsAccepted(ask=request.ask, jobs=(known.summary,), created=False)
        return
    _check(past)
    yield from _check_parents(past)

    changeable = {"millicpus", "memory", "time", "gpus", "gpu_memory"}
    needs = request.model_dump(include=changeable, exclude_none=True)
    if request.gpu_memory and not (request.gpus or past.definition.spec.resources.gpus):
        needs["gpus"] = 1
    spec, past = past.definition.spec.replace(**needs), _on_behalf(past, request.caller)
    spec, children = class_rules.renew(state.config, past.summary.user, spec), []
    for ident in (yield from _held_back_by(past)) if request.dependents else ():
        child = yield from read(changes.JobById(ident))
        assert child
        if child.summary.state not in ENDED:
            still = f"job {ident}, which depends on it, is still {child.summary.state}"
            raise Refused("conflict", f"{still}: wait for it, or cancel it")
        if request.caller.admin or child.summary.user == request.caller.user:
            renewed = class_rules.renew(state.config, child.summary.user, child.definition.spec)
            children.append((_on_behalf(child, request.caller), renewed))
    jobs = [(yield from _again(state, past, spec, request.only, request.job_key))]
    for child, renewed in children:
        key = f"{request.job_key}:{child.summary.id}"
        jobs.append((yield from _again(state, child, renewed, (), key)))
    yield JobsAccepted(
        ask=request.ask,
        jobs=tuple(job.summary() for job in jobs),
        notices=admission.notices(state, jobs[0]),
    )


def check(state: ClusterState, request: CheckRetry) -> Effects:
    if request.is_pipeline:
        shown = yield from _pipeline(state, request.ask, request.job)
        lifecycle.check_rights(request.caller, request.job, shown.stages[0].job.user)
        yield from _stages_to_retry(state, request.job, shown)
    else:
        past = yield from lifecycle.stored_job(state, request.job)
        lifecycle.check_rights(request.caller, request.job, past.summary.user)
        yield from _checked_spec(state, past)
    yield Done(ask=request.ask)


def retry_pipeline(state: ClusterState, request: RetryPipeline) -> Effects:
    """Check every stage before any is retried."""
    shown = yield from _pipeline(state, request.ask, request.pipeline)
    name, user = f"pipeline p{request.pipeline}", shown.stages[0].job.user
    lifecycle.check_rights(request.caller, request.pipeline, user)
    if known := (yield from read(changes.JobByKey(user, request.job_key))):
        if known.summary.pipeline != request.pipeline or not known.definition.earlier:
            words = f"job {known.summary.id} has this key, and is not a retry of {name}"
            raise Refused("conflict", f"{words}: give a new key")
        yield JobsAccepted(ask=request.ask, jobs=(known.summary,), created=False)
        return
    stages = yield from _stages_to_retry(state, request.pipeline, shown)
    jobs: list[Job] = []
    for ident, (past, spec) in stages.items():
        key = f"{request.job_key}:{ident}" if jobs else request.job_key
        jobs.append((yield from _again(state, _on_behalf(past, request.caller), spec, (), key)))
    notices = {text: None for job in jobs for text in admission.notices(state, job)}
    notices |= dict.fromkeys(_not_repeated(shown))
    summaries = tuple(job.summary() for job in jobs)
    yield JobsAccepted(ask=request.ask, jobs=summaries, notices=tuple(notices))


def _pipeline(state: ClusterState, ask: str, pipeline: int) -> Steps[PipelineShown]:
    yield from state.save()
    shown = yield from read(changes.Listing(ShowPipeline(ask=ask, pipeline=pipeline)))
    assert isinstance(shown, PipelineShown)
    return shown


def _stages_to_retry(
    state: ClusterState, pipeline: int, shown: PipelineShown
) -> Steps[dict[int, tuple[Past, JobSpec]]]:
    stages: dict[int, tuple[Past, JobSpec]] = {}
    for stage in (each for each in shown.stages if each.job.state != "succeeded"):
        past = yield from lifecycle.stored_job(state, stage.job.id)
        try:
            spec = yield from _checked_spec(state, past, retried=stages)
        except Refused as error:
            raise Refused(error.code, f"stage {stage.name}: {error}") from None
        stages[stage.job.id] = past, spec
    if not stages:
        raise Refused("conflict", f"there is nothing to retry: pipeline p{pipeline} succeeded")
    return stages


def _checked_spec(state: ClusterState, past: Past, retried: Collection[int] = ()) -> Steps[JobSpec]:
    """Give the options of a retry that changes none, or refuse it."""
    _check(past)
    yield from _check_parents(past, retried)
    spec, tasks = past.definition.spec, past.summary.tasks
    if spec.tasks.driver or not tasks.failed + tasks.cancelled:  # Or it surely has work to do.
        yield from _to_retry(state, past, ())
    return class_rules.renew(state.config, past.summary.user, spec)


def _not_repeated(pipeline: PipelineShown) -> Iterator[str]:
    """A stage with `after_any` may have succeeded on the strength of what has now been retried."""
    retried = {stage.name for stage in pipeline.stages if stage.job.state != "succeeded"}
    for stage in pipeline.stages:
        if stage.name not in retried and (earlier := retried.intersection(stage.after_any)):
            yield f"Stage {stage.name} succeeded, so it will not run again after {min(earlier)}."


def _on_behalf(past: Past, caller: Caller) -> Past:
    """A task runs as root only if root itself asked for it."""
    identity = past.definition.identity
    identity = replace(identity, as_root=identity.as_root and caller.user == identity.user)
    return past._replace(definition=replace(past.definition, identity=identity))


def _check(past: Past) -> None:
    job, spec = past.summary, past.definition.spec
    if job.state not in ENDED and past.progress.stop:
        raise Refused("conflict", f"job {job.id} is still being stopped: wait for it")
    if job.state not in ENDED:
        raise Refused("conflict", f"job {job.id} is still {job.state}: wait for it, or cancel it")
    if owner := spec.role.drives or spec.role.validates:
        what = "driver" if spec.role.drives else "validator"
        raise Refused("conflict", f"job {job.id} is a {what}: use `runrig retry {owner}`")
    if spec.is_booking:
        raise Refused("conflict", f"job {job.id} was for a set time: use `runrig reserve`")
    if spec.is_broadcast:
        fix = "submit it again, with --assign node:NAME"
        raise Refused("conflict", f"job {job.id} had a task for each node: {fix}")
    if spec.tasks.function:
        raise Refused("conflict", f"job {job.id} ran functions, which only their caller can repeat")


def _check_parents(past: Past, retried: Collection[int] = ()) -> Effects:
    """Refuse a retry that could run nothing, even after the jobs `retried` along with it."""
    spec, job = past.definition.spec, past.summary.id
    gives_inputs = {parent for parent, _ in spec.files.input_from}
    for ident in sorted(spec.must_succeed.union(spec.policy.after_each)):
        latest = yield from read(changes.LatestRetry(ident))
        if latest in retried:
            continue
        if (parent := (yield from read(changes.JobById(latest)))) is None:
            if ident in gives_inputs or ident in spec.policy.after_each:
                raise Refused("conflict", f"job {job} needs job {ident}, which is no longer kept")
        elif parent.summary.state in ("failed", "cancelled") and (
            ident in spec.must_succeed or not (yield from _has_more_to_retry(past, parent))
        ):
            cause = f"job {job} depends on job {latest}, which did not succeed"
            raise Refused("conflict", f"{cause}: use `runrig retry {latest} --dependents`")


def _has_more_to_retry(child: Past, parent: Past) -> Steps[bool]:
    own = IndexSet().joined(*(yield from parents.unsuccessful(child)).values())
    theirs = IndexSet().joined(*(yield from parents.unsuccessful(parent)).values())
    return bool(own.without(theirs))


class _Work(NamedTuple):
    todo: IndexSet
    left: dict[Outcome, IndexSet]  # The failures that stand.
    refuted: IndexSet
    drives: bool  # A driver that did not finish runs again, and gives the items it had not reached.


def _to_retry(state: ClusterState, past: Past, only: tuple[Outcome, ...]) -> Steps[_Work]:
    unsuccessful = yield from parents.unsuccessful(past)
    if refuted := (yield from read(changes.Refuted(past.summary.id))):
        unsuccessful["no-consensus"] = refuted.joined(unsuccessful.get("no-consensus", IndexSet()))
    left = {
        outcome: tasks for outcome, tasks in unsuccessful.items() if only and outcome not in only
    }
    todo = IndexSet().joined(*(tasks for o, tasks in unsuccessful.items() if o not in left))
    if drives := bool(past.definition.spec.tasks.driver) and not past.progress.driven:
        driver_slices.check_free(state)
    elif not todo:
        which = f"ended as {' or '.join(only)}" if only else "failed or was cancelled"
        raise Refused(
            "conflict", f"there is nothing to retry: no task of job {past.summary.id} {which}"
        )
    return _Work(todo, left, refuted, drives)


def _again(
    state: ClusterState, past: Past, spec: JobSpec, only: tuple[Outcome, ...], key: str
) -> Steps[Job]:
    todo, left, refuted, drives = yield from _to_retry(state, past, only)
    if not drives:
        spec = spec.replace(open=False, driver=None)
    latest = {}
    for parent in spec.parents:
        latest[parent] = yield from read(changes.LatestRetry(parent))
    definition = Definition(
        identity=past.definition.identity,
        spec=spec.with_parents(latest).once().replace(rechecks=None),
        todo=todo.to_runs(),
        earlier=(past.summary.id, *past.definition.earlier),
        stage=past.definition.stage,
        carried={outcome: tasks.to_runs() for outcome, tasks in left.items()},
    )
    cancelled = sum(len(left.get(outcome, ())) for outcome in NEVER_FINISHED)
    progress = Progress(
        submitted=state.now.wall,
        succeeded=past.progress.succeeded - len(refuted),
        failed=sum(map(len, left.values())) - cancelled,
        cancelled=cancelled,
        cached=past.progress.cached,
        widest=past.progress.widest,
        checksum=past.progress.checksum,
    )
    return (yield from admission.admit(state, definition, key, progress))


def _held_back_by(past: Past) -> Steps[list[int]]:
    """List the jobs whose tasks this one kept from running. Each comes after its parents."""
    found: set[int] = set()
    jobs = deque([past.summary.id, *past.definition.earlier])
    while jobs:
        children = set((yield from read(changes.Dependents(jobs.popleft())))) - found
        found |= children
        jobs += sorted(children)
    return sorted(found)

"""Checks and admits new jobs, and tells their submitters why they may have to wait."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from runrig_orchestrator.jobs import (
    class_rules,
    driver_slices,
    idempotency,
    lifecycle,
    open_jobs,
    parents,
    untrusted_rules,
    users,
)
from runrig_orchestrator.state import ClusterState, Definition, Job, Progress, Wording
from runrig_orchestrator.state.changes import (
    CountItems,
    ItemsCopied,
    JobAdded,
    JobByKey,
    Past,
    Summaries,
)
from runrig_orchestrator.state.progress import Stage
from runrig_orchestrator.waiting import bookings, conditions
from runrig_shared import limits
from runrig_shared.errors import Refused
from runrig_shared.events.gateway import NewJob, SubmitBatch, SubmitJob
from runrig_shared.events.orchestrator import BatchAccepted, JobsAccepted
from runrig_shared.events.values import Reason
from runrig_shared.job import conflicts, recurrence
from runrig_shared.job.grant import Identity
from runrig_shared.job.index_ranges import NO_TASKS, IndexSet
from runrig_shared.job.spec import JobSpec
from runrig_shared.scheduling import explain
from runrig_shared.service.core import Effects, LogLine, Steps, read

MAX_LIVE_JOBS = 1_000_000
MAX_PROJECTS = 1000


def submit(state: ClusterState, request: SubmitJob) -> Effects:
    if known := (yield from read(JobByKey(request.identity.user, request.job_key))):
        yield from _check_repeat(state, known, request.spec, {})
        yield JobsAccepted(ask=request.ask, jobs=(known.summary,), created=False)
        return
    definition = yield from _checked(state, request.identity, request.spec, {})
    job = yield from admit(state, definition, request.job_key, hold=request.hold)
    yield JobsAccepted(ask=request.ask, jobs=(job.summary(),), notices=notices(state, job))


def submit_batch(state: ClusterState, request: SubmitBatch) -> Effects:
    """Check every job before any is admitted. As a parent, -N is the batch's Nth job."""
    identity, summaries = request.identity, {}
    checked: dict[str, tuple[int, bool, Definition]] = {}
    ids: dict[int, int] = {}  # What -N stands for, where that is not a job yet to be admitted.
    specs: dict[int, JobSpec] = {}  # Those that are.
    for number, new in enumerate(request.jobs, 1):
        stage = _stage(request, new, pipeline=ids.get(-1, state.jobs.next_id))
        env = request.env | new.spec.execution.env if new.spec.execution.env else request.env
        spec = new.spec.replace(env=env).with_parents(ids)
        try:
            if stage and spec.policy.every:
                raise Refused("invalid", "a stage runs once, so it cannot have --every")
            if known := (yield from read(JobByKey(identity.user, new.job_key))):
                _check_same_stage(known, stage, is_first=number == 1)
                yield from _check_repeat(state, known, spec, specs)
                summaries[new.job_key], ids[-number] = known.summary, known.summary.id
            elif new.job_key in checked:
                ids[-number], _, first = checked[new.job_key]
                spec = yield from parents.resolve(state, identity.user, spec, specs)
                yield from idempotency.check("an earlier one", first.spec, spec)
            else:
                definition = yield from _checked(state, identity, spec, specs)
                if stage:
                    definition = replace(definition, stage=stage)
                checked[new.job_key] = -number, new.hold, definition
                specs[-number] = definition.spec
        except Refused as error:
            which = f"stage {stage.name}" if stage else f"job {number} of the batch"
            raise Refused(error.code, f"{which}: {error}") from None
    unlike = {}  # Notices look at every node, so they are made once for like jobs.
    for key, (stand_in, hold, definition) in checked.items():
        if definition.spec.parents:
            definition = replace(definition, spec=definition.spec.with_parents(ids))
        job = yield from admit(state, definition, key, hold=hold)
        ids[stand_in] = job.id
        summaries[key] = job.summary()
        unlike[job.needs, job.job_class.name, job.spec.resources.time, job.progress.stop] = job
    yield BatchAccepted(
        ask=request.ask,
        jobs=tuple(summaries[new.job_key] for new in request.jobs),
        created=tuple(checked.pop(new.job_key, None) is not None for new in request.jobs),
        notices=tuple({text: None for job in unlike.values() for text in notices(state, job)}),
    )


def _stage(request: SubmitBatch, job: NewJob, pipeline: int) -> Stage | None:
    if not request.pipeline:
        return None
    count = len(request.jobs)
    return Stage(name=job.stage, pipeline=pipeline, pipeline_name=request.pipeline, stages=count)


def _check_same_stage(known: Past, stage: Stage | None, is_first: bool) -> None:
    """The first stage has the pipeline's key, so it decides whether all are new or none is."""
    if stage is None:
        return
    had, pipeline = known.definition.stage, known.summary.id if is_first else stage.pipeline
    if not had or (had.name, had.stages, had.pipeline) != (stage.name, stage.stages, pipeline):
        holder = f"pipeline p{had.pipeline}" if had else f"job {known.summary.id}"
        raise Refused("conflict", f"{holder} has this key, and other stages: give a new key")


def admit(
    state: ClusterState,
    definition: Definition,
    key: str,
    progress: Progress | None = None,
    hold: bool = False,
) -> Steps[Job]:
    """Add a job that has been checked. A key that begins with a tab cannot be a user's."""
    ident, tasks, wall = state.jobs.next_id, definition.spec.tasks, state.now.wall
    if tasks.open:
        upload = open_jobs.upload_of(ident)
        if tasks.items:  # It is a retry, which goes on from these.
            yield ItemsCopied(tasks.items, upload)
        definition = replace(definition, spec=definition.spec.replace(items=upload))
    progress = progress or Progress(submitted=wall)
    progress.sweep, progress.open, progress.active = tasks.sweep, tasks.open, wall
    progress.driver_job = ident + 1 if tasks.driver else None
    job = Job(state.batch, ident, state.jobs.compacted(definition), progress, NO_TASKS, {})
    state.add_job(job)
    yield JobAdded(job, key)
    yield LogLine("job accepted", {"job": job.id, "user": job.user, "tasks": job.total})
    if hold:
        job.hold(Wording.of("submitted with --hold"))
    users.hold_if_paused(state, job)
    job.mode.admitted()
    if tasks.driver:
        yield from admit(state, driver_slices.definition_for(job), f"\tdriver of {job.id}")
    if job.spec.conditions:
        yield from conditions.look_up(state, job)
    if ended := tuple(sorted(job.spec.must_succeed - job.waits_for)):
        yield from state.save()
        for parent in (yield from read(Summaries(ended))).values():
            if parent.state != "succeeded":
                lifecycle.fail_dependent(state, job, parent.id, parent.state)
                lifecycle.end_if_done(state, job)
                break
    return job


def notices(state: ClusterState, job: Job) -> tuple[str, ...]:
    if job.progress.stop:
        return (f"It will not run: {job.progress.stop.text}.",)
    if job.spec.is_booking:
        return ()
    found = [*class_rules.notices(state.config, job)]
    found += untrusted_rules.notices(state.config, job.spec)
    if job.spec.policy.only_reserved:
        if not any(node.reserved_for == job.user for node in state.nodes.values()):
            found.append(f"{job.user} holds no reserved node. The job will wait for one.")
    elif why := why_no_node_fits(state, job):
        helped = " A provider may start a node for it." if state.config.providers else ""
        causes = " ".join(each.text for each in why)
        found.append(f"{causes}{helped or ' The job will wait.'}")
    if job.driver and len(state.jobs.drivers) > state.config.drivers.slices:
        found.append(f"The job will wait, as {driver_slices.all_taken(state)}.")
    return tuple(found)


def why_no_node_fits(state: ClusterState, job: Job) -> list[Reason]:
    """Give the reasons that `why` will have from the schedulers, if no node could run it."""
    needs, refusals, usable = job.needs, Counter[str](), 0
    if needs.whole:
        return []  # Only a scheduler knows which nodes would do.
    for node in (node for node in state.nodes.values() if node.info):
        code = node.refusal_of(job, needs)
        if code and not (code == "booked" and job.is_held_back):  # That may be over by its turn.
            refusals[code] += 1
        elif (usable := usable + 1) >= needs.nodes:
            return []
    infos = [node.info for node in state.nodes.values() if node.info]
    if up := [(info.name, info.capacity) for info in infos if info.state == "up"]:
        return list(explain.impossible(needs, refusals, up, usable))
    if down := next((info for info in infos if info.reason), None):
        return [Reason.public(down.state, f"No node is up. {explain.state_of(down)}")]
    return [explain.NO_NODES]


def _check_repeat(
    state: ClusterState, known: Past, spec: JobSpec, batch: Mapping[int, JobSpec]
) -> Effects:
    if spec.policy.after_each:
        spec = yield from parents.resolve(state, known.summary.user, spec, batch)
    yield from idempotency.check_job(known, spec)


def _checked(
    state: ClusterState, identity: Identity, spec: JobSpec, batch: Mapping[int, JobSpec]
) -> Steps[Definition]:
    _check_spec(state, spec)
    yield from _check_items(spec)
    spec = yield from parents.resolve(state, identity.user, spec, batch)
    spec = untrusted_rules.agree(state.config, class_rules.agree(state.config, identity.user, spec))
    spec = _with_begin(state, identity.user, spec)
    project = spec.policy.project
    if project and state.meter.projects_besides(identity.user, project) >= MAX_PROJECTS:
        raise Refused("conflict", f"a user's usage is kept under at most {MAX_PROJECTS:,} projects")
    return Definition(identity=identity, spec=spec)


def _with_begin(state: ClusterState, user: str, spec: JobSpec) -> JobSpec:
    """Maintenance and an interval begin now by default, and a cron expression when it says."""
    policy, wall = spec.policy, state.now.wall
    if policy.every and recurrence.is_cron(policy.every):
        start = max(policy.begin or 0, wall) - 1e-3
        spec = spec.replace(begin=recurrence.next_due(policy.every, policy.timezone, 0, start))
    elif policy.every or spec.role.maintenance:
        spec = spec.replace(begin=policy.begin or wall)
    return bookings.book(state, user, spec) if spec.is_booking else spec


def _check_spec(state: ClusterState, spec: JobSpec) -> None:
    if len(state.jobs) >= MAX_LIVE_JOBS:
        raise Refused("conflict", f"the cluster is at its limit of {MAX_LIVE_JOBS:,} live jobs")
    tasks, total = spec.tasks, len(IndexSet.from_runs(spec.tasks.indices))
    limits.check_tasks(total)
    if tasks.open != (total == 0) or (tasks.open and tasks.items) or spec.role.drives:
        raise Refused("invalid", "a job has its tasks from the start, unless it is open")
    conflicts.check(conflicts.labels_of(spec.to_fields()))
    if spec.ranks.contract and not spec.ranks.nodes:
        raise Refused("invalid", "a job with a contract has ranks, if only one")
    if spec.role.validates or spec.role.rechecks:
        raise Refused("invalid", "only the orchestrator makes a job that checks another")
    if (tasks.driver or spec.is_broadcast) and not tasks.open:
        raise Refused("invalid", "a job with a driver, or with a task for each node, is open")
    if tasks.driver:
        driver_slices.check_free(state)


def _check_items(spec: JobSpec) -> Effects:
    tasks = spec.tasks
    if tasks.items:
        unbroken, count, widths = yield from read(CountItems(tasks.items))
        if unbroken != count or tasks.indices != ((1, count, 1),):
            has = f"the job has {len(IndexSet.from_runs(tasks.indices)):,} tasks"
            raise Refused("invalid", f"{has}, but {unbroken:,} items came in order")
        if widths != {len(tasks.columns)}:
            raise Refused("invalid", "every item needs one cell for each of the job's columns")

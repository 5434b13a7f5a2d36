"""Applies the rules of a job's class, on admission and when the job is updated."""

from collections.abc import Iterator
from typing import Any

from runrig_orchestrator.jobs import lifecycle
from runrig_orchestrator.state import ClusterState, Job, Wording
from runrig_shared.config import Config
from runrig_shared.errors import BadInput
from runrig_shared.events.gateway import UpdateJobs
from runrig_shared.job.spec import JobSpec
from runrig_shared.scheduling import explain
from runrig_shared.scheduling.caps import NO_LIMIT, allowances
from runrig_shared.scheduling.resources import Resources
from runrig_shared.service.core import Effects
from runrig_shared.units import MILLI, format_time


def agree(config: Config, user: str, spec: JobSpec) -> JobSpec:
    """Fill in a spec's class and time limit, or refuse what the class does not allow."""
    name = spec.policy.job_class
    if spec.role.maintenance:  # It takes no room, so no class's rules apply.
        return spec.replace(job_class=config.classes.default.name)
    if spec.role.reservation and not name:
        name = config.classes.for_reserving().name
    job_class = config.classes.for_user(name, user)
    if spec.role.reservation and job_class.policy != "reserve":
        raise BadInput(f"the class {job_class.name} is {job_class.policy}, so it cannot reserve")
    if spec.policy.only_reserved and job_class.policy == "reserve":
        raise BadInput(f"the class {job_class.name} takes whole nodes, so it cannot use --reserved")
    if spec.resources.app and job_class.policy == "reserve":
        raise BadInput(f"the class {job_class.name} takes whole nodes, so it cannot run an app")
    most = job_class.max_time
    time = spec.resources.time or job_class.default_time or most
    if time and most and time > most:
        raise BadInput(
            f"a time limit of {format_time(time)} is past the most that the class "
            f"{job_class.name} allows, {format_time(most)}"
        )
    return spec.replace(job_class=job_class.name, time=time)


def renew(config: Config, user: str, spec: JobSpec) -> JobSpec:
    """Apply the rules again to an earlier job. If its class has gone, it gets the default one."""
    known = spec.policy.job_class in config.classes.by_name
    return agree(config, user, spec if known else spec.replace(job_class=""))


def notices(config: Config, job: Job) -> Iterator[str]:
    job_class, project = job.job_class, job.spec.policy.project
    if job_class.preempt and not job.spec.retry.requeue:
        yield (
            f"Tasks in the class {job_class.name} may be evicted, and under --no-requeue an "
            "evicted task fails."
        )
    gpus = job.spec.resources.gpus * (1 if job.spec.resources.gpu_memory else MILLI)
    least = Resources(job.needs.millicpus, job.needs.memory or 0, gpus)
    for bound in allowances(config, job_class, job.user, lambda: NO_LIMIT):
        if not bound.room.holds(least):
            limit = explain.describe_allowance(bound)
            yield f"{limit}, which is less than one task takes. The job will wait."
    if job_class.policy == "fair-share" and not config.shares.tree.place(job.user, project):
        who = f"{job.user}, in the project {project}," if project else job.user
        yield f"The share tree has no place for {who} so the job gets only room that others leave."


def update(state: ClusterState, request: UpdateJobs) -> Effects:
    """Change all the jobs named, or none. A range of ids may take in unlisted jobs, which stay."""
    jobs = yield from lifecycle.live_jobs(state, request.caller, request.jobs)
    given = request.model_dump(include={"time", "max_running", "priority", "job_class"})
    changes = {
        name: value if name == "priority" else value or None
        for name, value in given.items()
        if value is not None
    }
    for job, spec in [(job, _updated(state.config, job, changes)) for job in jobs if job.listed]:
        job.redefine(spec)
        state.reclassify(job)
        job.note("updated", Wording.of(f"{request.caller.user} set {_in_words(changes)}."))
        state.allocations.mark_queued(job, "recall")
        for allocation in job.allocations.values():
            state.allocations.resend(allocation)
            if allocation.serves_line:
                job.mode.wind_down(allocation)
    yield from lifecycle.list_jobs(state, request.ask, request.jobs)


def _in_words(changes: dict[str, Any]) -> str:
    def setting(name: str, value: Any) -> str:
        value = "none" if value is None else format_time(value) if name == "time" else value
        return f"--{name.removeprefix('job_').replace('_', '-')} to {value}"

    return ", ".join(setting(*each) for each in changes.items()) or "nothing"


def _updated(config: Config, job: Job, changes: dict[str, Any]) -> JobSpec:
    spec = job.spec.replace(**changes)
    if not changes.keys() & {"time", "job_class"}:
        return spec
    if spec.is_booking:
        raise BadInput(f"job {job.id} is a reservation for a set time: cancel it, and make another")
    spec = (agree if "job_class" in changes else renew)(config, job.user, spec)
    new = config.classes[spec.policy.job_class]
    if spec.has_replicas and new.policy == "reserve":
        raise BadInput(f"job {job.id} has replicas, so it cannot join a reserve class")
    if job.allocations and (new.policy == "reserve") != (job.job_class.policy == "reserve"):
        raise BadInput(f"job {job.id} has started, so it cannot join or leave a reserve class")
    return spec

"""Gives a job its driver, if the cluster's slices allow. `modes.driver` runs it."""

from runrig_orchestrator.state import ClusterState, Definition, Job, Wording
from runrig_shared.errors import Refused
from runrig_shared.job.spec import JobSpec
from runrig_shared.units import format_size, plural

_INHERITED = (
    *("env", "folder", "umask", "job_class", "project", "only_reserved", "on", "not_on"),
    *("inputs", "large_inputs", "setup", "setup_time", "ship", "install_from", "environment"),
    *("image", "secret_names", "secrets_id"),
)


def definition_for(job: Job) -> Definition:
    own = JobSpec.build(
        command=("/bin/sh", "-c", job.spec.tasks.driver),
        name=f"driver of job {job.id}",
        drives=job.id,
        **{name: job.spec.get(name) for name in _INHERITED},
    )
    return Definition(identity=job.definition.identity, spec=own)


def check_free(state: ClusterState) -> None:
    """Where the configuration queues no drivers, a job has its slice from its admission on."""
    rules = state.config.drivers
    if not rules.slices:
        raise Refused("conflict", "this cluster runs no drivers: its [drivers] memory is 0")
    if rules.refuse and len(state.jobs.drivers) >= rules.slices:
        raise Refused("conflict", f"{all_taken(state)}, and this cluster queues no drivers")


def all_taken(state: ClusterState) -> str:
    rules, drivers = state.config.drivers, state.jobs.drivers
    jobs = sorted(drivers, key=lambda job: not drivers[job].allocations)
    named = ", ".join(map(str, jobs[: min(5, rules.slices)]))
    return (
        f"no driver slice is free: {format_size(rules.memory)} makes "
        f"{plural(rules.slices, 'slice')} of {format_size(rules.slice)}, held for "
        f"{'jobs' if rules.slices > 1 else 'job'} {named}{', ...' if rules.slices > 5 else ''}"
    )


def close_if_lost(job: Job) -> None:
    """A repair of the database may have lost an open job's driver."""
    if job.spec.tasks.driver and job.driver is None and job.progress.open:
        progress = job.edit()
        progress.open, progress.flaw = False, Wording.of("its driver was lost")

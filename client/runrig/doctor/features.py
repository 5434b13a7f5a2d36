"""Checks a cluster's providers, counted resources, reservations, pipelines, GPUs and results."""

from collections.abc import Iterator

from runrig.api import table
from runrig.api.connection import Api
from runrig.doctor import Finding
from runrig_shared.answers import idle_gpus, reservations
from runrig_shared.answers.cluster import Load
from runrig_shared.answers.jobs import JobsPage
from runrig_shared.answers.nodes import Providers
from runrig_shared.answers.users import User
from runrig_shared.units import plural

NAMED = 5
JOBS_LOOKED_AT, TASKS_LOOKED_AT = 20, 100


def providers(api: Api) -> Iterator[Finding]:
    for each in api.get(Providers, "/providers").providers:
        if each.problem:
            text = f"The provider {each.name} is failing: {each.problem.rstrip('.')}."
            yield Finding("providers", "problem", text, "Mend the cause. It then tries again.")
        else:
            text = f"{each.name} has {plural(len(each.nodes), 'node')}, of at most"
            yield Finding("providers", "ok", f"The provider {text} {each.max_nodes:,}.")
        for node in [node for node in each.nodes if node.problem][:NAMED]:
            text = f"{node.name} may still cost money: it could not be stopped: {node.problem}"
            fix = f"Stop it by hand, then `runrig providers --forget {node.name}`."
            yield Finding("providers", "problem", f"{text.rstrip('.')}.", fix)


def load(api: Api, me: User, now: float) -> Iterator[Finding]:
    found = api.get(Load, "/load", users=0)
    for each in found.resources:
        text = f"{each.used:,} of {each.total:,} {each.name} in use"
        text += (
            f"; {plural(each.waiting_jobs, 'job')} could use more." if each.waiting_jobs else "."
        )
        if each.waiting_jobs and not each.used:
            fix = "If that lasts, `runrig why JOB` says what a waiting job lacks."
            yield Finding("resources", "warning", text, fix)
        else:
            yield Finding("resources", "ok", text)
    for booked in found.reservations[:NAMED]:
        text = f"On {reservations.with_nodes(booked, now)}."
        if booked.maintenance and booked.under_way:
            yield Finding("reserved", "warning", text, f"`runrig cancel {booked.job}` ends it.")
        else:
            yield Finding("reserved", "ok", text)
    for pipeline in [each for each in found.pipelines if each.jobs["held"]][:NAMED]:
        text = f"Pipeline p{pipeline.id} has {plural(pipeline.jobs['held'], 'stage')} held."
        fix = f"`runrig why p{pipeline.id}` says why; then release or cancel it."
        yield Finding("pipelines", "warning", text, fix)
    idle = [each for each in found.idle_gpus if me.admin or each.user == me.name]
    for gpus in idle_gpus.by_job(idle)[:NAMED]:
        fix = f"`runrig show {gpus[0].job}` says what it uses. Cancel it if it is stuck."
        yield Finding("idle-gpus", "warning", f"Job {idle_gpus.in_words(gpus, now)}.", fix)


def results(api: Api, me: User) -> Iterator[Finding]:
    """It reads only the user's own output, even for an administrator."""
    jobs = api.get(JobsPage, "/jobs", user=me.name, limit=JOBS_LOOKED_AT).jobs
    for job, found in table.latest(api, jobs, NAMED, TASKS_LOOKED_AT):
        if found.unreadable:
            text = f"Job {job.id} has no readable result for {found.unreadable:,} of the latest"
            text += f" {plural(found.total, 'task')} that succeeded."
            fix = f"End stdout with one line of JSON. `runrig results {job.id}` says what is amiss."
            yield Finding("results", "warning", text, fix)

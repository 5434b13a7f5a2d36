"""The orchestrator's part of `runrig why`, which is everything but the wait for room."""

import math
from collections.abc import Iterator
from itertools import chain

from runrig_orchestrator.jobs import driver_slices, lifecycle
from runrig_orchestrator.modes.gang.mode import GangMode
from runrig_orchestrator.modes.replicated.mode import ReplicatedMode
from runrig_orchestrator.modes.worker import WorkerMode
from runrig_orchestrator.queries import why_modes, why_waiting
from runrig_orchestrator.queries.why_modes import NAMES_SHOWN, node_names, reason
from runrig_orchestrator.results.retry_backoff import Backoffs
from runrig_orchestrator.state import ClusterState, Job, Wording
from runrig_orchestrator.state.allocation import Allocation
from runrig_orchestrator.state.changes import FailureCauses, Listing, Past
from runrig_shared import routing_keys
from runrig_shared.config.classes import DRIVERS
from runrig_shared.events.gateway import DescribeJobs, ExplainJob
from runrig_shared.events.values import Reason
from runrig_shared.events.views import JobExplained, JobsDescribed
from runrig_shared.job.causes import INSTALLING, Cause, public_detail
from runrig_shared.scheduling.resources import Resources
from runrig_shared.service.core import Effects, Steps, read
from runrig_shared.units import format_time, plural

CAUSES_SHOWN = 5


def explain(state: ClusterState, request: ExplainJob) -> Effects:
    past = yield from lifecycle.stored_job(state, request.job)
    wanting, like, installing = None, None, None
    if state.jobs.is_live(request.job):
        job = state.jobs[request.job]
        reasons, installing = [*_of_live_job(state, job)], _installing(job)
        wanting, like = _wants_room(state, job) or (None, None)
    else:
        reasons = [*_ended(past)]
    if past.summary.tasks.failed:
        reasons += yield from _failures(past)
    yield JobExplained(
        ask=request.ask,
        job=past.summary,
        reasons=tuple(reasons),
        wants_room=wanting is not None,
        driver_job=None if wanting == request.job else wanting,
        like=like,
        installing=installing,
    )


def describe(state: ClusterState, request: DescribeJobs) -> Effects:
    """Add to the stored jobs what each of them waits for."""
    yield from state.save()
    stored, jobs = (yield from read(Listing(request))), []
    assert isinstance(stored, JobsDescribed)
    for each in stored.jobs:
        if (job := state.jobs.get(each.shown.job.id)) and each.shown.job.tasks.waiting:
            code = next((first.code for first in _of_live_job(state, job)), None)
            each = each._replace(code=code, wants_room=_wants_room(state, job))
        jobs.append(each)
    yield JobsDescribed.model_construct(ask=request.ask, jobs=tuple(jobs), next=stored.next)


def _wants_room(state: ClusterState, job: Job) -> tuple[int, int | None] | None:
    """Name the job, or its driver, that the feeder can explain, and the first in its line."""
    like = job.line.waiting[0] if job.line else None
    if state.paused_until:
        return None
    if job.wanted > job.held:
        return job.id, like
    return (job.driver.id, like) if job.driver and job.driver.ready and _has_slice(state) else None


def _of_live_job(state: ClusterState, job: Job) -> Iterator[Reason]:
    return chain(_held_back(state, job), _setbacks(state, job), _running(job))


def _held_back(state: ClusterState, job: Job) -> Iterator[Reason]:
    progress, most = job.progress, job.spec.tasks.max_running
    if progress.stop:
        yield reason("stopping", progress.stop, "Its tasks are being stopped: ")
    if progress.hold:
        fix = f". `runrig release {job.id}` lets it go on."
        yield reason("held", progress.hold, "The reason: ", fix)
    yield from why_waiting.parents(state, job)
    yield from why_waiting.barriers(state, job)
    yield from why_waiting.shortages(state, job)
    yield from why_waiting.counterparts(job)
    if job.awaiting:
        which = "other calls, or of equal ones" if job.spec.tasks.executor_key else "other calls"
        text = f"It has {plural(len(job.awaiting), 'call')} waiting for the values of {which}."
        yield Reason.public("dependency", text)
    if job.queued_at:
        allocation = job.queued_at[0]
        text = f"It is queued on {allocation.node_name}, where job {allocation.job} is running."
        yield Reason.public("queued", text)
    if job.ready and state.paused_until:
        text = "The cluster starts nothing: it is shutting down, or `runrig status` says why."
        yield Reason.public("paused", text)
    if job.ready and job.held >= (most or math.inf):
        yield Reason.public("max-running", f"It is at its --max-running of {most}.")
    if job.driver and job.driver.ready and not _has_slice(state):
        yield Reason.public("no-slice", f"Its driver waits, as {driver_slices.all_taken(state)}.")
    if isinstance(job.mode, WorkerMode) and not progress.stop:
        yield from why_modes.workers(job.mode)


def _setbacks(state: ClusterState, job: Job) -> Iterator[Reason]:
    if failed := len(job.requeued.backing_off):
        due = min(at for at, ident, _ in state.part(Backoffs).due if ident == job.id)
        words = Wording.of(f"{plural(failed, 'task')} failed", f" ({job.last_failure})")
        wait = format_time(max(0, due - state.now.mono))
        yield reason("back-off", words, after=f" and will be tried again, the next in {wait}.")
    full = [info for ident in sorted(job.disk_full) if (info := state.nodes.ensure(ident).info)]
    for info in full[:NAMES_SHOWN] if job.ready else ():
        text = f"Its files do not fit on the disk of {info.name}"
        yield reason("no-space", Wording.of(text, f": {dict(info.disk_full)[job.id]}"))
    if outgrown := len(job.requeued.outgrown):
        text = f"{plural(outgrown, 'task')} ran out of memory, and will be tried again with more"
        yield Reason.public("memory-growth", f"{text} once the others have started.")
    absent = (info for n in job.nodes if (info := state.nodes[n].info) and not info.connected)
    for name in sorted(info.name for info in absent if not routing_keys.is_untrusted(info.id)):
        yield Reason.public("no-agent", f"It has a task on {name}, whose agent has stopped.")
    all_stay = sum(each.tasks for each in job.staying.values()) == len(job.allocations)
    leaving = () if all_stay else job.allocations.values()  # A job may have many thousands.
    if evicted := [each.evicted_for for each in leaving if each.evicted_for is not None]:
        other = f" for job {evicted[0]}" if evicted[0] else ""
        text = f"It has {plural(len(evicted), 'task')} being evicted{other}, to start again."
        yield Reason.public("evicting", text)


def _running(job: Job) -> Iterator[Reason]:
    progress, held, busy = job.progress, job.allocations.values(), len(job.busy)
    preparing = [each for each in held if each.preparing] if _is_staged(job) else []
    yield from _preparations(job, preparing)
    if busy and job.spec.role.reservation:
        names = ", ".join(sorted(each.node_name for each in held))
        part = f": {busy:,} of {plural(job.total, 'node')}" if busy < job.total else ""
        yield Reason.public("reserved", f"It holds {names} for the jobs of {job.user}{part}.")
    elif isinstance(job.mode, GangMode):
        yield from why_modes.gangs(job.mode)
    elif busy > len(preparing):
        running = plural(busy - len(preparing), "attempt" if job.spec.has_replicas else "task")
        yield Reason.public("running", f"It has {running} running on {_where(job)}.")
    if progress.flaw:
        yield reason("driver-failed", progress.flaw, "It will end as failed, as ")
    if progress.open and not progress.stop:
        yield why_modes.open_job(job)
    if isinstance(job.mode, ReplicatedMode):
        yield from why_modes.replicas(job.mode.sets)


def _is_staged(job: Job) -> bool:
    files, software = job.spec.files, job.spec.resources.app or job.spec.execution.image
    return bool(files.inputs or files.input_from or files.setup or software)


def _preparations(job: Job, preparing: list[Allocation]) -> Iterator[Reason]:
    limit = format_time(job.spec.files.setup_time)
    output = f", for up to {limit}. `runrig logs {job.id} --stderr` has the output."
    for cause, doing, end in (
        (Cause.BUILDING, "building its project's environment", output),
        (Cause.SETTING_UP, "setting up", output),
        (Cause.PULLING, "pulling its image", "."),
        (Cause.STAGING, "staging its files", "."),
    ):
        if nodes := sorted({each.node_name for each in preparing if each.preparing == cause}):
            yield Reason.public(cause.value, f"It is {doing} on {node_names(nodes)}{end}")


def _installing(job: Job) -> int | None:
    for each in job.allocations.values() if job.spec.files.environment else ():
        if each.preparing and each.queue.step == INSTALLING:
            return next(iter(each.attempts.values())).task
    return None


def _where(job: Job) -> str:
    held = job.allocations.values()
    if len(job.busy) == len(held) and len(job.nodes) > NAMES_SHOWN and not _is_staged(job):
        return plural(len(job.nodes), "node")
    return node_names(sorted({a.node_name for a in held if a.attempts and not a.preparing}))


def _has_slice(state: ClusterState) -> bool:
    rules = state.config.drivers
    held, room = state.allocations.caps.held.get((DRIVERS, ""), (0, Resources()))
    return held < rules.slices and room.memory + rules.slice <= rules.memory


def _ended(past: Past) -> Iterator[Reason]:
    state, tasks, progress = past.summary.state, past.summary.tasks, past.progress
    if state == "succeeded":
        cached = f" The cache had {plural(progress.cached, 'result')}." if progress.cached else ""
        text = f"Every task succeeded.{cached}" if tasks.total else "It had no items."
        yield Reason.public(state, text)
    elif progress.dropped_as == "dependency-failed":
        which = "It" if len(past.dropped) == tasks.total else f"Task {past.dropped!s:.100}"
        yield reason("dependency-failed", progress.reason, f"{which} never ran: ")
    elif progress.stop:
        failure = "init-failed" if progress.init_failures else "max-failures"
        code = failure if state == "failed" else "cancelled"
        yield reason(code, progress.stop, "It was stopped: ")
    elif progress.flaw:
        yield reason("driver-failed", progress.flaw, f"It had {plural(tasks.total, 'item')} when ")
    elif tasks.total > 1 or not tasks.failed:
        counts = f"{tasks.failed:,} failed and {tasks.cancelled:,} were cancelled"
        yield Reason.public(state, f"Of {plural(tasks.total, 'task')}, {counts}.")


def _failures(job: Past) -> Steps[list[Reason]]:
    reasons = []
    for each in (yield from read(FailureCauses(job, CAUSES_SHOWN))):
        who = "It" if job.summary.tasks.total == 1 else f"Task {each.tasks[0]}"
        others = f" {each.count - 1:,} more ended the same way." if each.count > 1 else ""
        public = public_detail(each.outcome, each.exit_code, each.signal, each.cause)
        words = Wording(each.detail or each.outcome, public or each.outcome)
        how = f"failed on {each.node}" if each.node else "did not run"
        reasons.append(reason(each.outcome, words, f"{who} {how}: ", f".{others}"))
    return reasons

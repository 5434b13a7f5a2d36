"""Routes that explain jobs: why one waits, its statistics, its timeline and its contract."""

import asyncio
import contextlib

from runrig_gateway.api import privacy
from runrig_gateway.api.output_reader import Reader
from runrig_gateway.api.routes import providers
from runrig_gateway.api.routing import new_router
from runrig_gateway.api.schemas.parameters import Authenticated, JobId, TaskIndex, job_ids
from runrig_gateway.context import Call
from runrig_shared import limits
from runrig_shared.answers import job_details as answers
from runrig_shared.answers.contracts import Performance
from runrig_shared.answers.conversion import from_attributes
from runrig_shared.errors import Refused
from runrig_shared.events import gateway as asks
from runrig_shared.events.feeder import WaitExplained, WaitsNamed
from runrig_shared.events.monitor import ContractShown
from runrig_shared.events.values import Reason
from runrig_shared.events.views import (
    JobExplained,
    JobsDescribed,
    JobShown,
    Statistics,
    StatisticsShown,
    StoryTold,
    TasksListed,
)

INSTALLER_LINES = 5

_STATE_WORDS = {
    "waiting": "is waiting",
    "held": "is held",
    "running": "is running",
    "succeeded": "succeeded",
    "failed": "failed",
    "cancelled": "was cancelled",
}

router = new_router()


@router.get("/jobs/{job}/why")
async def why(job: JobId, call: Authenticated) -> answers.Why:
    """Say why a job waits, or how it ended."""
    ask = call.gateway.runtime.ask
    for _ in range(10):  # A job is "starting" for milliseconds, and what follows is the answer.
        explained = await ask(asks.ExplainJob(job=job), JobExplained)
        reasons = list(explained.reasons)
        if not explained.wants_room:
            break
        wait = asks.ExplainWait(job=explained.driver_job or job, like=explained.like)
        try:
            reasons[:0] = (await ask(wait, WaitExplained, within=3)).reasons
        except Refused as refusal:
            reasons.insert(0, Reason.public("no-feeder", f"Nothing can start: {refusal}."))
        if reasons[0].code != "starting":
            break
        await asyncio.sleep(0.05)
    if explained.wants_room or any(each.code == "resource" for each in reasons):
        reasons[:0] = providers.reasons(call, explained.like or explained.driver_job or job)
    own = privacy.may_read(call.user, explained.job.user)
    shown = [
        answers.Reason(r.code, r.text if own else privacy.public_text(r.public_text, r.code))
        for r in reasons
    ]
    if own and explained.installing is not None:
        shown += await _installers_output(call, job, explained.installing)
    summary = f"Job {job} {_STATE_WORDS[explained.job.state]}."
    summary += " Its driver has no room yet." if explained.driver_job else ""
    summary += f" {shown[0].text}" if shown else ""
    return answers.Why(summary, shown)


@router.get("/job-descriptions")
async def describe(call: Authenticated, ids: str) -> answers.JobDescriptions:
    """Show many jobs, each with its options, its task and what it waits for."""
    ask, jobs = call.gateway.runtime.ask, job_ids(ids, limits.MAX_DESCRIBED)
    found = await ask(asks.DescribeJobs(caller=call.user.caller, jobs=jobs), JobsDescribed)
    wanting = tuple(each.wants_room for each in found.jobs if each.wants_room)
    codes = dict.fromkeys(wanting, "no-feeder")
    if wanting:
        with contextlib.suppress(Refused):
            named = await ask(asks.NameWaits(jobs=wanting), WaitsNamed, within=3)
            codes.update(zip(wanting, named.codes, strict=True))
    described = [
        answers.JobDescription(
            privacy.job_details(call.user, shown),
            privacy.task(call.user, shown.job.user, task) if task else None,
            codes[wants_room] if wants_room else code,
        )
        for shown, task, code, wants_room in found.jobs
    ]
    return answers.JobDescriptions(described, found.next)


async def _installers_output(call: Call, job: int, task: int) -> list[answers.Reason]:
    reader = Reader(call, job, ("stderr",), task=task, tail=4096)
    await reader.read()
    text = b"".join(piece.data for piece in reader.pieces).decode(errors="replace")
    lines = [line.strip()[:200] for line in text.splitlines() if line.strip()]
    return [answers.Reason("installer", f"Installer: {line}") for line in lines[-INSTALLER_LINES:]]


@router.get("/jobs/{job}/statistics")
async def statistics(job: JobId, call: Authenticated) -> Statistics:
    """Show a job's run times, memory and failures."""
    shown = await call.gateway.runtime.ask(asks.ShowStatistics(job=job), StatisticsShown)
    whole = Statistics(**dict(shown))
    return whole if privacy.may_read(call.user, shown.user) else privacy.statistics(whole)


@router.get("/jobs/{job}/events")
async def story(job: JobId, call: Authenticated, task: TaskIndex = None) -> answers.Timeline:
    """Show a job's timeline."""
    reply = await call.gateway.runtime.ask(asks.TellStory(job=job, task=task), StoryTold)
    own = privacy.may_read(call.user, reply.user)
    submission, *rest = (
        from_attributes(
            answers.TimelineEvent,
            event,
            text=event.text if own else privacy.public_text(event.public_text, event.type),
        )
        for event in reply.happenings
    )
    if reply.contract:
        rest += await _violations(call, job, task, submission.at)
        rest.sort(key=lambda event: (event.type == "ended", event.at))
    return answers.Timeline([submission, *rest])


@router.get("/jobs/{job}/contract")
async def show_contract(job: JobId, call: Authenticated, task: TaskIndex = None) -> Performance:
    """Show a task against its contract."""
    ask, caller = call.gateway.runtime.ask, call.user.caller
    shown = await ask(asks.ShowJob(caller=caller, job=job), JobShown)
    if (ranks := shown.spec.ranks).contract is None:
        raise Refused("conflict", f"job {job} has no contract: `submit --contract` gives a job one")
    if task is not None:
        listed = await ask(asks.ListTasks(caller=caller, job=job, first=task, limit=1), TasksListed)
        if not listed.tasks or listed.tasks[0].task != task:
            raise Refused("not-found", f"job {job} has no task {task}")
    found = await ask(asks.ShowContract(job=job, task=task), ContractShown)
    whole = Performance(
        **vars(found.performance),
        job=job,
        state=shown.job.state,
        contract=ranks.contract,
        on_violation=ranks.on_violation,
        migrate_gain=ranks.migrate_gain,
    )
    return whole if privacy.may_read(call.user, shown.job.user) else privacy.contract(whole)


async def _violations(
    call: Call, job: int, task: int | None, submitted: float
) -> list[answers.TimelineEvent]:
    """Ask the monitor for its part of a timeline, all of which is public."""
    request = asks.ShowContract(job=job, task=task)
    is_heard = any(beat.service == "monitor" for beat in call.gateway.heartbeats.alive())
    asking = call.gateway.runtime.ask(request, ContractShown, within=3 if is_heard else 1)
    try:
        performance = (await asking).performance
    except Refused as refusal:
        text = f"What became of its contract is not told: {refusal}."
        return [answers.TimelineEvent(submitted, "omitted", job, None, None, None, text)]
    events = []
    for each in performance.violations:
        cause = "; ".join(filter(None, (each.reason, each.note)))
        text = f"Its contract was broken at iteration {each.iteration:,}: {cause}."
        whose = (job, performance.task, each.attempt, next(iter(each.nodes), None))
        events.append(answers.TimelineEvent(each.at, "contract-broken", *whose, text))
    return events

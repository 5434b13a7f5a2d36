"""Fetches a job's output files, and explains any that are missing."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from runrig.answers import Fetched
from runrig.api import waiting
from runrig.api.connection import Api
from runrig.api.transport import Tell
from runrig.errors import BadInput, Failed, Refused
from runrig.files import local_edits, meter
from runrig.files.downloads import Fetcher
from runrig_shared.answers.job_details import JobDetails
from runrig_shared.answers.output import OutputsPage, OutputsSoFar, TaskOutputs
from runrig_shared.files import manifest
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.states import ENDED
from runrig_shared.net.transfer import Transfer
from runrig_shared.units import plural

NODE_TIMEOUT = 3600.0  # Nothing is heard while a node copies and uploads a running task's files.


def fetch(
    api: Api,
    job: JobDetails,
    folder: Path,
    task: str | None,
    meters: meter.Meters,
    running: bool = False,
) -> Fetched:
    wanted = None if task is None else IndexSet.parse(task)
    job_id = job.id
    if not job.outputs:
        # Another user's patterns are hidden, and then this request is refused with that reason.
        api.get(OutputsPage, f"/jobs/{job_id}/outputs", limit=1)
        raise BadInput(
            f"job {job_id} was submitted without --output, so it has no files to fetch. "
            f"`runrig logs {job_id}` shows what it printed"
        )
    api.patience = waiting.PATIENCE
    states: Counter[str] = Counter()
    with meters("Fetching") as bar:
        transfer = Transfer(api.connection, patience=meter.PATIENCE, progress=bar.advance)
        fetcher = Fetcher(transfer, job_id, folder, job.sweep, bar.tell, bar.expect)
        fetcher.since = local_edits.submitted_at(api, job)
        fetcher.patterns = job.outputs if job.untrusted else None
        fetcher.shipped = job.ship
        if job.inputs and not job.sweep:
            with contextlib.suppress(Refused):  # An administrator may have uploaded them.
                fetcher.inputs = set(manifest.decode(transfer.read(job.inputs)).entries)

        def take(tasks: list[TaskOutputs], so_far: bool) -> None:
            for rank in sorted({each.rank for each in tasks}):
                fetcher.fetch({t.index: t.manifest for t in tasks if t.rank == rank}, rank, so_far)

        # These come first, so that a task which ends meanwhile is among the finished ones.
        early = list(_so_far(api, job, wanted, bar.tell)) if running else []
        take(early, so_far=True)
        unfinished = {each.index for each in early}
        for page in _pages(api, job_id, wanted):
            take(page.tasks, so_far=False)
            states.update({each.index: each.state for each in page.tasks}.values())
            unfinished -= {each.index for each in page.tasks}
    if not states and not unfinished:
        _say_why_nothing(job, task, running)
    if job.state in ENDED and wanted is None:
        fetcher.early_copies().forget()
    if unfinished:
        which = f"Of the tasks fetched, {len(unfinished):,} had" if job.sweep else "The task has"
        api.tell(f"{which} not finished, so these are only the outputs so far.")
    for state in ("failed", "cancelled"):
        if count := states[state]:
            which = plural(count, "task") if job.sweep else "The task"
            how = state if state == "failed" else f"{'was' if count == 1 else 'were'} {state}"
            api.tell(
                f"{which} {how}, so what was left may not be whole: see `runrig why {job_id}`."
            )
    if job.state not in ENDED:
        api.tell(
            f"Job {job_id} has not ended. Fetch again after `runrig wait {job_id}` for the rest."
        )
    api.tell_doubts(job)
    tasks, counts = states.total() + len(unfinished), vars(fetcher.fetched)
    return Fetched(
        job_id,
        job.state,
        str(folder.absolute()),
        tasks,
        **counts,
        running=sorted(unfinished) or None,
    )


def _so_far(
    api: Api, job: JobDetails, wanted: IndexSet | None, tell: Tell
) -> Iterator[TaskOutputs]:
    """Have the nodes store their running tasks' outputs."""
    with Api(tell, api.login, timeout=NODE_TIMEOUT) as slow:
        for index in [each for page in _pages(api, job.id, wanted) for each in page.running]:
            try:
                found = slow.post(OutputsSoFar, f"/jobs/{job.id}/running-outputs", {"task": index})
            except Refused as refusal:
                if refusal.code != "conflict":
                    raise
                tell(f"Task {index} is left out: {refusal}.")
                continue
            for rank in found.ranks:
                if rank.still_open:
                    tell(f"Task {index} is still writing {', '.join(rank.still_open)}.")
                if rank.problem:
                    tell(f"Task {index}: {rank.problem}.")
                if rank.manifest:
                    yield TaskOutputs(index, rank.rank, "running", rank.manifest)


def _pages(api: Api, job: int, wanted: IndexSet | None) -> Iterator[OutputsPage]:
    first: int | None = 0
    while first is not None and (ahead := [first] if wanted is None else wanted.head(1, first)):
        page: OutputsPage = api.get(OutputsPage, f"/jobs/{job}/outputs", first=ahead[0])
        tasks = [each for each in page.tasks if wanted is None or each.index in wanted]
        running = [each for each in page.running if wanted is None or each in wanted]
        yield OutputsPage(tasks, page.next, running)
        first = page.next


def _say_why_nothing(job: JobDetails, tasks: str | None, running: bool) -> None:
    job_id, among = job.id, f" among {tasks}" if tasks else ""
    if job.state not in ENDED:
        early = (
            ", and --running fetches what there is so far"
            if job.tasks.running and not running
            else ""
        )
        raise BadInput(
            f"job {job_id} is still {job.state}, and no task{among} has left outputs yet: "
            f"`runrig wait {job_id}` waits for it{early}"
        )
    if job.state == "succeeded":
        raise BadInput(f"job {job_id} has no task{among} with outputs: see `runrig tasks {job_id}`")
    how = "failed" if job.state == "failed" else "was cancelled"
    raise Failed(f"job {job_id} {how}, and no task{among} left outputs: see `runrig why {job_id}`")

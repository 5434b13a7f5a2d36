"""Fetches a job's output files, and explains any that are missing."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from runrig.answers import Fetched
from runrig.api import waiting
from runrig.api.connection import Api
from runrig.errors import BadInput, Failed, Refused
from runrig.files import local_edits, meter
from runrig.files.downloads import Fetcher
from runrig_shared.answers.job_details import JobDetails
from runrig_shared.answers.output import OutputsPage, TaskOutputs
from runrig_shared.files import manifest
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.states import ENDED
from runrig_shared.net.transfer import Transfer
from runrig_shared.units import plural


def fetch(
    api: Api, job: JobDetails, folder: Path, task: str | None, meters: meter.Meters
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
        for tasks in _with_outputs(api, job_id, wanted):
            for rank in sorted({each.rank for each in tasks}):
                fetcher.fetch({t.index: t.manifest for t in tasks if t.rank == rank}, rank)
            states.update({each.index: each.state for each in tasks}.values())
    if not states:
        _say_why_nothing(job, task)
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
    return Fetched(
        job_id, job.state, str(folder.absolute()), states.total(), **vars(fetcher.fetched)
    )


def _with_outputs(api: Api, job: int, wanted: IndexSet | None) -> Iterator[list[TaskOutputs]]:
    first: int | None = 0
    while first is not None and (ahead := [first] if wanted is None else wanted.head(1, first)):
        page: OutputsPage = api.get(OutputsPage, f"/jobs/{job}/outputs", first=ahead[0])
        if tasks := [each for each in page.tasks if wanted is None or each.index in wanted]:
            yield tasks
        first = page.next


def _say_why_nothing(job: JobDetails, tasks: str | None) -> None:
    job_id, among = job.id, f" among {tasks}" if tasks else ""
    if job.state not in ENDED:
        raise BadInput(
            f"job {job_id} is still {job.state}, and no task{among} has left outputs yet: "
            f"`runrig wait {job_id}` waits for it"
        )
    if job.state == "succeeded":
        raise BadInput(f"job {job_id} has no task{among} with outputs: see `runrig tasks {job_id}`")
    how = "failed" if job.state == "failed" else "was cancelled"
    raise Failed(f"job {job_id} {how}, and no task{among} left outputs: see `runrig why {job_id}`")

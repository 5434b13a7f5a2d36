"""fetch."""

import contextlib
import dataclasses
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from runrig.api import ENDED, Api, Json
from runrig.cli import options, printing
from runrig.cli.following import PATIENCE
from runrig.cli.printing import notice
from runrig.cli.progress import ByteBar
from runrig.fetching import Fetched, Fetcher
from runrig.selection import Selector
from runrig_shared import manifest
from runrig_shared.errors import BadInput, Refusal
from runrig_shared.ranges import IndexSet
from runrig_shared.transfer import Transfer
from runrig_shared.units import format_size, plural


@click.command()
@click.option("--to", type=click.Path(readable=False), metavar="DIR", help="Default: here.")
@click.option("--task", metavar="RANGE", help="Only these tasks of a sweep: 7, 1-100, 1,5.")
@options.as_json
@options.one_job
def fetch(
    selector: Selector, job: str, to: str | None, task: str | None, json_output: bool
) -> None:
    """Copy a job's output files to this machine.

    A single task's go into DIR, and a sweep's under DIR/INDEX/. A file of the same name is
    replaced, unless it is identical, or an input that the task did not change. Run again, it
    goes on from where it stopped.

    \b
    Examples:
      runrig fetch last
      runrig fetch 12 --task 1-10 --to results
    """
    api, folder = selector.api, Path(to or ".")
    wanted = None if task is None else IndexSet.parse(task)
    shown = api.get(f"/jobs/{selector.one(job)}")
    ident = shown["id"]
    if not shown["outputs"]:
        raise BadInput(
            f"job {ident} was submitted without --output, so it has no files to fetch. "
            f"`runrig logs {ident}` shows what it printed"
        )
    api.be_patient(PATIENCE, notice)
    states: Counter[str] = Counter()
    with ByteBar("Fetching") as bar:
        transfer = Transfer(api.connection, patience=bar.PATIENCE, progress=bar.advance)
        fetcher = Fetcher(transfer, ident, folder, shown["sweep"], bar.tell, bar.expect)
        if shown["inputs"] and not shown["sweep"]:
            with contextlib.suppress(Refusal):  # an administrator may have uploaded them
                fetcher.inputs = set(manifest.decode(transfer.read(shown["inputs"])).entries)
        for tasks in _with_outputs(api, ident, wanted):
            fetcher.fetch({each["index"]: each["manifest"] for each in tasks})
            states.update(each["state"] for each in tasks)
    if not states:
        _say_why_nothing(shown, task)
    if states["failed"]:
        which = plural(states["failed"], "task") if shown["sweep"] else "The task"
        notice(f"{which} failed, so what was left may not be whole: see `runrig why {ident}`.")
    if shown["state"] not in ENDED:
        notice(f"Job {ident} has not ended. Fetch again after `runrig wait {ident}` for the rest.")
    if json_output:
        about = {"job": ident, "state": shown["state"], "folder": str(folder.absolute())}
        printing.as_json(about | dataclasses.asdict(fetcher.fetched))
    else:
        click.echo(printing.plain(_summary(fetcher.fetched, folder, shown["sweep"])))


def _with_outputs(api: Api, job: int, wanted: IndexSet | None) -> Iterator[list[Json]]:
    first = 0
    while first is not None and (ahead := [first] if wanted is None else wanted.head(1, first)):
        page = api.get(f"/jobs/{job}/outputs", first=ahead[0])
        if tasks := [each for each in page["tasks"] if wanted is None or each["index"] in wanted]:
            yield tasks
        first = page["next"]


def _say_why_nothing(job: Json, tasks: str | None) -> None:
    ident, among = job["id"], f" among {tasks}" if tasks else ""
    if job["state"] not in ENDED:
        raise BadInput(
            f"job {ident} is still {job['state']}, and no task{among} has left outputs yet: "
            f"`runrig wait {ident}` waits for it"
        )
    if job["state"] == "succeeded":
        raise BadInput(f"job {ident} has no task{among} with outputs: see `runrig tasks {ident}`")
    how = "failed" if job["state"] == "failed" else "was cancelled"
    notice(f"Job {ident} {how}, and no task{among} left outputs: see `runrig why {ident}`.")
    sys.exit(1)


def _summary(fetched: Fetched, folder: Path, sweep: bool) -> str:
    words = f"Fetched {plural(fetched.files, 'file')} ({format_size(fetched.bytes)})"
    words += f" of {plural(fetched.tasks, 'task')}" if sweep else ""
    same = f"; {fetched.unchanged:,} already there" if fetched.unchanged else ""
    return f"{words} into {folder.absolute()}{same}."

"""The command `fetch`, which copies a job's output files to this machine."""

from pathlib import Path

import click

from runrig.api.connection import Api
from runrig.cli import options, selection
from runrig.cli.output import printing
from runrig.cli.output.progress import ByteBar
from runrig.files import outputs
from runrig_shared.units import format_size, plural


@click.command()
@click.option(
    "--to", type=click.Path(readable=False), metavar="DIR", help="Where to put them. Default: here."
)
@click.option("--task", metavar="RANGE", help="Only these tasks of a sweep: 7, 1-100, 1,5.")
@click.option("--running", is_flag=True, help="Also take running tasks' outputs so far.")
@options.as_json
@selection.one_job
def fetch(
    api: Api, job: int, to: str | None, task: str | None, running: bool, json_output: bool
) -> None:
    """Copy a job's output files to this machine.

    A single task's go into DIR, and a sweep's under DIR/INDEX/. A file of the same name is
    replaced, but if it has changed since the job was submitted, it is kept as NAME.~1~. Run again,
    it goes on from where it stopped.

    \b
    Examples:
      runrig fetch last
      runrig fetch last --running --to peek
      runrig fetch 12 --task 1-10 --to results
    """
    shown = api.job(job)
    fetched = outputs.fetch(api, shown, Path(to or "."), task, ByteBar, running)
    words = f"Fetched {plural(fetched.files, 'file')} ({format_size(fetched.bytes)})"
    words += f" of {plural(fetched.tasks, 'task')}" if shown.sweep else ""
    words += " so far" if fetched.running else ""
    same = f"; {fetched.unchanged:,} already there" if fetched.unchanged else ""
    printing.result(fetched, json_output, f"{words} into {fetched.folder}{same}.")

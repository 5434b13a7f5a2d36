"""The command `exec`, and the terminal of `run --pty`."""

import contextlib
import signal
import sys
import time
from typing import NoReturn

import click

from runrig.api import waiting
from runrig.api.connection import Api
from runrig.cli import options, selection
from runrig.cli.output import job_stream
from runrig.cli.output.printing import notice
from runrig_shared.answers.jobs import Accepted
from runrig_shared.errors import Refused
from runrig_shared.job.states import ENDED
from runrig_shared.net.http import Unreachable

CANCEL_FOR = 10.0
LOOK_AGAIN = 0.5

which_task = options.together(
    click.option(
        "--task", type=click.IntRange(0), metavar="N", help="The task, if several are running."
    ),
    click.option(
        "--rank",
        type=click.IntRange(0),
        default=0,
        metavar="N",
        help="The rank, in a job on several nodes. Default: 0.",
    ),
)


@click.command("exec")
@which_task
@click.option(
    "--pty/--no-pty", default=None, help="Give it a terminal. Default: if this command has one."
)
@selection.one_job
@click.argument("command", nargs=-1, required=True)
def exec(  # noqa: A001 - The group finds a command by its name.
    api: Api,
    job: int,
    command: tuple[str, ...],
    task: int | None,
    rank: int,
    pty: bool | None,
) -> None:
    """Run a command beside a running task.

    It has the task's account, folder, environment, GPUs and limits, and ends with the task at the
    latest. Its exit status becomes this command's.

    \b
    Examples:
      runrig exec last -- nvidia-smi
      runrig exec 12 --rank 1 -- bash
    """
    from runrig.api.remote_exec import Request
    from runrig.cli import terminal

    as_terminal = sys.stdin.isatty() and sys.stdout.isatty() if pty is None else pty
    request: Request = {"command": list(command), "task": task, "rank": rank}
    sys.exit(terminal.connect(api, job, request, as_terminal))


def attach(api: Api, job: Accepted) -> NoReturn:
    """Attach to the terminal of a job with `pty` once it runs, and then exit as the job did."""
    api.patience = waiting.PATIENCE
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    is_attached = False
    try:
        _attach(api, job)
        is_attached = True
        shown = api.job(job.id)
        job_stream.run_to_end(api, job, bool(shown.outputs), None, None, shipped=shown.ship)
    except KeyboardInterrupt:
        job_stream.interrupt(api, job.id)
    except (Unreachable, SystemExit) as error:
        if isinstance(error, Unreachable) or not is_attached:
            api.patience = CANCEL_FOR
            with contextlib.suppress(Unreachable):  # Nobody could come back to its terminal.
                api.change("cancel", [job.id])
        raise


def _attach(api: Api, job: Accepted) -> None:
    from runrig.cli import terminal

    job_id, began, explained = job.id, time.monotonic(), bool(job.notices)
    while (state := api.summary(job_id).state) not in ENDED:
        if state == "running":
            try:
                terminal.connect(api, job_id, {}, as_terminal=True)
            except Refused as refusal:
                if refusal.code != "conflict":  # A conflict means that its files are still coming.
                    raise
            else:
                return
        waited = time.monotonic() - began
        if waited > job_stream.EXPLAIN_AFTER and not explained:
            notice(api.why(job_id).summary)
            explained = True
        time.sleep(min(LOOK_AGAIN, 0.02 + waited / 4))

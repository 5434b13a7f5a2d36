"""The command `forward`, which brings a task's server to this machine."""

import sys

import click

from runrig.api import waiting
from runrig.api.connection import Api
from runrig.cli import options, selection
from runrig.cli.commands.jobs.execute import which_task
from runrig.cli.output import printing
from runrig_shared.job.states import LIVE

LOOK_AGAIN = 2.0


@click.command()
@click.option(
    "--local-port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help="The port on this machine. Default: PORT if it is free, or else any.",
)
@which_task
@click.option("--timeout", type=options.TIME, help="Wait only this long for the task to start.")
@options.as_json
@selection.one_job
@click.argument("port", type=click.IntRange(1, 65535))
def forward(
    api: Api,
    job: int,
    port: int,
    local_port: int | None,
    task: int | None,
    rank: int,
    timeout: float | None,
    json_output: bool,
) -> None:
    """Reach a server in your running task from this machine.

    It prints the address to open, and goes on until the task ends or you press Ctrl-C. Only your
    own account on this machine can use that address.

    \b
    Examples:
      runrig forward last 8888
      runrig forward 12 6006 --task 3 --local-port 6007
    """
    from runrig.api.forwarding import Forward, task_state

    try:
        opened = Forward(
            api, job, port, local_port=local_port, task=task, rank=rank, timeout=timeout
        )
    except TimeoutError as error:
        api.tell(f"runrig: {error}")
        sys.exit(124)
    with opened:
        assert opened.task is not None
        answer = {"url": opened.url, "port": opened.port, "task": opened.task}
        printing.result(answer, json_output, opened.url)
        api.tell(f"That leads to port {port} of job {job}, task {opened.task}. Ctrl-C stops it.")
        api.patience = waiting.PATIENCE
        while task_state(api, job, opened.task) in LIVE:
            api.summary(job, wait=LOOK_AGAIN)
    api.tell(f"Task {opened.task} of job {job} has ended.")

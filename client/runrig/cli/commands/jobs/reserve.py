"""The command that reserves whole nodes."""

from typing import Unpack

import click

from runrig import arguments
from runrig.api.connection import Api, JobBody
from runrig.cli import options
from runrig.cli.output import printing
from runrig.cli.output.printing import notice
from runrig_shared.job import value_types
from runrig_shared.units import from_millicpus

_CPUS = options.Parsed("n", lambda text: from_millicpus(value_types.CPUS(text)))


@click.command()
@click.option(
    "--node", metavar="NAME", multiple=True, help="Reserve this node. It can be repeated."
)
@click.option("--memory", type=options.SIZE, help="Nodes of exactly this size, in whole gigabytes.")
@click.option("--cpus", type=_CPUS, help="Nodes with exactly this many CPUs.")
@click.option(
    "--count",
    type=options.Parsed("n", arguments.nodes_reserved),
    default=1,
    help="How many nodes. Default: 1.",
)
@click.option("--time", type=options.TIME, help="For how long. Default: until it is cancelled.")
@click.option(
    "--begin",
    type=options.Parsed("when", value_types.MOMENT),
    help="From when: a date, a clock time, or +TIME. Default: as soon as it can.",
)
@click.option(
    "--maintenance", is_flag=True, help="Keep the nodes empty. Default: all (administrators)."
)
@click.option("--name", metavar="NAME", help="A name for listings.")
@click.option("--class", "class", metavar="NAME", help="A class with the policy reserve.")
@click.option("--project", metavar="NAME", help="Charge it to this project.")
@click.option("--user", metavar="NAME", help="Reserve for this user (administrators).")
@options.as_json
def reserve(json_output: bool, **body: Unpack[JobBody]) -> None:
    """Take whole nodes for your own jobs, and print the reservation's id.

    Work that may be evicted is cleared from them, and other work is waited for. A reservation is
    a job: `why` says how it stands, and `cancel` ends it. Your jobs use its nodes first, and with
    --reserved they use no others. With --begin, no task starts on them that could run into it.

    \b
    Examples:
      runrig reserve --node gpu-1 --time 4h
      runrig run --reserved -- ./benchmark
      runrig reserve --count 2 --memory 64G
      runrig reserve --maintenance --begin 18:00 --time 2h
    """
    api = Api(notice)
    job = api.submit("/reservations", body)
    for reason in api.why(job.id).reasons[:1]:
        notice(reason.text)
    printing.result(job, json_output, job.id)

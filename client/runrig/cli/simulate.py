"""simulate."""

import click

from runrig.cli import options, printing
from runrig.cli.cluster import need_linux
from runrig.textfile import read_text
from runrig_shared.units import format_time


@click.command()
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
@click.option("--until", type=options.TIME, required=True, help="How long to simulate.")
@click.option(
    "--schedulers", type=click.IntRange(1, 64), default=1, metavar="N", help="Default: 1."
)
@options.as_json
def simulate(file: str, until: float, schedulers: int, json_output: bool) -> None:
    """Run a scenario on the real scheduling code, with no cluster.

    \b
    Example:
      runrig simulate examples/scenario.toml --until 2h
    """
    need_linux()
    from runrig_cluster.simulation import scenario

    jobs = scenario.run(scenario.parse(read_text(file), file), until, schedulers)
    if json_output:
        printing.as_json({"jobs": jobs})
        return
    for job in jobs:
        job["first_start"] = None if job["first_start"] is None else format_time(job["first_start"])
    header = ("JOB", "RUNNING", "SUCCEEDED", "EVICTIONS", "FIRST START")
    printing.table(header, (list(job.values()) for job in jobs))

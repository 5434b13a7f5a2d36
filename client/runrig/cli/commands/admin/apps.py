"""The commands `app add`, `app list` and `app deprecate`."""

from typing import Any

import click

from runrig.apps import build_folders
from runrig.cli import options
from runrig.cli.cluster import cluster
from runrig.cli.output import printing
from runrig.cli.output.printing import notice
from runrig_shared.answers.cluster import AppVersion
from runrig_shared.config import table
from runrig_shared.scheduling import platforms

NAME = options.Parsed("name", table.name)
NUMBER = options.Parsed("n", build_folders.parse_number)
PLATFORM = options.Parsed("name", platforms.parse)
PLAN_CLASS = options.Parsed("name", lambda text: text and table.name(text))


@click.group()
def app() -> None:
    """Register programs whose best build is chosen for each node.

    \b
    Examples:
      runrig app add fit build/fit
      runrig app add fit build/fit-gpu --plan-class cuda
      runrig run --app fit --array 1-100 -- --seed '{index}'
    """


@app.command()
@click.argument("name", type=NAME)
@click.argument("path", type=click.Path())
@click.option("--version", type=NUMBER, help="The version's number. Default: the next.")
@click.option(
    "--platform", type=PLATFORM, help="x86_64, arm64, or any for a script. Default: this machine's."
)
@click.option("--plan-class", type=PLAN_CLASS, help="What it needs: mt, avx2, cuda, opencl...")
@click.option(
    "--main", metavar="FILE", help="The program in a folder. Default: its one executable."
)
@options.as_json
def add(name: str, path: str, json_output: bool, **which: Any) -> None:
    """Upload a program, a folder or a tree of versions (administrators).

    A folder's name may end in :PLAN_CLASS. A tree holds folders named VERSION/PLATFORM or
    VERSION/PLATFORM:PLAN_CLASS. Adding what is already there changes nothing.

    \b
    Examples:
      runrig app add fit ./fit.sh --platform any
      runrig app add fit build:cuda --main bin/fit
      runrig app add primes examples/apps/primes
    """
    _print(cluster.add_app(name, path, **which), json_output)


@app.command("list")
@click.argument("name", type=NAME, required=False)
@options.as_json
def list_apps(name: str | None, json_output: bool) -> None:
    """List the versions of an app, or of all, with their measured speeds.

    \b
    Example:
      runrig app list fit
    """
    versions = cluster.apps(name)
    if versions or json_output:
        _print(versions, json_output)
    else:
        notice("There are no apps: `runrig app add` registers one.")


@app.command()
@click.argument("name", type=NAME)
@click.option("--version", type=NUMBER, help="Only those with this number.")
@click.option("--platform", type=PLATFORM, help="Only those for this platform.")
@click.option("--plan-class", type=PLAN_CLASS, help="Only those of this class; '' for none.")
@click.option("--all", is_flag=True, help="Every version of the app.")
@options.as_json
def deprecate(name: str, json_output: bool, **which: Any) -> None:
    """Retire some versions for good (administrators).

    Running tasks finish. The version before each becomes current again.

    \b
    Examples:
      runrig app deprecate fit --version 3
      runrig app deprecate fit --plan-class cuda
    """
    _print(cluster.deprecate_app(name, **which), json_output)


def _print(versions: list[AppVersion], json_output: bool) -> None:
    header = ("APP", "VERSION", "PLATFORM", "PLAN CLASS", "STATE", "MAIN", "GFLOPS", "ADDED")
    printing.listing(versions, json_output, header, _row)


def _row(each: AppVersion) -> tuple[object, ...]:
    which = (each.app, each.number, each.platform, each.plan_class or None)
    speeds = _speeds([speed.flops / 1e9 for speed in each.speeds])
    return *which, each.state, each.main, speeds, printing.moment(each.added)


def _speeds(speeds: list[float]) -> str | None:
    """Write the range from the slowest node and device to the fastest."""
    ends = (min(speeds), max(speeds)) if speeds else ()
    return " to ".join(dict.fromkeys(f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in ends)) or None

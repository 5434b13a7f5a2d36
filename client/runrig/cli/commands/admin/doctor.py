"""The command `doctor`, which prints the findings of `runrig.doctor`."""

import sys
from collections.abc import Iterator

import click

from runrig.api.connection import Api
from runrig.cli import options
from runrig.cli.output import printing
from runrig.doctor import Finding
from runrig_shared.errors import Refused
from runrig_shared.home import Home, read_login
from runrig_shared.net.http import Unauthorised, Unreachable

TIMEOUT = 15.0

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command()
@options.as_json
def doctor(json_output: bool) -> None:
    """Check the set-up, and say what to fix.

    Exits 0 if there is no problem, though there may be warnings; 1 if there is one; and 3 if the
    cluster does not answer.

    \b
    Example:
      runrig doctor
    """
    found = []
    for finding in _findings(Home()):
        found.append(finding)
        if not json_output:
            _print(finding)
    if json_output:
        printing.as_json([finding._asdict() for finding in found])
    problems = [finding.check for finding in found if finding.verdict == "problem"]
    sys.exit(3 if "gateway" in problems else 1 if problems else 0)


def _findings(home: Home) -> Iterator[Finding]:
    from runrig.doctor import cluster
    from runrig.doctor import home as home_checks

    yield from home_checks.check(home)
    api = None
    try:
        api, own = Api(printing.notice, timeout=TIMEOUT), read_login(home.owner_login)
        api.suggests_up = False  # The finding has its own advice.
        is_own = bool(own and own.url == api.login.url)
        yield from cluster.check(api, is_own)
    except Unreachable as error:
        fix = "`runrig up` starts a cluster here, and `runrig login URL` reaches another."
        cause = str(error) if api else f"there is no cluster in {home.path}"
        yield Finding("gateway", "problem", _sentence(cause), fix)
    except Refused as error:
        fix = "Check RUNRIG_URL and RUNRIG_TOKEN, or `runrig login` again."
        if isinstance(error, Unauthorised):
            fix += " An administrator can `runrig user rotate-token NAME`."
        yield Finding("login", "problem", _sentence(str(error)), fix)
    else:
        if is_own and home.agent.exists():
            yield from _gpus()


def _gpus() -> Iterator[Finding]:
    from runrig_cluster.admin import hardware_report

    for note in hardware_report.describe(opencl_cpus=False)["notes"]:
        yield Finding("gpus", "warning", _sentence(note), "`runrig probe` shows what is found.")


def _sentence(text: str) -> str:
    capital = text if text.startswith(("http", "/")) else text[:1].upper() + text[1:]
    return capital.removesuffix(".") + "."


def _print(finding: Finding) -> None:
    verdict = click.style(f"{finding.verdict:9}", fg=_COLOURS[finding.verdict])
    click.echo(f"{verdict}{finding.check:10}{printing.plain(finding.text)}")
    if finding.fix:
        click.echo(f"{'':19}{printing.plain(finding.fix)}")

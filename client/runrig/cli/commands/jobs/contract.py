"""The command `contract`, which shows a job's iterations against their predictions."""

import time
from collections.abc import Iterator

import click

from runrig.api.connection import Api
from runrig.cli import options, selection
from runrig.cli.output import contract_plot, printing
from runrig.cli.output.printing import moment, notice, plain
from runrig_shared import plotting
from runrig_shared.answers.contracts import Iteration, Performance, Violation
from runrig_shared.job.states import ENDED
from runrig_shared.units import format_time, plural

HOW_TO_REPORT = 'A task reports each by `runrig.report(i)` or `echo "$i" >&$RUNRIG_REPORT_FD`.'


@click.command()
@click.option("--task", type=click.IntRange(0), metavar="INDEX", help="Show this task of a sweep.")
@click.option("--plot", metavar="FILE", help="Draw it in a .png, .svg or .pdf file.")
@options.as_json
@selection.one_job
def contract(api: Api, job: int, task: int | None, plot: str | None, json_output: bool) -> None:
    """Show a job's iterations against their predictions.

    Then come the verdict, each violation with the rank or link that is slow, and the expected
    finish. Of a sweep, it shows the first task with a violation, or else the first.

    \b
    Examples:
      runrig contract last
      runrig contract 42 --plot lu.png
    """
    if plot:
        plotting.check(plot)
    found = api.get(Performance, f"/jobs/{job}/contract", task=task)
    if plot:
        contract_plot.draw(plot, found)
    if json_output:
        printing.as_json(found)
        return
    if found.iterations and not plot:
        header = ("ATTEMPT", "ITERATION", "PREDICTED", "ACTUAL", "RATIO", "")
        printing.table(header, (_row(each, found.violations) for each in found.iterations))
        click.echo()
    for name, value in _summary(found):
        click.echo(f"{name:<11}{plain(value)}")
    if not found.attempts:
        ended = found.state in ENDED
        notice(f"The monitor has seen no attempt of it{'' if ended else ' yet'}.")
    elif not found.iterations:
        notice(f"No iteration has been reported. {HOW_TO_REPORT}")


def _row(each: Iteration, violations: list[Violation]) -> tuple[object, ...]:
    first, last = each.iteration, each.iteration + each.count - 1
    is_broken = any(
        one.attempt == each.attempt
        and one.iteration <= last
        and (one.until is None or first < one.until)
        for one in violations
    )
    return (
        each.attempt,
        first if first == last else f"{first}-{last}",
        _seconds(each.predicted),
        _seconds(each.actual),
        None if each.ratio is None else f"{each.ratio:.2f}",
        "broken" if is_broken else "",
    )


def _seconds(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return f"{seconds * 1000:.3g}ms" if seconds < 0.9995 else f"{seconds:.2f}s"


def _summary(found: Performance) -> Iterator[tuple[str, str]]:
    task = "" if found.task is None else f", task {found.task}"
    yield "job", f"{found.job}{task} ({found.state})"
    yield "contract", f"{found.contract}; on violation, {found.on_violation}"
    if found.attempts:
        yield "nodes", ", ".join(found.attempts[-1].nodes)
    yield "verdict", _verdict(found)
    for each in found.violations:
        until = "" if each.until is None else f" to {each.until}"
        done = "so it was cancelled" if each.action == "cancel" else each.note
        where = f"attempt {each.attempt}, from iteration {each.iteration}{until}"
        yield "violation", f"{where}: {'; '.join(filter(None, (each.reason, done)))}"
    for move in found.moves:
        to = f"to {', '.join(move.target)}" if move.target else "and not yet started again"
        cost = "" if move.cost is None else f", which cost {format_time(move.cost)}"
        yield "moved", f"at iteration {move.iteration}, from {', '.join(move.source)} {to}{cost}"
    yield from (("fault", each) for each in found.faults)
    if finish := found.expected_finish:
        yield "finish", f"about {moment(finish)}, in {format_time(max(0, finish - time.time()))}"
    elif found.state == "running" and found.attempts and not found.total_iterations:
        yield "finish", "unknown, since the contract has no iterations=N"


def _verdict(found: Performance) -> str:
    verdict: str = found.verdict
    if verdict != "broken" and found.violations:
        verdict += f", after {plural(len(found.violations), 'violation')}"
    if found.ratio is None:
        return verdict
    figures = f"smoothed ratio {found.ratio:.2f}, limit {found.limit:.2f}"
    return f"{verdict} (grade {found.grade:.2f}, {figures})"

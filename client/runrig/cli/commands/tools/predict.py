"""The command `predict`, which prints a model's time for each iteration."""

import sys

import click

from runrig.cli import options
from runrig.cli.output import printing
from runrig_shared.errors import BadInput
from runrig_shared.units import format_time, plural


@click.command()
@click.argument("model")
@click.argument("file", type=options.FILE)
@options.as_json
def predict(model: str, file: str, json_output: bool) -> None:
    """Predict each iteration's time on given hosts, with no cluster.

    MODEL is lu, a blocked LU of an n x n matrix in block columns of nb. FILE is JSON, with the
    hosts in the order of their ranks. Its matrices are [from][to], and a Mbit is 2^20 bits:

    \b
      {"n": 1000, "nb": 100, "speed_mflops": [500, 500],
       "latency_ms": [[0, 0.5], [0.5, 0]],
       "bandwidth_mbit": [[0, 100], [100, 0]]}

    \b
    Examples:
      runrig predict lu hosts.json
      runrig predict lu hosts.json --json
    """
    from runrig import lu_prediction

    _check(model)
    iterations = lu_prediction.lu(file)
    total = sum(each.total for each in iterations)
    if json_output:  # Each iteration gets one line, as there may be a million.
        sys.stdout.write(f'{{"total": {total!r}, "iterations": ')
        printing.as_json_list(each._asdict() for each in iterations)
        sys.stdout.write("}\n")
        return
    rows = ((k, *(f"{part:.6f}" for part in each)) for k, each in enumerate(iterations))
    printing.table(("ITERATION", "FACTOR", "BROADCAST", "UPDATE", "TOTAL"), rows)
    longer = f" ({format_time(total)})" if 60 <= total < 1e12 else ""
    click.echo(f"{plural(len(iterations), 'iteration')} in {total:.6f} s{longer}")


def _check(model: str) -> None:
    from runrig_shared.contracts.registry import MODELS

    name, colon, _ = model.lower().partition(":")
    if name not in MODELS:
        raise BadInput(f"unknown model {model[:80]!r}: the one that can be predicted is lu")
    if name != "lu":
        raise BadInput(f"the model {name} does not depend on hosts: only lu can be predicted")
    if colon:
        raise BadInput(f"write lu, not {model[:80]!r}: n and nb come from the file")

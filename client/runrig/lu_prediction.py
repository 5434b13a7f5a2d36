"""Reads a file of hosts for `runrig predict`, and asks the LU model for each iteration's time."""

import json
import math
from typing import Any, NamedTuple

from runrig.textfile import read_text
from runrig_shared import limits
from runrig_shared.contracts.hosts import Hosts
from runrig_shared.contracts.lu import Lu
from runrig_shared.contracts.settings import LARGEST
from runrig_shared.errors import BadInput
from runrig_shared.units import plural

MAX_ITERATIONS = 1_000_000
MAX_STEPS = 20_000_000  # Iterations times hosts.

_KEYS = ("n", "nb", *Hosts._fields)


class Iteration(NamedTuple):
    factor: float
    broadcast: float
    update: float
    total: float


def lu(path: str) -> list[Iteration]:
    text = read_text(path, limits.MAX_BODY_BYTES)
    try:
        document = _parse(text)
        return _run(Lu(_size(document, "n"), _size(document, "nb")), _hosts(document))
    except BadInput as error:
        raise BadInput(f"{'standard input' if path == '-' else path}: {error}") from None


def _run(model: Lu, hosts: Hosts) -> list[Iteration]:
    count, ranks = model.iterations or 0, len(hosts.speed_mflops)
    if count > (most := min(MAX_ITERATIONS, MAX_STEPS // ranks)):
        raise BadInput(
            f"n / nb is {count:,} iterations, past the limit of {most:,} "
            f"for {plural(ranks, 'host')}: give a larger nb"
        )
    parts = (model.parts(k, hosts) for k in range(count))
    iterations = [Iteration(p.factor, p.broadcast, p.update, p.total) for p in parts]
    if not math.isfinite(sum(each.total for each in iterations)):
        raise BadInput("the time is too long to count: check the speeds, latencies and bandwidths")
    return iterations


def _parse(text: str) -> dict[str, object]:
    wanted = f"one JSON object with {', '.join(_KEYS)}"
    if not text.strip():
        raise BadInput(f"it is empty: give {wanted}")
    try:
        document = json.loads(text, object_pairs_hook=_refuse_repeats)
    except json.JSONDecodeError as error:
        rest = text[error.pos : error.pos + 20].partition("\n")[0]
        cause = f"{error.msg}, at {rest!r}" if rest else error.msg
        if rest.startswith(("//", "/*", "#")):
            cause = "remove the comment"
        elif rest.startswith(("]", "}")) and text[: error.pos].rstrip().endswith(","):
            cause = f"remove the comma before {rest[0]}"
        raise BadInput(f"line {error.lineno}, column {error.colno} is not JSON: {cause}") from None
    except BadInput:
        raise
    except (ValueError, RecursionError):
        raise BadInput("it has a number too long, or lists nested too deeply, to read") from None
    if not isinstance(document, dict):
        raise BadInput(f"it holds {_describe(document)}: give {wanted}")
    if missing := [key for key in _KEYS if key not in document]:
        raise BadInput(f"it has no {', '.join(missing)}: give {wanted}")
    return document


def _refuse_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in pairs:
        if key in found and key in _KEYS:
            raise BadInput(f"{key} is given twice")
        found[key] = value
    return found


def _size(document: dict[str, object], key: str) -> int:
    value: Any = document[key]
    if type(value) not in (int, float) or not 1 <= value <= LARGEST or value != int(value):
        raise BadInput(
            f"{key} must be a whole number from 1 to {LARGEST:,}, not {_describe(value)}"
        )
    return int(value)


def _hosts(document: dict[str, object]) -> Hosts:
    speeds = document["speed_mflops"]
    if not isinstance(speeds, list) or not speeds:
        raise BadInput(f"speed_mflops must list a speed for each host, not {_describe(speeds)}")
    if (count := len(speeds)) > limits.MAX_RANKS:
        raise BadInput(f"{count:,} hosts is past the limit of {limits.MAX_RANKS:,}")
    return Hosts(
        tuple(_amount(speed, f"speed_mflops[{i}]") for i, speed in enumerate(speeds)),
        _matrix(document, "latency_ms", count, may_be_zero=True),
        _matrix(document, "bandwidth_mbit", count, may_be_zero=False),
    )


def _matrix(
    document: dict[str, object], key: str, count: int, may_be_zero: bool
) -> tuple[tuple[float, ...], ...]:
    def listed(value: object, where: str, noun: str) -> list[Any]:
        if isinstance(value, list) and len(value) == count:
            return value
        found = f"has {plural(len(value), noun)}" if isinstance(value, list) else "is not a list"
        raise BadInput(
            f"{where} {found}, and speed_mflops has {plural(count, 'host')}: "
            f"the matrix must be {count} x {count}"
        )

    return tuple(
        tuple(
            0.0 if i == j else _amount(value, f"{key}[{i}][{j}]", may_be_zero)
            for j, value in enumerate(listed(row, f"{key}[{i}]", "value"))
        )
        for i, row in enumerate(listed(document[key], key, "row"))
    )


def _amount(value: Any, where: str, may_be_zero: bool = False) -> float:
    if type(value) not in (int, float):
        raise BadInput(f"{where} must be a number, not {_describe(value)}")
    if not abs(value) < 1e300:
        raise BadInput(f"{where} must be a finite number, not {_describe(value)}")
    if value < 0 or (value == 0 and not may_be_zero):
        least = "0 or more" if may_be_zero else "more than 0"
        raise BadInput(f"{where} must be {least}, not {_describe(value)}")
    return float(value)


def _describe(value: object) -> str:
    if value and isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    text = json.dumps(value, ensure_ascii=False)
    text = text if len(text) <= 40 else f"{text[:40]}..."
    return f"the text {text}" if isinstance(value, str) else text

"""The types of options' values, each with the one parser that every interface uses.

A parser takes what was typed on the command line, a Python value or a JSON value.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from numbers import Real
from typing import Any, Generic, Literal, TypeVar

from runrig_shared import limits, units
from runrig_shared.errors import BadInput
from runrig_shared.job import assign_target, moments, recurrence
from runrig_shared.job.conditions import Condition
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.origin import Origin
from runrig_shared.job.process import image_names, redirection, rlimits, secret_variables, signals
from runrig_shared.scheduling import requirements

T = TypeVar("T")


@dataclass(frozen=True)
class ValueType(Generic[T]):
    metavar: str
    json: Any  # The type that a request's body has for it.
    parse: Callable[[Any], T]
    to_json: Callable[[T], Any] = lambda value: value
    bounds: tuple[float, float] | None = None  # The least and the most, for a plain number.
    if_repeated: str = ""  # Advice to somebody who expects that the option can be repeated.

    def __call__(self, value: Any) -> T:
        return self.parse(value)


def whole(least: int, most: int = limits.MAX_INDEX, hint: str = "") -> ValueType[int]:
    def parse(value: Any) -> int:
        try:
            count = int(value) if isinstance(value, str) else int(value.__index__())
        except (ValueError, AttributeError, TypeError):
            count = None
        if count is None or isinstance(value, bool) or not least <= count <= most:
            raise BadInput(f"{value!r} is not a whole number from {least:,} to {most:,}{hint}")
        return count

    return ValueType("N", int, parse, bounds=(least, most))


def number(least: float, most: float) -> ValueType[float]:
    def parse(value: Any) -> float:
        if (found := _float(value)) is None or not least <= found <= most:
            raise BadInput(f"{value!r} is not a number from {least:g} to {most:g}")
        return found

    return ValueType("X", float, parse, bounds=(least, most))


def one_of(*choices: str) -> ValueType[str]:
    def parse(value: Any) -> str:
        if value not in choices:
            raise BadInput(f"{value!r} is not one of {', '.join(choices)}")
        return str(value)

    return ValueType("|".join(choices), Literal[choices], parse)


def size_from(least: int) -> ValueType[int]:
    def parse(value: Any) -> int:
        if (found := size(value)) < least:
            raise BadInput(f"it must be {units.format_size(least)} or more")
        return found

    return ValueType("SIZE", int | str, parse)


def time_from(least: float) -> ValueType[float]:
    """A time of 0 is always refused."""

    def parse(value: Any) -> float:
        if (found := seconds(value)) < least:
            raise BadInput(f"it must be {units.format_time(least)} or more")
        if not found:
            raise BadInput("it must be more than 0")
        return found

    return ValueType("TIME", float | str, parse)


def list_of(item: ValueType[T], most: int | None = None) -> ValueType[tuple[T, ...]]:
    """The type of an option that can be repeated."""

    def parse(value: Any) -> tuple[T, ...]:
        found = tuple(map(item.parse, several(value)))
        if most is not None and len(found) > most:
            raise BadInput(f"give at most {most:,}")
        return found

    return ValueType(item.metavar, list[item.json], parse)  # type: ignore[name-defined]


def size(value: Any) -> int:
    """Text has a unit, and a number is bytes."""
    if isinstance(value, str):
        return units.parse_size(value)
    if (found := _float(value)) is None or not 0 <= found <= limits.MAX_MEMORY:
        raise BadInput(f"{value!r} is not a size: give bytes, or write it like '512M' or '4G'")
    return int(found)


def seconds(value: Any) -> float:
    """Text has a unit, and a number is seconds. It may also be a `timedelta`."""
    if isinstance(value, str):
        return units.parse_time(value)
    found = _float(value.total_seconds() if hasattr(value, "total_seconds") else value)
    if found is None or not 0 <= found <= limits.MAX_SECONDS:
        most = units.format_time(limits.MAX_SECONDS)
        raise BadInput(f"{value!r} is not a time of up to {most}: give seconds, or one like '5m'")
    return found


def indices(value: Any) -> str:
    """Write a `range` or some indices as text. Text is left for `IndexSet.parse` to check."""
    if isinstance(value, str):
        return value
    if isinstance(value, range) and value:
        first, last = sorted(map(whole(0), (value[0], value[-1])))
        return f"{first}-{last}:{abs(value.step)}"
    listed = list(islice(value, limits.MAX_LISTED + 1)) if isinstance(value, Iterable) else [value]
    if not 0 < len(listed) <= limits.MAX_LISTED:
        raise BadInput(f"give 1 to {limits.MAX_LISTED:,} indices, or a longer range")
    return str(IndexSet.of(map(whole(0), listed)))


def word(value: Any) -> str:
    """Text, a path or a number, as text."""
    if isinstance(value, str | Real):
        return value if isinstance(value, str) else str(value)
    if not hasattr(value, "__fspath__"):
        raise BadInput(f"{value!r:.80} is not text, a path or a number")
    path: str | bytes = value.__fspath__()
    return path if isinstance(path, str) else path.decode(errors="surrogateescape")


def several(value: Any) -> list[Any]:
    """Where an option can be repeated, one value will do as well as a list."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def byte_length(words: Iterable[str]) -> int:
    """Count the bytes of arguments, variables or items, and refuse any that no process can take."""
    try:
        data = "".join(words).encode(errors="surrogateescape")
    except UnicodeEncodeError as error:
        raise BadInput(f"{error.object[error.start]!r} is half of a character") from None
    if b"\0" in data:
        raise BadInput("an argument, variable or item holds a NUL, which no process can be given")
    return len(data)


def _float(value: Any) -> float | None:
    try:
        return None if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _flag(value: Any) -> bool:
    if value not in (True, False):
        raise BadInput(f"{value!r:.80} is not True or False")
    return bool(value)


def _millicpus(value: Any) -> int:
    if (found := _float(value)) is None:
        raise BadInput(f"{value!r} is not a number of CPUs, such as 4 or 0.5")
    return units.to_millicpus(found)


def _text(value: Any) -> str:
    byte_length([text := word(value)])
    return text


def _matching(pattern: str, expected: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if not re.fullmatch(pattern, text := _text(value), re.DOTALL):
            raise BadInput(f"{text[:80]!r} is not {expected}")
        return text

    return parse


def _job_name(value: Any) -> str:
    if len(text := word(value)) > limits.MAX_NAME or not text.isprintable():
        raise BadInput(f"a job's name is at most {limits.MAX_NAME} printable characters")
    return text


def _settings(value: Any) -> tuple[str, ...]:
    """Each is K=V or K alone. In a mapping, None stands for K alone."""
    if not isinstance(value, Mapping):
        return tuple(map(_text, several(value)))
    for key in value:
        if "=" in word(key):
            raise BadInput(f"{key!r} cannot be a name, since it has = in it")
    return tuple(_text(k) if v is None else f"{_text(k)}={_text(v)}" for k, v in value.items())


def _requirements(value: Any) -> requirements.Requirements:
    return tuple(requirements.parse(_settings(value)).items())


def _counts(value: Any) -> tuple[tuple[str, int], ...]:
    """Each is NAME=N, or NAME for one."""
    found: dict[str, int] = {}
    for setting in _settings(value):
        name, equals, count = setting.partition("=")
        if NAME(name) in found:
            raise BadInput(f"{name} is given twice: for two of it, write {name}=2")
        found[name] = whole(1, limits.MAX_COUNTED)(count) if equals else 1
    if len(found) > limits.MAX_RESOURCES:
        raise BadInput(f"give at most {limits.MAX_RESOURCES}")
    return tuple(sorted(found.items()))


def _names(value: Any) -> tuple[str, ...]:
    """They may be separated by commas too."""
    names = (name.strip() for each in several(value) for name in word(each).split(","))
    return list_of(NAME, limits.MAX_RANKS)(list(dict.fromkeys(names)))


def _every(value: Any) -> str:
    return recurrence.check_every(value if isinstance(value, str) else f"{seconds(value):f}s")


def _task_condition(value: Any) -> Condition:
    if len(parts := word(value).split(":")) != 3:
        raise BadInput(f"{value!r:.80} is not JOB:TASK:UNTIL, such as 7:3:success")
    until: Any = one_of("success", "failure", "end")(parts[2])
    return Condition(whole(0)(parts[0]), whole(0)(parts[1]), until)


def _occasions(value: Any) -> tuple[str, ...]:
    return tuple(map(one_of("start", "end", "failure"), _names(value)))


def _environment(env: dict[str, str]) -> dict[str, str]:
    for name in env:
        if not name or "=" in name:
            raise BadInput(f"{name!r} cannot be the name of an environment variable")
    return env


def _rlimits(soft: dict[str, int]) -> dict[str, int]:
    return {name: _RLIMIT(n) for name, n in soft.items()}


def _origin(origin: Origin) -> Origin:
    if not 0 <= origin.inode < 1 << 64:
        raise BadInput("its inode must fit in 64 bits")
    return origin


def _slot_path(value: Any) -> str:
    from runrig_shared.files.manifest import slot_path  # Only a job with files pays for loading it.

    return slot_path("the path", _text(value))


def _checkpoint(value: Any) -> str:
    if set(path := _slot_path(value)) & set("*?"):
        raise BadInput(f"{path} is not a pattern: name one file, or a folder of them")
    return path


def _job_with_folder(value: Any) -> tuple[int, str]:
    job, _, folder = word(value).partition(":")
    return whole(0)(job), _slot_path(folder) if folder not in ("", ".") else ""


def _contract(value: Any) -> str:
    from runrig_shared import contracts  # Only a job with a contract pays for loading them.

    contracts.parse(text := SHORT_TEXT(value))
    return text


FLAG = ValueType("", bool, _flag)
TEXT = ValueType("TEXT", str, _text)
SHORT_TEXT = ValueType(
    "TEXT",
    str,
    _matching(f"[^\ud800-\udfff]{{1,{limits.MAX_NAME}}}", f"1 to {limits.MAX_NAME} characters"),
)
NAME = ValueType("NAME", str, _matching(limits.NAME_PATTERN, f"a name: use {limits.NAME_RULE}"))
JOB_NAME = ValueType("NAME", str, _job_name)
CPUS = ValueType("N", float, _millicpus, units.from_millicpus)
GPUS = whole(
    0, limits.MAX_GPUS, ". For part of a GPU use --gpu-memory, and for a kind of GPU, --require"
)
PRIORITY = whole(-limits.MAX_PRIORITY, limits.MAX_PRIORITY)
TIME = time_from(0)
RANGE = ValueType("RANGE", str, lambda value: IndexSet.parse(indices(value)), str)
JOB_IDS = list_of(whole(0), limits.MAX_DEPENDENCIES)
JOBS_WITH_FOLDERS = ValueType(
    "JOB[:DIR]",
    list[int | str],
    list_of(ValueType("", str, _job_with_folder), limits.MAX_DEPENDENCIES),
    lambda pairs: [f"{job}:{folder}" if folder else str(job) for job, folder in pairs],
)
TASK_CONDITIONS = ValueType(
    "",
    list[str],
    list_of(ValueType("", str, _task_condition), limits.MAX_DEPENDENCIES),
    lambda conditions: [":".join(map(str, each)) for each in conditions],
)
NAMES = ValueType("NAME", list[str], _names, list)
COUNTS = ValueType("NAME[=N]", dict[str, int], _counts, dict)
MOMENT = ValueType("WHEN", float | str, moments.parse_moment)
EVERY = ValueType("TIME|CRON", float | str, _every)
ZONE = ValueType("ZONE", str, lambda value: recurrence.check_zone(_text(value)))
OCCASIONS = ValueType("start|end|failure", list[str], _occasions, list)
SETTINGS = ValueType("K[=V]", list[str], _settings)
REQUIREMENTS = ValueType("K=V", dict[str, str], _requirements, dict)
ENVIRONMENT = ValueType("", dict[str, str], _environment)
SECRETS = ValueType("", dict[str, str], secret_variables.checked)
_RLIMIT = whole(rlimits.UNLIMITED, (1 << 63) - 1)
RLIMITS = ValueType("", dict[rlimits.Name, int], _rlimits)
ORIGIN = ValueType("", Origin, _origin)
FOLDER = ValueType("DIR", str, _matching("/.*", "an absolute path"))
DIGEST = ValueType("", str, _matching("[0-9a-f]{64}", "a SHA-256 in hexadecimal"))
STREAM = ValueType("PATH", str, lambda value: redirection.check_path(_text(value)))
OUTPUTS = list_of(ValueType("GLOB", str, _slot_path), limits.MAX_OUTPUT_PATTERNS)
CHECKPOINT = ValueType("PATH", str, _checkpoint, if_repeated="put the files in a folder")
SHELL_COMMAND = ValueType(
    "COMMAND", str, _matching(r"\s*\S.*", "a command"), if_repeated="join the commands with &&"
)
WARNING = ValueType("SIGNAL@TIME[:TO]", str, lambda v: signals.parse_alarm(SHORT_TEXT(v)), str)
ASSIGN_TARGET = ValueType("TARGET", str, lambda value: assign_target.parse(word(value)), str)
IMAGE = ValueType("REF", str, lambda value: image_names.parse(_text(value)))
CONTRACT = ValueType("MODEL", str, _contract)

"""The types and checks of what commands and `Client` take, other than a job's options."""

import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from datetime import date, timedelta
from typing import Any, Literal, TypeVar, get_args

from runrig_shared import limits
from runrig_shared.errors import BadInput
from runrig_shared.job.states import ENDED, LIVE, Outcome
from runrig_shared.job.value_types import one_of, seconds, several, whole, word

T = TypeVar("T")

Size = str | int  # "4G", or bytes
Time = str | float | timedelta  # "5m", or seconds
Moment = str | float | date | timedelta  # "18:30" or "+2h", or seconds since the epoch
PathName = str | os.PathLike[str]
Word = PathName | int | float
Indices = str | int | Iterable[int]  # "1-100", range(1, 101), [1, 5]
Credited = Literal["node", "user", "team"]
Item = Word | Mapping[str, Word]


def checked(name: str, check: Callable[[Any], T], value: object) -> T | None:
    """Check an argument unless it is None. An error names the argument."""
    try:
        return None if value is None else check(value)
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None


def each(check: Callable[[Any], T]) -> Callable[[Any], list[T]]:
    return lambda given: [check(value) for value in several(given)]


def current_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise BadInput("the current folder has been deleted: cd to another") from None


def job_word(job: object) -> str:
    """A `Job` is named by its id, and a `Pipeline` by its text."""
    return str(job) if hasattr(job, "stages") else word(getattr(job, "id", job))


def command_words(command: object) -> list[str]:
    """Refuse a command in one string, which would need a shell."""
    if isinstance(command, str | bytes | os.PathLike):
        text = os.fsdecode(command)
        try:
            words = shlex.split(text)
        except ValueError:
            words = text.split()
        raise BadInput(
            f"give a list, such as {words!r}: no shell is involved. For one, give "
            f"{['sh', '-c', text]!r}"
        )
    return each(word)(command)


def _or_none(check: Callable[[Any], float]) -> Callable[[Any], float]:
    """Also accept "none", which lifts a limit. The gateway takes that as 0."""

    def limit(value: Any) -> float:
        if value == "none":
            return 0
        if not (amount := check(value)):
            raise BadInput("it must be more than 0: write none to lift the limit")
        return amount

    return limit


CREDITED = get_args(Credited)
RETRIED_OUTCOMES = tuple(outcome for outcome in get_args(Outcome) if outcome != "ok")

states = each(one_of(*LIVE, *ENDED))
time_limit = _or_none(seconds)
running_limit = _or_none(whole(0, limits.MAX_TASKS))
nodes_reserved = whole(1, 10_000)
credit_rows = whole(1, 100_000)

"""Signals, by their names on Linux, where tasks run, and which of a task's processes get one."""

from typing import Literal, NamedTuple, get_args

from runrig_shared import units
from runrig_shared.errors import BadInput

Audience = Literal["main", "all", "steps"]

AUDIENCES: tuple[Audience, ...] = get_args(Audience)
STEP = "RUNRIG_STEP"  # A process with this in its environment is among the steps.
NAMES = tuple(
    f"SIG{name}"
    for name in (
        *("HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV"),
        *("USR2", "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN"),
        *("TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS"),
    )
)


class Alarm(NamedTuple):
    """A signal that warns a task, this long before its time limit."""

    signal: str
    before: float
    to: Audience = "main"

    def __str__(self) -> str:
        return f"{self.signal}@{f'{self.before:f}'.rstrip('0').rstrip('.')}s:{self.to}"


def name_of(given: object) -> str:
    """Name the signal that is given as USR1, sigusr1, 10 or `signal.SIGUSR1`."""
    text = str(getattr(given, "name", given)).strip().upper()
    if text in map(str, range(1, len(NAMES) + 1)):
        return NAMES[int(text) - 1]
    if (name := "SIG" + text.removeprefix("SIG")) not in NAMES:
        raise BadInput(f"{given!r:.80} is not a signal, such as USR1, SIGTERM or 10")
    return name


def parse_alarm(text: str) -> Alarm:
    """Read SIGNAL@TIME, or SIGNAL@TIME:AUDIENCE."""
    name, at, rest = text.partition("@")
    time, _, last = rest.rpartition(":")
    audience = next((each for each in AUDIENCES if each == last), None)
    if not at:
        raise BadInput(f"{text!r:.80} is not a warning, such as USR1@5m or USR1@90s:all")
    return Alarm(name_of(name), units.parse_time(time if audience else rest), audience or "main")

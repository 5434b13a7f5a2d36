"""Prints a command's errors and notices on stderr, in Slurm's form."""

import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

program = "slurm"  # The name and the folder of the command that is running.
folder = ""


class Failure(Exception):
    """Its text is printed as it is."""

    def __init__(self, text: str, status: int = 1) -> None:
        super().__init__(text)
        self.status = status


class Causes:
    """Collects failures, so that a job is refused for all of them at once."""

    def __init__(self) -> None:
        self.failures: list[Failure] = []

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> bool:
        if isinstance(error, Failure):
            self.add(error)
        return isinstance(error, Failure)

    def add(self, failure: Failure) -> None:
        self.failures.append(failure)

    def attempt(self, otherwise: T, act: Callable[P, T], *given: P.args, **named: P.kwargs) -> T:
        with self:
            return act(*given, **named)
        return otherwise

    def check(self) -> None:
        if self.failures:
            text = "\n".join(dict.fromkeys(map(str, self.failures)))
            raise Failure(text, max(each.status for each in self.failures))


def unsupported(what: str, advice: str = "", status: int = 1) -> Failure:
    return error(f"{what} is not supported by Runrig{advice and f': {advice}'}", status=status)


def error(*lines: str, status: int = 1) -> Failure:
    return Failure("\n".join(f"{program}: error: {plain(line)}" for line in lines), status)


def say(text: str) -> None:
    print(f"{program}: {plain(text)}", file=sys.stderr)


def plain(text: str) -> str:
    """Replace control characters, which could steer the terminal or break a row."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)

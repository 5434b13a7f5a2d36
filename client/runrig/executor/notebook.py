"""How futures and executors show at a prompt and in a notebook. Nothing here asks the cluster."""

import traceback
from concurrent.futures import CancelledError
from dataclasses import astuple
from typing import Any, NamedTuple

from runrig.client import display
from runrig.executor.pickling.futures import Parent
from runrig_shared.answers.jobs import Counts
from runrig_shared.home import Login

_BARS = {"waiting": '<progress value="0"></progress> ', "running": "<progress></progress> "}
_FULL_BAR = '<progress value="1"></progress> '


class PoolStatus(NamedTuple):
    """An executor, with those that its `options` gave."""

    login: Login
    name: str
    state: str
    cause: BaseException | None  # Why it takes no more calls.
    jobs: list[int]
    counts: list[Counts]

    @property
    def total(self) -> Counts:
        return Counts(*map(sum, zip(*map(astuple, self.counts), strict=True)))

    def text(self) -> str:
        jobs = "".join(f", job {job}" for job in self.jobs)
        return f"<runrig.Executor {self.state}{jobs}: {display.progress(self.total)}>"

    def table(self) -> str:
        rows = {
            "Name": self.name,
            "State": self.state,
            "Error": _in_words(self.cause),
            "Calls": display.progress_bar(self.total),
            "Page": display.job_links(self.login, self.jobs),
        }
        return display.table("runrig.Executor", rows)


def future_text(future: Parent[Any], name: str) -> str:
    state, error = _state(future)
    state += f" with {type(error).__name__}" if error else ""
    where = f", task {address[1]} of job {address[0]}" if (address := future.address) else ""
    return f"<runrig future of {name or 'a call'}: {state}{where}>"


def future_table(future: Parent[Any], name: str) -> str:
    (state, error), address = _state(future), future.address
    rows = {
        "Function": name,
        "State": display.Html(_BARS.get(state, _FULL_BAR) + state),
        "Error": _in_words(error),
        "Page": address and display.job_links(future.login, address[:1], task=address[1]),
    }
    return display.table("runrig future", rows)


def _state(future: Parent[Any]) -> tuple[str, BaseException | None]:
    if future.running():
        return "running", None
    if not future.done():
        return "waiting", None
    if future.cancelled():
        return "cancelled", None
    if isinstance(error := future.exception(), CancelledError):
        return "stopped", None
    return "succeeded" if error is None else "failed", error


def _in_words(error: BaseException | None) -> str:
    """This works even if the error's own `__str__` raises."""
    return "" if error is None else "".join(traceback.format_exception_only(error)).strip()

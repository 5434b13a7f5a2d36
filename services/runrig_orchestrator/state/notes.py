"""Notes for a job's timeline, of what would leave no other trace: holds, changes and failures.

A job that simply runs has none, so they cost it nothing.
"""

from typing import NamedTuple

from runrig_orchestrator.state.tasks.result import Result
from runrig_shared.events.views import TimelineType
from runrig_shared.job.causes import public_detail
from runrig_shared.units import format_time

MAX_NOTES = 2000
MAX_SETBACKS = 1000  # So that failures leave room for the cancel that follows them.
MAX_TEXT = 500


class Wording(NamedTuple):
    """Words for a job's owner, and the part of them that other users may see."""

    text: str
    public_text: str

    @classmethod
    def of(cls, public: str, private: str = "") -> "Wording":
        """The private part follows the public one, and may quote a task's command or output."""
        return cls(public + private, public)

    def between(self, before: str, after: str) -> "Wording":
        return Wording(*(text and before + text + after for text in self))


class Note(NamedTuple):
    """A row of the notes table."""

    job: int
    number: int
    at: float
    type: TimelineType
    text: str
    task: int | None = None
    attempt: int | None = None
    node: str | None = None
    public_text: str = ""


def subject(task: int, attempt: int, sweep: bool) -> str:
    if not sweep:
        return f"Attempt {attempt}"
    return f"Task {task}, attempt {attempt}," if attempt > 1 else f"Task {task}"


def ending(result: Result, sweep: bool) -> Wording:
    """Say how an attempt ended."""
    verbs = {"ok": "succeeded", "cancelled": "was cancelled", "lost": "was lost"}
    text = f"{subject(result.task, result.attempt, sweep)} {verbs.get(result.outcome, 'failed')}"
    text += f" on {result.node}"
    if result.duration is not None:
        text += f" after {format_time(result.duration)}"
    end = f" ({result.validity})." if result.validity else "."

    def sentence(detail: str) -> str:
        shown = detail and result.outcome != "cancelled"
        return f"{text}: {detail.removesuffix('.')}{end}" if shown else text + end

    public = public_detail(result.outcome, result.exit_code, result.signal, result.cause)
    return Wording(sentence(result.detail), sentence(public))

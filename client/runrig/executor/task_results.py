"""Turns a task's result into a value, or into the exception that its future raises."""

import pickle
from collections.abc import Callable
from concurrent.futures import CancelledError
from concurrent.futures.process import BrokenProcessPool
from typing import Any, NamedTuple

from runrig.errors import Error
from runrig.executor.link import Link
from runrig.executor.pickling import snapshot
from runrig.executor.worker import answers
from runrig.executor.worker.memory import Bytes
from runrig.executor.worker.pickling import loads, look_up
from runrig.executor.worker.wire import FORMAT, HEAD, RECORD
from runrig_shared.job.process import print_marks

SEARCHED = 1 << 20


class WorkerFailed(BrokenProcessPool, Error):
    """A call has no answer, because its worker died or could not start."""


class WorkerTimedOut(WorkerFailed, TimeoutError):
    """A call passed the executor's `time`."""


class RemoteTraceback(Exception):
    def __str__(self) -> str:
        return f'\n"""\n{self.args[0]}"""'


class Answer(NamedTuple):
    job: int
    task: int
    outcome: str
    exit_code: int | None
    detail: str
    stdout: Bytes | None  # None if it was left at the gateway.
    stderr: bytes | None


def with_output(link: Link, answer: Answer) -> Answer:
    """Return the answer with its stdout, if that was left at the gateway."""
    if answer.stdout is not None:
        return answer
    (stdout,) = link.values(answer.job, [answer.task])
    return answer._replace(stdout=stdout)


def value_of(answer: Answer) -> Any:
    """Return what the call returned, or raise what it raised."""
    data = answer.stdout
    if not (data and _is_from_worker(answer)):
        raise failure(answer)
    if answer.outcome == "ok":
        return _load(answers.load, data, "the result")
    line, text, pickled = _load(answers.load, data, "an exception")
    try:
        error = _load(loads, pickled, f"the exception that the call raised ({line})")
    except pickle.UnpicklingError as instead:
        error = instead
    error.__cause__ = RemoteTraceback(text)
    raise error


def is_plain(answer: Answer) -> bool:
    """Whether its value is known to refer to none of the client's classes and globals."""
    if not (answer.stdout and _is_from_worker(answer)):
        return answer.stdout is not None
    pickled = answers.pickle_in(answer.stdout)
    return len(pickled) <= SEARCHED and look_up.__name__.encode() not in bytes(pickled)


def failure(answer: Answer) -> BaseException:
    where = f"task {answer.task} of job {answer.job}"
    if answer.outcome == "cancelled":
        return CancelledError(f"{where} was cancelled")
    if answer.outcome == "start-failed":
        printed = RECORD.sub(b"", print_marks.remove(answer.stderr or b""))
        text = printed.decode(errors="replace").strip()
        more = "" if text in answer.detail else text[-(64 << 10) :]  # It quotes the last lines.
        words = f"{answer.detail}\n\n{more}".strip()
        return WorkerFailed(f"the workers of job {answer.job} could not start: {words}")
    if answer.outcome == "dependency-failed":
        return Error(f"{where} did not run: {answer.detail}")
    if answer.outcome == "timeout":
        return WorkerTimedOut(f"{where} timed out: {answer.detail}")
    if answer.outcome == "output-lost":
        return WorkerFailed(f"the result of {where} was lost: {answer.detail}")
    cause = f"exit {answer.exit_code}" if answer.exit_code is not None else answer.outcome
    return WorkerFailed(f"the worker died in {where} ({cause}): {answer.detail}".rstrip(": "))


def _is_from_worker(answer: Answer) -> bool:
    answered = answer.outcome == "ok" or (answer.outcome == "exit" and answer.exit_code is None)
    if not answered or len(data := answer.stdout or b"") <= HEAD.size or data[0] != FORMAT:
        return False
    return bool(len(data) >= HEAD.size + HEAD.unpack_from(data)[1])


def _load(load: Callable[..., Any], data: Bytes, what: str) -> Any:
    try:
        return load(data, snapshot.find_original)
    except Exception as error:
        words = f"cannot unpickle {what}: {type(error).__name__}: {error}"
        raise pickle.UnpicklingError(words) from error

"""From a task's result to a value, or to the exception that its future raises."""

import contextlib
import pickle
import sys
from concurrent.futures import CancelledError
from concurrent.futures.process import BrokenProcessPool
from typing import Any, NamedTuple

from runrig.errors import Error
from runrig.functions import snapshot
from runrig.functions.worker.pickling import loads
from runrig.functions.worker.wire import FORMAT, HEAD

_NOTHING_PRINTED = HEAD.pack(FORMAT, 0)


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
    stdout: bytes | None  # None: still at the gateway
    stderr: bytes | None


def echo(answer: Answer) -> None:
    """What the call printed."""
    data, printed = answer.stdout, b""
    if data and not data.startswith(_NOTHING_PRINTED) and _is_from_worker(answer):
        printed = data[HEAD.size : HEAD.size + HEAD.unpack_from(data)[1]]
    if printed:
        _write(sys.stdout, printed)
    if answer.stderr and answer.outcome != "start-failed":
        _write(sys.stderr, answer.stderr)


def value_of(answer: Answer) -> Any:
    """Or raises."""
    data = answer.stdout
    if not (data and _is_from_worker(answer)):
        raise failure(answer)
    at = HEAD.size + HEAD.unpack_from(data)[1]
    if answer.outcome == "ok":
        return _loads(data, at, "the result")
    line, text, pickled = _loads(data, at, "an exception")
    try:
        error = _loads(pickled, 0, f"the exception that the call raised ({line})")
    except pickle.UnpicklingError as instead:
        error = instead
    error.__cause__ = RemoteTraceback(text)
    raise error


def failure(answer: Answer) -> BaseException:
    where = f"task {answer.task} of job {answer.job}"
    if answer.outcome == "cancelled":
        return CancelledError(f"{where} was cancelled")
    if answer.outcome == "start-failed":
        text = (answer.stderr or b"").decode(errors="replace").strip()[-(64 << 10) :]
        words = answer.detail if text in answer.detail else f"{answer.detail[:200]}\n\n{text}"
        return WorkerFailed(f"the workers of job {answer.job} could not start: {words}")
    if answer.outcome == "timeout":
        return WorkerTimedOut(f"{where} timed out: {answer.detail}")
    cause = f"exit {answer.exit_code}" if answer.exit_code is not None else answer.outcome
    return WorkerFailed(f"the worker died in {where} ({cause}): {answer.detail}".rstrip(": "))


def _is_from_worker(answer: Answer) -> bool:
    answered = answer.outcome == "ok" or (answer.outcome == "exit" and answer.exit_code is None)
    return answered and len(data := answer.stdout or b"") > HEAD.size and data[0] == FORMAT


def _loads(data: bytes, at: int, what: str) -> Any:
    try:
        return loads(data, snapshot.look_up, at)
    except Exception as error:
        words = f"cannot unpickle {what}: {type(error).__name__}: {error}"
        raise pickle.UnpicklingError(words) from error


def _write(stream: Any, data: bytes) -> None:
    with contextlib.suppress(OSError, ValueError, AttributeError):  # it is closed, or None
        stream.write(data.decode(errors="replace"))
        stream.flush()

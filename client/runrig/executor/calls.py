"""A call that is under way, and the future that waits for it."""

import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, wait
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from runrig.executor import interrupt_safety, notebook, task_results
from runrig.executor.link import Link
from runrig.executor.pickling.futures import Parent
from runrig.executor.pickling.packing import Packed
from runrig.executor.task_results import Answer

if TYPE_CHECKING:
    from runrig.executor.pool import Pool

T = TypeVar("T")

Outcome = Answer | BaseException | None  # None means that it was cancelled.

_STATES = {"ok": "succeeded", "cancelled": "cancelled"}
_UNREAD: Any = object()
_PARENT_CANCELLED = "a future among the arguments was cancelled"


def state_of(outcome: Outcome) -> str:
    if isinstance(outcome, Answer):
        return _STATES.get(outcome.outcome, "failed")
    return "cancelled" if outcome is None or isinstance(outcome, CancelledError) else "failed"


class Owner(Protocol):
    def wants(self, size: int | None) -> bool:
        """Return whether to hold an answer of this size now, or leave it at the gateway."""

    def settle(self, call: "Call") -> None:
        """Act on the outcome of a call. No lock is held."""


class Call:
    """Its fields change only under the pool's lock."""

    __slots__ = ("done", "index", "outcome", "owner", "packed", "recalled", "started")

    def __init__(self, packed: Packed, owner: Owner) -> None:
        self.packed, self.owner = packed, owner
        self.index = 0  # Its index in the job, or 0 if it is not there.
        self.started = False  # It has gone to a node.
        self.recalled = False  # If it leaves the job without running, it is to be sent again.
        self.done = False
        self.outcome: Outcome = None

    @property
    def may_move(self) -> bool:
        """Whether it may be taken back and sent again, under another index."""
        return isinstance(self.owner, CallFuture) and not self.owner.passed_on

    @property
    def is_settled(self) -> bool:
        return self.owner.done() if isinstance(self.owner, CallFuture) else self.done

    def show_address(self, job: int | None) -> None:
        """Tell its future's children where it is, or that it may yet move."""
        if isinstance(self.owner, CallFuture) and self.index:
            self.owner.address = None if job is None else (job, self.index)


class CallFuture(Parent[T]):
    """The value of one that was passed on is fetched and unpickled only if it is asked for."""

    def __init__(self, pool: "Pool", packed: Packed | Exception, name: str = "") -> None:
        """It is given the error, if its call could not be pickled."""
        super().__init__()
        interrupt_safety.protect(self)
        self._name = name
        self._pool, self.login, self.origins = pool, pool.login, {}
        self.call: Call | None = None
        self._unread: Answer | None = None
        self._value: Any = None
        if isinstance(packed, Exception):
            self.set_exception(packed)
        else:
            self.call, self.origins = Call(packed, self), packed.snapshot.origins
            self.key = packed.key

    def cancel(self) -> bool:
        """Return True only if the call will never run."""
        if call := self.call:
            self._pool.cancel([call])
            if not (call.done and call.outcome is None and not call.started):
                return False
        return super().cancel()

    def stop(self) -> bool:
        """Cancel the call, or end its processes if it runs. Return False if it finished first."""
        if call := self.call:
            self._pool.stop_calls([call])
        return not self.done() or isinstance(self.failure(), CancelledError)

    def __repr__(self) -> str:
        return notebook.future_text(self, self._name)

    def _repr_html_(self) -> str:
        return notebook.future_table(self, self._name)

    def result(self, timeout: float | None = None) -> T:
        if (value := super().result(timeout)) is not _UNREAD:
            return value
        if answer := self._unread:
            with Link(self.login) as link:
                value = task_results.value_of(task_results.with_output(link, answer))
            with self._pool.lock:  # Another thread may have read it too.
                if self._unread:
                    self._value, self._unread = value, None
        return cast(T, self._value)

    def pass_on(self) -> None:
        with self._pool.lock:
            self.passed_on = True

    def failure(self) -> BaseException | None:
        if (call := self.call) and call.done and not isinstance(call.outcome, Answer):
            return call.outcome or CancelledError(_PARENT_CANCELLED)
        if self.cancelled():
            return CancelledError(_PARENT_CANCELLED)
        return self.exception() if self.done() else None

    def wait_for_address(self, timeout: float) -> None:
        with self._pool.lock:
            self._pool.changed.wait_for(lambda: self.address or self.done(), timeout)

    def wants(self, size: int | None) -> bool:
        return size is not None or not self.passed_on

    def start(self) -> None:
        """This is safe under the pool's lock, because it runs no callback."""
        self.set_running_or_notify_cancel()

    def settle(self, call: Call) -> None:
        outcome = call.outcome
        if outcome is None and not call.started:
            super().cancel()
            self.set_running_or_notify_cancel()  # This wakes `wait` and `as_completed`.
        elif isinstance(outcome, Answer):
            self.address = outcome.job, outcome.task
            self._resolve(outcome)
        else:
            self.set_exception(outcome or self._pool.cancellation())
        self.call = None

    def _resolve(self, answer: Answer) -> None:
        # A child's key has the origins, and must not depend on whether this call ended first.
        if task_results.is_plain(answer) and not self._pool.keys:
            self.origins = {}  # So its children need not carry them.
        if self.passed_on and answer.outcome == "ok":
            self._unread = answer
            self.set_result(_UNREAD)
            return
        try:
            value: Any = task_results.value_of(answer)
        except BaseException as error:
            self.set_exception(error.with_traceback(None))
        else:
            self.set_result(value)


def first_cause(parents: Sequence[Parent[Any]], patience: float) -> BaseException | None:
    """Return the failure of the first parent that has one. Its own pool may have yet to hear."""
    deadline = time.monotonic() + patience
    while True:
        pending = [each for each in parents if not each.done()]
        for each in parents:
            if (cause := each.failure()) is not None:
                return cause
        if not (pending and wait(pending, deadline - time.monotonic(), FIRST_COMPLETED).done):
            return None

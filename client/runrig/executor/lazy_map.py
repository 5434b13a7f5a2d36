"""A lazy `map`: a window of calls that moves along its input as the results are read."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from runrig.executor import task_results
from runrig.executor.calls import Call
from runrig.executor.link import Link, notice
from runrig.executor.pickling.packing import Function, Packed
from runrig.executor.pool import Pool
from runrig.executor.task_results import Answer
from runrig_shared import limits

WINDOW, WINDOW_BYTES = 10_000, 64 << 20  # The most calls ahead, and the size of their items.
HELD_BYTES = 64 << 20  # Past this much of unread results, large ones wait at the gateway.
STEP, STEP_SECONDS = 500, 0.02  # The most that is taken from the input at a time.
FIRST_SECONDS = 1.0  # `map` spends this long on a slow input before it returns.

_NOTHING: Any = Packed("", (), None)  # type: ignore[arg-type]


class Map:
    """It has no future for each item, which would cost more than the call."""

    def __init__(
        self,
        pool: Pool,
        function: Function,
        source: Iterator[tuple[Any, ...]],
        buffersize: int | None,
        finite: bool,
    ) -> None:
        self._pool, self._function = pool, function
        self._source: Iterator[tuple[Any, ...]] | None = source
        self._window, self._finite = buffersize or WINDOW, finite
        self._step = min(STEP, self._window // 8 or 1)
        self._calls: deque[Call] = deque()  # Those that are unread, in order.
        self._input_lock = threading.RLock()  # It is held while the input is read.
        # Each count has one writer at a time, so none needs a lock.
        self._item_bytes = self._read_item_bytes = self._held = self._read = 0
        self._keep_all = False
        self.begun = False
        self.dropped = False  # Nothing will read any more of it.

    @property
    def has_more(self) -> bool:
        return self._source is not None

    def start(self) -> None:
        """An error in the first of the input is raised by `map`, as it is by a local pool's."""
        try:
            self._fill(FIRST_SECONDS, strict=True)
        except KeyboardInterrupt:
            self.cancel_rest()
            raise

    def results(self, deadline: float | None, on_drop: Callable[[], None]) -> Iterator[Any]:
        self.begun = True
        try:
            while call := self._next(deadline):
                if self._function.chunked:
                    yield from self._value(call)
                else:
                    yield self._value(call)
        finally:
            on_drop()

    def release(self) -> None:
        """Its iterator is gone. If nothing was read, it is wanted for its effects, so run it."""
        if self.begun:
            self.cancel_rest()
            self._calls.clear()
        else:
            self.run_whole()

    def finish(self) -> None:
        """At shutdown, run the rest, unless it is being read and its input may be endless."""
        if self.dropped:
            self.release()
            return
        if self.begun and not self._finite:
            self._fill(FIRST_SECONDS)
        if self.begun and not self._finite and self.has_more:
            self.cancel_rest(
                RuntimeError(
                    "the executor was shut down while this map was being read, and its input may "
                    "be endless: read it all before the shutdown, or give it a list"
                )
            )
        self.run_whole()

    def cancel_rest(self, error: BaseException | None = None) -> None:
        """Take no more, and cancel what has not started."""
        with self._input_lock:
            calls, was_whole, self._source = list(self._calls), not self.has_more, None
            if not was_whole:
                self._calls.append(self._failed(error or self._pool.cancellation()))
        self._pool.cancel(calls)
        for call in calls if error else ():
            if call.done and call.outcome is None:
                call.outcome = error

    def run_whole(self) -> None:
        self._keep_all, pool, ledger = True, self._pool, self._pool.ledger
        while self.has_more:
            with pool.lock:
                pool.changed.wait_for(
                    lambda: len(ledger.unsent) < self._step or not ledger.unsettled
                )
            with self._input_lock:
                self._read_input(STEP)
                while self.dropped and self._calls and self._calls[0].done:
                    self._calls.popleft()
        with self._input_lock:
            pass  # Another thread may have read the last of the input, and not yet added its calls.

    def wants(self, size: int | None) -> bool:
        if self._keep_all or (size is not None and size <= limits.INLINE_OUTPUT):
            return True
        return self._held - self._read < HELD_BYTES

    def settle(self, call: Call) -> None:
        answer = call.outcome
        if isinstance(answer, Answer) and answer.stdout is not None:
            self._held += len(answer.stdout)
        if self.dropped:
            call.outcome = None

    def _next(self, deadline: float | None) -> Call | None:
        calls, pool = self._calls, self._pool
        while True:
            if self._source is not None and (room := self._room()) >= self._step:
                self._read_input(room)
            elif not calls:
                with self._input_lock:  # Another thread may have taken the last of the input.
                    if not calls and self._source is None:
                        return None
            else:
                with pool.lock if not calls[0].done else contextlib.nullcontext():
                    while not calls[0].done and _seconds_left(deadline) != 0:
                        pool.changed.wait(_seconds_left(deadline))
            if calls and calls[0].done:
                return calls.popleft()
            if calls and _seconds_left(deadline) == 0:
                raise TimeoutError

    def _value(self, call: Call) -> Any:
        outcome = call.outcome
        self._read_item_bytes += len(call.packed.item)
        if not isinstance(outcome, Answer):
            raise outcome or self._pool.cancellation()
        if outcome.stdout is None:
            with Link(self._pool.login) as link:
                outcome = task_results.with_output(link, outcome)
        else:
            self._read += len(outcome.stdout)
        return task_results.value_of(outcome)

    def _room(self) -> int:
        if self._calls and self._item_bytes - self._read_item_bytes > WINDOW_BYTES:
            return 0
        return self._window - len(self._calls)

    def _fill(self, seconds: float, strict: bool = False) -> None:
        end = time.monotonic() + seconds
        while self.has_more and (room := self._room()) > 0 and time.monotonic() < end:
            self._read_input(room, strict)

    def _read_input(self, most: int, strict: bool = False) -> None:
        with self._input_lock:
            end, taken = time.monotonic() + STEP_SECONDS, list[Call]()
            try:
                if self._pool.stopped.is_set() and self._source is not None:
                    self._source = None
                    self._calls.append(self._failed(self._pool.stop_outcome()))
                for count, args in enumerate(self._source or (), 1):
                    taken.append(self._call(args))
                    if not self._finite:  # The next may be long in coming.
                        batch, taken = taken, []
                        self._add(batch)
                    if count >= min(most, STEP) or time.monotonic() > end:
                        return
                self._source = None
            except Exception as error:
                self._source = None
                if strict:
                    raise
                if self.dropped:
                    notice(f"The input of a map that nothing reads raised {error!r}.")
                taken.append(self._failed(self._pool.note_unsent(error)))
            finally:
                self._add(taken)

    def _add(self, calls: list[Call]) -> None:
        """The pool gets them first, so that Ctrl-C cannot leave one here that it does not know."""
        self._pool.add([call for call in calls if not call.done])
        self._calls += calls

    def _call(self, args: tuple[Any, ...]) -> Call:
        try:
            packed = self._function.pack(args)
        except Exception as error:
            return self._failed(self._pool.note_unsent(error))
        self._item_bytes += len(packed.item)
        return Call(packed, self)

    def _failed(self, error: BaseException | None) -> Call:
        call = Call(_NOTHING, self)
        call.outcome, call.done = error, True
        return call


def _seconds_left(deadline: float | None) -> float | None:
    return None if deadline is None else max(0.0, deadline - time.monotonic())

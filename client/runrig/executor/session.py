"""Starts an executor's threads at its first call, and ends them at shutdown or at exit."""

import atexit
import contextlib
import os
import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

from runrig.errors import Error
from runrig.executor.calls import CallFuture
from runrig.executor.durable.run import Run
from runrig.executor.interrupt_safety import uninterrupted
from runrig.executor.lazy_map import Map
from runrig.executor.link import Stopped
from runrig.executor.pool import Pool
from runrig.executor.receiver import Receiver
from runrig.executor.sender import Sender
from runrig.executor.task_results import WorkerFailed

_live: set["Session"] = set()


class Session:
    """It is apart from the executor, so that its threads do not keep the executor alive."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.maps: set[Map] = set()
        self.gate = threading.RLock()  # It is held while a call is admitted.
        self.closing = False
        self._finishing = threading.Lock()
        # A finalizer can run under any lock, so it may only put something here.
        self.chores: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()

    def admit(self, function: Callable[..., Any]) -> None:
        """Get ready for a call. The first pickles the initializer, and starts the threads."""
        pool = self.pool
        with self.gate:
            if os.getpid() != pool.process:
                raise RuntimeError("an executor cannot be used in a forked process: make another")
            if self.closing:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if cause := pool.broken:
                raise WorkerFailed(f"this executor takes no more calls: {cause}") from cause
            if not (pool.ledger.sent or pool.ledger.unsent):
                pool.packer.large.clear()
            if pool.threads:
                return
            try:
                pool.launch.prepare(pool.packer, function, pool.keys)
            except Exception as error:
                pool.stop(error)
                return
            if pool.run:
                self._replace_earlier_runs(pool.run)
            with uninterrupted:
                for work in (Sender(pool).run, Receiver(pool).run):
                    pool.threads.append(_start(partial(self._run, work)))
                _start(self._do_chores)
                _live.add(self)

    def drop(self, mapped: Map) -> None:
        if not mapped.dropped:
            mapped.dropped = True
            self.chores.put(lambda: self._release(mapped))

    def shut_down(self, wait: bool, cancel: bool = False) -> None:
        with self.gate:
            self.closing = True
        if self not in _live:
            return
        try:
            if cancel:
                self._cancel_waiting()
            if wait and not self.pool.in_own_thread:
                self._finish()
            else:
                _start(self._finish)
        except KeyboardInterrupt:
            self.interrupt()
            raise

    def stop_calls(self) -> None:
        self._cancel_waiting()
        with self.pool.lock:
            calls = self.pool.ledger.everything()
        self.pool.stop_calls(calls)

    def send_all(self) -> None:
        with self.gate:
            self.closing = True
        self.pool.send_all()
        for mapped in list(self.maps):
            if mapped.dropped:
                mapped.release()
            else:
                mapped.run_whole()

    def leave(self, cause: Error) -> None:
        """Stop, and leave the unfinished calls to the cluster. Here they end with the cause."""
        self.closing = True
        self.pool.close(cause)
        self._end()

    def interrupt(self) -> None:
        self.closing = True
        self.pool.abandon(CancelledError("the executor was interrupted"))
        self._end()

    def _replace_earlier_runs(self, run: Run) -> None:
        """A notebook's cell that is run again has left its old executor behind, still working."""
        for other in list(_live):
            pool = other.pool
            is_earlier = pool.run and pool.run is not run and pool.run.key == run.key
            is_here = (pool.login, pool.process) == (self.pool.login, self.pool.process)
            if is_earlier and is_here and pool.ledger.unsettled:
                words = f"a later executor of this process has the key {run.key!r}"
                other.leave(Error(f"{words}: to use both at once, give each its own"))

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Stopped:
            pass
        except BaseException as error:
            self.pool.abandon(error)

    def _cancel_waiting(self) -> None:
        for mapped in list(self.maps):
            mapped.cancel_rest()
        with self.pool.lock:
            calls = self.pool.ledger.everything()
        self.pool.cancel([call for call in calls if isinstance(call.owner, CallFuture)])

    def _finish(self) -> None:
        with self._finishing:
            if self in _live:
                for mapped in list(self.maps):
                    mapped.finish()
                self.pool.close()
                self._end()

    def _end(self) -> None:
        _live.discard(self)
        self.maps.clear()
        self.chores.put(None)

    def _release(self, mapped: Map) -> None:
        def work() -> None:
            mapped.release()
            self.maps.discard(mapped)

        if mapped.has_more:  # Its input may be long, or slow.
            with contextlib.suppress(RuntimeError):  # At exit, `_finish_all` does it.
                _start(work)
        else:
            work()

    def _do_chores(self) -> None:
        while chore := self.chores.get():
            with contextlib.suppress(RuntimeError):
                chore()
            del chore


def _start(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name="runrig-executor", daemon=True)
    thread.start()
    return thread


@atexit.register
def _finish_all() -> None:
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for session in list(_live):
        if session.pool.process != os.getpid():
            continue
        if interrupted and not hasattr(sys, "ps1"):
            session.interrupt()
            continue
        try:
            session.shut_down(wait=True)
        except KeyboardInterrupt:
            interrupted = True

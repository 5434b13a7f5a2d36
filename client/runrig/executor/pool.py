"""The state that an executor's threads share, and how calls are added, cancelled and ended."""

import contextlib
import os
import pickle
import threading
import time
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import NoReturn

from runrig.api.connection import STOPPING
from runrig.errors import Error
from runrig.executor.calls import Call
from runrig.executor.durable.run import CallKeys, Run
from runrig.executor.interrupt_safety import uninterrupted
from runrig.executor.launch import Launch
from runrig.executor.ledger import Ledger
from runrig.executor.link import Link
from runrig.executor.pickling.packing import Packer
from runrig.executor.task_results import Answer
from runrig.items import item_adder
from runrig_shared.answers.jobs import Counts
from runrig_shared.answers.output import Withdrawn
from runrig_shared.home import Login
from runrig_shared.job.index_ranges import IndexSet

UNSENT_BYTES = 256 << 20  # With more than this to upload, `submit` waits.
SHORT_PATIENCE = 5.0  # Seconds to wait out an outage while a caller is waiting.
BURST, BURST_GAP = 3, 0.1  # So many cancels, this close together, are the start of a burst.


@dataclass
class Job:
    id: int
    closed: bool = False  # It has refused items.
    start_failure: Answer | None = None


class Pool:
    """The `Sender` and the `Receiver` do the rest, each in a thread."""

    def __init__(self, login: Login, launch: Launch, run: Run | None = None) -> None:
        self.login, self.launch, self.run, self.packer = login, launch, run, Packer(login)
        self.keys = CallKeys(run, self.packer) if run else None
        self.ledger = Ledger(self.packer.blobs)
        self.lock = threading.RLock()
        self.changed = threading.Condition(self.lock)
        self.to_send = threading.Condition(self.lock)
        self.to_receive = threading.Condition(self.lock)
        self.job: Job | None = None  # It is None again once the job has ended.
        self.latest_job: int | None = None
        self.posting = False  # A request for a job, or with items, is under way.
        self.hold_until = 0.0  # Nothing is sent until then, as more cancels may follow.
        self.broken: BaseException | None = None
        self.unsent_because = ""  # Why the first call that could not be made failed.
        self.stopped = threading.Event()
        self.threads: list[threading.Thread] = []
        self.process = os.getpid()
        self._withdrawing = threading.Lock()
        self._burst = 0

    def __reduce__(self) -> NoReturn:
        raise pickle.PicklingError("an executor cannot be sent to a worker")

    @property
    def in_own_thread(self) -> bool:
        return threading.current_thread() in self.threads

    def add(self, calls: list[Call]) -> None:
        if self.ledger.unsent_bytes > UNSENT_BYTES and not self.in_own_thread:
            with self.lock:
                self.changed.wait_for(lambda: self.ledger.unsent_bytes <= UNSENT_BYTES)
        with uninterrupted:
            with self.lock:
                self.ledger.add(calls)
                self.to_send.notify()
                is_refused = self.stopped.is_set()
                refused = self.ledger.finish(calls, self.stop_outcome()) if is_refused else []
            self.settle(refused)

    def settle(self, calls: list[Call]) -> None:
        """Callbacks run here, so no lock may be held."""
        if not calls:
            return
        try:
            for call in calls:
                call.owner.settle(call)
        finally:
            with self.lock:
                self.ledger.unsettled -= len(calls)
                self.changed.notify_all()
                if self.ledger.unsent:
                    self.to_send.notify()

    def cancel(self, calls: list[Call]) -> None:
        """Cancel those of the calls that have not gone to a node."""
        with uninterrupted:
            with self.lock:
                finished = self._cancel_unsent(calls)
                rest = [call for call in calls if not (call.done or call.started)]
            if rest:
                with self._withdrawing:
                    finished += self._withdraw(rest)
            self.settle(finished)

    def stop_calls(self, calls: list[Call]) -> None:
        """Cancel the calls, running or not, and wait a while for their processes to end."""
        with self.lock:  # With a key, one that only waits may have rejoined a running call.
            earlier, waited = self.job, [call.index for call in calls if call.index and self.run]
        self.cancel(calls)
        with self.lock:
            job, sent = self.job, [call for call in calls if call.index]
            indices = [call.index for call in sent] + (waited if job is earlier else [])
            tasks = IndexSet.of(indices)
            for call in sent:
                call.recalled = False  # It must not be sent again.
        if job and indices:
            with Link(self.login, SHORT_PATIENCE) as link:
                link.change("cancel", [job.id], tasks=str(tasks))
        if not self.in_own_thread:
            with self.lock:
                self.changed.wait_for(lambda: all(call.is_settled for call in calls), STOPPING)

    def counts(self) -> Counts:
        with self.lock:
            return self.ledger.counts()

    def cancellation(self) -> CancelledError:
        return CancelledError(str(self.broken or "the call was cancelled"))

    def stop(self, cause: BaseException | None = None) -> None:
        """Stop for good. Every unfinished call ends with the cause, or else is cancelled."""
        with self.lock:
            if not self.stopped.is_set():
                self.broken = cause
                self.stopped.set()
            finished = self.ledger.finish(self.ledger.everything(), self.stop_outcome())
            self.ledger.unsent.clear()
            self.packer.large.clear()
            for each in (self.changed, self.to_send, self.to_receive):
                each.notify_all()
        self.settle(finished)

    def abandon(self, cause: BaseException | None = None) -> None:
        """Stop, and cancel the job."""
        self.stop(cause)
        with self.lock:
            self.changed.wait_for(lambda: self.job or not self.posting, SHORT_PATIENCE)
            job = self.job
        if job:
            with contextlib.suppress(Error), Link(self.login, SHORT_PATIENCE) as link:
                link.change("cancel", [job.id])

    def note_unsent(self, error: Exception) -> Exception:
        """Whoever detaches may never read the future that has this error."""
        self.unsent_because = self.unsent_because or f"{type(error).__name__}: {error}"
        return error

    def send_all(self) -> None:
        with self.lock:
            self.ledger.sends_all = True
            self.to_send.notify()

    def wait_until_sent(self) -> None:
        with self.lock:
            self.changed.wait_for(lambda: not (self.ledger.can_send or self.posting))
        if self.broken:
            raise self.broken

    def close(self, cause: BaseException | None = None) -> None:
        """Wait for every call, or with a cause leave them to the job, and close that.

        If that fails, the job closes itself later.
        """
        with self.lock:
            self.changed.wait_for(lambda: cause or not self.ledger.unsettled)
            was_stopped = self.stopped.is_set()
        self.stop(cause)
        with self.lock:
            self.changed.wait_for(lambda: not self.posting, SHORT_PATIENCE)
            job = self.job
        if job and not was_stopped:
            with contextlib.suppress(Error), Link(self.login, SHORT_PATIENCE) as link:
                item_adder.close(link, job.id)
        for thread in () if self.in_own_thread else self.threads:
            thread.join(1)

    def stop_outcome(self) -> BaseException | None:
        """Return the outcome of the calls that were unfinished when the pool stopped."""
        return None if isinstance(self.broken, CancelledError) else self.broken

    def _cancel_unsent(self, calls: list[Call]) -> list[Call]:
        now = time.monotonic()
        if now < self.hold_until:
            self.hold_until = now + BURST_GAP
        return self.ledger.finish((c for c in calls if not (c.index or c.started)), None)

    def _withdraw(self, calls: list[Call]) -> list[Call]:
        """Take calls back from the job, and cancel them.

        asyncio cancels futures one by one, and each would cost a request. So in a burst all that
        wait are taken back at once, and those that are not cancelled are sent again.
        """
        with self.lock:
            self._burst = self._burst + 1 if time.monotonic() < self.hold_until else 1
            self.hold_until = float("inf")
        try:
            with self.lock:
                self.changed.wait_for(lambda: not self.posting, SHORT_PATIENCE)
                asked = {call for call in calls if call.index}
                if self._burst == BURST:  # Nothing is sent during a burst, so once is enough.
                    sent = self.ledger.sent.values()
                    asked.update(call for call in sent if call.may_move)
                asked = {call for call in asked if not call.started}
                job = None if self.posting else self.job
                for call in asked if job else ():
                    call.recalled = True
                    call.show_address(None)
                tasks = IndexSet.of(call.index for call in asked)
            if job and asked:
                self._ask_back(job, tasks, asked)
        finally:
            with self.lock:
                self.hold_until = time.monotonic() + BURST_GAP
                finished = self._cancel_unsent(calls)
                self.to_send.notify()
        return finished

    def _ask_back(self, job: Job, tasks: IndexSet, asked: set[Call]) -> None:
        try:
            with Link(self.login, SHORT_PATIENCE) as link:
                runs = link.post(Withdrawn, f"/jobs/{job.id}/withdraw", {"tasks": str(tasks)}).tasks
        except Error:
            return  # They stay recalled, so they are sent again if it was carried out after all.
        with self.lock:
            if self.job is job:
                self.ledger.take_back(self.ledger.among(IndexSet.from_runs(runs)))
            for call in asked:
                call.recalled = False
                call.show_address(job.id)
                if call.index:
                    self.ledger.start(call)

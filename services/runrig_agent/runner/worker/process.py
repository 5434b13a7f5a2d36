"""One life of a worker: it initialises, then answers the queue's items one at a time."""

import os
import select
import time
from collections.abc import Collection
from functools import partial

from runrig_agent.attempt_queue import AttemptQueue, Queued
from runrig_agent.ipc.entry import DETAIL, Entry
from runrig_agent.runner.messages import BlobReady, Open
from runrig_agent.runner.process.launch import Launcher
from runrig_agent.runner.process.masking import Masker
from runrig_agent.runner.process.pipes import READ, Handler, Pipes
from runrig_agent.runner.process.processes import GRACE, Ending, Limits, Processes
from runrig_agent.runner.process.spool import with_outputs
from runrig_agent.runner.worker import deadlock, pipe_size, protocol
from runrig_agent.runner.worker.cpu_meter import CpuMeter
from runrig_agent.runner.worker.protocol import Answer, Fault
from runrig_agent.runner.worker.stderr import ItemStream
from runrig_agent.runner.worker.stdin import StdinWriter
from runrig_agent.runner.worker.stdout import AnswerReader
from runrig_shared.job.process import print_marks
from runrig_shared.units import format_time

EXIT_TIMEOUT = 5.0  # SIGTERM follows this long after its stdin is closed.
BURST = 0.002  # Quick items follow one another for this long, and share a write of the journal.
SLOW = 0.02  # An item that took this long can afford a look at /proc and the cgroup.
STUCK_AFTER = 1.0  # It is checked for deadlock after this much silence, and then this often.
FAULT = 1  # It is an exit code. Only an `error` answer fails with no code and no signal.
PRINTS = 3  # An Executor's worker answers on its stdout, so its functions print to this pipe.

_OK = Ending("ok", 0, None, "")
_NO_ITEM = Queued(0, 0, 0, None)


class Worker(Processes):
    def __init__(
        self,
        opening: Open,
        limits: Limits,
        queue: AttemptQueue,
        stderr: ItemStream,
        pipes: Pipes,
        secrets: Collection[str] = (),
    ) -> None:
        grant = opening.grant
        super().__init__(limits._replace(time=grant.spec.tasks.init_time))
        self.ready = False
        self.queued: Queued | None = None  # It is the item in hand.
        self.blob: str | None = None  # The worker waits for this digest.
        self.entries: list[Entry] = []  # They are not yet in the journal.
        self.news = False  # The agent should hear of its progress at once.
        self._item_limits, self._columns = limits, grant.spec.tasks.columns
        self._queue, self._stderr, self._pipes = queue, stderr, pipes
        self._reader = AnswerReader(opening.folder, grant.spec.tasks.function)
        self._stdin = StdinWriter(pipes)
        self._stdout, self._stdout_end = os.pipe()
        self._ends = {0: self._stdin.worker_end, 1: self._stdout_end}  # By the worker's number.
        self._stdout_ready, self._streams_ready = select.poll(), select.poll()
        self._stdout_ready.register(self._stdout, select.POLLIN)
        self._function = grant.spec.tasks.function
        self._streams: dict[int, int] = {}  # Each pipe has the worker's number for it.
        for number in (PRINTS, 2) if self._function else (2,):
            pipe, self._ends[number] = os.pipe()
            self._add_stream(pipe, number)
        self._maskers = {p: Masker(secrets) for p in (self._stdout, *self._streams) if secrets}
        self._meter = CpuMeter(0, self.members)
        self._answered = self._retired = self._stdout_closed = self._stdout_is_large = False
        self._fault = ""
        self._written_before = 0  # Stdin had taken this much before the item in hand.
        self._asked_at = 0.0  # The blob was asked for then, or it began to install.
        self._installing, self._time_to_install = False, grant.spec.files.setup_time
        self._look_at, self._marks = self._began + STUCK_AFTER, list[bytes]()

    def start(self, launcher: Launcher, folder: str) -> None:
        """Start the process, or raise `StartFailed`. Either way, `close` the worker in the end."""
        ends = self._ends
        try:
            self.spawn(launcher, launcher.describe(0, 0, None, folder)[0], folder, ends)
        finally:
            for end in ends.values():
                os.close(end)
        self._meter = CpuMeter(self.pid, self.members)
        handlers: dict[int, Handler] = {self._stdout: self._read_stdout}
        handlers |= {pipe: partial(self._read_stream, pipe) for pipe in self._streams}
        for pipe, handler in handlers.items():
            os.set_blocking(pipe, False)
            self._pipes.watch(pipe, handler)

    def _add_stream(self, pipe: int, number: int) -> None:
        self._streams[pipe] = number
        self._streams_ready.register(pipe, select.POLLIN)

    def close(self) -> None:
        self._reader.close()
        self._stdin.close()
        for pipe in (self._stdout, *self._streams):
            os.close(pipe)

    def limit(self, limits: Limits) -> None:
        self._item_limits = limits
        if self.queued and not self.blob and not self._installing:
            super().limit(limits)

    def wake_at(self) -> float:
        due, output = super().wake_at(), self._stderr.output
        return min(due, output.flush_at or due) if output else due

    def tend(self, now: float) -> bool:
        news = super().tend(now)
        if output := self._stderr.output:
            news |= output.tend(now)
        while not self.queued and self.ready and self._queue.waiting and self._is_healthy():
            self._send_next_item()
            if self._since < now + BURST and self._stdout_ready.poll(1):
                self._read_stdout(time.monotonic())
        news, self.news = news or self.news, False
        return news

    def retire(self) -> None:
        """Tell a worker with no item in hand that there will be no more."""
        if not self._retired:
            self._retired = True
            self._stdin.close()
            if self.ready:
                self._linger_until = self._linger_until or time.monotonic() + EXIT_TIMEOUT
            else:
                self.stop("cancelled", "", grace=GRACE / 3)

    def take_blob(self, ready: BlobReady) -> None:
        if ready.digest != self.blob:
            return
        file, error = None, ready.error
        try:
            file = None if error else os.open(ready.path, os.O_RDONLY)
        except FileNotFoundError:
            return  # It answers an earlier request. The agent will be asked again.
        except OSError as failure:
            error = f"its node cannot read the blob: {failure.strerror}"
        self.blob, self.news = None, True
        self._since += time.monotonic() - self._asked_at  # An outage is not the item's fault.
        self.limit(self._item_limits)
        self._stdin.send(protocol.blob_header(ready.size, error), file)

    def finish(self, now: float) -> Ending | None:
        """Clear up after its processes. Return how it ended, unless an item's result says that."""
        self._stdin.give_up()
        self._pipes.drain(now)
        ending = self._how_it_ended()
        if queued := self.queued:
            unread = self._stdin.unread() >= self._stdin.written - self._written_before
            if unread and self._answered and ending.outcome not in ("timeout", "cancelled"):
                self._stderr.take_back()  # It was on its way out, and never saw the item.
                self._queue.put_back(queued)
                self.queued = None
            else:
                self._reader.close()
                self._end_item(queued, ending, b"", self._meter.charge_up_to(self._cpu_time), now)
                return None
        return ending

    def _how_it_ended(self) -> Ending:
        outcome, exit_code, name, detail = self._ending()
        if self._fault:
            return Ending("exit", FAULT, None, f"its worker {self._fault}")
        if outcome == "timeout" and not self.ready:
            limit = format_time(self._limits.time or 0)
            detail = f'its worker had not printed {{"ready": true}} after {limit}: see --init-time'
        elif outcome == "timeout" and self._installing:
            detail = "its worker took too long to install packages: see setup_time"
        elif not self._verdict and self._stdout_closed and self._terminated and name:
            return Ending("exit", FAULT, None, "its worker closed its stdout")
        elif not self._verdict:
            how = f"was killed by {name}" if name else f"exited with status {exit_code}"
            when = " before it answered" if self.queued else ""
            outcome, detail = "signal" if name else "exit", f"its worker {how}{when}"
            detail += "" if self.ready else ' before it printed {"ready": true}'
        return Ending(outcome, exit_code, name, detail + self._unfinished_line())

    def _unfinished_line(self) -> str:
        rest = self._reader.rest.strip()
        return f"; it had printed {protocol.quote(rest)} with no newline" if rest else ""

    def _is_healthy(self) -> bool:
        return self._kill_at is None and self._linger_until is None and self._status is None

    def _send_next_item(self) -> None:
        self.queued = queued = self._queue.pop()
        self._started, self._since = time.time(), time.monotonic()
        self._limits = limits = self._item_limits
        self._deadline = self._since + limits.time if limits.time else None
        self._peak, self._written_before = self.memory, self._stdin.written
        self._stderr.begin(queued, self._since)
        self._stdin.send(protocol.request(queued.task, queued.item, self._columns))

    def _read_stream(self, pipe: int, now: float) -> bool:
        try:
            data = os.read(pipe, READ)
        except BlockingIOError:
            return True  # The data was taken with an answer.
        if shown := self._maskers[pipe].feed(data) if self._maskers else data:
            if self._function:
                shown = print_marks.mark(shown, is_stdout=self._streams[pipe] == PRINTS)
            self._stderr.add(shown, now)
        return bool(data)

    def _read_stdout(self, now: float) -> bool:
        if self._stdout_is_large != (self._reader.owed > READ):
            self._stdout_is_large = not self._stdout_is_large
            pipe_size.resize(self._stdout, self._stdout_is_large)
        try:
            data = os.read(self._stdout, max(READ, min(self._reader.owed, pipe_size.LARGE)))
        except BlockingIOError:
            return True
        if not data:
            if self._is_healthy():  # Most likely it is exiting, and its status will say why.
                self._stdout_closed, self._linger_until = True, now + EXIT_TIMEOUT
            return False
        if self._fault or self._retired or (self._verdict and not self._evicted):
            return True
        self._reader.rest += self._maskers[self._stdout].feed(data) if self._maskers else data
        try:
            while self._reader.rest and not self._retired and self._parse_next(now):
                pass
        except Fault as fault:
            self._fail_protocol(str(fault))
        except MemoryError as error:
            self.stop("out-of-memory", f"{self._over_limit()} in {error}", grace=0)
        return True

    def _parse_next(self, now: float) -> bool:
        """Act on the next thing that it printed. Return False if more must come first."""
        if queued := self.queued:
            if (answer := self._reader.answer(queued)) is None:
                return False
            return self._take_answer(queued, answer, now)
        if self.ready and (stray := self._reader.rest.strip()):
            raise Fault(f"printed {protocol.quote(stray)} with no item: {protocol.USE_STDERR}")
        if (line := self._reader.line()) is None:
            return False
        protocol.check_ready(line)
        self._become_ready(now)
        return True

    def _become_ready(self, now: float) -> None:
        self.ready, self.news, self._deadline = True, True, None
        self._sample(now)
        self._meter.count_the_others()
        ready = Ending("ready", None, None, "")
        self.entries.append(self._entry(_NO_ITEM, ready, now - self._began, self._meter.lap()))
        if self._queue.waiting and not self._verdict:
            self._send_next_item()  # Even a dying worker gets one, or it might restart for ever.

    def _take_answer(self, queued: Queued, answer: Answer, now: float) -> bool:
        if self.blob or self._stdin.pending:
            raise Fault("answered before it had read all that it was sent")
        if answer.installing is not None:
            self._note_installing(answer.installing, now)
            return True
        if answer.blob:
            self.blob, self.news, self._asked_at, self._deadline = answer.blob, True, now, None
            return True
        if now - self._since > SLOW:
            self._check_kernel_kills()  # The worker may not notice that a child was killed.
            self._meter.count_the_others()
        if self._verdict and not (self._evicted and answer.error is None):
            self._reader.rest = b""
            self.retire()
            return False
        for _ in range(16):  # A pipe can be made to hold 16 reads.
            waiting = self._streams_ready.poll(0)
            if not (waiting and sum(self._read_stream(pipe, now) for pipe, _ in waiting)):
                break
        ending = _OK
        if (error := answer.error) is not None:
            ending = Ending("exit", None, None, error or "its worker answered with an error")
            if len(error) > DETAIL and answer.size is None:
                self._stderr.add(error.encode(errors="replace") + b"\n", now)
        self._end_item(queued, ending, answer.stdout, self._meter.lap(), now)
        self._answered = True
        if self._evicted:
            self.retire()
        return True

    def _note_installing(self, installing: bool, now: float) -> None:
        """The time that it takes is the setup's, and not the item's."""
        was_installing, self._installing = self._installing, installing
        if installing and not was_installing:
            self._asked_at, self._deadline = now, now + self._time_to_install
        elif was_installing and not installing:
            self._since += (taken := now - self._asked_at)
            self._time_to_install -= taken
            self.limit(self._item_limits)

    def _end_item(self, queued: Queued, how: Ending, stdout: bytes, cpu: float, now: float) -> None:
        entry = self._entry(queued, how, max(0, now - self._since), cpu, stdout)
        out, err = self._reader.output, self._stderr.end()
        if out or err:
            entry, self._reader.output = with_outputs(entry, out, err), None
        self.queued = self.blob = self._deadline = None
        self._installing = False
        self.entries.append(entry)

    def _fail_protocol(self, fault: str) -> None:
        if not self._verdict:
            self._fault = fault
            self._terminate(GRACE)
        else:
            self.retire()

    def _sample(self, now: float) -> bool:
        news = super()._sample(now)
        if now >= self._look_at:
            self._look_at = now + STUCK_AFTER
            self._meter.count_the_others()
            self._check_deadlock(now)
        return news or self.blob is not None  # Repeat a request that may have been lost.

    def _check_deadlock(self, now: float) -> None:
        before, self._marks = self._marks, []
        awaited = (self.queued or not self.ready) and not self.blob and not self._stdin.pending
        if not awaited or now < self._since + STUCK_AFTER or not self._is_healthy():
            return
        self._marks = deadlock.look(self._stdin.name) or []
        if self._marks and self._marks == before and not self._stdin.unread():
            owed = "an answer" if self.ready else '{"ready": true}'
            self._fail_protocol(
                f"is waiting for its stdin without having printed {owed}: end each line with a "
                f"newline, and flush stdout{self._unfinished_line()}"
            )

"""A driver's allocation: one task, whose stdout is journalled as it comes, as `items` notices."""

import os
from contextlib import suppress

from runrig_agent.attempt_queue import Order
from runrig_agent.runner.messages import Open
from runrig_agent.runner.modes.command import Allocation
from runrig_agent.runner.process.launch import StartFailed
from runrig_agent.runner.process.pipes import READ, Pipes
from runrig_agent.runner.process.task import Task
from runrig_agent.system.cgroups import Group
from runrig_shared import limits

GATHER = 0.01  # A driver that writes line by line must not make a notice of each line.


class DriverAllocation(Allocation):
    def __init__(self, opening: Open, runner: str, group: Group | None, pipes: Pipes) -> None:
        super().__init__(opening, runner, group, pipes)
        self._stdout: int | None = None  # It is None once closed.
        self._read = self._read_to = 0
        self._gathered = b""
        self._send_at: float | None = None

    def obey(self, order: Order) -> None:
        self._read_to = max(self._read_to, order.read_to)
        self._read_on()
        super().obey(order)

    def wake_at(self) -> float | None:
        return min(filter(None, (super().wake_at(), self._send_at)), default=None)

    def work(self, exits: bool, now: float) -> bool:
        if self._send_at and now >= self._send_at:
            self._send(everything=True)
        return super().work(exits, now)

    def finish(self, now: float, failure: StartFailed | None = None) -> None:
        if (pipe := self._stdout) is not None:
            self._pipes.watch(pipe, lambda _: self._take(pipe, READ))  # Read beyond `read_to`.
            self._pipes.drain(now)
            self._stdout = None
        self._send(everything=True)
        super().finish(now, failure)

    def _listen(self, task: Task) -> None:
        out, err = task.spools
        self._pipes.watch(err.pipe, err.pull)
        self._stdout = out.pipe
        os.set_blocking(out.pipe, False)
        self._read_on()

    def _read_on(self) -> None:
        if self._stdout is not None and self._read < self._read_to:
            self._pipes.watch(self._stdout, self._pull)

    def _pull(self, now: float) -> bool:
        """Stop watching at the `read_to` offset, so that the full pipe holds the driver back."""
        assert self._stdout is not None
        with suppress(BlockingIOError):
            if not self._take(self._stdout, min(READ, self._read_to - self._read)):
                self._stdout = None
                return False
        self._send_at = (self._send_at or now + GATHER) if self._gathered else None
        return self._read < self._read_to

    def _take(self, pipe: int, most: int) -> bool:
        data = os.read(pipe, most)
        masker = self.task.spools[0].masker if self.task else None
        shown = masker.feed(data) if masker else data
        self._read += len(shown)
        self._gathered += shown
        self._send(everything=False)
        return bool(data)

    def _send(self, everything: bool) -> None:
        size = limits.INLINE_OUTPUT
        while self.task and len(self._gathered) >= (1 if everything else size):
            data, self._gathered = self._gathered[:size], self._gathered[size:]
            notice = self.task.queued.entry("items")
            self._record(notice._replace(stdout_size=len(data), stdout=data))
        if not self._gathered:
            self._send_at = None

"""One allocation, in its runner: a queue of attempts, run one after another and journalled."""

import os
import select
from collections import deque
from typing import Any

from runrig_agent import journal
from runrig_agent.cgroups import Group
from runrig_agent.entry import Entry
from runrig_agent.runner import slots
from runrig_agent.runner.launch import Launcher, StartFailed
from runrig_agent.runner.spool import Spool
from runrig_agent.runner.task import Limits, Queued, Task


class Allocation:
    def __init__(
        self, opening: dict[str, Any], runner: str, group: Group | None, poller: select.poll
    ) -> None:
        grant = opening["grant"]
        self.journal = journal.Writer(opening["folder"])
        self.queue: deque[Queued] = deque()
        self.task: Task | None = None
        self.closed = False
        self.pipes: dict[int, Spool] = {}
        self.untold = False  # there are results that the agent has not been woken for
        self._opening, self._poller = opening, poller
        self._launcher = Launcher(grant, opening["node"], runner)
        self._next_position = 0
        self._slot: str | None = None
        self.no_folder = grant["folder"] is not None and not os.path.isdir(grant["folder"])
        try:
            if group:
                group.limit(grant["memory_limit"])
        except OSError:
            group = None
        self._limits = Limits(grant["memory_limit"], grant["time_limit"], grant["room"][1], group)

    def obey(self, order: dict[str, Any]) -> None:
        items = order["items"] or [None] * len(order["positions"])
        for fields in zip(
            order["positions"], order["tasks"], order["attempts"], items, strict=True
        ):
            if fields[0] >= self._next_position:  # a snapshot repeats what has been fed
                self._next_position = fields[0] + 1
                self.queue.append(Queued(*fields))
        if back := {*order["recall"], *order["stop"]}:
            for queued in [queued for queued in self.queue if queued.position in back]:
                self._record(Entry(queued.task, queued.attempt, (), queued.position, "returned"))
            self.queue = deque(queued for queued in self.queue if queued.position not in back)
        if order["time_limit"] not in (None, self._limits.time):
            self._limits = self._limits._replace(time=order["time_limit"])
            if self.task:
                self.task.limit(self._limits)
        if self.task and self.task.queued.position in order["stop"]:
            if eviction := order["eviction"]:
                self.task.evict(eviction["warning"], eviction["grace"])
            else:
                self.task.stop("cancelled", "it was cancelled")
        self.closed |= order["close"]

    def abandon(self, grace: float) -> None:
        self.queue.clear()
        self.closed = True
        if self.task:
            self.task.stop("cancelled", "it was cancelled", grace)

    def pull(self, pipe: int, now: float) -> None:
        if not self.pipes[pipe].pull(now):
            self._poller.unregister(pipe)
            del self.pipes[pipe]

    def start_next(self) -> None:
        while self.queue and not self.task:
            queued, grant = self.queue.popleft(), self._opening["grant"]
            self.task = task = Task(queued, self._opening["folder"], self._limits)
            out, err = task.spools
            try:
                try:
                    if grant["folder"] is None:
                        name = f"{os.path.basename(self._opening['folder'])}.{queued.position}"
                        self._slot = slots.make(
                            self._opening["slots"], name, self._launcher.account
                        )
                    self.journal.started(queued.position, self._slot)
                    folder = self._slot or grant["folder"]
                    ends = (out.task_end, err.task_end)
                    task.born(self._launcher.start(*queued[1:], folder, ends))
                finally:
                    os.close(out.task_end)
                    os.close(err.task_end)
            except StartFailed as failure:
                self.finish(0, failure)
                continue
            for spool in task.spools:
                self.pipes[spool.pipe] = spool
                self._poller.register(spool.pipe, select.POLLIN)

    def finish(self, now: float, failure: StartFailed | None = None) -> None:
        """Call this when all the task's processes are gone."""
        assert self.task
        for pipe, spool in self.pipes.items():
            self._poller.unregister(pipe)
            os.set_blocking(pipe, False)  # its other end may have been passed to a stranger
            try:
                while spool.pull(now):
                    pass
            except BlockingIOError:
                pass
        self.pipes = {}
        if self._slot:
            slots.remove(self._slot)
        self._record(self.task.entry(failure))
        for spool in self.task.spools:
            spool.close()
        self.task = self._slot = None

    def _record(self, entry: Entry) -> None:
        self.journal.result(entry)
        self.untold = True

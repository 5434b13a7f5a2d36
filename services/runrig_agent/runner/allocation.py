"""One allocation, in its runner: a queue of attempts, run one after another and journalled.

Where attempts have files, the agent fills each one's slot, and empties it. The runner asks for it
through the journal, and the attempt stays in the queue until it comes.
"""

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
        self.setting_up = False  # `task` is the job's setup, and not its command
        self.pipes: dict[int, Spool] = {}
        self.untold = False  # there are results that the agent has not been woken for
        self._opening, self._poller = opening, poller
        self._launcher = Launcher(grant, opening["node"], runner, opening["devices"])
        self._asked: int | None = None  # the position whose slot the agent has been asked for
        self._setup = ""
        self._next_position = 0
        self._slot: str | None = None
        self.no_folder = grant["folder"] is not None and not os.path.isdir(grant["folder"])
        try:
            if group:
                group.limit(grant["memory_limit"])
        except OSError:
            group = None
        self._limits = Limits(grant["memory_limit"], grant["time_limit"], grant["room"][1], group)

    @property
    def spent(self) -> bool:
        return self.closed and not self.queue

    @property
    def busy(self) -> bool:
        """It has enough to go on with, whether or not the agent hears of its results."""
        return self.task is not None and len(self.queue) > 1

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
            if self.task and not self.setting_up:
                self.task.limit(self._limits)
        if self.task and self.setting_up:
            if self.task.queued.position in back:
                self.task.stop("cancelled", "")
        elif self.task and self.task.queued.position in order["stop"]:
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
            if self.task.checkpoint:
                self._note(journal.STOPPING, self.task.queued)

    def lose_agent(self) -> None:
        """What it was preparing, a setup included, the next agent will prepare afresh."""
        if self._opening["staged"] and (self.setting_up or not self.task):
            self.abandon(0)

    def take_slot(self, word: dict[str, Any]) -> None:
        if self.task or not self.queue or self.queue[0].position != word["position"]:
            return  # it crossed with the attempt's return
        queued, grant = self.queue.popleft(), self._opening["grant"]
        if word["failure"]:
            self.task = Task(queued, self._opening["folder"], self._limits)
            for spool in self.task.spools:
                os.close(spool.task_end)
            self.finish(0, StartFailed(word["failure"]))
            return
        if word["setup"]:
            self._setup = word["setup"]
            self._launcher.use_setup(self._setup)
        self.setting_up = word["set_up"]
        self._start(queued, grant["folder"] or word["slot"])
        if self.task and word["checkpoint"] and not self.setting_up:
            self.task.checkpoint = os.path.realpath(word["slot"]) + "/" + word["checkpoint"]

    def pull(self, pipe: int, now: float) -> None:
        if not self.pipes[pipe].pull(now):
            self._poller.unregister(pipe)
            del self.pipes[pipe]

    def start_next(self) -> None:
        if not self._opening["staged"]:
            while self.queue and not self.task:
                self._start(self.queue.popleft(), self._opening["grant"]["folder"])
        elif self.queue and not self.task and self._asked != self.queue[0].position:
            self._asked, self.untold = self.queue[0].position, True
            self.journal.waits(*self.queue[0])

    def _start(self, queued: Queued, folder: str | None) -> None:
        opening, launcher = self._opening, self._launcher
        limits = self._limits._replace(time=None) if self.setting_up else self._limits
        self.task = task = Task(queued, opening["folder"], limits)
        out, err = task.spools
        try:
            try:
                if folder is None:
                    name = f"{os.path.basename(opening['folder'])}.{queued.position}"
                    folder = self._slot = slots.make(opening["slots"], name, launcher.account)
                self.journal.started(queued.position, self._slot)
                argv, _ = launcher.describe(*queued[1:], folder)
                ends = (out.task_end, err.task_end)
                if self.setting_up:
                    argv, ends = ("/bin/sh", "-c", opening["grant"]["setup"]), (ends[1], ends[1])
                task.born(launcher.start(argv, folder, ends))
            finally:
                os.close(out.task_end)
                os.close(err.task_end)
        except StartFailed as failure:
            self.finish(0, failure)
            return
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
        if self.task.torn:
            self._note(journal.TORN, self.task.queued)
        if self.setting_up:
            self._finish_setup(self.task, self.task.entry(failure))
        else:
            self._record(self.task.entry(failure))
        for spool in self.task.spools:
            spool.close()
        self.task, self._slot, self.setting_up = None, None, False

    def _finish_setup(self, task: Task, entry: Entry) -> None:
        if entry.outcome not in ("ok", "cancelled"):
            detail, code = f"its --setup failed: {entry.detail}"[:1000], entry.exit_code or 126
            entry = entry._replace(outcome="start-failed", detail=detail, duration=0.0)
            self._record(entry._replace(exit_code=code, signal=None))
            return
        for spool in task.spools:
            spool.discard()
        if entry.outcome == "ok" and not task.stopped:
            self.queue.appendleft(task.queued)
            self._note(journal.set_up(self._setup), task.queued)
        else:
            self._record(Entry(entry.task, entry.attempt, (), entry.position, "returned"))

    def _note(self, what: str, queued: Queued) -> None:
        self.journal.note(what, queued.position)
        self.untold = True

    def _record(self, entry: Entry) -> None:
        self.journal.result(entry)
        self.untold = True

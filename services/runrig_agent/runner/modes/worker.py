"""An allocation whose queue is served by a worker, which is started again whenever it is lost.

A worker's slot belongs to no attempt, so it is asked for under a position below zero.
"""

import time

from runrig_agent.attempt_queue import Eviction, Queued
from runrig_agent.ipc import journal
from runrig_agent.ipc.entry import DETAIL, Entry, as_detail
from runrig_agent.runner import messages
from runrig_agent.runner.messages import Progress
from runrig_agent.runner.modes.command import Allocation
from runrig_agent.runner.process import slots
from runrig_agent.runner.process.launch import StartFailed
from runrig_agent.runner.process.pipes import Pipes
from runrig_agent.runner.process.processes import GRACE, Processes
from runrig_agent.runner.process.spool import with_outputs
from runrig_agent.runner.process.task import Task
from runrig_agent.runner.worker.process import Worker
from runrig_agent.runner.worker.stderr import ItemStream
from runrig_agent.system.cgroups import Group


class WorkerAllocation(Allocation):
    TELL_EVERY = 0.025  # A worker has less work queued than a command has.

    def __init__(
        self, opening: messages.Open, runner: str, group: Group | None, pipes: Pipes
    ) -> None:
        super().__init__(opening, runner, group, pipes)
        self._worker: Worker | None = None
        self._stderr = ItemStream(opening.folder)
        self._starts = 0
        self._starting = False  # The agent is filling its slot.
        self._over = False  # Nothing more will be started.
        self._stopped: Queued | None = None  # The latest item that was stopped while it ran.
        self._announced: int | None = None  # This position was journalled as started.

    @property
    def running(self) -> bool:
        return self._worker is not None or self.task is not None

    @property
    def is_starting(self) -> bool:
        return self.setting_up or bool(self._worker and not self._worker.ready)

    @property
    def finished(self) -> bool:
        return self._over or self.queue.exhausted

    def wake_at(self) -> float | None:
        return self._worker.wake_at() if self._worker else super().wake_at()

    def work(self, exits: bool, now: float) -> bool:
        if not (worker := self._worker):
            if self.task and self.finished and not self.task.stopped:
                self.task.stop("cancelled", "")
            return super().work(exits, now)
        if exits and worker.reap():
            self._finish_worker(worker, now)
            self._start_next()
            return True
        news = worker.tend(now)
        self._take_entries(worker)
        if not worker.queued and self.finished:
            worker.retire()
        if self._agent_due_at and now > self._agent_due_at:
            self._stop_waiting_for_agent(worker)
        return news

    def progress(self) -> Progress | None:
        if not (worker := self._worker):
            return super().progress() or Progress()
        queued, output = worker.queued, self._stderr.output
        if not queued or not output or not output.on_disk:
            return Progress(memory=worker.memory, blob=worker.blob)
        if self._announced != queued.position:  # Most items end too soon to be worth this write.
            self._announced = queued.position
            self.journal.started(queued.position, None)
        return Progress(*queued[:3], worker.memory, (0, output.on_disk), worker.blob)

    def handle(self, message: messages.Message) -> None:
        if isinstance(message, messages.KillForMemory):
            # The worker may have moved on to another item since, so only its size counts.
            if (culprit := self._worker or self.task) and culprit.memory > self._limits.reserved:
                culprit.stop("out-of-memory", message.detail, grace=0)
        elif isinstance(message, messages.BlobReady) and self._worker:
            self._worker.take_blob(message)
        else:
            super().handle(message)

    def abandon(self, grace: float) -> None:
        super().abandon(grace)
        self._over = True
        if self._worker:
            self._worker.stop("cancelled", "it was cancelled", grace)

    def _use_slot(self, ready: messages.SlotReady) -> None:
        if self.running or self.finished or ready.position != -self._starts:
            return
        if ready.failure:
            self._fail(ready.failure, 126)
        elif ready.set_up:
            self._start(Queued(ready.position, 0, 0, None), self._enter_slot(ready))
        else:
            self._start_worker(self._enter_slot(ready))

    def _process(self) -> Worker | None:
        return self._worker

    def _host(self, task: int) -> Processes | None:
        return self._worker

    def _stop(self, process: Task | Worker, eviction: Eviction | None) -> None:
        self._stopped = process.queued
        super()._stop(process, eviction)

    def _stop_waiting_for_agent(self, worker: Worker) -> None:
        if worker.blob:
            self._agent_due_at = None
            self.abandon(GRACE)
        elif not worker.queued and not self.queue.waiting:
            self._over = True

    def _start_next(self) -> None:
        if not self.queue.waiting or self._over or self._starting or self.running:
            return
        if self._starts:
            self._record(Entry(0, 0, (), 0, "initialising"))
        self._starts += 1
        if self._opening.staged:
            self._starting = self.has_new_results = True
            self.journal.waits(Queued(-self._starts, 0, 0, None))
        else:
            self._start_worker(self._grant.spec.execution.folder)

    def _start_worker(self, folder: str | None) -> None:
        self._starting, worker = False, None
        try:
            if folder is None:
                folder = self._slot = self._make_slot(-self._starts)
                self.journal.lasting_slot(folder)
            worker = self._new_worker()
            worker.start(self._launcher, folder)
            self._worker = worker
        except StartFailed as failure:
            self._clear(worker)
            self._fail(str(failure), failure.exit_code)

    def _new_worker(self) -> Worker:
        opening, pipes = self._opening, self._pipes
        given = (opening, self._limits, self.queue, self._stderr, pipes, self._secrets)
        if not self._image:
            return Worker(*given)
        from runrig_agent.runner.containers import contained  # Most runners never need it.

        return contained.ContainedWorker(*given).inside(self._image, opening, pipes)

    def _take_entries(self, worker: Worker) -> None:
        if worker.entries:
            self._record(*worker.entries)
            worker.entries.clear()

    def _finish_worker(self, worker: Worker, now: float) -> None:
        ending = worker.finish(now)
        self.meter.add_ended(worker)
        self._take_entries(worker)
        self._clear(worker)
        if self._stopped:  # The worker puts back an item that it never read.
            self._give_back(self.queue.remove({self._stopped.position}))
        if ending and worker.ready:
            self._stderr.say(f"the worker was lost between items: {ending.detail}", now)
        elif ending and ending.outcome != "cancelled":
            self._fail(ending.detail, ending.exit_code or 126)

    def _clear(self, worker: Worker | None) -> None:
        if worker:
            worker.close()
        if self._slot:
            slots.remove(self._slot)
            self.journal.lasting_slot(None)
        self._worker = self._slot = None

    def _finish_setup(self, task: Task, entry: Entry) -> None:
        failed = entry.outcome not in ("ok", "cancelled")
        if failed:
            task.spools[1].copy_to(self._stderr.add)
            entry = self._as_failure(task, entry)
        for spool in task.spools:
            spool.discard()
        if failed:
            self._fail(entry.detail, entry.exit_code)
        elif task.stopped:
            self._over = True
        else:
            self._note(journal.set_up(self._setup), task.queued)

    def _fail(self, detail: str, exit_code: int | None) -> None:
        """Report a failure to initialise. The first item fails, and the rest go back."""
        if self.queue.waiting and not self._over:
            queued, detail = self.queue.pop(), detail[: DETAIL // 2]
            if lines := self._stderr.last_lines(DETAIL // 2 - 30):
                detail += f"; its stderr ended: {lines}"
            entry = queued.entry("start-failed", as_detail(detail))
            entry = entry._replace(exit_code=exit_code, started=time.time())
            self._stderr.begin(queued, 0)
            self._record(with_outputs(entry, None, self._stderr.end()))
        self._over = True
        self._give_back(self.queue.abandon())

"""One allocation, in its runner: a queue of attempts, run one after another and journalled.

Where attempts have files, the agent fills each one's slot, and empties it. The runner asks for it
through the journal, unless it has come already, and the attempt stays in the queue until it comes.
"""

import math
import os
import time
from collections.abc import Sequence
from functools import partial

from runrig_agent.attempt_queue import AttemptQueue, Eviction, Order, Queued
from runrig_agent.ipc import journal
from runrig_agent.ipc.entry import Entry, as_detail
from runrig_agent.runner import messages
from runrig_agent.runner.messages import Progress
from runrig_agent.runner.process import slots
from runrig_agent.runner.process.exec_command import TASK_ENDED, ExecCommand
from runrig_agent.runner.process.launch import Launcher, StartFailed
from runrig_agent.runner.process.pipes import Pipes
from runrig_agent.runner.process.processes import GRACE, Limits, Processes
from runrig_agent.runner.process.spool import Spool
from runrig_agent.runner.process.task import Task
from runrig_agent.runner.process.use_meter import UseMeter
from runrig_agent.runner.worker.process import Worker
from runrig_agent.system.cgroups import Group
from runrig_shared.job.grant import OwnOptions
from runrig_shared.job.process.secret_variables import SECRET_NAMES
from runrig_shared.units import MILLI

SHOW_SETUP_AFTER = 2.0  # A setup that succeeds sooner leaves nothing in its task's stderr.
AGENT_ABSENCE_LIMIT = 60.0  # An idle worker or a prepared rank waits this long for the next agent.
MOST_PIDS = 1000  # A message to the agent must be short enough to be sent whole.

_ERROR_STARTS = ("error", "critical", "  \N{MULTIPLICATION SIGN}")  # A compiler's are indented.
_DRAWING = "\N{MULTIPLICATION SIGN}├╰└─│▶"


class Allocation:
    TELL_EVERY = 0.1  # While it is busy, the agent hears of results in batches.

    def __init__(
        self, opening: messages.Open, runner: str, group: Group | None, pipes: Pipes
    ) -> None:
        grant = opening.grant
        self.volunteered = opening.confinement is not None
        self.journal = journal.Writer(opening.folder, opening.results, durable=self.volunteered)
        self.queue = AttemptQueue(grant.spec.resources.time)
        self.task: Task | None = None
        self.setting_up = False  # `task` is the job's setup, and not its command.
        self.interrupted = False  # SIGTERM came before any attempt had started that could say so.
        self.has_new_results = False  # The agent has not been woken for the latest.
        self.meter = UseMeter()
        self._gpu_pids: list[int] = []
        self._opening, self._grant, self._pipes = opening, grant, pipes
        self._launcher_for = partial(
            Launcher,
            node=opening.node,
            runner=runner,
            devices=opening.devices,
            confinement=opening.confinement,
        )
        self._launcher = self._first_launcher = self._launcher_for(grant)
        self._asked: int | None = None  # The position whose slot the agent was last asked for.
        self._setup = ""
        self._build: Sequence[str] = ()  # If that setup builds an environment, its command.
        self._show_setup_at = 0.0
        self._setup_output: Spool | None = None  # Once shown, it begins its task's stderr.
        self._image: messages.Image | None = None
        self._secrets: Sequence[str] = ()
        self._last_signal = 0
        self._slot: str | None = None
        self._suspended = opening.suspended
        self._early_slot: messages.SlotReady | None = None  # Its task may not start yet.
        self._next_slots: dict[int, messages.SlotReady] = {}  # They came unasked, by position.
        self._was_brief = False  # The last attempt's slot need not be emptied before the next.
        self._execs: list[ExecCommand] = []  # They wait for their task to start.
        self._agent_due_at: float | None = None  # It is set while there is no agent.
        self.no_folder = not self._launcher.find_folder(opening.shared_paths)
        try:
            if group:
                group.weigh(grant.room.millicpus or MILLI)  # A driver reserves none.
                group.limit(grant.memory_limit)
        except OSError:
            group = None
        if opening.backlog:
            self._give_back(self.queue.restore(opening.backlog))
        self._limits = Limits(
            memory=grant.memory_limit,
            time=self.queue.time_limit,
            reserved=grant.room.memory or grant.memory_limit or 0,
            group=group,
            output=grant.max_output,
            warn=grant.spec.execution.warn,
        )

    @property
    def running(self) -> bool:
        return self.task is not None

    @property
    def finished(self) -> bool:
        return self.queue.exhausted

    @property
    def is_starting(self) -> bool:
        """Whether it is running something of the job's that is not an attempt."""
        return self.setting_up

    @property
    def is_stopping(self) -> bool:
        process = self._process() or self.task
        return not process or process.is_ending

    @property
    def busy(self) -> bool:
        """Whether it has enough to go on with, even if the agent hears of no results."""
        return self.running and len(self.queue.waiting) > 1

    def wake_at(self) -> float | None:
        return self.task.wake_at() if self.task else None

    def work(self, exits: bool, now: float) -> bool:
        """Do whatever is due. Return True if the agent should hear of its progress."""
        news = False
        if task := self.task:
            if exits and task.reap():
                self.finish(now)
            else:
                news = task.tend(now)
                if self.setting_up and not self._setup_output and now >= self._show_setup_at:
                    self._setup_output, news = task.spools[1], True
        self._start_next()
        return news

    def read_use(self, now: float) -> bool:
        """Return True if the agent should hear of a new reading, or of new processes on GPUs."""
        if not (running := self._process() or self.task):
            return False
        news = self.meter.read(running, now)
        if self._grant.gpus and (pids := running.sampled[:MOST_PIDS]) not in ([], self._gpu_pids):
            self._gpu_pids, news = pids, True
        return news

    def with_use(self, progress: Progress) -> Progress:
        return progress._replace(use=self.meter.latest, pids=self._gpu_pids)

    def admit(self, command: ExecCommand) -> None:
        if command.argv:
            self._execs.append(command)
        else:
            command.refuse("it was not submitted with --pty: `runrig exec` can open a terminal")

    def start_execs(self) -> None:
        if not self._execs:
            return
        execs, self._execs = self._execs, []
        for command in (command for command in execs if not command.over):
            if (host := self._host(command.task)) and not host.is_ending:
                command.start(self._launcher, host)
            elif self.setting_up or any(each.task == command.task for each in self.queue.waiting):
                self._execs.append(command)
            else:
                command.refuse(TASK_ENDED)

    def close(self) -> None:
        for command in self._execs:
            command.refuse(TASK_ENDED)

    def progress(self) -> Progress | None:
        if not (task := self.task):
            return None
        hidden = self.setting_up and not self._setup_output
        spooled = (0, 0) if hidden else (task.spools[0].on_disk, task.spools[1].on_disk)
        return Progress(*task.queued[:3], memory=task.memory, spooled=spooled)

    def handle(self, message: messages.Message) -> None:
        task = self.task
        match message:
            case Order():
                self.obey(message)
            case messages.Image():
                self._image = message
            case messages.Secrets(values):
                self._secrets = list(values.values())
                self._launcher.add({**values, SECRET_NAMES: ",".join(values)})
            case messages.SlotReady():
                self._use_slot(message)
            case messages.SettingUp(step) if self.queue.waiting and not self.volunteered:
                # An untrusted node may send no notices.
                notice = "setting-up" if step else "set-up"
                self._record(self.queue.waiting[0].entry(notice, step))
            case messages.Abandon():
                self.abandon(GRACE)
            case messages.WriteToStderr(index, text) if task and task.queued.task == index:
                task.spools[1].add(os.fsencode(f"[runrig: {text}]\n"), time.monotonic())
            case messages.KillForMemory(index, detail) if task and task.queued.task == index:
                task.stop_for_memory(detail, task.reserved)
            case messages.GpuHolders(cards) if process := self._process() or task:
                process.check_gpu_memory(cards, self._grant.gpu_memory or 0)
            case messages.Fail(position, detail) if task and task.queued.position == position:
                task.stop("exit", detail, grace=0)
            case messages.Suspend(suspended):
                self._suspended = suspended
                if task:
                    (task.suspend if suspended else task.resume)()
                self._retry_early_slot()

    def obey(self, order: Order) -> None:
        process, task = self._process(), self.task
        running = process.queued if process else None
        changes = self.queue.obey(order, running)
        self._give_back(changes.returned)
        if changes.new_time_limit:
            self._limits = self._limits._replace(time=self.queue.time_limit)
            if process:
                process.limit(self._limits)
        if process and changes.stop_running:
            self._stop(process, order.eviction)
        if task and self.setting_up and task.queued.position in (*order.recall, *order.stop):
            task.stop("cancelled", "")  # Its attempt has not started, so it can still go back.
        for number, position, name, audience in order.signals:
            if number > self._last_signal and task and task.queued.position == position:
                self._last_signal = number
                if not self.setting_up:
                    task.signal(name, audience)

    def terminate(self) -> None:
        """Handle SIGTERM. The job may have sent it, so an interrupted start must count as lost."""
        self.interrupted |= self.is_starting
        self.abandon(GRACE)

    def abandon(self, grace: float) -> None:
        if self._setup_output and not self.task:
            self._give_back([self.queue.pop()])
        self.queue.abandon()
        if self.task:
            self.task.stop("cancelled", "it was cancelled", grace)
            if self.task.checkpoint:
                self._note(journal.STOPPING, self.task.queued)

    def lose_agent(self) -> None:
        """Give up what is being prepared, a setup included. The next agent will do it afresh."""
        now = time.monotonic()
        self._agent_due_at = now + AGENT_ABSENCE_LIMIT
        is_preparing = self.setting_up or not (self.running or self.waits_for_agent(now))
        if self._opening.staged and is_preparing:
            self.abandon(0)

    def find_agent(self) -> None:
        self._agent_due_at = None

    def waits_for_agent(self, now: float) -> bool:
        """Whether it stays for the next agent, though it runs nothing."""
        return False

    def _use_slot(self, ready: messages.SlotReady) -> None:
        waiting = self.queue.waiting
        if self.task or not waiting or waiting[0].position != ready.position:
            # If it is not in the queue, the message crossed with the attempt's start or return.
            if any(each.position == ready.position for each in waiting):
                self._next_slots[ready.position] = ready
            return
        if self._suspended or not (ready.set_up or ready.failure or self._may_start()):
            self._early_slot = ready
            return
        if ready.failure:
            self.task = self._new_task(self.queue.pop(), self._limits)
            self.finish(0, StartFailed(ready.failure, ready.exit_code))
            return
        self._start(self.queue.pop(), self._enter_slot(ready))
        if self.task and ready.checkpoint and not self.setting_up:
            self.task.checkpoint = f"{os.path.realpath(ready.slot)}/{ready.checkpoint}"

    def _enter_slot(self, ready: messages.SlotReady) -> str:
        """Get ready to run the setup or the command, and return its working folder."""
        self._setup, self._build = ready.setup, ready.build
        if ready.variables:
            self._launcher.use_environment(ready.variables)
        if ready.setup and not ready.build:
            self._launcher.use_setup(ready.setup)
        self.setting_up = ready.set_up
        return self._grant.spec.execution.folder or ready.slot

    def _retry_early_slot(self) -> None:
        if ready := self._early_slot:
            self._early_slot = None
            self._use_slot(ready)

    def _may_start(self) -> bool:
        """Whether the next attempt may start, now that it has all its files."""
        return True

    def _process(self) -> Task | Worker | None:
        """Return what is running the job's command, if anything is."""
        return None if self.setting_up else self.task

    def _host(self, task: int) -> Processes | None:
        """Return the processes that an exec for this task would join."""
        process = self._process()
        return process if process and process.queued and process.queued.task == task else None

    def _stop(self, process: Task | Worker, eviction: Eviction | None) -> None:
        if eviction:
            process.evict(eviction.warning, eviction.grace)
        else:
            process.stop("cancelled", "it was cancelled")

    def _give_back(self, attempts: list[Queued]) -> None:
        """Report attempts that have left the queue as never started."""
        if not attempts:
            return
        entries = [each.entry("returned") for each in attempts]
        for each in attempts:
            self._next_slots.pop(each.position, None)
        if (output := self._setup_output) and not self.task and attempts[0].position == self._asked:
            self._setup_output, entries[0] = None, _returned(attempts[0], output)
            output.close()
        self._record(*entries)

    def _start_next(self) -> None:
        waiting = self.queue.waiting
        if not self._opening.staged:
            while waiting and not self.task and self._may_start():
                self._start(self.queue.pop(), self._grant.spec.execution.folder)
            return
        while waiting and not self.task and self._asked != waiting[0].position:
            self._asked = waiting[0].position
            if (ready := self._next_slots.pop(self._asked, None)) and self._was_brief:
                self._use_slot(ready)
            else:
                self.has_new_results = True
                self.journal.waits(waiting[0])

    def _new_task(self, queued: Queued, limits: Limits) -> Task:
        stderr, self._setup_output = self._setup_output, None
        if stderr:
            stderr.renew_pipe()
        given = (queued, self._opening.folder, limits, stderr, self._secrets)
        if not self._image:
            return Task(*given)
        from runrig_agent.runner.containers import contained  # Most runners never need it.

        return contained.ContainedTask(*given).inside(self._image, self._opening, self._pipes)

    def _start(self, queued: Queued, folder: str | None) -> None:
        limits, grant = self._limits, self._grant
        if grant.line:  # A new launcher has nothing of the last job's.
            self.meter = UseMeter()
            own = OwnOptions(*queued.item)
            make = self._first_launcher.for_job if own.env is None else self._launcher_for
            self._launcher = make(grant.for_job(queued.task, own))
        if self.setting_up:
            limits = limits._replace(time=grant.spec.files.setup_time, warn=None)
            # A worker's setup belongs to no attempt, and a volunteer sends nothing live.
            hidden = grant.spec.tasks.worker or self.volunteered
            self._show_setup_at = math.inf if hidden else time.monotonic() + SHOW_SETUP_AFTER
            # A build is always shown, and a setup that follows one writes to the same stream.
            is_shown = not hidden and bool(self._build or self._setup_output)
        self.task = task = self._new_task(queued, limits)
        out, err = task.spools
        if self.setting_up and is_shown:
            self._setup_output = err
        try:
            if folder is None:
                folder = self._slot = self._make_slot(queued.position)
            self.journal.started(queued.position, self._slot)
            if self.setting_up:
                self._launcher.describe(*queued[1:], folder)
                argv = self._build or ("/bin/sh", "-c", grant.spec.files.setup or "")
                task.spawn(self._launcher, argv, folder, {1: err.task_end, 2: err.task_end})
            else:
                self._spawn(task, folder, {1: out.task_end, 2: err.task_end})
        except StartFailed as failure:
            self.finish(0, failure)
            return
        self._listen(task)

    def _spawn(self, task: Task, folder: str, ends: dict[int, int]) -> None:
        argv, _ = self._launcher.describe(*task.queued[1:], folder)
        task.spawn(self._launcher, argv, folder, ends, redirected=True)

    def _make_slot(self, position: int) -> str:
        name = f"{os.path.basename(self._opening.folder)}.{position}"
        return slots.make(self._opening.slots, name, self._launcher.account)

    def _listen(self, task: Task) -> None:
        for spool in task.spools:
            self._pipes.watch(spool.pipe, spool.pull)

    def finish(self, now: float, failure: StartFailed | None = None) -> None:
        """Call this when all the task's processes are gone."""
        assert self.task
        for spool in self.task.spools:  # Closing only now makes an exit wake the runner once.
            os.close(spool.task_end)
        self._pipes.drain(now)
        if self._slot:
            slots.remove(self._slot)
        if self.task.torn:
            self._note(journal.TORN, self.task.queued)
        entry = self.task.entry(failure)
        self.meter.add_ended(self.task)
        self._was_brief = entry.duration < messages.BRIEF
        if self.setting_up:
            self._finish_setup(self.task, entry)
        else:
            if self.volunteered:  # Output that a loss of power cut short would be a wrong answer.
                for spool in self.task.spools:
                    spool.sync()
            self._record(entry)
        for spool in self.task.spools:
            if spool is not self._setup_output:
                spool.close()
        self.task, self._slot, self.setting_up = None, None, False

    def _finish_setup(self, task: Task, entry: Entry) -> None:
        if entry.outcome == "ok" and not task.stopped and not self.interrupted:
            if not self._setup_output:
                task.spools[1].discard()
            self.queue.put_back(task.queued)
            self._note(journal.set_up(self._setup), task.queued)
            return
        self._setup_output = None
        if entry.outcome not in ("ok", "cancelled"):
            self._record(self._as_failure(task, entry))
        elif not self.interrupted:
            self._record(_returned(task.queued, task.spools[1]))

    def _as_failure(self, task: Task, entry: Entry) -> Entry:
        """Turn the result of a setup or a build into that of the attempt which waited for it."""
        why = entry.detail + (": see --setup-time" if entry.outcome == "timeout" else "")
        detail = f"its --setup failed: {why}"
        if self._build:
            said = _installers_error(task.spools[1]) if entry.outcome == "exit" else ""
            detail = f"its project's environment could not be built: {said or why}"
        entry = entry._replace(outcome="start-failed", detail=as_detail(detail), duration=0.0)
        return entry._replace(exit_code=entry.exit_code or 126, signal=None)

    def _note(self, what: str, queued: Queued) -> None:
        self.journal.note(what, queued.position)
        self.has_new_results = True

    def _record(self, *entries: Entry) -> None:
        self.journal.result(*entries)
        self.has_new_results = True


def _returned(queued: Queued, setup_output: Spool) -> Entry:
    """The attempt's number will be reused, so name its spool for the gateway to drop."""
    return queued.entry("returned")._replace(spooled=("stderr",) if setup_output.spooled else ())


def _installers_error(output: Spool) -> str:
    """Give the end of the output on one line, from where uv or micromamba began its complaint."""
    lines = output.last(1 << 20).decode(errors="replace").splitlines()
    starts = (n for n, line in enumerate(lines) if line.lower().startswith(_ERROR_STARTS))
    words = " ".join(lines[next(starts, -3) :]).split()
    text = " ".join(word for word in words if not all(c in _DRAWING for c in word)).rstrip(".")
    return text if len(text) <= 800 else f"{text[:400]} ... {text[-400:]}"

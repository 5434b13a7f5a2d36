"""A rank's allocation: its one attempt is prepared, and starts once all the others have been."""

import os
import socket
import time
from collections.abc import Sequence
from contextlib import suppress

from runrig_agent.attempt_queue import Order
from runrig_agent.runner.messages import Open
from runrig_agent.runner.modes.command import Allocation
from runrig_agent.runner.mpi import iteration_reports, rank_folder
from runrig_agent.runner.process import slots
from runrig_agent.runner.process.exec_command import ExecCommand
from runrig_agent.runner.process.launch import StartFailed
from runrig_agent.runner.process.pipes import Pipes
from runrig_agent.runner.process.task import Task
from runrig_agent.system.cgroups import Group
from runrig_shared.job.process import rank_variables

ATTACH_TIMEOUT = 60.0
IDLING = ("/bin/sh", "-c", "read -r line; exit 0")  # It ends when its stdin is closed.


class RankAllocation(Allocation):
    TELL_EVERY = 0.025  # The agent hears of iterations this often.

    def __init__(self, opening: Open, runner: str, group: Group | None, pipes: Pipes) -> None:
        super().__init__(opening, runner, group, pipes)
        self._needs_terminal = opening.grant.spec.execution.pty and not opening.grant.idle
        self._prepared = False
        self._port: socket.socket | None = None  # It reserves the port until the start.
        self._peers: Sequence[tuple[str, str, int]] = ()
        self._attach_by: float | None = None
        self._terminal: ExecCommand | None = None
        self._folder: str | None = None
        self._reports: iteration_reports.Reports | None = None
        self._idling: int | None = None

    @property
    def busy(self) -> bool:
        """A running rank is always busy, so the agent hears of quick iterations in batches."""
        return self.running and not self.setting_up

    def wake_at(self) -> float | None:
        if self.task or not self.queue.waiting:
            return super().wake_at()
        return min(filter(None, (self._attach_by, self._agent_due_at)), default=None)

    def waits_for_agent(self, now: float) -> bool:
        """Once it is prepared, its peers may start at any moment, and would fail without it."""
        is_expected = self._prepared and bool(self.queue.waiting)
        return is_expected and now < (self._agent_due_at or 0)

    def obey(self, order: Order) -> None:
        super().obey(order)
        if order.peers and not self._peers:
            self._peers = order.peers
            self._attach_by = time.monotonic() + ATTACH_TIMEOUT if self._needs_terminal else None

    def admit(self, command: ExecCommand) -> None:
        attached = self._terminal and not self._terminal.over
        if command.argv:
            super().admit(command)
        elif self._needs_terminal and self.queue.waiting and not attached:
            self._terminal = command
        else:
            command.refuse("it is not waiting for a terminal: `runrig exec` can open another")

    def work(self, exits: bool, now: float) -> bool:
        self._retry_early_slot()
        news = super().work(exits, now)
        if self.queue.closed:
            self._stop_idling()
        return news

    def finish(self, now: float, failure: StartFailed | None = None) -> None:
        super().finish(now, failure)
        self._stop_idling()
        if self._reports:
            self._reports.close()
        if self._folder:
            slots.remove(self._folder)
            self.journal.lasting_slot(None)
        self._reports = self._folder = None
        if self._terminal and failure:
            self._terminal.end(status=failure.exit_code)

    def close(self) -> None:
        super().close()
        self._free_port()
        if self._terminal:
            self._terminal.refuse("its task was stopped before it could start")

    def _may_start(self) -> bool:
        if not self._prepared and self.queue.waiting:
            self._prepared = True
            self._record(self.queue.waiting[0].entry("prepared", self._rendezvous()))
        if self._attach_by and (not self._terminal or self._terminal.over):
            return time.monotonic() >= self._attach_by
        return bool(self._peers)

    def _rendezvous(self) -> str:
        assert self._opening.route
        address = self._opening.route.address()
        try:
            self._port = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
            self._port.bind(("", 0))  # It never listens.
        except OSError:
            return f"{address} 0"
        return f"{address} {self._port.getsockname()[1]}"

    def _free_port(self) -> None:
        if self._port:
            self._port.close()

    def _spawn(self, task: Task, folder: str, ends: dict[int, int]) -> None:
        self._free_port()
        ours: dict[int, int] = {}
        try:
            self._prepare_rank(task, ours)
            argv, _ = self._launcher.describe(*task.queued[1:], folder)
            if self._grant.idle:
                ours[0], self._idling = os.pipe()
                task.set_pid(self._launcher.start(IDLING, folder, ends | ours))
                task.is_placeholder = True
            elif not self._needs_terminal:
                task.set_pid(self._launcher.start(argv, folder, ends | ours, redirected=True))
            elif (command := self._terminal) and not command.over:
                streams = command.streams | ours
                task.set_pid(self._launcher.start(argv, folder, streams, command.terminal))
                command.set_pid(task.pid, task)
            else:
                raise StartFailed("nobody attached to its terminal")
        except OSError as error:
            raise StartFailed(f"cannot make what a rank needs: {error}") from None
        finally:
            for end in ours.values():
                os.close(end)

    def _prepare_rank(self, task: Task, ours: dict[int, int]) -> None:
        spec, launcher = self._grant.spec, self._launcher
        has_peers = spec.ranks.nodes > 1
        _, addresses, ports = zip(*self._peers, strict=True)
        if has_peers or not spec.execution.pty:  # In a lone shell they would only mislead.
            launcher.add(rank_variables.of_a_rank(self._grant.rank or 0, addresses, ports))
        if has_peers or spec.ranks.contract:
            self._folder = folder = rank_folder.make(self._opening, launcher.account)
            self.journal.lasting_slot(folder)
        if has_peers:
            paths = rank_folder.add_launcher(
                folder, self._opening, task.queued.task, self._peers, launcher.account
            )
            env, own = rank_variables.for_launchers(*paths), spec.execution.env
            launcher.add({k: v for k, v in env.items() if "_MCA_" not in k or k not in own})
        if spec.ranks.contract:
            fifo = rank_folder.add_fifo(folder, launcher.account)
            self._reports = iteration_reports.Reports(fifo, self._opening.folder, *task.queued[1:3])
            ours[iteration_reports.DESCRIPTOR] = self._reports.task_end
            self._pipes.watch(self._reports.pipe, self._read_reports)
            launcher.add(rank_variables.for_reports(iteration_reports.DESCRIPTOR, fifo))

    def _read_reports(self, now: float) -> bool:
        assert self._reports
        with suppress(BlockingIOError):
            self._reports.pull(now)
            self.has_new_results = True
        return True

    def _stop_idling(self) -> None:
        if self._idling is not None:
            os.close(self._idling)
            self._idling = None

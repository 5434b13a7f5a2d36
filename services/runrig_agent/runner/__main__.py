"""A runner's loop, in a child of the guardian. Its arguments, if any, are a `cgroups.Parent`."""

# ruff: noqa: E402
from runrig_agent.runner import page_sharing

page_sharing.import_libraries()

import os
import select
import signal
import socket
import sys
import time
from array import array
from contextlib import suppress

from runrig_agent.ipc import journal
from runrig_agent.runner import guardian, messages
from runrig_agent.runner.modes.command import Allocation
from runrig_agent.runner.modes.driver import DriverAllocation
from runrig_agent.runner.modes.rank import RankAllocation
from runrig_agent.runner.modes.worker import WorkerAllocation
from runrig_agent.runner.process.exec_command import DESCRIPTORS, TASK_ENDED, ExecCommand
from runrig_agent.runner.process.launch import MARK
from runrig_agent.runner.process.pipes import Pipes
from runrig_agent.runner.sandbox import confinement
from runrig_agent.system import process_tree
from runrig_agent.system.cgroups import Group, Parent
from runrig_shared.job.grant import Grant

LEFT_IN_TMPFS = 1 << 20
AGENT_EXIT_TIMEOUT = 10.0

OWN_TURN = 0.5
WARNED_FOR = 5.0
_HANDLED = (
    signal.SIGCHLD,
    signal.SIGTERM,
    signal.SIGINT,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGCONT,
)
_FOR_DESCRIPTORS = socket.CMSG_SPACE(4 * DESCRIPTORS)


class Runner:
    def __init__(self, name: str, listener: socket.socket, group: Group | None) -> None:
        self._name, self._listener, self._group = name, listener, group
        self._poller = select.poll()
        self._pipes = Pipes(self._poller)
        self._pack = journal.packer().pack
        self._agent: socket.socket | None = None
        self._orders = journal.unpacker()
        self._allocation: Allocation | None = None
        self._descriptors = array("i")  # An exec's descriptors arrive just before it.
        self._told_at = 0.0
        self._leaving = False
        self._warned_until = 0.0
        self._signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in _HANDLED:
            signal.signal(number, lambda *_: None)  # A handler, unlike "ignore", is not inherited.
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        self._poller.register(self._signals, select.POLLIN)
        self._poller.register(listener, select.POLLIN)
        self._accept()

    def run(self) -> None:
        was_active = False
        while self._allocation or (self._agent and not self._leaving):
            ready = self._poller.poll(self._timeout())
            if was_active and not ready:
                page_sharing.release_free_pages()
            was_active = bool(ready)
            now = time.monotonic()
            exits = False
            for descriptor, _ in ready:
                if descriptor == self._signals:
                    exits = self._take_signals()
                elif handler := self._pipes.handlers.get(descriptor):
                    if not handler(now):
                        self._pipes.forget(descriptor)
                elif self._agent and descriptor == self._agent.fileno():
                    self._listen(self._agent)
                elif descriptor == self._listener.fileno() and not self._agent:
                    self._accept()
            if (allocation := self._allocation) is None:
                continue
            if allocation.volunteered and (self._leaving or not self._agent):
                self._exit_without_results()
                return
            self._work(allocation, exits, now)

    def _exit_without_results(self) -> None:
        """A volunteer's tasks end with their agent, with no result: the next one runs them again.

        If the machine is going down, the agent must not take this for a death, and so goes first.
        """
        process_tree.send_to_all(os.getpid(), signal.SIGKILL)
        if self._agent:
            self._agent.settimeout(AGENT_EXIT_TIMEOUT)
            with suppress(OSError):
                while self._agent.recv(1 << 17):
                    pass

    def _timeout(self) -> float | None:
        allocation = self._allocation
        if not allocation or (due := allocation.wake_at()) is None:
            return None
        if allocation.has_new_results:
            due = min(due, self._told_at + allocation.TELL_EVERY)
        return max(0, due - time.monotonic()) * 1000

    def _work(self, allocation: Allocation, exits: bool, now: float) -> None:
        news = allocation.work(exits, now)
        if allocation.read_use(now) or news:
            self._tell_progress()
        allocation.start_execs()
        # With no agent there will be no more tasks, and nothing should be left running for ever.
        is_orphan = not (self._agent or allocation.waits_for_agent(now))
        if not allocation.running and (allocation.finished or is_orphan):
            self._end(allocation, "lost" if allocation.interrupted else "closed")
        elif allocation.has_new_results and (
            not allocation.busy or now >= self._told_at + allocation.TELL_EVERY
        ):
            allocation.has_new_results, self._told_at = False, now
            self._tell(None)

    def _end(self, allocation: Allocation, how: str) -> None:
        if self._group:
            self._group.offer_to_oom_killer(False)  # The last task may have failed to start.
            self._leaving |= self._group.shared_memory() > LEFT_IN_TMPFS
        allocation.close()
        allocation.journal.end(how, reusable=not self._leaving and self._agent is not None)
        self._allocation = None
        self._tell(None)

    def _take_signals(self) -> bool:
        numbers = os.read(self._signals, 4096)
        if signal.SIGCONT in numbers:  # Slurm sends this to all of a job, and only then SIGTERM.
            self._warned_until = time.monotonic() + WARNED_FOR
        is_running = self._allocation and not self._allocation.is_stopping
        if is_running and (time.monotonic() < self._warned_until or _child_was_terminated()):
            # What stops a machine or a Slurm job may signal a task a moment before its runner.
            deadline = time.monotonic() + OWN_TURN
            while signal.SIGTERM not in numbers and (left := deadline - time.monotonic()) > 0:
                if select.select([self._signals], [], [], left)[0]:
                    numbers += os.read(self._signals, 4096)
        if signal.SIGTERM in numbers:  # The machine is going down. Its task will be requeued.
            self._leaving = True
            if self._allocation:
                self._allocation.terminate()
        return signal.SIGCHLD in numbers

    def _accept(self) -> None:
        self._agent, _ = self._listener.accept()
        self._orders = journal.unpacker()
        self._poller.register(self._agent, select.POLLIN)
        if self._allocation:
            self._allocation.find_agent()
        self._tell_progress()

    def _listen(self, agent: socket.socket) -> None:
        try:
            data, passed, *_ = agent.recvmsg(1 << 17, _FOR_DESCRIPTORS, socket.MSG_CMSG_CLOEXEC)
        except ConnectionError:
            data, passed = b"", []
        for *_, numbers in passed:
            self._descriptors.frombytes(numbers)
        if not data:
            while self._descriptors:
                os.close(self._descriptors.pop())
            self._poller.unregister(agent)
            agent.close()
            self._agent = None
            if self._allocation:
                self._allocation.lose_agent()
        self._orders.feed(data)
        for kind, body in self._orders:
            if kind != "descriptors":  # That one only carries the descriptors of an exec.
                self._handle(messages.decode(kind, body))

    def _handle(self, message: messages.Message) -> None:
        if isinstance(message, messages.Open):
            mode = _mode_for(message.grant)
            self._allocation = mode(message, self._name, self._group, self._pipes)
            if self._allocation.volunteered:
                confinement.lower_session()
            if self._allocation.no_folder:
                self._end(self._allocation, "no-folder")
        elif isinstance(message, messages.RunExec):
            command = ExecCommand(message, list(self._descriptors[:DESCRIPTORS]), self._pipes)
            del self._descriptors[:DESCRIPTORS]
            if self._allocation:
                self._allocation.admit(command)
            else:
                command.refuse(TASK_ENDED)
        elif self._allocation:  # Otherwise the message crossed with the allocation's end.
            self._allocation.handle(message)

    def _tell_progress(self) -> None:
        if self._allocation and (progress := self._allocation.progress()):
            self._tell(self._allocation.with_use(progress))

    def _tell(self, progress: messages.Progress | None) -> None:
        """Any message makes the agent read the journal. One that is not listening misses none."""
        if self._agent:
            with suppress(OSError):
                self._agent.send(self._pack(progress), socket.MSG_DONTWAIT)


def _child_was_terminated() -> bool:
    """Look without collecting it. A shell reports that of its own child as 128 plus the signal."""
    with suppress(ChildProcessError):
        if ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            return ended.si_status == signal.SIGTERM + 128 * (ended.si_code == os.CLD_EXITED)
    return False


def _mode_for(grant: Grant) -> type[Allocation]:
    if grant.spec.tasks.worker:
        return WorkerAllocation
    if grant.rank is not None:
        return RankAllocation
    return Allocation if grant.spec.role.drives is None else DriverAllocation


def main() -> None:
    os.closerange(guardian.REQUESTS + 1, os.sysconf("SC_OPEN_MAX"))
    os.chdir("/")
    parent = guardian.Guardian(MARK)
    page_sharing.prepare_to_fork()
    name, descriptor = parent.serve()
    listener = socket.socket(fileno=descriptor)
    listener.set_inheritable(False)
    process_tree.adopt_orphans()
    try:
        group = Group(Parent.parse(sys.argv[1:]), name) if sys.argv[1:] else None
    except OSError as error:
        print(f"runner {name}: using the watchdog, as its cgroup failed: {error}", file=sys.stderr)
        group = None
    try:
        Runner(name, listener, group).run()
    finally:
        process_tree.send_to_all(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()

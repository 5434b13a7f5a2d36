"""Commands that run beside a task, in its room, for `runrig exec` and for launchers.

The agent holds the other ends of their streams, and of a socket on which it sends the numbers of
signals and hears, in JSON, how the command ended. Closing that hangs the command up.
"""

import json
import os
import signal
from contextlib import suppress
from typing import Unpack

from runrig_agent.runner.messages import ExecEnd, RunExec
from runrig_agent.runner.process.launch import Launcher, StartFailed
from runrig_agent.runner.process.pipes import Pipes
from runrig_agent.runner.process.processes import Processes

DESCRIPTORS = 4  # The control socket, stdin, stdout and stderr.
TASK_ENDED = "its task has just ended"


class ExecCommand:
    def __init__(self, request: RunExec, descriptors: list[int], pipes: Pipes) -> None:
        self.task, self.argv, self.terminal = request
        self._control, *streams = descriptors
        self.streams = dict(enumerate(streams))
        self.over = False
        self._pid, self._pipes = 0, pipes
        pipes.watch(self._control, self._read_control)

    def start(self, launcher: Launcher, host: Processes) -> None:
        try:
            pid = launcher.start(self.argv, launcher.folder, self.streams, self.terminal)
        except StartFailed as failure:
            self.end(status=failure.exit_code, detail=str(failure))
        else:
            self.set_pid(pid, host)

    def set_pid(self, pid: int, host: Processes) -> None:
        self._pid, host.on_exit[pid] = pid, self._exited
        self._pipes.watch(self._control, self._read_control)  # A task's end forgets all pipes.
        self._close_streams()

    def refuse(self, cause: str) -> None:
        self.end(error={"code": "conflict", "message": cause})

    def end(self, **how: Unpack[ExecEnd]) -> None:
        if not self.over:
            self.over = True
            self._close_streams()
            self._pipes.forget(self._control)
            with suppress(OSError):
                os.write(self._control, json.dumps(how).encode())
            os.close(self._control)

    def _exited(self, status: int) -> None:
        code, self._pid = os.waitstatus_to_exitcode(status), 0
        self.end(status=code if code >= 0 else 128 - code)

    def _read_control(self, now: float) -> bool:
        try:
            numbers = os.read(self._control, 256)
        except ConnectionError:
            numbers = b""
        for number in (numbers or [signal.SIGHUP]) if self._pid else ():
            with suppress(OSError):
                os.killpg(self._pid, number)
        if not numbers or not self._pid:
            self.refuse("it was interrupted before it could start")
        return not self.over

    def _close_streams(self) -> None:
        while self.streams:
            os.close(self.streams.popitem()[1])

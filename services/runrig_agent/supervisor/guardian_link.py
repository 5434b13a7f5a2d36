"""The agent's link to the guardian, from which it gets its runners."""

import asyncio
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from runrig_agent.runner import guardian
from runrig_agent.runner.process.launch import MARK
from runrig_agent.system import cgroups

SEND_TIMEOUT = 10.0  # A request waits only if hundreds are ahead of it.
EXIT_TIMEOUT = 3.0

_PASSED_ON = ("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH")  # Only runners get these.


class GuardianLink:
    """Starts a guardian when one is first needed, and another if that one dies."""

    def __init__(self, log_path: Path, parent: cgroups.Parent | None) -> None:
        self._log_path, self._parent = log_path, parent
        self._requests: socket.socket | None = None
        self._pid = 0

    def fork(self, name: str, listener: socket.socket) -> None:
        if self._requests:
            with suppress(ConnectionError):
                return self._ask(self._requests, name, listener)
            self._requests.close()
            self._requests = None
            os.waitpid(self._pid, 0)
        self._requests = self._start()
        return self._ask(self._requests, name, listener)

    async def close(self, wait: bool) -> None:
        """The guardian stays for as long as any of its runners does."""
        if self._requests:
            self._requests.close()
            self._requests = None
            with suppress(psutil.Error):
                await asyncio.to_thread(psutil.Process(self._pid).wait, EXIT_TIMEOUT if wait else 0)

    def _ask(self, requests: socket.socket, name: str, listener: socket.socket) -> None:
        os.kill(self._pid, signal.SIGCONT)  # A task may have stopped it.
        socket.send_fds(requests, [name.encode()], [listener.fileno()])

    def _start(self) -> socket.socket:
        place = map(str, self._parent or ())
        passed_on = {key: os.environ[key] for key in _PASSED_ON if key in os.environ}
        appending = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with ours, theirs:
            self._pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-P", "-X", "utf8", "-m", guardian.MODULE, *place],
                {MARK: guardian.NO_NAME} | passed_on,
                file_actions=[  # A runner must hold none of the agent's files open.
                    (os.POSIX_SPAWN_DUP2, theirs.fileno(), guardian.REQUESTS),
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                    (os.POSIX_SPAWN_OPEN, 1, self._log_path, appending, 0o600),
                    (os.POSIX_SPAWN_DUP2, 1, 2),
                ],
                # Some builds of Python, such as conda's, lack `setsid=True`. So the guardian starts
                # its own session, and the agent's Ctrl-C is blocked until it has.
                setsigmask=signal.valid_signals(),
                setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
            )
            ours.settimeout(SEND_TIMEOUT)
            return ours.dup()

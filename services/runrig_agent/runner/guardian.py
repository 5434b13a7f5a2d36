"""The parent of an agent's runners, which sees that no task gets away by attacking its runner.

It has done a runner's imports, and forks each one, so they share that memory. It is never told of
any job, so nothing can pass through it from one runner to the next.

Tasks often have the runner's own account, so they can stop or kill it. The guardian continues a
stopped runner. It is a subreaper too, so it inherits a dead runner's tasks, and kills them. Until
they are gone it keeps that runner's socket open, which tells any agent that the room is not free.
"""

import ctypes
import fcntl
import os
import signal
import socket
from contextlib import suppress

from runrig_agent.system import process_tree

MODULE = "runrig_agent.runner"
REQUESTS = 3  # Each packet on this socket is a new runner's name, with the socket to listen on.
NO_NAME = "-" * 16  # It is the value of the guardian's own mark. A runner's name is as long.
MOST_STOPS = 100  # A runner that is stopped again and again can enforce nothing, and is killed.

_WAKING = (int(signal.SIGCHLD), int(signal.SIGIO))


class Guardian:
    """It keeps every signal blocked, and ends once its agent and all its runners have."""

    def __init__(self, mark: str) -> None:
        os.setsid()
        process_tree.adopt_orphans()
        self._requests = socket.socket(fileno=REQUESTS)
        fcntl.fcntl(REQUESTS, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(REQUESTS, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
        self._has_agent = True
        self._highest = REQUESTS  # It has no descriptor above this.
        self._listeners: dict[int, int] = {}  # By the pid of a live runner.
        self._stops: dict[int, int] = {}
        self._dead: dict[int, set[int]] = {}  # A dead runner's listener, and what it may have left.
        self._orphans: set[int] = set()
        # /proc does not show what `putenv` sets, so a runner overwrites the mark where it lies.
        assert os.environ[mark] == NO_NAME
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_void_p
        self._mark = (ctypes.c_char * len(NO_NAME)).from_address(getenv(mark.encode()))

    def serve(self) -> tuple[str, int]:
        """Return only in a new runner, with its name and its listener."""
        while True:
            while request := self._next_request():
                if self._fork(*request):
                    return request[0].decode(), request[1]
            self._reap()
            if self._dead:
                self._kill_orphans()
            if not (self._has_agent or self._listeners or self._dead):
                os._exit(0)
            signal.sigwaitinfo(_WAKING)

    def _next_request(self) -> tuple[bytes, int] | None:
        with suppress(BlockingIOError):
            while self._has_agent:
                name, listeners, *_ = socket.recv_fds(self._requests, len(NO_NAME), 1)
                if listeners:  # There is none if it has run out of descriptors.
                    return name, listeners[0]
                self._has_agent = bool(name)
        return None

    def _fork(self, name: bytes, listener: int) -> bool:
        """Return True in the runner."""
        self._highest = max(self._highest, listener)
        try:
            pid = os.fork()
        except OSError as error:
            os.write(2, f"cannot fork a runner: {error}\n".encode())
            os.close(listener)
            return False
        if pid:
            self._listeners[pid] = listener
            return False
        self._mark.raw = name
        os.setsid()
        self._requests.detach()
        os.closerange(REQUESTS, listener)
        os.closerange(listener + 1, self._highest + 1)
        return True

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = found
                if pid in self._listeners and os.WIFSTOPPED(status):
                    stops = self._stops[pid] = self._stops.get(pid, 0) + 1
                    os.kill(pid, signal.SIGCONT if stops < MOST_STOPS else signal.SIGKILL)
                elif pid in self._listeners:
                    self._dead[self._listeners.pop(pid)] = set()
                    self._stops.pop(pid, None)

    def _kill_orphans(self) -> None:
        """One that will not die holds up only the runners that had died when it was found."""
        orphans = set(process_tree.children(os.getpid())) - self._listeners.keys()
        for pid in orphans:
            process_tree.send([pid], signal.SIGKILL)
            process_tree.send_to_all(pid, signal.SIGKILL)
        new, self._orphans = orphans - self._orphans, orphans
        for listener, left in list(self._dead.items()):
            self._dead[listener] = (left | new) & orphans
            if not self._dead[listener]:
                del self._dead[listener]
                os.close(listener)

"""A worker's stdin. What the pipe will not take is kept, so the runner never waits for it."""

import fcntl
import os
import select
import sys
import termios

from runrig_agent.runner.process.pipes import Pipes
from runrig_agent.runner.worker import pipe_size

WRITES = 16  # One turn of the loop makes at most this many.


class StdinWriter:
    def __init__(self, pipes: Pipes) -> None:
        self.worker_end, self._pipe = os.pipe()
        os.set_blocking(self._pipe, False)
        self.name = f"pipe:[{os.fstat(self._pipe).st_ino}]"  # /proc names it so.
        self.written = 0
        self._pipes = pipes
        self._unsent: bytes | memoryview = b""
        self._file: int | None = None  # Its content follows what is unsent.
        self._left_in_file = 0
        self._closed = self._is_large = False

    @property
    def pending(self) -> bool:
        return bool(self._unsent) or self._file is not None

    def unread(self) -> int:
        """Count the bytes that are still in the pipe."""
        if self._closed:
            return 0
        return int.from_bytes(fcntl.ioctl(self._pipe, termios.FIONREAD, bytes(4)), sys.byteorder)

    def send(self, data: bytes, file: int | None = None) -> None:
        """Send the data and then the file, which is closed afterwards. Nothing may be pending."""
        self._unsent, self._file = data, file
        self._left_in_file = 0 if file is None else os.fstat(file).st_size
        if self._is_large != (file is not None):
            self._is_large = not self._is_large
            pipe_size.resize(self._pipe, self._is_large)
        if self._push(0):
            self._pipes.watch(self._pipe, self._push, select.POLLOUT)

    def give_up(self) -> None:
        self._pipes.forget(self._pipe)
        if self._file is not None:
            os.close(self._file)
        self._unsent, self._file = b"", None

    def close(self) -> None:
        if not self._closed:
            self.give_up()
            self._closed = True
            os.close(self._pipe)

    def _push(self, now: float) -> bool:
        try:
            for _ in range(WRITES):
                if self._unsent:
                    written = os.write(self._pipe, self._unsent)
                    self._unsent = memoryview(self._unsent)[written:]  # An item may be megabytes.
                elif self._file is not None:
                    written = _splice(self._file, self._pipe)
                    self._left_in_file -= written
                self.written += written
                if not self._unsent and self._file is None:
                    return False
                if not self._unsent and (self._left_in_file <= 0 or not written):
                    break  # The worker may answer as soon as it has the last byte.
            else:
                return True
        except BlockingIOError:
            return True
        except OSError:
            pass  # The worker has closed its end, and is most likely dying.
        self.give_up()
        return False


def _splice(file: int, pipe: int) -> int:
    """Lend the file's pages to the pipe, so that only the worker copies them."""
    return os.splice(file, pipe, pipe_size.LARGE, flags=os.SPLICE_F_NONBLOCK)

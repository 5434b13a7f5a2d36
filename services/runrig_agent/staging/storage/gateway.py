"""The node's way to the gateway's files, which waits out the gateway's absence."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from runrig_agent.system.threads import Halt, in_thread
from runrig_shared.errors import BadInput, Refused
from runrig_shared.home import Login
from runrig_shared.net.http import Connection, Unauthorised, Unreachable
from runrig_shared.net.transfer import Transfer

T = TypeVar("T")

TIMEOUT = 30.0  # A try fails once nothing has moved for this long.
KEEP_IDLE = 3.0  # The gateway keeps a connection for longer than this.
LONGEST_PAUSE = 5.0

log = logging.getLogger("runrig.agent")


class GaveUp(Exception):
    pass


class Gateway:
    def __init__(self, login: Callable[[], Login | None]) -> None:
        """`login` is asked for each connection, since the gateway may move."""
        self._login = login
        self._idle: list[tuple[float, Connection]] = []
        self._lock = threading.Lock()
        self._closed = False

    async def use(
        self,
        work: Callable[[Transfer], T],
        user: str | None = None,
        linger: bool = True,
        give_up: Callable[[], bool] = lambda: False,
    ) -> T:
        """Retry until done or refused. Between tries, raise `GaveUp` if `give_up` says so.

        `user` is needed only to upload, or to ask what the gateway lacks.
        """

        def attempt(halt: Halt) -> T:
            connection = self._take()
            try:
                value = work(Transfer(connection, user, TIMEOUT, halt.check))
            except BaseException:
                connection.close()
                raise
            self._give_back(connection)
            return value

        pause = 0.0
        while True:
            try:
                return await in_thread(attempt, linger)
            except (Unreachable, Refused) as error:
                if not _will_pass(error):
                    raise
                if give_up():
                    raise GaveUp(str(error)) from None
                if not pause:
                    log.warning("files are waiting for the gateway: %s", error)
            await asyncio.sleep(pause := min(LONGEST_PAUSE, 2 * pause or 0.1))

    def close(self) -> None:
        self._closed = True
        self.close_idle()

    def close_idle(self) -> None:
        with self._lock:
            while self._idle and (self._closed or self._idle[0][0] < time.monotonic()):
                self._idle.pop(0)[1].close()

    def _take(self) -> Connection:
        self.close_idle()
        with self._lock:
            if self._idle:
                return self._idle.pop()[1]
        try:
            if (login := self._login()) is None:
                raise BadInput("this agent has no login there")
            return Connection(login)
        except (BadInput, OSError) as error:
            raise Unreachable(str(error)) from None

    def _give_back(self, connection: Connection) -> None:
        with self._lock:
            self._idle.append((time.monotonic() + KEEP_IDLE, connection))
        self.close_idle()


def _will_pass(error: Exception) -> bool:
    """These are no fault of the task's: a login can be renewed, and a disk cleared."""
    return isinstance(error, Unreachable | Unauthorised) or getattr(error, "code", "") == "no-space"

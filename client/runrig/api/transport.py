"""Finds the cluster, and sends it requests, retrying them through an outage."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar

from runrig import interrupts
from runrig_shared.errors import BadInput
from runrig_shared.home import Home, Login, read_login
from runrig_shared.net.http import TIMEOUT, Connection, Unreachable

T = TypeVar("T")
Tell = Callable[[str], None]  # takes a notice for the user


def find_login(url: str | None = None, token: str | None = None, home: Home | None = None) -> Login:
    """Look in the environment unless given a `home`, then at `runrig login`, then for a cluster."""
    named = os.environ.get("RUNRIG_URL")
    elsewhere = url and named and url.rstrip("/") != named.rstrip("/")
    if home is None and not elsewhere:  # the environment's token is for its own cluster
        url, token = url or named, token or os.environ.get("RUNRIG_TOKEN")
    home = home or Home()
    logins = [each for path in (home.remote_login, home.owner_login) if (each := read_login(path))]
    if url:  # a stored token goes only to the cluster that it is for
        logins = [each for each in logins if each.url.rstrip("/") == url.rstrip("/")]
    if logins:
        return logins[0]._replace(token=token or logins[0].token)
    if url and token:
        return Login(url, token)
    if url:
        raise BadInput(f"{url} needs a token too: set RUNRIG_TOKEN, or use `runrig login`")
    raise Unreachable(
        f"there is no cluster in {home.path}: start one with `runrig up`, or use `runrig login`"
    )


class Transport:
    """A connection to the gateway, which gives answers as plain JSON. See `Api` for typed ones."""

    TELL_AFTER = 2.0  # An outage is mentioned once it has lasted this long.

    def __init__(self, tell: Tell, login: Login | None = None, timeout: float = TIMEOUT) -> None:
        self.tell, self.login = tell, login or find_login()
        self.connection = Connection(self.login, timeout)
        self.may_repeat = False  # whether to resend a request if an idle connection had closed
        self.suggests_up = True  # whether to say how to start this home's cluster, if it is down
        self.patience = 0.0  # how long to ride out an outage, if requests are safe to repeat
        self._used = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def send(self, method: str, path: str, body: object, /, **query: object) -> Any:
        return self._patiently(partial(self.connection.call, method, path, body, **query))

    def _pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def _patiently(self, request: Callable[[], T]) -> T:
        since, told, sent = None, False, False
        while True:
            interrupts.check()
            try:
                answer = request()
            except Unreachable as error:
                sent = sent or not error.never_sent
                was_used, self._used = self._used, False
                if was_used and self.may_repeat:
                    continue
                since = since or time.monotonic()
                waited = time.monotonic() - since
                if waited >= self.patience:
                    is_own = self.suggests_up and self.login == read_login(Home().owner_login)
                    if error.never_sent and is_own:
                        error.args = (f"{error}. `runrig up` starts it",)
                    error.never_sent = not sent
                    raise
                if waited > self.TELL_AFTER and not told:
                    self.tell(f"Still trying: {error}.")
                    told = True
                self._pause(min(1.0, 0.05 + waited / 4))
            else:
                self._used = True
                return answer

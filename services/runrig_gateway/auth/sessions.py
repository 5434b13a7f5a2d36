"""Keeps browsers' sessions, and the one-time codes that begin them. Only hashes are kept.

A browser sends a cookie to every port of its host, so a cookie alone opens nothing. A login also
has a key, which the browser keeps in storage that only the dashboard's own origin can read.
"""

import hmac
from typing import NamedTuple

import sqlalchemy as sa

from runrig_gateway.auth.accounts import Accounts, User
from runrig_gateway.store import GatewayStore, sessions
from runrig_shared.net import tokens

SESSION_LASTS = 14 * 86400
CODE_LASTS = 300
MOST_OF_A_USER = 20  # sessions, and codes; a new one replaces the oldest


class Credential(NamedTuple):
    """A stored session or code."""

    secret_hash: str
    user: str
    token_hash: str  # it is good only while that is its user's token
    expires: float


class Session(NamedTuple):
    secret: str  # in the cookie
    user: User
    key: str

    def sign(self, subject: str) -> str:
        """Sign a form or a link with the key, since a browser adds no header to those."""
        return _signed(self.key, subject)


class Sessions:
    def __init__(self, store: GatewayStore, accounts: Accounts, has_tls: bool) -> None:
        self._store, self._accounts = store, accounts
        # With no TLS, whoever took the port while the gateway was down may have the old keys.
        self._salt = "" if has_tls else tokens.new_secret()
        self._sessions: dict[str, Credential] = {}
        self._codes: dict[str, Credential] = {}

    def load(self) -> None:
        with self._store.transaction() as sql:
            rows = sql.execute(sa.select(sessions).order_by(sessions.c.expires))
            self._sessions = {row.secret_hash: Credential(*row) for row in rows}

    def find(self, secret: str, now: float) -> Session | None:
        user = self._holder(self._sessions.get(tokens.digest(secret)), now)
        return self._session(secret, user) if user else None

    def new_code(self, user: User, now: float) -> str:
        for stale in _stale(self._codes, user, now):
            del self._codes[stale]
        secret, code = _new(user, now + CODE_LASTS)
        self._codes[code.secret_hash] = code
        return secret

    def redeem(self, code: str, now: float) -> User | None:
        return self._holder(self._codes.pop(tokens.digest(code), None), now)

    def begin(self, user: User, now: float) -> Session:
        secret, session = _new(user, now + SESSION_LASTS)
        self._change(_stale(self._sessions, user, now), [session])
        return self._session(secret, user)

    def end(self, secret: str) -> None:
        self._change([tokens.digest(secret)], [])

    def end_all(self, user: str) -> None:
        self._codes = {key: each for key, each in self._codes.items() if each.user != user}
        self._change([key for key, each in self._sessions.items() if each.user == user], [])

    def _session(self, secret: str, user: User) -> Session:
        return Session(secret, user, _signed(user.token_hash + self._salt, secret))

    def _change(self, ended: list[str], begun: list[Credential]) -> None:
        with self._store.transaction() as sql:
            sql.execute(sessions.delete().where(sessions.c.secret_hash.in_(ended)))
            self._store.put(sessions, [session._asdict() for session in begun])
        for each in ended:
            self._sessions.pop(each, None)
        self._sessions.update((session.secret_hash, session) for session in begun)

    def _holder(self, found: Credential | None, now: float) -> User | None:
        if found is None or found.expires <= now or not self._accounts.has(found.user):
            return None
        user = self._accounts.user(found.user)
        return user if user.token_hash == found.token_hash and not user.disabled else None


def _signed(key: str, subject: str) -> str:
    return hmac.digest(key.encode(), subject.encode(errors="replace"), "sha256").hex()


def _new(user: User, expires: float) -> tuple[str, Credential]:
    secret = tokens.new_secret()
    return secret, Credential(tokens.digest(secret), user.name, user.token_hash, expires)


def _stale(credentials: dict[str, Credential], user: User, now: float) -> list[str]:
    """List those to drop before this user gets another."""
    own = [key for key, each in credentials.items() if each.user == user.name]
    expired = (key for key, each in credentials.items() if each.expires <= now)
    return sorted({*own[: 1 - MOST_OF_A_USER], *expired})

"""Users and their tokens, invitations, and nodes' logins. Only hashes of secrets are kept."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import sqlalchemy as sa

from runrig_gateway.store import GatewayStore, invites, node_logins, users
from runrig_shared import tokens
from runrig_shared.errors import Refusal
from runrig_shared.events.values import Caller

_NAME = re.compile(r"\w[\w.@$-]{0,63}")


class User(NamedTuple):
    name: str
    token_hash: str
    admin: bool
    account: str
    team: str | None = None
    disabled: bool = False
    owns_cluster: bool = False

    @property
    def caller(self) -> Caller:
        return Caller(user=self.name, admin=self.admin)


class Accounts:
    def __init__(self, store: GatewayStore) -> None:
        self._store = store
        self._by_name: dict[str, User] = {}
        self._by_token: dict[str, User] = {}

    def load(self, owner: str, token_hash: str) -> None:
        """Whoever can write the owner's token in the cluster's home owns the cluster."""
        with self._transaction() as sql:
            for row in sql.execute(sa.select(users)):
                self._remember(User(*row))
            applied = self._store.fact("owner_token")
        if applied != token_hash:
            first = User(owner, token_hash, admin=True, account=owner, owns_cluster=True)
            user = next((user for user in self._by_name.values() if user.owns_cluster), first)
            self._save(user._replace(token_hash=token_hash))
            with self._transaction():
                self._store.set_fact("owner_token", token_hash)

    def authenticate(self, token: str) -> User | None:
        user = self._by_token.get(tokens.digest(token))
        return user if user and not user.disabled else None

    def users(self) -> list[User]:
        return sorted(self._by_name.values())

    def has(self, name: str) -> bool:
        return name in self._by_name

    def user(self, name: str) -> User:
        if name not in self._by_name:
            raise Refusal("not-found", f"there is no user {name}: `runrig user add` makes one")
        return self._by_name[name]

    def add_user(self, name: str, admin: bool, account: str | None, team: str | None) -> str:
        for word in (name, account, team):
            if word is not None and not _NAME.fullmatch(word):
                raise Refusal("invalid", f"{word!r} is not a name: use letters, digits and . _ - @")
        if name in self._by_name:
            raise Refusal(
                "conflict",
                f"{name} is a user already: `runrig user rotate-token` gives a new token",
            )
        token = tokens.new_secret()
        self._save(User(name, tokens.digest(token), admin, account or name, team))
        return token

    def rotate_token(self, name: str) -> str:
        token = tokens.new_secret()
        self._save(self.user(name)._replace(token_hash=tokens.digest(token)))
        return token

    def set_disabled(self, name: str, disabled: bool) -> None:
        if disabled and self.user(name).owns_cluster:
            raise Refusal("conflict", f"{name} owns the cluster, and cannot be disabled")
        self._save(self.user(name)._replace(disabled=disabled))

    def add_invite(self, owner: str, uses: int, expires: float, now: float) -> str:
        secret = tokens.new_secret()
        row = {"secret_hash": tokens.digest(secret), "owner": owner, "uses_left": uses}
        with self._transaction() as sql:
            sql.execute(invites.delete().where(invites.c.expires < now))
            sql.execute(invites.insert().values(**row, expires=expires))
        return secret

    def keep_invite(self, secret_hash: str, owner: str) -> None:
        row = {"secret_hash": secret_hash, "owner": owner, "uses_left": 1 << 30, "expires": 1e18}
        with self._transaction():
            self._store.put(invites, [row])

    def is_invite(self, secret: str) -> bool:
        with self._transaction() as sql:
            known = sa.exists().where(invites.c.secret_hash == tokens.digest(secret))
            return bool(sql.scalar(sa.select(known)))

    def invited_owner(self, secret: str, now: float) -> str:
        with self._transaction() as sql:
            query = sa.select(invites).where(invites.c.secret_hash == tokens.digest(secret))
            invite = sql.execute(query).first()
        if invite is None or invite.expires < now or invite.uses_left < 1:
            how = "been used" if invite and invite.uses_left < 1 else "expired"
            raise Refusal(
                "forbidden", f"this token has {how}: get another with `runrig node invite`"
            )
        return str(invite.owner)

    def add_node(self, invite: str, secret: str, name: str) -> None:
        used = invites.update().where(invites.c.secret_hash == tokens.digest(invite))
        row = {"node": tokens.node_id(secret), "secret_hash": tokens.digest(secret), "name": name}
        with self._transaction() as sql:
            sql.execute(used.values(uses_left=invites.c.uses_left - 1))
            self._store.put(node_logins, [row])

    def node_name(self, secret: str) -> str | None:
        logins = node_logins.c
        own = (logins.node == tokens.node_id(secret)) & (
            logins.secret_hash == tokens.digest(secret)
        )
        with self._transaction() as sql:
            name: str | None = sql.scalar(sa.select(logins.name).where(own))
        return name

    def remove_node(self, node: str) -> None:
        with self._transaction() as sql:
            sql.execute(node_logins.delete().where(node_logins.c.node == node))

    def _save(self, user: User) -> None:
        with self._transaction():
            row: dict[str, Any] = user._asdict()
            self._store.put(users, [row])
        self._remember(user)

    def _remember(self, user: User) -> None:
        if before := self._by_name.get(user.name):
            del self._by_token[before.token_hash]
        self._by_name[user.name] = self._by_token[user.token_hash] = user

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        try:
            with self._store.guarded():
                yield self._store.sql
            self._store.commit()
        except BaseException:
            self._store.rollback()
            raise

"""Stores users and their tokens. Only the hashes of secrets are kept."""

import random
import re
from typing import NamedTuple

import sqlalchemy as sa

from runrig_gateway.store import GatewayStore, users
from runrig_shared.errors import Refused
from runrig_shared.events.values import Caller
from runrig_shared.net import gateway_proof, tokens

# Above what SSSD, FreeIPA and systemd's containers hand out, and below 2**31, which some programs
# take for a negative number.
UIDS = range(2_010_000_000, 2_140_000_000)

_NAME = re.compile(r"\w[\w.@$-]{0,63}")
_RETIRED = "~"  # No name that can be added has this.


class User(NamedTuple):
    name: str
    token_hash: str
    admin: bool
    account: str
    team: str | None = None
    disabled: bool = False
    owns_cluster: bool = False
    uid: int | None = None  # their tasks run as this on a node that lacks their account

    @property
    def caller(self) -> Caller:
        return Caller(user=self.name, admin=self.admin)


class Accounts:
    def __init__(self, store: GatewayStore) -> None:
        self._store = store
        self._by_name: dict[str, User] = {}
        self._by_token: dict[str, User] = {}
        self._hash_by_id: dict[str, str] = {}

    def load(self, owner: str, token_hash: str) -> None:
        """Load the users, and give the owner the token from the cluster's home if that is new."""
        with self._store.transaction() as sql:
            for row in sql.execute(sa.select(users)):
                self._remember(User(*row))
            applied = self._store.fact("owner_token")
        if applied != token_hash:
            first = User(owner, token_hash, admin=True, account=owner, owns_cluster=True)
            user = next((user for user in self._by_name.values() if user.owns_cluster), first)
            self._save(user._replace(token_hash=token_hash))
            with self._store.transaction():
                self._store.set_fact("owner_token", token_hash)

    def authenticate(self, token: str) -> User | None:
        user = self._by_token.get(tokens.digest(token))
        return user if user and not user.disabled else None

    def hash_with_id(self, ident: str) -> str | None:
        """Find the hash of a user's token by its first digits."""
        return self._hash_by_id.get(ident)

    def users(self) -> list[User]:
        return [user for user in self.everyone() if _RETIRED not in user.name]

    def everyone(self) -> list[User]:
        """Include removed users, who may still have jobs and files."""
        return sorted(self._by_name.values())

    def has(self, name: str) -> bool:
        return name in self._by_name

    def user(self, name: str) -> User:
        if name not in self._by_name:
            raise Refused("not-found", f"there is no user {name}: `runrig user add` makes one")
        return self._by_name[name]

    def current(self, name: str) -> User:
        """Find a user who has not been removed."""
        if _RETIRED in (user := self.user(name)).name:
            raise Refused(
                "conflict", f"{name} has been removed: `runrig user add` makes a new user"
            )
        return user

    def add_user(self, name: str, admin: bool, account: str | None, team: str | None) -> str:
        for word in (name, account, team):
            if word is not None:
                check_name(word)
        if name in self._by_name:
            raise Refused(
                "conflict",
                f"{name} is a user already: `runrig user rotate-token` gives a new token",
            )
        removed = (user for user in self._by_name.values() if _RETIRED in user.name)
        if account is None and any(user.account == name for user in removed):
            raise Refused(
                "conflict",
                f"a removed user had the Unix account {name}, and may have left files in it: "
                f"give `--account {name}` to use it again, or name another. With one that no "
                "node has, tasks run under a new uid",
            )
        token = tokens.new_secret()
        self._save(User(name, tokens.digest(token), admin, account or name, team))
        return token

    def rotate_token(self, name: str) -> str:
        token = tokens.new_secret()
        self._save(self.current(name)._replace(token_hash=tokens.digest(token)))
        return token

    def set_disabled(self, name: str, disabled: bool) -> None:
        if disabled and self.user(name).owns_cluster:
            raise Refused("conflict", f"{name} owns the cluster, and cannot be disabled")
        self._save(self.current(name)._replace(disabled=disabled))

    def retire(self, user: User) -> User:
        """Free a user's name. Their row stays, under a token that nobody has."""
        if (now := self._by_name.get(user.name)) is None or now.uid != user.uid:
            return self.user(retired_name(user))  # Another request has just done it.
        unknown = tokens.digest(tokens.new_secret())
        retired = now._replace(name=retired_name(now), token_hash=unknown, disabled=True)
        with self._store.transaction() as sql:
            sql.execute(users.delete().where(users.c.name == now.name))
            self._store.put(users, [retired._asdict()])
        self._forget(now.name)
        self._remember(retired)
        return retired

    def _new_uid(self) -> int:
        """Draw a uid at random, so that two clusters on one machine do not share any.

        A removed user keeps theirs, so no uid is used twice.
        """
        taken = {user.uid for user in self._by_name.values()}
        while (uid := random.choice(UIDS)) in taken:
            pass
        return uid

    def _save(self, user: User) -> None:
        user = user._replace(uid=user.uid or self._new_uid())
        with self._store.transaction():
            self._store.put(users, [user._asdict()])
        self._remember(user)

    def _forget(self, name: str) -> None:
        if before := self._by_name.pop(name, None):
            del self._by_token[before.token_hash]
            del self._hash_by_id[before.token_hash[: gateway_proof.ID_LENGTH]]

    def _remember(self, user: User) -> None:
        self._forget(user.name)
        self._hash_by_id[user.token_hash[: gateway_proof.ID_LENGTH]] = user.token_hash
        self._by_name[user.name] = self._by_token[user.token_hash] = user


def retired_name(user: User) -> str:
    return f"{user.name}{_RETIRED}{user.uid}"


def check_name(word: str) -> None:
    if not _NAME.fullmatch(word):
        raise Refused("invalid", f"{word!r} is not a name: use letters, digits and . _ - @")

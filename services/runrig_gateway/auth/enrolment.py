"""Stores invitations and the logins of the nodes that they admit. Only hashes are kept."""

from typing import NamedTuple

import sqlalchemy as sa

from runrig_gateway.store import GatewayStore, invites, node_logins
from runrig_shared import routing_keys
from runrig_shared.errors import Refused
from runrig_shared.net import tokens

MAX_WAITING = 1000  # for approval, by one invitation
MAX_UNTRUSTED = 20_000
ID_LENGTH = 10


class Invite(NamedTuple):
    secret_hash: str
    owner: str | None  # None: each joiner is an owner of its own
    uses_left: int
    expires: float | None = None
    team: str | None = None
    untrusted: bool = False
    public: bool = False
    approve: bool = False

    @property
    def id(self) -> str:
        return self.secret_hash[:ID_LENGTH]

    def why_ended(self, now: float) -> str:
        """Give the words that complete "this token has ...", or nothing if it is still good."""
        if self.uses_left < 1:
            return "been used"
        return "expired" if self.expires is not None and self.expires < now else ""


class NodeLogin(NamedTuple):
    node: str
    secret_hash: str
    name: str
    owner: str
    invite: str = ""  # its id
    approved: bool = True
    shut_until: float = 0.0

    @property
    def untrusted(self) -> bool:
        return routing_keys.is_untrusted(self.node)


class Enrolment:
    def __init__(self, store: GatewayStore) -> None:
        self._store = store

    def add_invite(self, invite: Invite, now: float) -> None:
        with self._store.transaction() as sql:
            sql.execute(invites.delete().where(invites.c.expires < now))
            self._store.put(invites, [invite._asdict()])

    def invite(self, secret: str) -> Invite | None:
        query = sa.select(invites).where(invites.c.secret_hash == tokens.digest(secret))
        with self._store.transaction() as sql:
            row = sql.execute(query).first()
        return Invite(*row) if row else None

    def open_invites(self, now: float) -> list[Invite]:
        with self._store.transaction() as sql:
            rows = sql.execute(sa.select(invites).where(invites.c.uses_left > 0)).all()
        return sorted(invite for row in rows if not (invite := Invite(*row)).why_ended(now))

    def revoke(self, ident: str, now: float) -> Invite:
        invite = next((each for each in self.open_invites(now) if each.id == ident), None)
        if invite is None:
            words = f"there is no invitation {ident}: `runrig node invites` lists them"
            raise Refused("not-found", words)
        with self._store.transaction() as sql:
            sql.execute(invites.delete().where(invites.c.secret_hash == invite.secret_hash))
        return invite

    def usable_invite(self, secret: str, now: float) -> Invite:
        """Find an invitation, and refuse unless it can admit one more node."""
        invite = self.invite(secret)
        if invite is None or invite.why_ended(now):
            how = invite.why_ended(now) if invite else "been revoked"
            raise Refused(
                "forbidden", f"this token has {how}: get another with `runrig node invite`"
            )
        logins = node_logins.c
        waiting = (logins.invite == invite.id) & ~logins.approved
        if invite.approve and self._count(waiting) >= MAX_WAITING:
            words = f"{MAX_WAITING:,} nodes are waiting for approval already: try again later"
            raise Refused("conflict", words)
        untrusted = logins.node.startswith(routing_keys.UNTRUSTED)
        if invite.untrusted and self._count(untrusted) >= MAX_UNTRUSTED:
            words = f"the cluster has {MAX_UNTRUSTED:,} untrusted nodes, which is its limit"
            raise Refused("conflict", words)
        return invite

    def add_node(self, login: NodeLogin, invite: Invite) -> None:
        used = invites.update().where(invites.c.secret_hash == invite.secret_hash)
        with self._store.transaction() as sql:
            sql.execute(used.values(uses_left=invites.c.uses_left - 1))
            self._store.put(node_logins, [login._asdict()])

    def login(self, secret: str) -> NodeLogin | None:
        logins, idents = node_logins.c, [tokens.node_id(secret, each) for each in (False, True)]
        own = logins.node.in_(idents) & (logins.secret_hash == tokens.digest(secret))
        return self._login(own)

    def hash_with_id(self, ident: str) -> str | None:
        """Find the hash of a node's or an invitation's secret by its first digits."""
        hashes = (table.c.secret_hash for table in (node_logins, invites))
        query = sa.union_all(*(sa.select(each).where(each.startswith(ident)) for each in hashes))
        with self._store.transaction() as sql:
            found: str | None = sql.scalar(query)
        return found

    def login_of(self, node: str) -> NodeLogin | None:
        return self._login(node_logins.c.node == node)

    def nodes_of(self, owner: str) -> list[str]:
        """List the names of an owner's nodes."""
        query = sa.select(node_logins.c.name).filter_by(owner=owner).order_by("name")
        with self._store.transaction() as sql:
            return list(sql.scalars(query))

    def has_untrusted(self) -> bool:
        untrusted = sa.exists().where(node_logins.c.node.startswith(routing_keys.UNTRUSTED))
        with self._store.transaction() as sql:
            return bool(sql.scalar(sa.select(untrusted)))

    def approve(self, node: str) -> None:
        self._change(node, approved=True)

    def shut_out(self, node: str, until: float) -> None:
        self._change(node, shut_until=until)

    def remove_node(self, node: str) -> None:
        with self._store.transaction() as sql:
            sql.execute(node_logins.delete().where(node_logins.c.node == node))

    def _login(self, which: sa.ColumnElement[bool]) -> NodeLogin | None:
        with self._store.transaction() as sql:
            row = sql.execute(sa.select(node_logins).where(which)).first()
        return NodeLogin(*row) if row else None

    def _count(self, which: sa.ColumnElement[bool]) -> int:
        query = sa.select(sa.func.count()).select_from(node_logins).where(which)
        with self._store.transaction() as sql:
            return sql.scalar(query) or 0

    def _change(self, node: str, **values: object) -> None:
        with self._store.transaction() as sql:
            sql.execute(node_logins.update().where(node_logins.c.node == node).values(values))

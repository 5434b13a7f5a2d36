"""Joining a cluster with a token, and being the same node ever after."""

import contextlib
import socket
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from runrig_shared.errors import BadInput
from runrig_shared.files.private_files import read_record, write_record
from runrig_shared.home import Login
from runrig_shared.net import tokens
from runrig_shared.net.http import Connection

FORMAT = 1


@dataclass
class Membership:
    """A node's identity and its logins, which are kept in the work folder."""

    cluster: str
    secret: str = field(default_factory=tokens.new_secret)
    name: str = ""  # It is empty until the cluster has accepted the node.
    gateway: str = ""
    broker: str = ""
    authority: str | None = None
    offer: dict[str, Any] = field(default_factory=dict)
    broker_address: str = ""  # It replaces the one that the gateway gives.
    untrusted: bool = False
    owner: str = ""
    approved: bool = True  # The gateway last said so.

    @property
    def node(self) -> str:
        return tokens.node_id(self.secret, self.untrusted)

    @property
    def transport(self) -> str:
        return urlsplit(self.broker).scheme.removesuffix("s")

    @property
    def broker_url(self) -> str:
        url = urlsplit(self.broker)
        login, at, address = url.netloc.rpartition("@")
        return url._replace(netloc=f"{login}{at}{self.broker_address or address}").geturl()

    @classmethod
    def load(cls, work: Path) -> "Membership | None":
        record = read_record(work / "node.json", FORMAT)
        return cls(**record) if record else None

    def save(self, work: Path) -> None:
        write_record(work / "node.json", FORMAT, asdict(self))

    @staticmethod
    def erase(work: Path) -> None:
        for name in ("node.json", "highest-allocation"):
            (work / name).unlink(missing_ok=True)


def default_name() -> str:
    return socket.gethostname().partition(".")[0] or "node"


def join(
    work: Path,
    token: str | None,
    name: str | None,
    transport: str | None = None,
    owner: str | None = None,
) -> Membership:
    member = Membership.load(work)
    invitation = tokens.JoinToken.parse(token) if token else None
    if member and member.name:
        if invitation and invitation.cluster != member.cluster:
            raise BadInput(f"{work} belongs to a node of another cluster: give another --work-dir")
        if name and name != member.name:
            raise BadInput(f"{work} belongs to the node {member.name}: give another --work-dir")
        if owner and owner != member.owner.partition("~")[0]:
            raise BadInput(f"--owner counts only on joining, and this node is {member.owner}'s")
        asked = {"transport": transport or member.transport}
        if invitation and invitation.url != member.gateway:  # The gateway moved, or has TLS.
            member.gateway, member.authority = invitation.url, None
            secret = tokens.with_fingerprint(member.secret, invitation.fingerprint)
            _log_in(member, "/node-login", secret, asked)
        elif asked["transport"] != member.transport:
            _log_in(member, "/node-login", member.secret, asked)
        return member
    if invitation is None:
        raise BadInput(
            f"no node has joined from {work} yet: give --join TOKEN, from `runrig node invite`"
        )
    if member is None or member.cluster != invitation.cluster:
        member = Membership(invitation.cluster)
        member.save(work)  # Saved first, so that a lost answer does not cost the invitation.
    member.gateway = invitation.url
    body = {"secret": member.secret, "name": name or default_name(), "exact": name is not None}
    body |= {key: value for key, value in (("transport", transport), ("owner", owner)) if value}
    _log_in(
        member, "/join", tokens.with_fingerprint(invitation.secret, invitation.fingerprint), body
    )
    member.save(work)
    return member


def renew(member: Membership, work: Path) -> str:
    """Have the gateway make the node's login again, on whichever broker the cluster now has."""
    before = asdict(member)
    _log_in(member, "/node-login", member.secret, {"transport": member.transport})
    if asdict(member) != before:
        member.save(work)
    return member.broker_url


def _log_in(member: Membership, path: str, token: str, body: object) -> None:
    login = Login(member.gateway, token, member.authority)
    with contextlib.closing(Connection(login, timeout=20)) as gateway:
        answer = gateway.call("POST", path, body)
        member.authority = gateway.authority
    if not member.name:  # No later answer can take away the owner's protection.
        member.name, member.untrusted = answer["name"], answer["untrusted"]
    member.broker, member.owner = answer["broker"], answer["owner"]
    member.approved = answer["approved"]

"""Routes that manage invitations, and let a machine join and get its login on the broker."""

import secrets
import time
from dataclasses import dataclass

from fastapi import Request
from pydantic import Field

from runrig_gateway.api.routing import new_router
from runrig_gateway.api.schemas.parameters import Authenticated, Body
from runrig_gateway.auth.accounts import check_name
from runrig_gateway.auth.broker_logins import BrokerLogins, Transport
from runrig_gateway.auth.enrolment import Invite, NodeLogin
from runrig_gateway.context import Gateway
from runrig_shared import limits
from runrig_shared.answers.conversion import from_attributes
from runrig_shared.answers.nodes import Invitation, Invitations
from runrig_shared.errors import BadInput, Refused
from runrig_shared.events.census import NodesListed
from runrig_shared.events.gateway import EnrolNode
from runrig_shared.net import tokens
from runrig_shared.units import parse_time

PUBLIC_USES = 10_000


router = new_router()


class NewInvitation(Body):
    uses: int | None = Field(default=None, ge=1, le=1_000_000)
    expires: str | None = None
    owner: str | None = None
    team: str | None = None
    untrusted: bool = False
    public: bool = False
    approve: bool = False
    share_broker_login: bool = False

    def invite(self, secret: str, caller: str, now: float) -> Invite:
        untrusted = self.untrusted or self.public
        if self.public and self.owner is not None:
            raise BadInput("--public makes each joiner an owner, so it cannot go with --owner")
        if self.approve and not untrusted:
            raise BadInput("--approve is for untrusted nodes: give --public or --untrusted too")
        if self.team is not None:
            check_name(self.team)
        lasts = "1d" if self.expires is None and not self.public else self.expires
        return Invite(
            secret_hash=tokens.digest(secret),
            owner=self.owner or (None if untrusted else caller),
            uses_left=self.uses or (PUBLIC_USES if self.public else 1),
            expires=None if lasts is None else now + parse_time(lasts),
            team=self.team,
            untrusted=untrusted,
            public=self.public,
            approve=self.approve,
        )


class LoggingIn(Body):
    transport: Transport | None = None


class Joining(LoggingIn):
    secret: str = Field(pattern=r"^[A-Za-z0-9]{32,100}$")  # the node's own, from now on
    name: str = Field(max_length=limits.MAX_NAME)
    exact: bool = True
    owner: str | None = Field(default=None, max_length=limits.MAX_NAME)


@dataclass(frozen=True)
class Membership:
    """`broker` is a URL that holds the node's login."""

    name: str
    broker: str
    untrusted: bool
    owner: str
    approved: bool


@router.post("/invites", status_code=201)
async def add_invite(body: NewInvitation, call: Authenticated) -> Invitation:
    """Invite machines."""
    call.must_be_admin("invite a node")
    gateway, secret, now = call.gateway, tokens.new_secret(), time.time()
    invite, notices = body.invite(secret, call.user.name, now), []
    if invite.owner:
        gateway.accounts.user(invite.owner)
    _transport(gateway, None, invite.untrusted)
    if _broker(gateway).api is None and not body.share_broker_login:
        raise Refused(
            "conflict",
            "the node would get the cluster's own login on the broker, with which it could read "
            "every job and act as any user. Run `runrig up --broker-api URL`, so that each node "
            "gets a login of its own, or accept that with --share-broker-login",
        )
    if gateway.authority is None:
        notices.append("Only this machine can join until you run `runrig up --listen 0.0.0.0`.")
    if invite.untrusted and invite.owner:
        notices.append(
            f"These nodes will all be {invite.owner}'s, so they never check each other's results. "
            "Without --owner, each is an owner of its own."
        )
    gateway.enrolment.add_invite(invite, now)
    token = tokens.JoinToken(gateway.url, gateway.cluster, secret, gateway.fingerprint)
    return from_attributes(
        Invitation, invite, token=str(token), broker=_broker(gateway).address, notices=notices
    )


@router.get("/invites")
async def list_invites(call: Authenticated) -> Invitations:
    """List open invitations."""
    call.must_be_admin("list the invitations")
    found = call.gateway.enrolment.open_invites(time.time())
    return Invitations([from_attributes(Invitation, each) for each in found])


@router.post("/invites/{invite}/revoke")
async def revoke_invite(invite: str, call: Authenticated) -> Invitation:
    """Revoke an invitation."""
    call.must_be_admin("revoke an invitation")
    revoked = call.gateway.enrolment.revoke(invite, time.time())
    return from_attributes(Invitation, revoked, uses_left=0)


@router.post("/join")
async def join(body: Joining, request: Request) -> Membership:
    """Join as a node, with an invitation as the token."""
    gateway: Gateway = request.app.state.gateway
    enrolment, invitation = gateway.enrolment, request.scope["runrig.token"]
    if enrolment.login(body.secret) is None:  # If not, it lost the answer and asks again.
        if (invite := enrolment.invite(invitation)) and invite.untrusted:
            gateway.abuse_limits.limit_joins(invite, request.client.host if request.client else "")
        async with gateway.joining:  # or two machines could share an invitation's last use
            if enrolment.login(body.secret) is None:
                await _enrol(gateway, enrolment.usable_invite(invitation, time.time()), body)
    return await _log_in(request, body.secret, body.transport)


@router.post("/node-login")
async def node_login(request: Request, body: LoggingIn | None = None) -> Membership:
    """Renew a node's login on the broker."""
    secret = request.scope["runrig.token"].partition(".")[0]
    return await _log_in(request, secret, body.transport if body else None)


async def _enrol(gateway: Gateway, invite: Invite, body: Joining) -> None:
    _transport(gateway, body.transport, invite.untrusted)  # before it costs the invitation a use
    if invite.owner:
        owner, team = invite.owner, invite.team or gateway.accounts.user(invite.owner).team
    else:
        if body.owner is not None:
            check_name(body.owner)
        # No user's name has a ~, and a joiner cannot search for a secret that gives another's.
        owner, team = f"{body.owner or body.name}~{secrets.token_hex(4)}", invite.team
    request = EnrolNode(
        node=tokens.node_id(body.secret, invite.untrusted),
        name=body.name,
        owner=owner,
        exact=body.exact,
        team=team or "",
        approved=not invite.approve,
    )
    (node,) = (await gateway.runtime.ask(request, NodesListed)).nodes
    if node.state == "removed":
        raise Refused("forbidden", "this node has been removed")
    owner = node.owner or owner  # as an earlier try left it
    login = NodeLogin(
        node.id, tokens.digest(body.secret), node.name, owner, invite.id, request.approved
    )
    gateway.enrolment.add_node(login, invite)


async def _log_in(request: Request, secret: str, asked: Transport | None) -> Membership:
    gateway: Gateway = request.app.state.gateway
    login = _current_login(gateway, secret)
    transport = _transport(gateway, asked, login.untrusted)
    if login.untrusted:
        gateway.abuse_limits.limit_logins(login.node)
    url = await _broker(gateway).grant(login.node, secret, request.url.hostname, transport)
    try:
        login = _current_login(gateway, secret)
    except Refused:  # it was removed or shut out in the meantime
        await _broker(gateway).revoke(login.node)
        raise
    return Membership(login.name, url, login.untrusted, login.owner, login.approved)


def _current_login(gateway: Gateway, secret: str) -> NodeLogin:
    if (login := gateway.enrolment.login(secret)) is None:
        raise Refused("forbidden", "this node has been removed")
    gateway.abuse_limits.refuse_if_shut_out(login)
    return login


def _transport(gateway: Gateway, asked: Transport | None, untrusted: bool) -> Transport:
    broker, transport = _broker(gateway), asked or ("mqtt" if untrusted else "amqp")
    if untrusted and transport != "mqtt":
        raise BadInput("an untrusted node can use only MQTT: give --transport mqtt, or none")
    broker.check(transport, untrusted)
    return transport


def _broker(gateway: Gateway) -> BrokerLogins:
    if gateway.broker is None:
        raise Refused(
            "conflict",
            "an embedded cluster has no broker for other nodes to reach. Convert it, keeping its "
            "jobs and running tasks, with: runrig up --broker local",
        )
    return gateway.broker

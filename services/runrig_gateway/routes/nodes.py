"""Listing, inviting, joining and controlling nodes."""

import time
from typing import Annotated, Literal

from fastapi import APIRouter, Request
from pydantic import Field

from runrig_gateway import views
from runrig_gateway.broker_logins import BrokerLogins
from runrig_gateway.context import Authenticated, Body, Gateway, Json
from runrig_shared import limits, tokens
from runrig_shared.errors import Refusal
from runrig_shared.events.census import NodesListed
from runrig_shared.events.gateway import ControlNode, EnrolNode, ListNodes
from runrig_shared.units import parse_time

Short = Annotated[str, Field(max_length=limits.MAX_NAME)]

router = APIRouter()


class Invitation(Body):
    uses: int = Field(default=1, ge=1, le=1_000_000)
    expires: str = "1d"
    owner: str | None = None


class Joining(Body):
    secret: str = Field(pattern=r"^[A-Za-z0-9]{32,100}$")  # the node's own, from now on
    name: Short
    exact: bool = True


class Control(Body):
    reason: Short = ""


@router.get("/nodes")
async def list_nodes(call: Authenticated) -> Json:
    listed = await call.gateway.runtime.ask(ListNodes(), NodesListed)
    return Json({"nodes": [views.node(info) for info in listed.nodes]})


@router.post("/nodes/{name}/{action}")
async def control(
    name: str, action: Literal["drain", "resume", "remove"], body: Control, call: Authenticated
) -> Json:
    call.must_be_admin(f"{action} a node")
    gateway = call.gateway
    nodes = {
        info.name: info.id for info in (await gateway.runtime.ask(ListNodes(), NodesListed)).nodes
    }
    if name not in nodes:
        raise Refusal("not-found", f"there is no node {name}: `runrig nodes` lists them")
    if action == "remove":  # the login first, so that a failure leaves a node to remove again
        gateway.accounts.remove_node(nodes[name])
        if gateway.broker:
            await gateway.broker.revoke(nodes[name])
    reason = f"drained by {call.user.name}" + (f": {body.reason}" if body.reason else "")
    request = ControlNode(action=action, node=nodes[name], reason=reason)
    return Json(views.node((await gateway.runtime.ask(request, NodesListed)).nodes[0]))


@router.post("/invites")
async def invite(body: Invitation, call: Authenticated) -> Json:
    call.must_be_admin("invite a node")
    gateway, now = call.gateway, time.time()
    notices = []
    if _broker(gateway).api is None:
        notices.append(
            "The node will get the cluster's own login on the broker, and so all its rights. "
            "For a login of its own, run `runrig up --broker-api URL`."
        )
    if gateway.authority is None:
        notices.append("Only this machine can join until you run `runrig up --listen 0.0.0.0`.")
    owner = gateway.accounts.user(body.owner or call.user.name).name
    expires = now + parse_time(body.expires)
    secret = gateway.accounts.add_invite(owner, body.uses, expires, now)
    token = tokens.JoinToken(gateway.url, gateway.cluster, secret, gateway.fingerprint)
    return Json({"token": str(token), "expires": expires, "notices": notices}, 201)


@router.post("/join")
async def join(body: Joining, request: Request) -> Json:
    gateway: Gateway = request.app.state.gateway
    accounts, invitation = gateway.accounts, request.scope["runrig.token"]
    async with gateway.joining:  # or two machines could share an invitation's last use
        if accounts.node_name(body.secret) is None:
            _broker(gateway)
            enrol = EnrolNode(
                node=tokens.node_id(body.secret),
                name=body.name,
                owner=accounts.invited_owner(invitation, time.time()),
                exact=body.exact,
            )
            (node,) = (await gateway.runtime.ask(enrol, NodesListed)).nodes
            accounts.add_node(invitation, body.secret, node.name)
    return await _login(request, body.secret)


@router.post("/node-login")
async def node_login(request: Request) -> Json:
    """For an agent that the broker refuses, or that cannot find it."""
    return await _login(request, request.scope["runrig.token"].partition(".")[0])


async def _login(request: Request, secret: str) -> Json:
    gateway: Gateway = request.app.state.gateway
    url = await _broker(gateway).grant(tokens.node_id(secret), secret, request.url.hostname)
    if (name := gateway.accounts.node_name(secret)) is None:  # removed in the meantime
        await _broker(gateway).revoke(tokens.node_id(secret))
        raise Refusal("forbidden", "this node has been removed")
    return Json({"name": name, "broker": url})


def _broker(gateway: Gateway) -> BrokerLogins:
    if gateway.broker is None:
        raise Refusal(
            "conflict",
            "an embedded cluster has no broker for other nodes to reach. Convert it, keeping its "
            "jobs and running tasks, with: runrig up --broker local",
        )
    return gateway.broker

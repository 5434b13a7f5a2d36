"""Listing and controlling nodes, and the credit that they have earned."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from runrig_gateway import views
from runrig_gateway.context import Authenticated, Body, Call, Json
from runrig_shared import limits
from runrig_shared.errors import Refusal
from runrig_shared.events.census import CreditShown, NodesListed
from runrig_shared.events.gateway import ControlNode, ListNodes, ShowCredit

router = APIRouter()


class Control(Body):
    reason: str = Field(default="", max_length=limits.MAX_NAME)


@router.get("/nodes")
async def list_nodes(call: Authenticated) -> Json:
    listed = await _listed(call)
    nodes = [views.node(info, listed.standings.get(info.id)) for info in listed.nodes]
    return Json({"nodes": nodes, "fleet": views.fleet(listed.fleet)})


@router.post("/nodes/{name}/{action}")
async def control(
    name: str,
    action: Literal["drain", "resume", "remove", "approve"],
    body: Control,
    call: Authenticated,
) -> Json:
    call.must_be_admin(f"{action} a node")
    gateway = call.gateway
    ident = next((info.id for info in (await _listed(call)).nodes if info.name == name), None)
    if ident is None:
        raise Refusal("not-found", f"there is no node {name}: `runrig nodes` lists them")
    if action == "remove":  # the login first, so that a failure leaves a node to remove again
        gateway.enrolment.remove_node(ident)
        if gateway.broker:
            await gateway.broker.revoke(ident)
    reason = f"drained by {call.user.name}" + (f": {body.reason}" if body.reason else "")
    request = ControlNode(action=action, node=ident, reason=reason)
    changed = await gateway.runtime.ask(request, NodesListed)
    if action == "approve":
        gateway.enrolment.approve(ident)
    return Json(views.node(changed.nodes[0], changed.standings.get(ident)))


@router.get("/credit")
async def credit(
    call: Authenticated,
    by: Literal["node", "user", "team"] = "user",
    name: str | None = None,
    limit: Annotated[int, Query(ge=1, le=100_000)] = 100,
) -> Json:
    shown = await call.gateway.runtime.ask(ShowCredit(by=by, name=name, limit=limit), CreditShown)
    return Json({"by": shown.by, "credit": [row._asdict() for row in shown.rows]})


async def _listed(call: Call) -> NodesListed:
    return await call.gateway.runtime.ask(ListNodes(), NodesListed)

"""Routes that list and control nodes, and list the credit that they have earned."""

import contextlib
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import Query
from pydantic import Field

from runrig_gateway.api.routing import new_router
from runrig_gateway.api.schemas import views
from runrig_gateway.api.schemas.parameters import Authenticated, Body, Text
from runrig_gateway.context import Call
from runrig_shared import limits
from runrig_shared.answers.nodes import CreditPage, Node, NodesPage
from runrig_shared.answers.reservations import Reservation
from runrig_shared.errors import Refused
from runrig_shared.events.census import CreditShown, NodesListed
from runrig_shared.events.gateway import ControlNode, ListNodes, ListTenants, ShowCredit, ShowLoad
from runrig_shared.events.views import LoadShown, TenantsListed
from runrig_shared.job.states import NodeState

Load = Annotated[bool, Query(description="Add the jobs that hold room there")]

LabelKey = Annotated[str, Field(pattern=r"^[^=\x00-\x1f\x7f-\x9f]+$", max_length=limits.MAX_NAME)]
LabelValue = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f-\x9f]*$", max_length=limits.MAX_NAME)]

router = new_router()


class Control(Body):
    reason: str = Field(default="", max_length=limits.MAX_NAME)


class Labels(Body):
    labels: dict[LabelKey, LabelValue | None] = Field(description="Null takes a label away.")


@router.get("/nodes")
async def list_nodes(
    call: Authenticated,
    search: Text = "",
    pool: str | None = None,
    state: Annotated[list[NodeState] | None, Query()] = None,
    trusted: bool | None = None,
    after: str = "",
    limit: Annotated[int | None, Query(ge=1, le=1_000_000)] = None,
    load: Load = False,
) -> NodesPage:
    """List nodes, by name."""
    request = ListNodes(
        search=search,
        pool=pool,
        states=tuple(state or ()),
        trusted=trusted,
        after=after,
        limit=limit,
    )
    listed = await call.gateway.runtime.ask(request, NodesListed)
    nodes = await shown(call, listed, load)
    return NodesPage(nodes, views.fleet(listed.fleet), listed.next)


@router.get("/nodes/{name}")
async def show_node(name: str, call: Authenticated, load: Load = False) -> Node:
    """Show a node."""
    return (await shown(call, await named(call, name), load))[0]


@router.post("/nodes/{name}/label")
async def label_node(name: str, body: Labels, call: Authenticated) -> Node:
    """Set or remove some of a node's labels."""
    call.must_be_admin("label a node")
    ident = (await named(call, name)).nodes[0].id
    request = ControlNode(action="label", node=ident, labels=body.labels)
    changed = await call.gateway.runtime.ask(request, NodesListed)
    return views.node(changed.nodes[0], changed.standings.get(ident))


@router.post("/nodes/{name}/{action}")
async def control_node(
    name: str,
    action: Literal["drain", "resume", "remove", "approve"],
    body: Control,
    call: Authenticated,
) -> Node:
    """Drain, resume, approve or remove a node."""
    call.must_be_admin(f"{action} a node")
    gateway = call.gateway
    ident = (await named(call, name)).nodes[0].id
    reason = f"drained by {call.user.name}" + (f": {body.reason}" if body.reason else "")
    request = ControlNode(action=action, node=ident, reason=reason)
    if action == "remove":
        changed = await gateway.remove_node(ident)
    else:
        changed = await gateway.runtime.ask(request, NodesListed)
    if action == "approve":
        gateway.enrolment.approve(ident)
    return views.node(changed.nodes[0], changed.standings.get(ident))


@router.get("/credit")
async def credit(
    call: Authenticated,
    by: Literal["node", "user", "team"] = "user",
    name: str | None = None,
    offset: Annotated[int, Query(ge=0, le=1_000_000)] = 0,
    limit: Annotated[int, Query(ge=1, le=100_000)] = 100,
) -> CreditPage:
    """List credit, the greatest first."""
    request = ShowCredit(by=by, name=name, offset=offset, limit=limit)
    found = await call.gateway.runtime.ask(request, CreditShown)
    return CreditPage(found.by, list(found.rows), found.next)


async def named(call: Call, name: str) -> NodesListed:
    listed = await call.gateway.runtime.ask(ListNodes(name=name), NodesListed)
    if not listed.nodes:
        raise Refused("not-found", f"there is no node {name}: `runrig nodes` lists them")
    return listed


async def _reservations(call: Call, is_needed: bool) -> dict[str, Reservation]:
    """Give each node's first, by its name. The first for every trusted node has an empty name."""
    gateway, request = call.gateway, ShowLoad(users=0)
    found = list[Reservation]()
    if is_needed:
        found = (await gateway.runtime.ask(request, LoadShown)).load.reservations
    elif any(beat.service == "orchestrator" for beat in gateway.heartbeats.alive()):
        with contextlib.suppress(Refused):  # Nodes must be listed whether or not it answers.
            found = (await gateway.runtime.ask(request, LoadShown, within=2)).load.reservations
    return {name: each for each in reversed(found) for name in each.nodes or [""]}


async def shown(call: Call, listed: NodesListed, load: bool) -> list[Node]:
    nodes = {info.id: views.node(info, listed.standings.get(info.id)) for info in listed.nodes}
    if any(node.trusted for node in nodes.values()) and (first := await _reservations(call, load)):
        for at, node in nodes.items():
            own = filter(None, (first.get(node.name), first.get("") if node.trusted else None))
            nodes[at] = replace(node, reservation=min(own, key=lambda r: r.begin, default=None))
    if not load:
        return list(nodes.values())
    held = await call.gateway.runtime.ask(ListTenants(nodes=tuple(nodes)), TenantsListed)
    return [replace(node, used=held.used[at], jobs=held.jobs[at]) for at, node in nodes.items()]

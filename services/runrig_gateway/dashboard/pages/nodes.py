"""The pages that list nodes and show one, and the forms that drain and resume them."""

import asyncio
from typing import Literal

from fastapi import APIRouter, Response

from runrig_gateway.api.routes import load, nodes, providers
from runrig_gateway.api.schemas.parameters import Text
from runrig_gateway.dashboard.visit import Form, Submitting, Visit, Visiting, see_other
from runrig_shared.job.states import NODE_STATES, NodeState

ROWS = 50

router = APIRouter()


@router.get("/nodes")
async def nodes_page(
    visit: Visiting,
    search: Text = "",
    pool: Text = "",
    state: NodeState | Literal[""] = "",
    after: Text = "",
) -> Response:
    asked = {"search": search.strip(), "pool": pool, "state": state, "after": after}
    listing = nodes.list_nodes(
        visit.call,
        search=search.strip(),
        pool=pool or None,
        state=[state] if state else [],
        after=after,
        limit=ROWS,
        load=_can_show_load(visit),
    )
    pools, found = await asyncio.gather(
        visit.optional("orchestrator", load.load(visit.call, users=0)),
        visit.required("census", listing),
    )
    sources = (await providers.list_providers(visit.call)).providers
    return visit.page(
        "nodes.html", load=pools, providers=sources, found=found, asked=asked, states=NODE_STATES
    )


@router.get("/nodes/{name}")
async def node_page(name: str, visit: Visiting) -> Response:
    showing = nodes.show_node(name, visit.call, load=_can_show_load(visit))
    return visit.page("node.html", node=await visit.required("census", showing))


@router.post("/nodes/{name}/{action}")
async def node_form(
    name: str, action: Literal["drain", "resume", "approve"], call: Submitting, form: Form
) -> Response:
    body = nodes.Control(reason=form.get("reason", "").strip())
    changed = await nodes.control_node(name, action, body, call)
    return see_other(f"/nodes/{changed.name}")


def _can_show_load(visit: Visit) -> bool:
    """A node's state is worth showing even while the orchestrator is down."""
    return any(beat.service == "orchestrator" for beat in visit.call.gateway.heartbeats.alive())

"""The pages that list nodes and show one, and the forms that drain and resume them."""

import asyncio
from typing import Literal

from fastapi import APIRouter, Response

from runrig_gateway.api.routes import load, nodes, providers
from runrig_gateway.api.schemas import views
from runrig_gateway.api.schemas.parameters import Text
from runrig_gateway.dashboard.visit import Form, Submitting, Visit, Visiting, see_other
from runrig_shared.answers.nodes import Node, NodesPage
from runrig_shared.events.census import NodesListed
from runrig_shared.events.gateway import ListNodes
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
    request = ListNodes(
        search=search.strip(),
        pool=pool or None,
        states=(state,) if state else (),
        after=after,
        limit=ROWS,
    )
    pools, found, provided = await asyncio.gather(
        visit.optional("orchestrator", load.load(visit.call, users=0), "the pools"),
        _listed(visit, request),
        visit.optional("feeder", providers.list_providers(visit.call), "any providers"),
    )
    sources = provided.providers if provided else []
    return visit.page(
        "nodes.html", load=pools, providers=sources, found=found, asked=asked, states=NODE_STATES
    )


@router.get("/nodes/{name}")
async def node_page(name: str, visit: Visiting) -> Response:
    listed = await visit.required("census", nodes.named(visit.call, name))
    (node,) = await _with_load(visit, listed, "the jobs on this node, and what they use")
    return visit.page("node.html", node=node)


@router.post("/nodes/{name}/{action}")
async def node_form(
    name: str, action: Literal["drain", "resume", "approve"], call: Submitting, form: Form
) -> Response:
    body = nodes.Control(reason=form.get("reason", "").strip())
    changed = await nodes.control_node(name, action, body, call)
    return see_other(f"/nodes/{changed.name}")


async def _listed(visit: Visit, request: ListNodes) -> NodesPage | None:
    asking = visit.call.gateway.runtime.ask(request, NodesListed)
    if (listed := await visit.optional("census", asking, "the list of nodes")) is None:
        return None
    shown = await _with_load(visit, listed, "the jobs on each node, and what they use")
    return NodesPage(shown, views.fleet(listed.fleet), listed.next)


async def _with_load(visit: Visit, listed: NodesListed, what: str) -> list[Node]:
    """A node's state is worth showing even while the orchestrator is down."""
    loaded = await visit.optional("orchestrator", nodes.shown(visit.call, listed, load=True), what)
    return loaded or await nodes.shown(visit.call, listed, load=False)

"""Routes that show what the providers are starting, and why a start failed."""

import time
from collections import Counter
from collections.abc import Iterator

from runrig_gateway.api.routing import new_router
from runrig_gateway.api.schemas.parameters import Authenticated
from runrig_gateway.context import Call
from runrig_shared.answers.cluster import Empty
from runrig_shared.answers.nodes import ProvidedNode, Provider, Providers
from runrig_shared.events.values import Reason
from runrig_shared.units import format_time, plural

router = new_router()


@router.get("/providers")
async def list_providers(call: Authenticated) -> Providers:
    """List the providers, with their nodes."""
    keeper, found = call.gateway.providers, []
    configured = (await keeper.current_config()).providers
    known = {n.provider.name: n.provider for n in keeper.provisioner.state.nodes.values()}
    for name, provider in (known | configured).items():
        standing, is_admin = keeper.provisioner.standing(name), call.user.admin
        nodes = [
            ProvidedNode(
                n.name, n.phase, n.since, *((n.handle, n.problem) if is_admin else (None, ""))
            )
            for n in keeper.provisioner.of(name)
        ]
        most = provider.max_nodes if name in configured else 0
        retry_at = standing.retry_at if standing.retry_at > time.time() else None
        problem = _problem(call, name)
        found.append(
            Provider(name, provider.kind, most, nodes, standing.failures, retry_at, problem)
        )
    return Providers(found)


@router.post("/provided-nodes/{name}/forget")
async def forget(name: str, call: Authenticated) -> Empty:
    """Stop trying to stop a provider's node."""
    call.must_be_admin("forget a provider's node")
    call.gateway.providers.forget(name)
    return Empty()


def reasons(call: Call, job: int) -> Iterator[Reason]:
    """Say what the providers that suit a waiting job are doing about it."""
    keeper = call.gateway.providers
    if keeper.problem and keeper.config.providers:
        yield Reason.public("provider-failed", f"No provider can start a node: {keeper.problem}.")
        return
    for name in keeper.provisioner.serves.get(job, ()):
        phases = Counter(node.phase for node in keeper.provisioner.of(name))
        provider = keeper.config.providers.get(name)
        if coming := phases["starting"] + phases["queued"] + phases["joining"]:
            queued = f", with {phases['queued']:,} in Slurm's queue" if phases["queued"] else ""
            text = f"The provider {name} is starting {plural(coming, 'node')}{queued}."
            yield Reason.public("provider", text)
        elif provider and phases.total() >= provider.max_nodes:
            text = f"The provider {name} is at its max_nodes of {provider.max_nodes:,}."
            yield Reason.public("provider-full", text)
        if problem := _problem(call, name):
            wait = keeper.provisioner.standing(name).retry_at - time.time()
            again = f" It tries again in {format_time(wait)}." if wait > 0 else ""
            yield Reason.public("provider-failed", f"The provider {name} failed: {problem}.{again}")


def _problem(call: Call, name: str) -> str:
    standing = call.gateway.providers.provisioner.standing(name)
    detail = f": {standing.detail}" if standing.detail and call.user.admin else ""
    return call.gateway.providers.problem or standing.problem + detail

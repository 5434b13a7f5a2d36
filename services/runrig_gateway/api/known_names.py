"""Refuses a job that names a node, resource or destination that the cluster does not have.

A misspelt name would otherwise leave the job waiting, or its user untold.
"""

from collections.abc import Collection

from runrig_gateway.context import Call
from runrig_shared.config.table import suggest
from runrig_shared.errors import Refused
from runrig_shared.job.assign_target import AssignTarget
from runrig_shared.job.spec import JobSpec


async def check(call: Call, spec: JobSpec) -> None:
    resources, policy = spec.resources, spec.policy
    for name in filter(None, (*resources.on, *resources.not_on, spec.role.node)):
        _check("node", name, {each.name for each in await call.nodes()})
    if policy.assign and not spec.is_broadcast:
        await _check_target(call, policy.assign)
    for name in policy.notify:
        if not (destinations := (await call.config()).notify):
            raise Refused("not-found", "--notify needs a destination: the configuration has none")
        _check("destination", name, destinations)
    for name, count in resources.uses:
        await _check_resource(call, name, count)


async def _check_resource(call: Call, name: str, count: int) -> None:
    most, whose = dict((await call.config()).resources), "the cluster has"
    if name not in most:
        whose = "no node has more than"
        for provider in (await call.config()).providers.values():
            most |= {k: max(n, most.get(k, 0)) for k, n in provider.resources}
        for node in await call.nodes():
            most |= {k: max(n, most.get(k, 0)) for k, n in node.capacity.counted.items()}
    _check("resource", name, most)
    if count > most[name]:
        raise Refused("invalid", f"a task cannot take {count:,} of {name}: {whose} {most[name]:,}")


async def _check_target(call: Call, target: AssignTarget) -> None:
    """A user's first node may be yet to join."""
    nodes, users = await call.nodes(), call.gateway.accounts.users()
    names = {
        "node": {each.name for each in nodes},
        "user": {*(each.owner for each in nodes), *(each.name for each in users)},
        "team": {*(each.team for each in nodes), *(each.team or "" for each in users)},
    }
    _check(target.scope, target.name, names[target.scope] - {""})


def _check(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise Refused("not-found", f"there is no {kind} {name}{suggest(name, sorted(known))}")

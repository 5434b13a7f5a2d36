"""The API's routes, by subject."""

from runrig_gateway.routes import (
    apps,
    cluster,
    contracts,
    events,
    execs,
    files,
    insight,
    items,
    jobs,
    joining,
    nodes,
    output,
    sharing,
    users,
)

ROUTERS = [
    module.router
    for module in (
        jobs,
        insight,
        items,
        output,
        contracts,
        execs,
        files,
        apps,
        nodes,
        joining,
        users,
        sharing,
        cluster,
        events,
    )
]

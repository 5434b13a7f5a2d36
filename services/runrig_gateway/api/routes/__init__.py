"""The API's routes, by subject."""

from runrig_gateway.api.routes import (
    apps,
    cluster,
    events,
    execs,
    files,
    items,
    job_reports,
    jobs,
    joining,
    load,
    nodes,
    output,
    pipelines,
    sharing,
    submit,
    table,
    users,
)

ROUTERS = [
    module.router
    for module in (
        submit,
        jobs,
        pipelines,
        load,
        items,
        output,
        table,
        job_reports,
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

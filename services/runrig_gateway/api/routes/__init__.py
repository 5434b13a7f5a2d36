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
    providers,
    sharing,
    signed_urls,
    storage,
    submit,
    table,
    use,
    users,
    values,
)

# Routes are tried in this order, so those that are called most come first.
ROUTERS = [
    module.router
    for module in (
        submit,
        items,
        storage,  # It must come before `POST /jobs/{action}`.
        jobs,
        pipelines,
        load,
        output,
        table,
        job_reports,
        execs,
        values,
        files,
        signed_urls,
        apps,
        nodes,
        joining,
        providers,
        users,
        sharing,
        use,
        cluster,
        events,
    )
]

"""The route that gives Prometheus every service's metrics, from its latest heartbeat."""

from fastapi import APIRouter, Response

from runrig_gateway.api import feature_metrics
from runrig_gateway.api.routing import AnswerRoute
from runrig_gateway.api.schemas.parameters import Authenticated
from runrig_gateway.core import SERVICES

router = APIRouter(route_class=AnswerRoute)


@router.get("/metrics", include_in_schema=False)
async def metrics(call: Authenticated) -> Response:
    from runrig_shared.service.prometheus import CONTENT_TYPE, Source, render

    gateway = call.gateway
    own = gateway.runtime.samples() | gateway.request_metrics.samples
    own |= feature_metrics.of_providers(gateway.providers)
    own |= feature_metrics.of_object_store(gateway.files)
    if gateway.logs.problem:
        own["healthy"] = 0
    sources = [Source("gateway", 1, own)]
    for replica, beat in gateway.heartbeats.numbered():
        if beat.service != "gateway":
            healthy = {"healthy": float(not beat.problem)}
            sources.append(Source(beat.service, replica, beat.metrics | healthy))
    heard = {source.service for source in sources}
    sources += (Source(name, 1, {"healthy": 0}) for name in SERVICES if name not in heard)
    return Response(render(sources), media_type=CONTENT_TYPE)

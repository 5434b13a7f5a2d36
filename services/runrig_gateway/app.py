"""The HTTP application: the API under /v1, metrics, and the dashboard, all behind the door."""

from fastapi import FastAPI, Request
from starlette.types import ASGIApp

from runrig_gateway import problems
from runrig_gateway.context import Gateway, Json
from runrig_gateway.door import Door
from runrig_gateway.routes import ROUTERS, metrics


def build(gateway: Gateway) -> ASGIApp:
    api = FastAPI(openapi_url=None, default_response_class=Json)
    api.state.gateway = gateway
    for router in ROUTERS:
        api.include_router(router, prefix="/v1")
    api.include_router(metrics.router)
    for kind in problems.KINDS:
        api.add_exception_handler(kind, _explain)

    def dashboard() -> ASGIApp:
        from runrig_gateway.dashboard import site  # many clusters never show it

        return site.build(gateway)

    return Door(gateway, api, dashboard)


async def _explain(request: Request, error: Exception) -> Json:
    return problems.as_json(*problems.Problem.of(error))

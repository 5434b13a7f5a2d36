"""Builds the HTTP application: the API under /v1, the metrics and the dashboard."""

from fastapi import FastAPI, Request
from starlette.types import ASGIApp

from runrig_gateway.api.routes import ROUTERS, metrics
from runrig_gateway.context import VERSION, Gateway
from runrig_gateway.http import errors
from runrig_gateway.http.json_response import Json
from runrig_gateway.http.middleware import Middleware

DESCRIPTION = (
    "Sizes are bytes, durations are seconds, and moments are Unix time. A list that can be long "
    "comes in pages: while `next` is not null, send it back in the parameter that it names. "
    "Answers may gain fields. Commands in a running task go over a WebSocket, at "
    "/v1/jobs/{job}/exec."
)


def build(gateway: Gateway) -> ASGIApp:
    api = FastAPI(
        title="Runrig",
        version=VERSION,
        description=DESCRIPTION,
        openapi_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # It has its own metrics.
    )
    api.state.gateway = gateway
    for router in (*ROUTERS, metrics.router):  # An included router is searched twice a request.
        api.router.routes.extend(router.routes)
    for kind in errors.KINDS:
        api.add_exception_handler(kind, _error_response)

    def dashboard() -> ASGIApp:
        from runrig_gateway.dashboard import site  # Many clusters never show it.

        return site.build(gateway)

    return Middleware(gateway, api, dashboard)


async def _error_response(request: Request, error: Exception) -> Json:
    return errors.as_json(*errors.Problem.from_error(error))

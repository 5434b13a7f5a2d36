"""Builds the dashboard's application, with its error pages and security headers."""

from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from runrig_gateway.context import Gateway
from runrig_gateway.dashboard import assets, outages
from runrig_gateway.dashboard.pages import (
    job,
    jobs,
    login,
    nodes,
    overview,
    pipeline,
    sharing,
    storage,
)
from runrig_gateway.dashboard.visit import (
    KeyNeeded,
    NotLoggedIn,
    Unanswered,
    reader_of,
    render,
    see_other,
)
from runrig_gateway.http import errors
from runrig_shared.errors import Refused

ROUTERS = [
    module.router
    for module in (overview, jobs, job, pipeline, nodes, sharing, storage, login, assets)
]
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; "
    "base-uri 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def build(gateway: Gateway) -> ASGIApp:
    site = FastAPI(openapi_url=None)
    site.state.gateway = gateway
    for router in ROUTERS:
        site.include_router(router)
    for kind in errors.KINDS:
        site.add_exception_handler(kind, _error_page)
    site.add_exception_handler(404, _no_such_page)
    site.add_exception_handler(NotLoggedIn, _to_login)
    site.add_exception_handler(KeyNeeded, _ask_for_key)

    async def with_headers(scope: Scope, receive: Receive, send: Send) -> None:
        async def adding(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await site(scope, receive, adding)

    return with_headers


async def _error_page(request: Request, error: Exception) -> Response:
    problem, is_view = errors.Problem.from_error(error), request.method == "GET"
    down = outages.causes(request.app.state.gateway) if reader_of(request) else {}
    missing = {}
    if isinstance(error, Unanswered):
        down[error.service], missing[error.service] = str(error), ["all of this page"]
    notices = outages.notices("error.html", down, missing)
    return render(
        request, "error.html", problem.status, problem=problem, is_view=is_view, notices=notices
    )


async def _no_such_page(request: Request, error: Exception) -> Response:
    return await _error_page(request, Refused("not-found", "there is no such page"))


async def _ask_for_key(request: Request, error: Exception) -> Response:
    return render(request, "opening.html", key=None)


async def _to_login(request: Request, error: Exception) -> Response:
    url = request.url
    wanted = f"{url.path}?{url.query}" if url.query else url.path
    if request.method != "GET" or wanted == "/":
        return see_other("/login")
    return see_other(f"/login?{urlencode({'next': wanted})}")

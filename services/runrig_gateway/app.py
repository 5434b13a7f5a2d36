"""The HTTP application: a token on every request, a bound on its body, one shape for errors."""

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from runrig_gateway.context import Gateway, Json
from runrig_gateway.routes import (
    apps,
    cluster,
    events,
    files,
    items,
    jobs,
    nodes,
    output,
    sharing,
    users,
)
from runrig_shared import limits, trust
from runrig_shared.errors import Refusal, StoreError
from runrig_shared.units import format_size

ROUTERS = [
    module.router
    for module in (jobs, items, output, files, apps, nodes, users, sharing, cluster, events)
]
STATUS = {
    "invalid": 400,
    "unauthorised": 401,
    "forbidden": 403,
    "not-found": 404,
    "conflict": 409,
    "too-large": 413,
    "unavailable": 503,
    "no-space": 507,
}
FOR_NODES_TOO = ("files", "checkpoints")
TOO_LARGE = f"a request's body is limited to {format_size(limits.MAX_BODY_BYTES)}"


def error(code: str, message: str, status: int | None = None) -> Json:
    headers = {"WWW-Authenticate": "Bearer"} if code == "unauthorised" else None
    return Json({"error": {"code": code, "message": message}}, status or STATUS[code], headers)


def build(gateway: Gateway) -> ASGIApp:
    app = FastAPI(openapi_url=None, default_response_class=Json)
    app.state.gateway = gateway
    for router in ROUTERS:
        app.include_router(router, prefix="/v1")
    for kind in (Refusal, StoreError, HTTPException, ValidationError, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    return _Guard(app, gateway)


async def _explain(request: Request, problem: Exception) -> Json:
    match problem:
        case Refusal():
            return error(problem.code, str(problem))
        case StoreError():
            return error("unavailable", str(problem))
        case HTTPException():
            code = next((c for c, status in STATUS.items() if status == problem.status_code), None)
            return error(code or "invalid", problem.detail, problem.status_code)
        case RequestValidationError() | ValidationError():
            causes = (
                f"{'.'.join(str(part) for part in each['loc'] if part != 'body')}: {each['msg']}"
                for each in problem.errors()[:3]
            )
            return error("invalid", "; ".join(causes))
    raise problem


class _Guard:
    """Runs before any body is read, so a stranger can make the gateway hold nothing."""

    def __init__(self, app: ASGIApp, gateway: Gateway) -> None:
        self._app, self._accounts = app, gateway.accounts
        self._authority = gateway.authority

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, received = Headers(scope=scope), 0
        # A file is never held in memory, and its route bounds it.
        streamed = scope["method"] == "PUT" and scope["path"].startswith("/v1/files/")

        async def bounded() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limits.MAX_BODY_BYTES:
                raise HTTPException(413, TOO_LARGE)
            return message

        scheme, _, token = headers.get("authorization", "").partition(" ")
        try:
            known = scheme.lower() == "bearer" and self._admit(scope, token.strip())
        except StoreError as problem:
            await error("unavailable", str(problem))(scope, receive, send)
            return
        if not known:
            cause = "the token is wrong or no longer valid" if token else "a bearer token is needed"
            refusal = error("unauthorised", cause)
            if self._authority:  # a newcomer checks it against the fingerprint in their token
                refusal.headers[trust.HEADER] = trust.as_header(self._authority)
            await refusal(scope, receive, send)
        elif streamed:
            await self._app(scope, receive, send)
        elif int(headers.get("content-length", 0)) > limits.MAX_BODY_BYTES:
            await error("too-large", TOO_LARGE)(scope, receive, send)
        else:
            await self._app(scope, bounded, send)

    def _admit(self, scope: Scope, token: str) -> bool:
        scope["runrig.token"] = token
        if scope["path"] == "/v1/join":
            return self._accounts.is_invite(token)
        if scope["path"] == "/v1/node-login":
            return self._accounts.node_name(token) is not None
        scope["runrig.user"] = self._accounts.authenticate(token)
        if scope["runrig.user"] is not None:
            return True
        for_nodes = scope["path"].removeprefix("/v1/").partition("/")[0] in FOR_NODES_TOO
        return for_nodes and self._accounts.node_name(token) is not None

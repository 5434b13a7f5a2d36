"""The HTTP application: a token on every request, a bound on its body, one shape for errors."""

import contextlib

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
    contracts,
    events,
    execs,
    files,
    items,
    jobs,
    joining,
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
    for module in (
        jobs,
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
FOR_JOINING = ("/v1/join", "/v1/node-login")
MAX_JOINING_BYTES = 4 << 10  # a public invitation is in anyone's hands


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
        self._app, self._gateway = app, gateway

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        with contextlib.ExitStack() as stack:
            try:
                known = scheme.lower() == "bearer" and self._admit(scope, token.strip())
                if (node := scope.get("runrig.node")) and node.untrusted:
                    stack.enter_context(self._gateway.conduct.serving(node))
            except (StoreError, Refusal) as problem:
                # A transfer waits out `unavailable`, and would fail its task on anything else.
                at_login = scope["path"] in FOR_JOINING
                code = problem.code if at_login and isinstance(problem, Refusal) else "unavailable"
                await error(code, str(problem))(scope, receive, send)
                return
            if known:
                await self._serve(scope, receive, send, int(headers.get("content-length", 0)))
                return
        cause = "the token is wrong or no longer valid" if token else "a bearer token is needed"
        refusal = error("unauthorised", cause)
        if authority := self._gateway.authority:  # a newcomer checks it against their token
            refusal.headers[trust.HEADER] = trust.as_header(authority)
        await refusal(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send, stated: int) -> None:
        most = MAX_JOINING_BYTES if scope["path"] in FOR_JOINING else limits.MAX_BODY_BYTES
        received = 0

        def too_large() -> str:
            if (node := scope.get("runrig.node")) and node.untrusted:
                self._gateway.conduct.count(node.node, "oversized")
            return f"a request's body is limited to {format_size(most)}"

        async def bounded() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > most:
                raise HTTPException(413, too_large())
            return message

        is_upload = scope.get("method") == "PUT" and scope["path"].startswith("/v1/files/")
        if is_upload or scope["type"] == "websocket":
            await self._app(scope, receive, send)  # never held in memory; its route bounds it
        elif stated > most:
            await error("too-large", too_large())(scope, receive, send)
        else:
            await self._app(scope, bounded, send)

    def _admit(self, scope: Scope, token: str) -> bool:
        scope["runrig.token"], enrolment, path = token, self._gateway.enrolment, scope["path"]
        if path == "/v1/join":
            return enrolment.invite(token) is not None
        if path != "/v1/node-login":
            scope["runrig.user"] = self._gateway.accounts.authenticate(token)
            if scope["runrig.user"] is not None:
                return True
            is_for_files = path.removeprefix("/v1/").partition("/")[0] in FOR_NODES_TOO
            if not (is_for_files or scope["type"] == "websocket"):
                return False
        scope["runrig.node"] = enrolment.login(token)
        return scope["runrig.node"] is not None

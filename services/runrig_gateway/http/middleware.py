"""Authenticates each request, applies the rate limit, and bounds the size of the body.

This happens before any of the body is read, so a stranger can use very little memory.
"""

import contextlib
import functools
import re
import time
from collections.abc import Callable

from starlette.datastructures import Headers, QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import cookie_parser
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from runrig_gateway.context import Gateway
from runrig_gateway.http import errors
from runrig_gateway.http.json_response import Json
from runrig_gateway.http.rate_limit import STRANGERS, USERS, RateLimited, RateLimiter
from runrig_shared import limits
from runrig_shared.errors import Refused, StoreError
from runrig_shared.net import certificates, gateway_proof
from runrig_shared.units import format_size

FOR_NODES_TOO = ("files", "checkpoints", "secrets")
FOR_JOINING = ("/v1/join", "/v1/node-login")
MAX_JOINING_BYTES = 4 << 10  # a public invitation is in anyone's hands
MAX_FORM_BYTES = 16 << 10

_TOKEN_ID = re.compile(f"[0-9a-f]{{{gateway_proof.ID_LENGTH}}}")


class Middleware:
    def __init__(self, gateway: Gateway, api: ASGIApp, dashboard: Callable[[], ASGIApp]) -> None:
        self._gateway, self._api, self._dashboard = gateway, api, functools.cache(dashboard)
        self._users, self._strangers = RateLimiter(USERS), RateLimiter(STRANGERS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.monotonic(), 0

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = status or message.get("status", 0)
            await send(message)

        try:
            await self._handle(scope, receive, send_and_record_status)
        finally:
            self._gateway.request_metrics.count(scope, status, time.monotonic() - began)

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, path = Headers(scope=scope), scope["path"]
        scheme, _, token = headers.get("authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        is_page = scope["type"] == "http" and path.split("/", 2)[1:2] not in (["v1"], ["metrics"])
        with contextlib.ExitStack() as stack:
            try:
                if proven := self._proof(scope):
                    await proven(scope, receive, send)
                    return
                authenticate = self._authenticate_page if is_page else self._authenticate_api
                known = authenticate(scope, token)
                self._limit_rate(scope, known, stack)
            except RateLimited as error:
                refusal = self._refuse_stranger("too-many-requests", str(error))
            except (StoreError, Refused) as error:
                # A transfer waits out `unavailable`, and would fail its task on anything else.
                at_login = path in FOR_JOINING and isinstance(error, Refused)
                code = errors.Problem.from_error(error).code if at_login else "unavailable"
                refusal = errors.as_json(code, str(error))
            else:
                if known or is_page:
                    stated = int(headers.get("content-length", 0))
                    await self._serve(scope, receive, send, is_page, stated)
                    return
                wrong = "the token is wrong or no longer valid"
                refusal = self._refuse_stranger(
                    "unauthorised", wrong if token else "a bearer token is needed"
                )
        await refusal(scope, receive, send)

    def _proof(self, scope: Scope) -> Response | None:
        """Prove that this gateway issued a token, if the request asks for that."""
        gateway = self._gateway
        if (
            scope["path"] != f"/v1{gateway_proof.PATH}"
            or scope["type"] != "http"
            or gateway.authority
        ):
            return None
        query = QueryParams(scope["query_string"])
        if not _TOKEN_ID.fullmatch(ident := query.get("id", "")):
            return None
        token_hash = gateway.accounts.hash_with_id(ident) or gateway.enrolment.hash_with_id(ident)
        if token_hash is None:
            return None
        address = gateway_proof.address_of(scope["server"])
        signature = gateway_proof.sign(token_hash, query.get("challenge", ""), address)
        return PlainTextResponse(f"{address} {signature}")

    def _refuse_stranger(self, code: str, message: str) -> Json:
        refusal = errors.as_json(code, message)
        if authority := self._gateway.authority:  # a newcomer checks it against their token
            refusal.headers[certificates.HEADER] = certificates.as_header(authority)
        return refusal

    def _limit_rate(self, scope: Scope, known: bool, stack: contextlib.ExitStack) -> None:
        """Files have no rate limit, as the cluster's own agent uses the owner's token."""
        if not known:
            stack.enter_context(self._strangers.serving((scope.get("client") or ("",))[0]))
        elif user := scope.get("runrig.user"):
            if counted := not _is_for_files(scope["path"]):
                self._gateway.throttle.saw(user.name)
            stack.enter_context(self._users.serving(user.name, counted))
        elif session := scope.get("runrig.session"):
            self._gateway.throttle.saw(session.user.name)
            stack.enter_context(self._users.serving(f"the browsers of {session.user.name}"))
        elif (node := scope.get("runrig.node")) and node.untrusted:
            stack.enter_context(self._gateway.abuse_limits.serving(node))

    async def _serve(
        self, scope: Scope, receive: Receive, send: Send, is_page: bool, stated: int
    ) -> None:
        app, most, received = self._api, limits.MAX_BODY_BYTES, 0
        if is_page:
            app, most = self._dashboard(), MAX_FORM_BYTES
        elif scope["path"] in FOR_JOINING:
            most = MAX_JOINING_BYTES

        def too_large() -> str:
            if (node := scope.get("runrig.node")) and node.untrusted:
                self._gateway.abuse_limits.count(node.node, "oversized")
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
            await app(scope, receive, send)  # It is streamed, and its route bounds it.
        elif stated > most:
            await errors.as_json("too-large", too_large())(scope, receive, send)
        else:
            await app(scope, bounded, send)

    def _authenticate_api(self, scope: Scope, token: str) -> bool:
        """Cookies are ignored here, so that no other site can make a browser use the API."""
        scope["runrig.token"], enrolment, path = token, self._gateway.enrolment, scope["path"]
        if not token:
            return False
        if path == "/v1/join":
            return enrolment.invite(token) is not None
        if path != "/v1/node-login":
            scope["runrig.user"] = self._gateway.accounts.authenticate(token)
            if scope["runrig.user"] is not None:
                return True
            if not (_is_for_files(path) or scope["type"] == "websocket"):
                return False
        scope["runrig.node"] = enrolment.login(token)
        return scope["runrig.node"] is not None

    def _authenticate_page(self, scope: Scope, token: str) -> bool:
        """A cookie finds only a session. The dashboard also needs its key to find the user."""
        gateway = self._gateway
        if token:
            scope["runrig.user"] = gateway.accounts.authenticate(token)
            return scope["runrig.user"] is not None
        secret = cookie_parser(Headers(scope=scope).get("cookie", "")).get(gateway.cookie, "")
        scope["runrig.session"] = gateway.sessions.find(secret, time.time())
        return scope["runrig.session"] is not None


def _is_for_files(path: str) -> bool:
    return path.removeprefix("/v1/").partition("/")[0] in FOR_NODES_TOO

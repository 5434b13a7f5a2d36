"""Gives a page its user, its checked form and its template, and copes with silent services."""

import asyncio
import hmac
from collections.abc import Awaitable
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl, urlencode

import jinja2
from fastapi import Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from runrig_gateway.auth.accounts import User
from runrig_gateway.auth.sessions import Session
from runrig_gateway.context import Call, Gateway
from runrig_gateway.dashboard import assets, formatting, outages
from runrig_shared.errors import BadInput, Refused

T = TypeVar("T")

SERVICE_TIMEOUT = 4.0
SILENT_TIMEOUT = 1.0  # for a service whose heartbeats have stopped, which may only be busy
KEY_HEADER = "Runrig-Key"
FORMS = "forms"  # what a form's proof signs; a link's signs its path

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    auto_reload=False,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(formatting.FILTERS)
_TEMPLATES.globals.update(assets=assets.LINKS)


class NotLoggedIn(Exception):
    pass


class KeyNeeded(Exception):
    """The browser has a session's cookie, but its script has not sent the key yet."""


class Unanswered(Refused):
    def __init__(self, service: str, cause: str) -> None:
        super().__init__("unavailable", cause)
        self.service = service


class Visit:
    def __init__(self, request: Request, call: Call) -> None:
        self.request, self.call = request, call
        self._failed: dict[str, str] = {}  # These two are by the service that is the cause.
        self._missing: dict[str, list[str]] = {}

    async def optional(
        self, service: str, route: Awaitable[T], what: str = "part of this page"
    ) -> T | None:
        """Await a route. If its service cannot answer, give None, and say `what` is missing."""
        try:
            return await self.required(service, route)
        except Unanswered as error:
            self._failed[error.service] = str(error)
            self.lacks(error.service, what)
        return None

    def lacks(self, service: str, what: str) -> None:
        """If this service is down, the page says that `what` is missing."""
        if what not in (missing := self._missing.setdefault(service, [])):
            missing.append(what)

    async def required(
        self, service: str, route: Awaitable[T], within: float | None = SERVICE_TIMEOUT
    ) -> T:
        """Await a route without which the page cannot be shown."""
        is_suspect = self.down().keys() & {service, outages.BROKER}
        try:
            async with asyncio.timeout(SILENT_TIMEOUT if is_suspect else within):
                return await route
        except TimeoutError:
            cause = outages.silent(service)
        except Refused as refusal:
            if refusal.code != "unavailable":
                raise
            cause = str(refusal)
        if outages.BROKER in (down := self.down()):
            service = outages.BROKER
        raise Unanswered(service, down.get(service, cause))

    def down(self) -> dict[str, str]:
        """Say what is wrong with each service that is down, or that this page waited for."""
        return self._failed | outages.causes(self.call.gateway)

    def page(self, template: str, **shown: Any) -> Response:
        down = self.down()
        notices = outages.notices(template, down, self._missing)
        return render(self.request, template, down=down, notices=notices, **shown)


def render(request: Request, template: str, status: int = 200, /, **shown: Any) -> Response:
    gateway: Gateway = request.app.state.gateway
    user, session = reader_of(request), request.scope.get("runrig.session")

    def sign(subject: str) -> str:
        return session.sign(subject) if user and session else ""

    def link(**changes: object) -> str:
        """Link to this page with other parameters."""
        query = {**request.query_params, **changes}
        given = {name: value for name, value in query.items() if value not in (None, "")}
        return f"?{urlencode(given)}"

    common: dict[str, Any] = {
        "me": user,
        "section": request.url.path.split("/")[1],
        "has_volunteers": user and gateway.enrolment.has_untrusted(),
        "proof": sign(FORMS),
        "sign": sign,
        "link": link,
        "down": {},
        "notices": (),
    }
    page = _TEMPLATES.get_template(template).render(common | shown)
    return HTMLResponse(formatting.visible(page), status)


def see_other(path: str) -> Response:
    return RedirectResponse(path, 303)


async def fields_of(request: Request) -> dict[str, str]:
    """Read a form's fields, unless the browser says that another site sent it."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    own = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not (site in ("same-origin", "none") if site else own):
        raise Refused("forbidden", "this form was sent from another site, so nothing was done")
    try:
        return dict(parse_qsl((await request.body()).decode(), max_num_fields=20))
    except ValueError:
        raise BadInput("that is not a form from this dashboard") from None


def reader_of(request: Request) -> User | None:
    """Find the user who has shown a token, or both a session's cookie and its key."""
    session: Session | None = request.scope.get("runrig.session")
    if session and _same(request.headers.get(KEY_HEADER, ""), session.key):
        request.scope["runrig.user"] = session.user
    return request.scope.get("runrig.user")


async def _visit(request: Request) -> Visit:
    if user := reader_of(request):
        return Visit(request, Call(request.app.state.gateway, user))
    if request.scope.get("runrig.session") and KEY_HEADER not in request.headers:
        raise KeyNeeded
    raise NotLoggedIn


async def _download(request: Request) -> Call:
    """The link is signed for its own path, so it opens no page, not even that of an error."""
    if user := reader_of(request):
        return Call(request.app.state.gateway, user)
    if (session := request.scope.get("runrig.session")) is None:
        raise NotLoggedIn
    if not _same(request.query_params.get("proof", ""), session.sign(request.url.path)):
        raise Refused("forbidden", "this link is from another login: load its page again")
    return Call(request.app.state.gateway, session.user)


async def _form(request: Request) -> dict[str, str]:
    """A bearer token needs no proof, since no browser sends one by itself."""
    session = request.scope.get("runrig.session")
    if session is None and request.scope.get("runrig.user") is None:
        raise NotLoggedIn
    fields = await fields_of(request)
    given = fields.pop("proof", "")
    if session:
        if not _same(given, session.sign(FORMS)):
            raise Refused("forbidden", "this form is from an earlier login: load its page again")
        request.scope["runrig.user"] = session.user
    return fields


async def _submission(request: Request, form: "Form") -> Call:
    return Call(request.app.state.gateway, request.scope["runrig.user"])


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


Visiting = Annotated[Visit, Depends(_visit)]
Downloading = Annotated[Call, Depends(_download)]
Form = Annotated[dict[str, str], Depends(_form)]
Submitting = Annotated[Call, Depends(_submission)]  # whoever sent a form

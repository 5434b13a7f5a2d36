"""What a page works with: its reader, its form, its template, and services that may be down."""

import asyncio
import hashlib
import hmac
from collections.abc import Coroutine
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlencode

import jinja2
from fastapi import Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from runrig_gateway.context import Call, Gateway, Json
from runrig_gateway.dashboard import assets, wording
from runrig_shared.errors import BadInput, Refusal

PATIENCE = 4.0

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    auto_reload=False,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(wording.FILTERS)
_TEMPLATES.globals.update(assets=assets.LINKS)


class NotLoggedIn(Exception):
    pass


class Visit:
    def __init__(self, request: Request, call: Call) -> None:
        self.request, self.call = request, call
        self.troubles: dict[str, None] = {}

    async def part(self, service: str, route: Coroutine[Any, Any, Response]) -> Any:
        """What a route gives; or None, and a word on the page, if its service cannot answer."""
        try:
            async with asyncio.timeout(PATIENCE):
                answer = await route
            assert isinstance(answer, Json)
            return answer.content
        except TimeoutError:
            self.troubles[f"the {service} is not answering"] = None
        except Refusal as refusal:
            if refusal.code != "unavailable":
                raise
            self.troubles[str(refusal)] = None
        return None

    async def need(self, service: str, route: Coroutine[Any, Any, Response]) -> Any:
        if (found := await self.part(service, route)) is None:
            raise Refusal("unavailable", next(reversed(self.troubles)))
        return found

    def page(self, template: str, **shown: Any) -> Response:
        return render(self.request, template, troubles=list(self.troubles), **shown)


def render(request: Request, template: str, status: int = 200, /, **shown: Any) -> Response:
    gateway: Gateway = request.app.state.gateway
    user = request.scope.get("runrig.user")

    def link(**changes: object) -> str:
        """This page, with other parameters."""
        query = {**request.query_params, **changes}
        given = {name: value for name, value in query.items() if value not in (None, "")}
        return f"?{urlencode(given)}"

    common = {
        "me": user,
        "section": request.url.path.split("/")[1],
        "has_volunteers": user and gateway.enrolment.has_untrusted(),
        "proof": _proof(request),
        "link": link,
        "troubles": (),
    }
    page = _TEMPLATES.get_template(template).render(common | shown)
    return HTMLResponse(wording.visible(page), status)


def see_other(path: str) -> Response:
    return RedirectResponse(path, 303)


async def fields_of(request: Request) -> dict[str, str]:
    """Of a form that came from one of these pages, as far as the browser says."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    own = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if site not in ("same-origin", "none") if site else not own:
        raise Refusal("forbidden", "this form was sent from another site, so nothing was done")
    try:
        return dict(parse_qsl((await request.body()).decode(), max_num_fields=20))
    except ValueError:
        raise BadInput("that is not a form from this dashboard") from None


async def _visit(request: Request) -> Visit:
    if (user := request.scope.get("runrig.user")) is None:
        raise NotLoggedIn
    return Visit(request, Call(request.app.state.gateway, user))


async def _form(request: Request, visit: "Visiting") -> dict[str, str]:
    """Another port of this host counts as the same site to a cookie, so that is not enough."""
    fields = await fields_of(request)
    if not hmac.compare_digest(fields.pop("proof", "").encode(), _proof(request).encode()):
        raise Refusal("forbidden", "this form is from an earlier login: load its page again")
    return fields


def _proof(request: Request) -> str:
    """Empty under a bearer token, which no browser sends by itself."""
    secret = request.scope.get("runrig.session", "")
    return secret and hashlib.sha256(f"form {secret}".encode(errors="replace")).hexdigest()[:32]


Visiting = Annotated[Visit, Depends(_visit)]
Form = Annotated[dict[str, str], Depends(_form)]

"""Holds the API's answers against the models that its OpenAPI description is made from."""

import functools

from fastapi.routing import APIRoute
from pydantic import TypeAdapter

from runrig_gateway.api.routes import ROUTERS


def routes():
    return [route for router in ROUTERS for route in router.routes if isinstance(route, APIRoute)]


def check(method, path, answer):
    route = next(r for r in routes() if method in r.methods and r.path_regex.match(f"/v1{path}"))
    if route.response_model:
        _adapter(route.response_model).validate_python(answer, extra="forbid")


_adapter = functools.cache(TypeAdapter)

"""Everything that can be asked of a cluster, found from the product's own descriptions."""

import contextlib
import gc
import itertools
import json
import warnings
from typing import NamedTuple
from urllib.parse import quote, urlencode

import click
from fastapi import FastAPI

from runrig.cli.group import runrig
from runrig_gateway.api.routes import metrics
from runrig_gateway.dashboard import site
from tests.support.net import web

_BY_TYPE = {"integer": [0, 1, 2], "number": [0], "boolean": [True, False], "string": ["1"]}


class Route(NamedTuple):
    method: str
    path: str
    parameters: list  # in its path and its query
    body: dict  # the schemas of the fields that its body must have

    def requests(self, values):
        """Addresses and bodies: every choice of what is required, with each option in turn.

        `values` has the values to try, by name. Other names get some that suit their schemas.
        """
        schemas = {each["name"]: each["schema"] for each in self.parameters} | self.body
        jobs = values.get("job", [1])
        choices = {name: values.get(name) or _suiting(each, jobs) for name, each in schemas.items()}
        required = [each["name"] for each in self.parameters if each["required"]] + [*self.body]
        options = [{}]
        for name in sorted(schemas.keys() - {*required, "timeout"}):
            options += [{name: value} for value in choices[name]]
        for chosen in itertools.product(*(choices[name] for name in required)):
            for option in options:
                yield self.request(dict(zip(required, chosen, strict=True)) | option)

    def request(self, given):
        """It never waits, unless it is given a timeout."""
        places = {each["name"]: each["in"] for each in self.parameters}
        given = {"timeout": 0} | given
        query = {name: value for name, value in given.items() if places.get(name) == "query"}
        path = self.path.format_map({name: quote(str(value)) for name, value in given.items()})
        body = {name: given[name] for name in self.body}
        return f"{path}?{urlencode(query, doseq=True)}", None if self.method == "GET" else body


def api_routes(cluster):
    unlisted = [Route("GET", route.path, [], {}) for route in metrics.router.routes]
    return [*_routes(cluster.get("/openapi.json")), *unlisted]


def pages():
    return list(_routes(_described(site.ROUTERS)))


def commands(group=runrig, words=()):
    """Each command that is not a group, with the words that name it."""
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, (*words, name))
        else:
            yield (*words, name), command


@contextlib.contextmanager
def leaving_sockets_open():
    """For commands run in this process. They count on its end to close their connections."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ResourceWarning)
        try:
            yield
        finally:
            gc.collect()


def send(cluster, token, method, address, body):
    """The status and the bytes of the answer."""
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    with web.connect(cluster) as link:
        link.request(method, address, None if body is None else json.dumps(body), headers)
        response = link.getresponse()
        return response.status, response.read()


def alternatives(schema):
    return schema.get("anyOf", [schema])


def _described(routers):
    app = FastAPI()
    for router in routers:
        app.include_router(router)
    return app.openapi()


def _routes(document):
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            content = operation.get("requestBody", {}).get("content", {})
            name = content.get("application/json", {}).get("schema", {}).get("$ref", "")
            model = document["components"]["schemas"][name.rpartition("/")[2]] if name else {}
            body = {field: model["properties"][field] for field in model.get("required", ())}
            parameters = [
                each for each in operation.get("parameters", ()) if each["in"] != "header"
            ]
            yield Route(method.upper(), path, parameters, body)


def _suiting(schema, jobs):
    found = []
    for each in alternatives(schema):
        if "prefixItems" in each:  # The only pairs are of a job and a task.
            found += [[job, 1] for job in jobs]
        elif each.get("type") == "array":
            found += [[value] for value in _suiting(each["items"], jobs)]
        else:
            found += each.get("enum") or _BY_TYPE.get(each.get("type"), [])
    return found or [{}]

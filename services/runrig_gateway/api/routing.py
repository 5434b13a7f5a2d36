"""Makes routes out of functions that return answers, and describes them for OpenAPI."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from runrig_gateway.context import Call
from runrig_gateway.http.errors import Error
from runrig_gateway.http.json_response import Json
from runrig_shared.answers.jobs import Accepted
from runrig_shared.answers.pipelines import AcceptedPipeline

BYTES = "application/octet-stream"


class AnswerRoute(APIRoute):
    """FastAPI describes the answer from the function's return type, and `Json` encodes it.

    The first paragraph of the function's docstring is the operation's summary.
    """

    def __init__(self, path: str, endpoint: Callable[..., Awaitable[Any]], **options: Any) -> None:
        # FastAPI gives the request in place of a `Call`. `Depends` would cost a fifth of a request.
        signature = inspect.signature(endpoint)
        parameters = dict(signature.parameters)
        calls = [name for name, each in parameters.items() if each.annotation is Call]
        parameters |= {name: parameters[name].replace(annotation=Request) for name in calls}

        @functools.wraps(endpoint)
        async def respond(**arguments: Any) -> Response:
            for name in calls:
                request = arguments[name]
                arguments[name] = Call(request.app.state.gateway, request.scope["runrig.user"])
            answer = await endpoint(**arguments)
            if isinstance(answer, Response):
                return answer
            existed = isinstance(answer, Accepted | AcceptedPipeline) and not answer.created
            return Json(answer, 200 if existed else self.status_code or 200)

        vars(respond)["__signature__"] = signature.replace(parameters=[*parameters.values()])
        options["summary"] = (inspect.getdoc(endpoint) or "").partition("\n\n")[0].rstrip(".")
        options["operation_id"] = endpoint.__name__
        options["tags"] = [endpoint.__module__.rpartition(".")[2]]
        super().__init__(path, respond, **options)


def new_router() -> APIRouter:
    any_error = {"description": "Any error", "model": Error}
    return APIRouter(prefix="/v1", route_class=AnswerRoute, responses={"default": any_error})


def gives(media_type: str) -> dict[str, Any]:
    """The options of a route whose answer is not JSON."""
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}


def takes(media_type: str) -> dict[str, Any]:
    """The options of a route whose body is not JSON."""
    return {"openapi_extra": {"requestBody": {"required": True, "content": {media_type: {}}}}}

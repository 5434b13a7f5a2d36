"""The responses that carry an answer, as JSON or as msgpack."""

import base64
import contextlib
import json
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import msgpack
from fastapi import Response
from fastapi.responses import StreamingResponse

from runrig_shared.answers.conversion import to_json
from runrig_shared.errors import Refused
from runrig_shared.net.http import MSGPACK

_UNBUFFERED = {"X-Accel-Buffering": "no"}  # Otherwise nginx would hold answers back.


class Json(Response):
    """Unlike pydantic's encoder, this one can write arguments and paths that are not UTF-8."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":"), default=_encode).encode()


def json_or_msgpack(answer: object, accept: str) -> Response:
    """For answers that hold tasks' output, which JSON can carry only in base64."""
    if MSGPACK in accept:
        packed = msgpack.packb(answer, default=to_json, unicode_errors="surrogateescape")
        return Response(packed, media_type=MSGPACK)
    return Json(answer)


def stream_of(first: object, others: AsyncGenerator[object], accept: str) -> Response:
    """Answers one after another, as msgpack or as lines of JSON.

    If the rest are refused, the stream just ends. Its reader asks again, and is then told why.
    """
    media_type, end = (MSGPACK, b"") if MSGPACK in accept else ("application/jsonl", b"\n")

    async def blocks() -> AsyncIterator[bytes]:
        async with contextlib.aclosing(others):
            yield b"".join([json_or_msgpack(first, accept).body, end])
            with contextlib.suppress(Refused):
                async for answer in others:
                    yield b"".join([json_or_msgpack(answer, accept).body, end])

    return StreamingResponse(blocks(), 200, _UNBUFFERED, media_type)


def _encode(value: object) -> object:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else to_json(value)

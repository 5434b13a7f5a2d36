"""Routes with which administrators read, follow and publish the bus's events."""

import asyncio
import contextlib
import json
import secrets
import time
from collections.abc import AsyncIterator
from typing import Any

from fastapi.responses import StreamingResponse
from pydantic import Field

from runrig_gateway.api.routing import gives, new_router
from runrig_gateway.api.schemas.parameters import Authenticated, Body
from runrig_gateway.context import Gateway
from runrig_shared.answers.cluster import BusEvents, Published
from runrig_shared.errors import BadInput, Refused
from runrig_shared.events.runtime import ListRecent, RecentListed
from runrig_shared.messaging import codec
from runrig_shared.messaging.codec import Message

BACKLOG_BYTES = 4 << 20  # for a follower that reads too slowly; the rest is dropped, and counted
MAX_KEY = 255

router = new_router()


class Injection(Body):
    events: list[Any] = Field(max_length=10_000)


@router.get("/events")
async def recent_events(call: Authenticated) -> BusEvents:
    """List the latest events on the bus."""
    call.must_be_admin("read the bus")
    return BusEvents(await _recent(call.gateway))


@router.get("/events/dead")
async def dead_letters(call: Authenticated) -> BusEvents:
    """List the events that could not be handled."""
    call.must_be_admin("read the bus")
    try:
        letters = await call.gateway.bus.dead_letters()
    except OSError as error:
        raise Refused("unavailable", f"the broker is not answering: {error}") from None
    return BusEvents([codec.to_json(letter) for letter in letters])


@router.get("/events/follow", **gives("application/jsonl"))
async def follow_events(call: Authenticated) -> StreamingResponse:
    """Follow the bus."""
    call.must_be_admin("read the bus")
    lines = (json.dumps(event) + "\n" async for event in _follow(call.gateway))
    return StreamingResponse(lines, media_type="application/jsonl")


@router.post("/events")
async def inject(body: Injection, call: Authenticated) -> Published:
    """Publish events."""
    call.must_be_admin("publish events")
    messages = []
    for number, fields in enumerate(body.events, 1):
        try:
            messages.append(codec.from_json(fields, "inject", time.time()))
        except (codec.Undecodable, OverflowError, UnicodeError) as error:
            raise BadInput(f"event {number}: {error}") from None
        if len(messages[-1].key) > MAX_KEY or not messages[-1].key.isascii():
            raise BadInput(f"event {number}: a key is at most {MAX_KEY} ASCII characters")
    for message in messages:
        call.gateway.runtime.publish(message)
    return Published(len(messages))


async def _recent(gateway: Gateway) -> list[dict[str, Any]]:
    asked = (
        gateway.runtime.ask(ListRecent(sender=beat.sender), RecentListed, within=2)
        for beat in gateway.heartbeats.alive()
    )
    replies = await asyncio.gather(*asked, return_exceptions=True)
    messages = {m for reply in replies if isinstance(reply, RecentListed) for m in reply.messages}
    events = [codec.to_json(Message(*message)) for message in messages]
    return sorted(events, key=_order)


def _order(event: dict[str, Any]) -> tuple[float, int, str]:
    ident = str(event.get("id"))
    return event.get("at", 0), len(ident), ident


async def _follow(gateway: Gateway) -> AsyncIterator[dict[str, Any]]:
    queue: asyncio.Queue[Message] = asyncio.Queue()
    listening, dropped, backlog = asyncio.Event(), 0, 0

    def deliver(message: Message) -> None:
        nonlocal dropped, backlog
        link.acknowledge()
        if backlog > BACKLOG_BYTES:
            dropped += 1
        else:
            queue.put_nowait(message)
            backlog += len(message.body) + len(message.key)

    link = gateway.bus.link(f"events-{secrets.token_hex(4)}", deliver, listening.set)
    link.bind(frozenset({"#"}))
    link.open()
    try:
        await listening.wait()
        earlier = await _recent(gateway)
        seen = {event.get("id") for event in earlier}
        for event in earlier:
            yield event
        while not gateway.closing.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.5):
                    message = await queue.get()
                backlog -= len(message.body) + len(message.key)
                event = codec.to_json(message)
                if str(event.get("id")) not in seen and event.get("type") != RecentListed.TYPE:
                    yield event
            if dropped:
                count, dropped = dropped, 0
                yield {"dropped": count}
    finally:
        await asyncio.shield(link.close())

"""Reads the bus's events or one job's timeline, as they stand or as they happen."""

import http.client
import json
import time
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from runrig.api.connection import Api
from runrig.api.waiting import PATIENCE
from runrig_shared.answers.cluster import BusEvents
from runrig_shared.answers.job_details import Timeline, TimelineEvent
from runrig_shared.errors import BadInput
from runrig_shared.net.http import Unreachable
from runrig_shared.units import plural

POLL_EVERY = 1.0

_HEARTBEATS = ("heartbeat", "node-heartbeat", "stream-check")


def of_bus(
    api: Api, types: Collection[str], follow: bool, heartbeats: bool, dead_letters: bool
) -> Iterator[dict[str, Any]]:
    """They are dicts, since the bus's events have no one shape."""
    if follow and dead_letters:
        raise BadInput("to follow dead letters, use --follow --type dead-letter")
    path = "/events/dead" if dead_letters else "/events"
    for event in _follow_bus(api) if follow else api.get(BusEvents, path).events:
        kind = event.get("type")
        wanted = kind in types if types else heartbeats or kind not in _HEARTBEATS
        if event.keys() == {"dropped"}:
            api.tell(f"{plural(event['dropped'], 'event')} came too fast to be shown.")
        elif wanted:
            yield event


def _follow_bus(api: Api) -> Iterator[dict[str, Any]]:
    with api.connection.open("GET", "/events/follow") as response:
        while True:
            try:
                event = json.loads(response.readline())
            except (OSError, ValueError, http.client.HTTPException):
                raise Unreachable("the gateway closed the connection") from None
            yield event


def of_job(api: Api, job: int, task: int | None, follow: bool) -> Iterator[TimelineEvent]:
    given: Counter[object] = Counter()
    while True:
        events = api.get(Timeline, f"/jobs/{job}/events", task=task).events
        listed: Counter[object] = Counter()
        for event in events:
            # An event's time cannot identify it, because a result corrects its attempt's start.
            listed[key := (event.type, event.task, event.attempt)] += 1
            if listed[key] > given[key]:
                yield event
        given |= listed
        if not follow or events[-1].type == "ended":
            return
        api.patience = PATIENCE
        began = time.monotonic()
        if not api.summary(job, wait=POLL_EVERY).ended:
            time.sleep(max(0, began + POLL_EVERY - time.monotonic()))

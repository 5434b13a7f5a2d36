"""Says which services are down, and what that makes missing or stale on a page."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from runrig_gateway.context import Gateway
from runrig_gateway.core import SERVICES

BROKER = "broker"

_NO_ROOM = "Waiting jobs get no room until it is back."
_EFFECTS = {
    BROKER: "Running tasks go on, and their results wait on their nodes.",
    "orchestrator": "Running tasks go on, and their results wait on their nodes.",
    "feeder": _NO_ROOM,
    "scheduler": _NO_ROOM,
    "census": "Nodes that come or go are not noticed until it is back.",
    "monitor": "Contracts are not checked until it is back.",
}
# A service answers from what the others last told it. These are such figures, by their template.
_STALE = {
    "overview.html": {
        "orchestrator": "the charts, which end where it stopped",
        "census": "the counts of nodes, and what they offer",
    },
    "jobs.html": {"census": "the counts of running tasks, if a node was lost"},
    "job.html": {
        "census": "which tasks are running, if a node was lost",
        "scheduler": "why it waits",
        "gateway": "the logs",
    },
    "story.html": {"census": "which attempts are running, if a node was lost"},
    "pipeline.html": {
        "census": "the counts of running tasks, if a node was lost",
        "scheduler": "why a stage waits",
    },
    "nodes.html": {"census": "the pools' nodes, and what they offer"},
    "shares.html": {"orchestrator": "the targets, the actual shares, and the work of each"},
    "credit.html": {"orchestrator": "credit, and the counts of results"},
}


class Notice(NamedTuple):
    service: str
    cause: str
    effect: str
    missing: Sequence[str]
    stale: Sequence[str]


def causes(gateway: Gateway) -> dict[str, str]:
    """Say what is wrong with each service that has no healthy copy."""
    if alarm := gateway.runtime.broker_problem:
        return {BROKER: alarm}
    beats, found = gateway.heartbeats.alive(), {}
    if problem := gateway.runtime.engine.problem:
        found["gateway"] = f"the gateway is not healthy: {problem}"
    if gateway.heartbeats.is_new:
        return found
    if all(beat.service != "gateway" for beat in beats):
        # Even its own heartbeat has not come back, so the others' silence says nothing of them.
        return found | ({BROKER: "the gateway cannot reach the broker"} if gateway.broker else {})
    for name in (each for each in SERVICES if each != "gateway"):
        problems = [beat.problem for beat in beats if beat.service == name]
        if not problems:
            found[name] = silent(name)
        elif all(problems):
            found[name] = f"the {name} is not healthy: {problems[0]}"
    return found


def silent(service: str) -> str:
    return f"the {service} is not answering"


def notices(
    template: str, down: Mapping[str, str], missing: Mapping[str, Sequence[str]]
) -> list[Notice]:
    """`down` has the causes, and `missing` what the page could not get. Both are by service."""
    stale = _STALE.get(template, {})
    return [
        Notice(
            service=name,
            cause=cause,
            effect=_EFFECTS.get(name, ""),
            missing=missing.get(name, ()),
            stale=[what for source, what in stale.items() if name in (source, BROKER)],
        )
        for name, cause in down.items()
    ]

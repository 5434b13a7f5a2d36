"""Routes for the cluster's health and configuration, and the pause before a shutdown."""

import asyncio
import os
import time
import tomllib
from typing import Any, Literal

import tomli_w
from fastapi import Request
from pydantic import Field

from runrig_gateway import notifier
from runrig_gateway.api.routing import new_router
from runrig_gateway.api.schemas.parameters import Authenticated, Body, Number
from runrig_gateway.context import VERSION
from runrig_gateway.core import SERVICES
from runrig_shared.answers.cluster import Config, ObjectStore, Paused, Service, Status
from runrig_shared.config import notify, parse_config, providers
from runrig_shared.events.feeder import ConfigShown
from runrig_shared.events.gateway import ApplyConfig, PauseCluster, ShowConfig
from runrig_shared.events.orchestrator import ClusterPaused

router = new_router()


class NewConfig(Body):
    text: str = Field(max_length=1 << 20)


class Pause(Body):
    running: Literal["refuse", "drain", "requeue"]


@router.get("/status")
async def status(call: Authenticated) -> Status:
    """Show the services' health."""
    gateway = call.gateway
    beats = gateway.heartbeats.alive()
    services = []
    for name in (*SERVICES, "agent"):
        copies = [
            _service(name, beat.pid, beat.problem, sender=beat.sender, counters=beat.counters)
            for beat in beats
            if beat.service == name
        ]
        if name == "gateway":
            copies = [_service(name, os.getpid(), gateway.runtime.engine.problem)]
        elif not copies and name != "agent":
            copies = [_service(name, None, "it has not been heard from")]
        services += copies
    if gateway.broker:  # it works if the gateway's own heartbeat comes back
        heard = any(beat.service == "gateway" for beat in beats)
        alarm = gateway.runtime.broker_problem
        problem = alarm or ("" if heard else "the gateway cannot reach it")
        services.append(_service("broker", None, problem, alarm=bool(alarm)))
    bucket, unmoved = gateway.files.bucket, len(gateway.files.unmoved)
    return Status(
        url=gateway.url,
        fingerprint=gateway.fingerprint,
        version=VERSION,
        time=time.time(),
        free_disk=gateway.logs.free_space(),
        warnings=[*filter(None, (gateway.logs.problem, gateway.low_disk.problem))],
        services=services,
        object_store=ObjectStore(bucket.url, bucket.problem, unmoved) if bucket else None,
    )


@router.get("/openapi.json")
async def openapi(request: Request) -> dict[str, Any]:
    """Give this document."""
    document: dict[str, Any] = await asyncio.to_thread(request.app.openapi)  # It is slow at first.
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return document | {"security": [{"token": []}]}


@router.get("/config")
async def show_config(call: Authenticated, version: Number | None = None) -> Config:
    """Show the configuration."""
    shown = _config(await call.gateway.runtime.ask(ShowConfig(version=version), ConfigShown))
    if call.user.admin or not (tables := tomllib.loads(shown.text)).keys() & {
        "notify",
        "providers",
    }:
        return shown
    for name in tables.get("notify", ()):
        tables["notify"][name] = notify.HIDDEN
    for name, keys in tables.get("providers", {}).items():
        tables["providers"][name] = {k: v for k, v in keys.items() if k not in providers.PRIVATE}
    return Config(tomli_w.dumps(tables), tables, shown.version)


@router.put("/config")
async def apply_config(body: NewConfig, call: Authenticated) -> Config:
    """Replace the configuration."""
    call.must_be_admin("change the configuration")
    config = await asyncio.to_thread(parse_config, body.text)
    if config.notify:
        await asyncio.to_thread(notifier.check, config.notify)
    for owner in filter(None, (each.owner for each in config.providers.values())):
        call.gateway.accounts.user(owner)
    try:
        return _config(await call.gateway.runtime.ask(ApplyConfig(text=body.text), ConfigShown))
    finally:
        call.gateway.providers.reconfigured()


@router.post("/pause")
async def pause(body: Pause, call: Authenticated) -> Paused:
    """Start nothing for a few seconds."""
    call.must_be_admin("pause the cluster")
    paused = await call.gateway.runtime.ask(PauseCluster(running=body.running), ClusterPaused)
    return Paused(paused.running, paused.settled)


def _service(name: str, pid: int | None, problem: str, **more: Any) -> Service:
    return Service(name=name, pid=pid, healthy=not problem, problem=problem, **more)


def _config(shown: ConfigShown) -> Config:
    return Config(shown.text, tomllib.loads(shown.text), shown.version)

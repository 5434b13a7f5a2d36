"""Turns the options of `runrig up` into settings, having checked that they can work."""

import asyncio
import contextlib
import copy
import importlib.util
import ipaddress
import os
import pwd
import re
import secrets
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from runrig_cluster.provision import rabbitmq
from runrig_cluster.settings import EMBEDDED, LOCAL, REMOVED, Settings, is_free
from runrig_shared.errors import BadInput, StoreError
from runrig_shared.files.private_files import check_local
from runrig_shared.home import Home, Login, read_login, write_login
from runrig_shared.net import certificates, tokens


def configure(
    home: Home, options: dict[str, Any], offer: dict[str, Any], notify: Callable[[str], None]
) -> bool:
    """Remember the options that were given. Return True if a running cluster must restart."""
    before = Settings.load(home)
    settings = copy.deepcopy(before) or Settings(owner=_login_name())
    files = options.pop("files", None)
    if listen := options.pop("listen", None):
        _listen_on(settings, listen)
    if options.get("broker", settings.broker) != settings.broker:
        settings.broker_api = settings.broker_mqtt = None
        if options["broker"] == EMBEDDED:
            notify("Nodes that joined cannot reach an embedded cluster, and will be lost.")
    for name, value in options.items():
        setattr(settings, name, value)
    settings.offer |= offer
    if "config" in options:
        settings.config_id = secrets.token_hex(4)
    if settings.advertise and not re.fullmatch(r"[A-Za-z0-9.:_-]+", settings.advertise):
        raise BadInput(f"--advertise takes a host's name or address, not {settings.advertise!r}")
    if "advertise" in options and not settings.has_tls:
        raise BadInput("--advertise needs a gateway that others can reach: add --listen 0.0.0.0")
    if "broker_mqtt" in options:
        _check_mqtt(settings)
    _check_database(home, settings, before)
    _prepare_broker(settings, before, notify)
    settings.choose_ports()

    login = read_login(home.owner_login)
    changed, authority = False, None
    if files:
        from runrig_cluster.admin import object_store

        changed = object_store.choose(home, files, notify)
    if settings.has_tls:
        from runrig_cluster.provision import tls

        changed |= tls.ensure(home.tls, settings.cluster, [settings.public_host])
        authority = (home.tls / "authority.pem").read_text()
    renewed = Login(settings.own_url, login.token if login else tokens.new_secret(), authority)
    changed |= settings != before or renewed != login or (home.agent / REMOVED).exists()
    if changed:
        settings.save(home)
        write_login(home.owner_login, renewed)
        (home.agent / REMOVED).unlink(missing_ok=True)
    return changed


def _login_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return "admin"


def _listen_on(settings: Settings, address: str) -> None:
    try:
        bare = address.count(":") > 1 and "[" not in address
        parts = urlsplit(f"//[{address}]" if bare else f"//{address}")
        host = "127.0.0.1" if parts.hostname in (None, "localhost") else str(parts.hostname)
        host, port = str(ipaddress.ip_address(host)), parts.port
    except ValueError:
        raise BadInput(
            f"--listen takes an IP address, with a port if you like; not {address!r}"
        ) from None
    if not is_free(host, 0):
        raise BadInput(f"{host} is not an address of this machine")
    if certificates.is_loopback(host):
        settings.advertise = None
    if port and port != settings.ports.get("gateway"):
        if not is_free(host, port):
            raise BadInput(f"port {port} on {host} is in use, or not yours to use")
        settings.ports["gateway"] = port
    settings.host = host


def _prepare_broker(
    settings: Settings, before: Settings | None, notify: Callable[[str], None]
) -> None:
    if settings.broker == LOCAL:
        rabbitmq.install(notify)
    elif settings.broker != EMBEDDED and (before is None or before.broker != settings.broker):
        _check_broker(settings)
        address = urlsplit(settings.broker)
        if address.scheme == "amqp" and not certificates.is_loopback(address.hostname or ""):
            notify(
                "That broker is reached with no TLS: use amqps:// unless the network is private."
            )


def _check_broker(settings: Settings) -> None:
    if urlsplit(settings.broker).scheme not in ("amqp", "amqps"):
        raise BadInput(
            "--broker takes embedded, local, or a URL such as amqp://user:password@host/"
        )
    from runrig_shared.bus.amqp import AmqpBus

    bus = AmqpBus(settings.broker, settings.cluster)
    try:
        asyncio.run(bus.check())
    except Exception as error:
        raise BadInput(f"cannot use the broker at {bus.address}: {error}") from None


def _check_mqtt(settings: Settings) -> None:
    from runrig_shared.bus import mqtt

    if settings.broker in (EMBEDDED, LOCAL):
        raise BadInput("--broker-mqtt is for a broker of your own: --broker local has MQTT already")
    mqtt.check_url(url := settings.broker_mqtt or "")
    if "@" in url or urlsplit(url).path.strip("/"):
        raise BadInput("--broker-mqtt takes only a host and port: each node gets its own login")
    if settings.broker_api is None:
        raise BadInput("--broker-mqtt needs --broker-api, by which each node gets its own login")


def check_database_url(url: str) -> None:
    if urlsplit(url).scheme.partition("+")[0] not in ("postgresql", "postgres"):
        raise BadInput("--database takes a URL such as postgresql://user:password@host/runrig")
    if importlib.util.find_spec("psycopg") is None:
        raise BadInput("PostgreSQL needs Runrig's extra `postgres`: install Runrig with it")


def _check_database(home: Home, settings: Settings, before: Settings | None) -> None:
    if settings.database is None:
        check_local(home.path)
    elif before is None or before.database != settings.database:
        check_database_url(settings.database)
        from runrig_cluster.admin.stores import STORES
        from runrig_shared.service.database.sql_store import format_of

        for name, kind in STORES.items():
            with contextlib.closing(kind(settings.database)) as store:
                try:
                    with store.raising_store_errors(), store.backend.read_only() as sql:
                        used = format_of(sql) is not None
                except StoreError as error:
                    raise BadInput(str(error)) from None
            if before is None and used:
                raise BadInput(f"that database has the {name} of another cluster in it")
            if before and not (used and before.database):  # Else only its URL is new.
                raise BadInput(
                    "this cluster's jobs are in another database. To move them: `runrig down`, "
                    "`runrig backup FILE`, then `runrig restore FILE --force --database URL`"
                )

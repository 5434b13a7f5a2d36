"""Starting, restarting and stopping the cluster in a home, for the command line."""

import asyncio
import contextlib
import copy
import fcntl
import ipaddress
import os
import pwd
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn
from urllib.parse import urlsplit

from runrig_cluster import daemon, processes, rabbitmq
from runrig_cluster.processes import MAIN
from runrig_cluster.settings import EMBEDDED, LOCAL, REMOVED, Settings, is_free
from runrig_shared import tokens
from runrig_shared.errors import BadInput
from runrig_shared.files import read_record
from runrig_shared.home import Home, Login, read_login, write_login
from runrig_shared.http import Connection, Unreachable

READY_TIMEOUT = 120.0

Tell = Callable[[str], None]


@contextlib.contextmanager
def exclusively(home: Home) -> Iterator[None]:
    """One `up`, `restart` or `down` at a time."""
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(home.path / "control.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def configure(home: Home, options: dict[str, Any], offer: dict[str, Any], tell: Tell) -> bool:
    """Remember the options that were given. True if a running cluster must take up a change."""
    before = Settings.load(home)
    settings = copy.deepcopy(before) or Settings(owner=_login_name())
    if listen := options.pop("listen", None):
        _listen_on(settings, listen)
    if options.get("broker", settings.broker) != settings.broker:
        settings.broker_api = None
    for name, value in options.items():
        setattr(settings, name, value)
    settings.offer |= offer
    if "config" in options:
        settings.config_id = secrets.token_hex(4)
    if settings.broker == LOCAL:
        rabbitmq.install(tell)
    elif settings.broker != EMBEDDED and (before is None or before.broker != settings.broker):
        _check_broker(settings)
    settings.choose_ports()

    login = read_login(home.owner_login)
    renewed = Login(settings.url, login.token if login else tokens.new_secret())
    changed = settings != before or renewed != login or (home.agent / REMOVED).exists()
    if changed:
        settings.save(home)
        write_login(home.owner_login, renewed)
        (home.agent / REMOVED).unlink(missing_ok=True)
    return changed


def start(home: Home, afresh: bool) -> None:
    """Start whatever is missing; with `afresh`, restart the services that are running too."""
    running = processes.running(home)
    old_life = running.get(MAIN, {}).get("life") if afresh else None
    if MAIN in running:
        if afresh:
            os.kill(running[MAIN]["pid"], daemon.RELOAD)
        child = None
    else:
        if afresh:
            processes.stop(home, running.keys() - set(processes.BROKER_PROCESSES))
        child = processes.start(home, processes.own_program(MAIN, MAIN, home))
    deadline = time.monotonic() + READY_TIMEOUT
    while processes.running(home).get(MAIN, {}).get("life", old_life) == old_life:
        ended = child.poll() is not None if child else MAIN not in processes.running(home)
        if ended or time.monotonic() > deadline:
            _fail(home, MAIN, "the cluster did not start")
        time.sleep(0.02)


def become_main(home: Home) -> NoReturn:
    if MAIN in processes.running(home):
        raise BadInput("the cluster is running in the background: stop it with `runrig down` first")
    argv = processes.own_program(MAIN, MAIN, home).argv
    sys.stderr.flush()
    os.execve(argv[0], argv, {**os.environ, daemon.FOREGROUND: "1"})


def wait_until_ready(home: Home) -> str:
    """Returns the gateway's URL."""
    settings, deadline = Settings.require(home), time.monotonic() + READY_TIMEOUT
    with contextlib.closing(connect(home)) as gateway:
        while problem := _not_ready(gateway, home, settings):
            if MAIN not in processes.running(home):
                _fail(home, MAIN, "the cluster stopped as it was starting")
            for name in (*processes.BROKER_PROCESSES, *settings.services(home)):
                if processes.last_record(home, name).get("failures", 0) > (
                    3 if name == "broker" else 1
                ):
                    _fail(home, name, f"the {name} keeps failing")
            if time.monotonic() > deadline:
                raise Unreachable(f"the cluster is not ready: {problem}. See {home.logs}")
            time.sleep(0.03)
    return settings.url


def connect(home: Home) -> Connection:
    Settings.require(home)
    if (login := read_login(home.owner_login)) is None:
        raise BadInput(f"{home.owner_login} is missing: `runrig up` makes it again")
    return Connection(login)


def stop(home: Home) -> None:
    processes.stop(home, [MAIN], timeout=3 * processes.STOP_TIMEOUT)
    processes.stop(home, processes.running(home))
    processes.end(processes.runners(home), processes.STOP_TIMEOUT, helpers=True)


def _not_ready(gateway: Connection, home: Home, settings: Settings) -> str | None:
    try:
        services = gateway.call("GET", "/status")["services"]
        pids = {record["pid"] for record in processes.running(home).values()}
        for name in settings.services(home):
            # A heartbeat can outlive its process, so only the cluster's live ones count.
            copies = [each for each in services if each["name"] == name and each["pid"] in pids]
            if not copies:
                return f"the {name} has not been heard from"
            if copies[0]["problem"]:
                raise BadInput(f"the {name} cannot work: {copies[0]['problem']}")
        if "agent" in settings.services(home):
            own = (read_record(home.agent / "node.json", 1) or {}).get("name")
            nodes = {node["name"]: node for node in gateway.call("GET", "/nodes")["nodes"]}
            if own not in nodes or not nodes[own]["connected"]:
                return "its agent has not joined"
    except Unreachable as error:
        return str(error)
    return None


def _fail(home: Home, name: str, what: str) -> NoReturn:
    log = processes.log_of(home, name)
    lines = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
    raise Unreachable(f"{what}. The end of {log}:\n" + "\n".join(lines[-5:]))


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
        loopback, port = ipaddress.ip_address(host).is_loopback, parts.port
    except ValueError:
        raise BadInput(
            f"--listen takes an IP address, with a port if you like; not {address!r}"
        ) from None
    if not loopback:
        raise BadInput("the gateway has no TLS, so it listens on loopback only")
    if port and port != settings.ports.get("gateway"):
        if not is_free(host, port):
            raise BadInput(f"port {port} on {host} is in use, or not yours to use")
        settings.ports["gateway"] = port
    settings.host = host


def _check_broker(settings: Settings) -> None:
    if urlsplit(settings.broker).scheme not in ("amqp", "amqps"):
        raise BadInput(
            "--broker takes embedded, local, or a URL such as amqp://user:password@host/"
        )
    from runrig_shared.bus.amqp import AmqpBus

    bus = AmqpBus(settings.broker, settings.cluster)
    daemon.quieten_libraries()
    try:
        asyncio.run(bus.check())
    except Exception as error:
        raise BadInput(f"cannot use the broker at {bus.address}: {error}") from None

"""A private RabbitMQ, from conda-forge, installed and run without root."""

import hashlib
import importlib.util
import os
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import platformdirs

from runrig_cluster.process.processes import Program
from runrig_cluster.settings import LOOPBACK, Settings
from runrig_shared import conda
from runrig_shared.bus.large_messages import PART_BYTES
from runrig_shared.errors import BadInput
from runrig_shared.files.private_files import write_private
from runrig_shared.home import Home
from runrig_shared.net import tokens

PACKAGE = "rabbitmq-server 4.*"
PLUGINS = "[rabbitmq_management,rabbitmq_mqtt].\n"
MQTT = {
    "anonymous_login_user": "none",
    "mqtt.allow_anonymous": "false",
    "mqtt.retained_message_store": "rabbit_mqtt_retained_msg_store_noop",
    "mqtt.max_packet_size_authenticated": PART_BYTES + 4096,
}

# No busy waiting, no console, and no epmd but the one that the supervisor starts and stops.
_ERLANG = "+sbwt none +sbwtdcpu none +sbwtdio none +B i -noinput -start_epmd false"


def prefix() -> Path:
    """One installation serves all of a user's clusters."""
    return platformdirs.user_cache_path("runrig") / "rabbitmq-4"


def install(notify: Callable[[str], None]) -> None:
    if conda.is_installed(prefix()):
        return
    if importlib.util.find_spec("rattler") is None:
        raise BadInput(
            "--broker local needs Runrig's extra `broker`: "
            f"install Runrig with it, or run `{sys.executable} -m pip install py-rattler`"
        )
    notify(f"Installing RabbitMQ from conda-forge in {prefix()} (once; about 330 MB).")
    conda.install(PACKAGE, prefix())


def programs(home: Home, settings: Settings) -> list[Program]:
    folder, ports, installed = home.broker, settings.ports, prefix()
    config = _config(home, settings)
    write_private(folder / "rabbitmq.conf", config)
    write_private(folder / "enabled_plugins", PLUGINS)
    # Any account on this machine that knows the cookie can run code in the broker, and the one
    # that Erlang would make can be guessed.
    write_private(folder / ".erlang.cookie", tokens.digest(f"cookie {settings.broker_password}"))
    env = {
        "PATH": f"{installed / 'bin'}:/usr/bin:/bin",
        "HOME": str(folder),
        "LANG": "C.UTF-8",
        "ERL_EPMD_ADDRESS": LOOPBACK,
        "ERL_EPMD_PORT": str(ports["epmd"]),
        "ERL_CRASH_DUMP_SECONDS": "0",
        "RABBITMQ_ALLOW_INPUT": "1",  # Its script then becomes the broker, under the same pid.
        "RABBITMQ_CONF_ENV_FILE": os.devnull,
        "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "enabled_plugins"),
        "RABBITMQ_MNESIA_BASE": str(folder / "data"),
        "RABBITMQ_LOG_BASE": str(folder),
        "RABBITMQ_NODENAME": f"runrig-{settings.cluster}@localhost",
        "RABBITMQ_DIST_PORT": str(ports["erlang"]),
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": _ERLANG,
    }
    server = installed / "lib" / "rabbitmq" / "sbin" / "rabbitmq-server"
    return [
        Program("epmd", [str(installed / "bin" / "epmd")], env),
        Program("broker", [str(server)], env, hashlib.sha256(config.encode()).hexdigest()),
    ]


def wipe(home: Home) -> None:
    """The broker holds no record of anything, so damaged data can simply go."""
    shutil.rmtree(home.broker / "data", ignore_errors=True)


def _config(home: Home, settings: Settings) -> str:
    ports = settings.ports
    lines = {
        "listeners.tcp.1": f"{LOOPBACK}:{ports['amqp']}",
        "distribution.listener.interface": LOOPBACK,
        "management.tcp.ip": LOOPBACK,
        "management.tcp.port": ports["api"],
        "management.disable_stats": "true",
        "management_agent.disable_metrics_collector": "true",
        "default_user": "runrig",
        "default_pass": settings.broker_password,
        # Output may fill the home's disk up to the databases' reserve. RabbitMQ's usual limit of
        # 50 MB can be above that, and its alarm would then stop even `cancel`.
        "disk_free_limit.absolute": "8MB",
        "log.file": "false",
        "log.console": "true",
        "log.console.use_colors": "off",
        "log.console.level": "warning",
        **MQTT,
    }
    if settings.has_tls or "mqtt" not in ports:
        lines["mqtt.listeners.tcp"] = "none"
    if "mqtt" in ports:
        kind, host = ("ssl", settings.host) if settings.has_tls else ("tcp", LOOPBACK)
        lines[f"mqtt.listeners.{kind}.1"] = f"{host}:{ports['mqtt']}"
    if settings.has_tls:
        lines |= {
            "listeners.ssl.1": f"{settings.host}:{ports['amqps']}",
            "ssl_options.certfile": home.tls / "server.pem",
            "ssl_options.keyfile": home.tls / "server.key",
            "ssl_options.verify": "verify_none",  # Nodes prove themselves by their logins.
            "# for": settings.public_host,  # So that a new certificate restarts the broker.
        }
    return format_config(lines)


def format_config(values: Mapping[str, object]) -> str:
    return "".join(f"{name} = {value}\n" for name, value in values.items())

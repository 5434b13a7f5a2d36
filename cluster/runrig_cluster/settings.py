"""How a cluster was asked to run. `runrig up` writes it, and every process reads it."""

import random
import secrets
import socket
from dataclasses import asdict, dataclass, field
from typing import Any

from runrig_shared import tokens
from runrig_shared.errors import BadInput
from runrig_shared.files import read_record, write_record
from runrig_shared.home import Home

FORMAT = 1
EMBEDDED, LOCAL = "embedded", "local"
LOOPBACK = "127.0.0.1"
REMOVED = "removed"  # a file in the agent's work folder: do not start it again

_PORTS = range(20000, 32000)  # below those that Linux lends to outgoing connections


@dataclass
class Settings:
    owner: str
    cluster: str = field(default_factory=lambda: secrets.token_hex(6))
    broker: str = EMBEDDED  # or LOCAL, or a URL
    broker_api: str | None = None
    broker_password: str = field(default_factory=tokens.new_secret)
    host: str = LOOPBACK
    ports: dict[str, int] = field(default_factory=dict)
    agent: bool = True
    config: str | None = None  # from `up --config`; the feeder takes it up once
    config_id: str = ""
    offer: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def load(cls, home: Home) -> "Settings | None":
        record = read_record(home.settings, FORMAT)
        return cls(**record) if record else None

    @classmethod
    def require(cls, home: Home) -> "Settings":
        if (settings := cls.load(home)) is None:
            raise BadInput(f"there is no cluster in {home.path}: `runrig up` makes one")
        return settings

    def save(self, home: Home) -> None:
        write_record(home.settings, FORMAT, asdict(self))

    @property
    def url(self) -> str:
        return f"http://{_bracketed(self.host)}:{self.ports['gateway']}"

    @property
    def broker_url(self) -> str:
        if self.broker != LOCAL:
            return self.broker
        return f"amqp://runrig:{self.broker_password}@{LOOPBACK}:{self.ports['amqp']}/"

    @property
    def broker_api_url(self) -> str | None:
        return f"http://{LOOPBACK}:{self.ports['api']}" if self.broker == LOCAL else self.broker_api

    def services(self, home: Home) -> list[str]:
        agent = self.agent and not (home.agent / REMOVED).exists()
        return ["orchestrator", "feeder", "census", "scheduler", "gateway"] + ["agent"] * agent

    def choose_ports(self) -> None:
        """Each is chosen once, when first needed, and then kept."""
        for name in ("gateway", "amqp", "api", "epmd", "erlang")[
            : 5 if self.broker == LOCAL else 1
        ]:
            while name not in self.ports:
                port = random.choice(_PORTS)
                if port not in self.ports.values() and is_free(LOOPBACK, port):
                    self.ports[name] = port


def is_free(host: str, port: int) -> bool:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError:
        return False
    return True


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host

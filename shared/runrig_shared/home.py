"""RUNRIG_HOME: where a cluster keeps its state, and a client its token."""

import os
from pathlib import Path
from typing import NamedTuple

from runrig_shared.files import read_record, write_record

FORMAT = 1


class Login(NamedTuple):
    url: str
    token: str
    authority: str | None = None  # the certificate, in PEM, that vouches for the gateway


class Home:
    def __init__(self, path: Path | None = None) -> None:
        if path is None and not os.environ.get("RUNRIG_HOME"):
            import platformdirs

            path = platformdirs.user_state_path("runrig")
        self.path = (path or Path(os.environ["RUNRIG_HOME"])).expanduser().absolute()
        self.settings = self.path / "cluster.json"
        self.owner_login = self.path / "owner.json"
        self.remote_login = self.path / "login.json"
        self.state = self.path / "state"
        self.output = self.path / "output"
        self.agent = self.path / "agent"
        self.broker = self.path / "broker"
        self.tls = self.path / "tls"
        self.run = self.path / "run"
        self.logs = self.path / "logs"


def read_login(path: Path) -> Login | None:
    record = read_record(path, FORMAT)
    return Login(record["url"], record["token"], record.get("authority")) if record else None


def write_login(path: Path, login: Login) -> None:
    write_record(path, FORMAT, login._asdict())

"""RUNRIG_HOME: where a cluster keeps its state, and a client its token."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from runrig_shared.files.private_files import read_record, write_record

FORMAT = 1


class Login(NamedTuple):
    url: str
    token: str
    authority: str | None = None  # The certificate, in PEM, that vouches for the gateway.


class Home:
    def __init__(self, path: Path | None = None) -> None:
        chosen = path or os.environ.get("RUNRIG_HOME") or _default_path()
        self.path = Path(chosen).expanduser().absolute()
        self.settings = self.path / "cluster.json"
        self.owner_login = self.path / "owner.json"
        self.remote_login = self.path / "login.json"
        self.bucket = self.path / "bucket.json"
        self.state = self.path / "state"
        self.output = self.path / "output"
        self.agent = self.path / "agent"
        self.broker = self.path / "broker"
        self.tls = self.path / "tls"
        self.run = self.path / "run"
        self.logs = self.path / "logs"


def _default_path() -> Path:
    if sys.platform == "linux" and "XDG_STATE_HOME" not in os.environ:
        return Path("~/.local/state/runrig")  # This saves the slow import of platformdirs.
    import platformdirs

    return platformdirs.user_state_path("runrig")


def read_login(path: Path) -> Login | None:
    record = read_record(path, FORMAT)
    return Login(record["url"], record["token"], record.get("authority")) if record else None


def write_login(path: Path, login: Login) -> None:
    write_record(path, FORMAT, login._asdict())

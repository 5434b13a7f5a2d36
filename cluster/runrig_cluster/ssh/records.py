"""Remembers how each node was reached. It is kept here, so no node can choose where `ssh` goes."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from runrig_shared.files.private_files import read_record, write_record
from runrig_shared.home import Home

FORMAT = 1


@dataclass
class SshNode:
    name: str
    cluster: str
    target: str
    config: str | None
    forwards: list[str] = field(default_factory=list)  # Each is as `ssh -R` takes it.


def path(home: Home, name: str, ending: str = "json") -> Path:
    return home.path / "ssh" / f"{name}.{ending}"


def load(home: Home) -> dict[str, SshNode]:
    found = (read_record(each, FORMAT) for each in sorted(path(home, "").parent.glob("*.json")))
    return {each["name"]: SshNode(**each) for each in found if each}


def save(home: Home, node: SshNode) -> None:
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    path(home, node.name).parent.mkdir(mode=0o700, exist_ok=True)
    write_record(path(home, node.name), FORMAT, asdict(node))


def forget(home: Home, name: str) -> None:
    for ending in ("json", "log", "pid"):
        path(home, name, ending).unlink(missing_ok=True)

"""What the agent writes down about an attempt with files, so that the next agent can go on."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgpack

from runrig_agent import journal
from runrig_shared.template import Item

FORMAT = 1

_PREFIX = "attempt."


@dataclass
class Record:
    position: int
    task: int
    attempt: int
    item: Item
    boot: str  # after a reboot, what is in the slot may not be what the task wrote
    slot: str = ""
    checkpoint: str = ""  # its path in the slot
    setup_key: str = ""
    setup: str = ""
    given: bool = False  # the runner was told to start the command
    settled: bool = False  # its files are at the gateway
    changes: dict[str, Any] = field(default_factory=dict)  # to the runner's entry

    def save(self, folder: Path) -> None:
        """By appending, so that a torn write leaves the one before."""
        data = journal.packer().pack({"format": FORMAT, **asdict(self)})
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        with open(os.open(folder / f"{_PREFIX}{self.position}", flags, 0o600), "wb") as file:
            file.write(data)


def erase(folder: Path, position: int) -> None:
    (folder / f"{_PREFIX}{position}").unlink(missing_ok=True)


def load(folder: Path) -> list[Record]:
    found = {}
    for path in folder.glob(f"{_PREFIX}*"):
        versions = journal.unpacker()
        try:
            versions.feed(path.read_bytes())
            for fields in versions:
                del fields["format"]
                found[path] = Record(**fields)
        except (OSError, ValueError, TypeError, KeyError, msgpack.UnpackException):
            continue
    return list(found.values())

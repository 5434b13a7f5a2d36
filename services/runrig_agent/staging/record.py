"""What the agent writes down about an attempt with files, so that the next agent can go on."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgpack

from runrig_agent.ipc import journal
from runrig_agent.ipc.entry import Entry, as_detail
from runrig_shared.files.private_files import sync_folder, write_small
from runrig_shared.job.template import Item

FORMAT = 1

_PREFIX = "attempt."


@dataclass
class Record:
    position: int
    task: int
    attempt: int
    item: Item
    boot: str  # After a reboot, what is in the slot may not be what the task wrote.
    slot: str = ""
    checkpoint: str = ""  # It is a path in the slot.
    setup_key: str = ""
    setup: str = ""
    environment_key: str = ""
    variables: dict[str, str] = field(default_factory=dict)  # They select the environment.
    filled: int = 0  # When its slot was, in nanoseconds by the clock of the file system.
    early: bool = False  # It was begun before the runner asked for its slot.
    given: bool = False  # The runner was told to start the command.
    settled: bool = False  # Its slot is no longer needed.
    unsent: bool = False  # Its outputs are still here or in the outbox.
    outputs: dict[str, bytes] = field(default_factory=dict)  # Small ones, by their digests.
    changes: dict[str, Any] = field(default_factory=dict)  # They amend the runner's entry.

    def add_detail(self, entry: Entry, words: str) -> None:
        detail = f"{self.changes.get('detail', entry.detail)}; {words}".lstrip("; ")
        self.changes["detail"] = as_detail(detail)

    def fail(self, entry: Entry, words: str) -> None:
        """An attempt that has failed already keeps its own reason."""
        if self.changes.get("outcome", entry.outcome) == "ok":
            self.changes["outcome"] = "exit"
            self.add_detail(entry, words)

    def save(self, folder: Path, durably: bool = False) -> None:
        """Append the record, so that a torn write leaves the one before."""
        data = journal.packer().pack({"format": FORMAT, **vars(self)})
        write_small(f"{folder}/{_PREFIX}{self.position}", data, os.O_APPEND, durably)
        if durably:
            sync_folder(folder)


def erase(folder: Path, position: int) -> None:
    (folder / f"{_PREFIX}{position}").unlink(missing_ok=True)


def load(folder: Path) -> list[Record]:
    return list(filter(None, map(_latest, folder.glob(f"{_PREFIX}*"))))


def read(folder: Path, position: int) -> Record | None:
    return _latest(folder / f"{_PREFIX}{position}")


def _latest(path: Path) -> Record | None:
    found, versions = None, journal.unpacker()
    with suppress(OSError, ValueError, TypeError, KeyError, msgpack.UnpackException):
        versions.feed(path.read_bytes())
        for fields in versions:
            del fields["format"]
            found = Record(**fields)
    return found

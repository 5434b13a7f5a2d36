"""Copies of attempts' outputs that wait for the gateway, and outlast a loss of power."""

import shutil
from functools import partial
from pathlib import Path

from runrig_agent.staging.slot.copies import copy
from runrig_agent.system.threads import Halt
from runrig_shared.files.private_files import sync_folder
from runrig_shared.files.trees import Source
from runrig_shared.files.trees.root import open_file


class Outbox:
    """One attempt's outbox, in its allocation's folder. Every method blocks."""

    def __init__(self, allocation: Path, position: int) -> None:
        self._folder = allocation / f"outbox.{position}"

    def put(self, sources: list[Source], halt: Halt) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        for source in sources:
            with source.open() as original:
                copy(original, self._folder / source.digest, halt, durably=True)
        sync_folder(self._folder)

    def get(self) -> list[Source]:
        return [
            Source(path.name, path.stat().st_size, partial(open_file, bytes(path)), "an output")
            for path in self._folder.iterdir()
        ]

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

"""Remembers what `fetch --running` wrote, so that a later fetch does not take it for an edit."""

import contextlib
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from runrig.files.local_edits import is_same
from runrig_shared import limits
from runrig_shared.answers.output import PARTIAL
from runrig_shared.errors import BadInput
from runrig_shared.files import manifest, trees
from runrig_shared.files.manifest import Entry


class EarlyCopies:
    """`under` is a task's folder within the folder that is fetched into, or empty."""

    def __init__(self, folder: Path, name: str, beside: bytes) -> None:
        """`beside` ends the name of a copy that was put beside an edit."""
        self._root, self._path, self._beside = trees.Root(folder), folder / name, beside
        self._written: dict[bytes, Entry] = {}
        with contextlib.suppress(OSError, BadInput):
            self._written = {e.path: e for e in manifest.decode(self._path.read_bytes()).entries}
        self._partial = {path for path in self._written if path.endswith(PARTIAL)}

    @property
    def paths(self) -> Collection[bytes]:
        return self._written.keys()

    def add(self, under: bytes, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if entry.kind != "folder":
                path = _joined(under, entry.path)
                self._written[path] = entry._replace(path=path)

    def make_way(self, under: bytes, entries: Iterable[Entry]) -> None:
        """Delete the early copies that these replace, and the task's partial files."""
        if self._written:
            own = {path for path in self._partial if path.startswith(_joined(under, b""))}
            self._partial -= own
            paths = [_joined(under, each.path) for each in entries]
            for path in (*own, *paths, *(each + self._beside for each in paths)):
                self._delete_unless_edited(path)

    def save(self) -> None:
        # A task may have put a folder where it had a file, and a manifest cannot list both.
        folders = manifest.folders_of(self._written)
        if entries := [each for path, each in self._written.items() if path not in folders]:
            draft = self._path.with_suffix(".new")
            draft.unlink(missing_ok=True)
            with open(draft, "xb") as file:
                file.write(manifest.encode(entries[: limits.MAX_ENTRIES]))
            draft.replace(self._path)
        else:
            self.forget()

    def forget(self) -> None:
        self._path.unlink(missing_ok=True)

    def _delete_unless_edited(self, path: bytes) -> None:
        if entry := self._written.pop(path, None):
            with contextlib.suppress(OSError), self._root.above(path) as (folder, name):
                if (status := folder.status(name)) and is_same(folder, name, status, entry):
                    os.unlink(folder.at(name), dir_fd=folder.fd)


def _joined(under: bytes, path: bytes) -> bytes:
    return under + b"/" + path if under else path

"""Runs a provider's commands so that they, and what they print, outlast the gateway."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import psutil

from runrig_gateway.providers.commands import Command
from runrig_shared.files.private_files import private
from runrig_shared.units import printable

KEPT = 1 << 20  # of what it printed

_WRAPPER = 'echo $$ >"$0.pid"; "$@"; echo $? >"$0.draft"; mv "$0.draft" "$0.status"'


class Ended(NamedTuple):
    output: str
    error: str | None  # It is None if the command succeeded.

    @property
    def last_line(self) -> str:
        return printable(["", *self.output.strip().splitlines()][-1].strip()[:1000])


class Runs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def begin(self, name: str, command: Command, env: Mapping[str, str]) -> None:
        self.end(name)
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self._folder / name
        with (
            open(f"{path}.out", "wb", opener=private) as out,
            open(f"{path}.err", "wb", opener=private) as err,
        ):
            self._children[name] = child = subprocess.Popen(
                ["/bin/sh", "-c", _WRAPPER, path, *command.argv],
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                cwd=Path.home() if Path.home().is_dir() else self._folder,
                env={**{k: v for k, v in os.environ.items() if k != "RUNRIG_TOKEN"}, **env},
                start_new_session=True,
            )
        assert child.stdin
        with contextlib.suppress(BrokenPipeError), child.stdin:
            child.stdin.write(command.stdin.encode())

    def result(self, name: str) -> Ended | None:
        """Return None while it is running."""
        is_running = self._process(name) is not None
        if not (status := self._read(name, "status").strip()) and is_running:
            return None
        said = printable(" ".join(self._read(name, "err").split())[-500:])
        how = f"it exited with status {status}" if status else "it was cut off"
        error = None if status == "0" else f"{how}: {said}" if said else how
        return Ended(self._read(name, "out"), error)

    def printed(self, name: str) -> Ended:
        return Ended(self._read(name, "out"), None)

    def end(self, name: str) -> None:
        """Kill it if it is still running, and delete its files."""
        if (pid := self._process(name)) is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
        if child := self._children.pop(name, None):
            child.wait()
        for ending in ("out", "err", "status", "pid", "draft"):
            (self._folder / f"{name}.{ending}").unlink(missing_ok=True)

    def _process(self, name: str) -> int | None:
        if child := self._children.get(name):
            return child.pid if child.poll() is None else None
        with contextlib.suppress(ValueError, psutil.Error):  # An earlier gateway began it.
            earlier = psutil.Process(int(self._read(name, "pid")))
            return earlier.pid if str(self._folder / name) in earlier.cmdline() else None
        return None

    def _read(self, name: str, ending: str) -> str:
        with (
            contextlib.suppress(FileNotFoundError),
            open(self._folder / f"{name}.{ending}", "rb") as file,
        ):
            file.seek(max(0, os.fstat(file.fileno()).st_size - KEPT))
            return file.read().decode(errors="replace")
        return ""

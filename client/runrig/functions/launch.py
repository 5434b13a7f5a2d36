"""The job that an executor's calls run in: its command, and the program among its inputs."""

import json
import os
import platform
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib import resources
from typing import Any

from runrig.api import Json
from runrig.functions import sources
from runrig.functions.packing import Function, Packer
from runrig.functions.parcels import Blob, Parcels
from runrig.functions.worker import wire
from runrig.inputs import Inputs
from runrig_shared import limits, manifest
from runrig_shared.errors import BadInput
from runrig_shared.trees import Source

HOME = ".runrig-worker"  # in the slot folder
CLOSE_AFTER = "10m"  # so that a client that is killed leaves nothing for long

# Its arguments are the version that is wanted, and the Pythons to try.
_CHOOSE = f"""
version=$1; shift
for python; do
  case $python in setup:*) python=${{RUNRIG_SETUP:-/nowhere}}/bin/${{python#setup:}};; esac
  found=$(command -v "$python") && [ -x "$found" ] && exec "$found" {HOME}/boot.py "$version"
done
echo "node $RUNRIG_NODE has no Python among: $*. Give the Executor python= or setup=" >&2
exit 127
"""


class Launch:
    """Checks what it is given at once, and reads it when the first call is made."""

    def __init__(
        self,
        options: Json,
        inputs: Sequence[str],
        python: str | None,
        initializer: Callable[..., object] | None,
        initargs: tuple[Any, ...],
        calls_per_process: int | None,
    ) -> None:
        self._inputs = Inputs(inputs, (), 0, None) if inputs else None
        self._initializer, self._initargs = initializer, initargs
        self._calls_per_process = calls_per_process
        self.body: Json = options | {
            "command": _command(python, bool(options.get("setup"))),
            "worker": True,
            "function": True,
            "open": True,
            "close_after": CLOSE_AFTER,
        }
        self.files: list[Source] = []

    def prepare(self, packer: Packer, first: Callable[..., Any]) -> None:
        files = dict(_program())
        item = None
        if self._initializer:  # a worker has no way to ask for parcels before it is ready
            packed = Function(packer, self._initializer, parcels=Parcels()).pack(self._initargs)
            files |= {f"parcels/{parcel.digest}": parcel.unsent[0] for parcel in packed.parcels}
            item, self._classes = packed.item, packed.snapshot
        start = wire.Start(
            format=wire.FORMAT,
            folder=None if self._inputs else _current_folder(),
            path=[each for each in map(_absolute, sys.path) if each and sources.is_local(each)],
            argv=list(map(str, sys.argv)),
            script=_absolute(getattr(sys.modules["__main__"], "__file__", None)),
            initializer=item,
            calls_per_process=self._calls_per_process,
            most=limits.MAX_OUTPUT,
        )
        files["start.json"] = Blob(json.dumps(start._asdict()).encode())
        entries = [
            manifest.Entry(f"{HOME}/{name}".encode(), "file", 0o644, len(blob.data), blob.digest)
            for name, blob in files.items()
        ]
        uploads = [blob.source() for blob in files.values()]
        if self._inputs:
            digest, own = self._inputs.hash(lambda count: None)
            with next(each for each in own if each.digest == digest).open() as file:
                entries += manifest.decode(file.read()).entries
            uploads += [each for each in own if each.digest != digest]
        listing = Blob(manifest.encode(entries))
        self.body |= {"inputs": listing.digest, "name": self.body.get("name") or _name(first)}
        self.files = [*uploads, listing.source()]


def _command(python: str | None, has_setup: bool) -> list[str]:
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    choices = ["setup:python3", "setup:python"] if has_setup else []
    choices += [each for each in (sys.executable, f"python{version}", "python3") if each]
    wanted = f"{platform.python_implementation()}-{version}"
    return ["/bin/sh", "-c", _CHOOSE, "runrig", wanted, *([python] if python else choices)]


def _program() -> Iterator[tuple[str, Blob]]:
    for package, name in ((wire.__package__, "_runrig_worker"), ("cloudpickle", "cloudpickle")):
        for file in resources.files(package).iterdir():
            if file.name.endswith(".py"):
                path = file.name if file.name == "boot.py" else f"{name}/{file.name}"
                yield path, Blob(file.read_bytes())


def _name(function: Any) -> str:
    while hasattr(function, "func") and not hasattr(function, "__name__"):  # a partial
        function = function.func
    name = str(getattr(function, "__name__", type(function).__name__))
    if not name.isidentifier():
        name = os.path.basename(getattr(sys.modules["__main__"], "__file__", None) or "python")
    return name[: limits.MAX_NAME] if name.isprintable() else "python"


def _current_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise BadInput("the current folder has been deleted: change to another") from None


def _absolute(path: object) -> str | None:
    return os.path.abspath(path) if isinstance(path, str) else None

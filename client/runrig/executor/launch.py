"""Describes the job that runs an executor's calls, with the worker's program among its inputs."""

import contextlib
import json
import os
import pickle
import platform
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib import resources
from typing import Any

from runrig.executor.pickling import local_modules, settings
from runrig.executor.pickling.blobs import Blobs, Payload
from runrig.executor.pickling.local_variables import LocalVariables
from runrig.executor.pickling.packing import Function, Packer
from runrig.executor.worker import wire
from runrig.executor.worker.settings import apply, register
from runrig.files.inputs import Inputs
from runrig.submit import preflight
from runrig.submit.options import JobOptions
from runrig_shared import limits
from runrig_shared.files import manifest
from runrig_shared.files.trees import Contents, Source
from runrig_shared.job import conflicts, same_folder
from runrig_shared.job.process import rlimits
from runrig_shared.job.spec import JobSpec

HOME = ".runrig-worker"  # This is in the slot folder.
CLOSE_AFTER = 600.0  # The job of a client that was killed closes after this long.

# The shell or Python sets these for itself. Some shells also drop names that are no identifiers.
_CHANGED_AT_START = "_ IFS LC_CTYPE OLDPWD OPTIND PPID SHLVL found python version"

# Its arguments are the version that is wanted, and the Pythons to try.
_CHOOSE_PYTHON = f"""
version=$1; shift
for python; do
  case $python in setup:*) python=${{RUNRIG_SETUP:-/nowhere}}/bin/${{python#setup:}};; esac
  found=$(command -v "$python") && [ -x "$found" ] && exec "$found" -u {HOME}/boot.py "$version"
done
echo "node $RUNRIG_NODE has no Python among: $*. Give the Executor python= or setup=" >&2
exit 127
"""


class Launch:
    """Checks what it is given at once, and reads it when the first call is made."""

    def __init__(
        self,
        options: JobOptions,
        inputs: Sequence[str],
        python: str | None,
        initializer: Callable[..., object] | None,
        initargs: tuple[Any, ...],
        calls_per_process: int | None,
    ) -> None:
        conflicts.check(conflicts.labels_of(options.for_request))
        preflight.environment(False, options.local.env)
        self._inputs = Inputs(inputs, (), 0, None) if inputs else None
        self._initializer, self._initargs = initializer, initargs
        self._calls_per_process, self._env = calls_per_process, options.local.env
        spec = JobSpec.build(**options.for_request, function=True, open=True)
        command = _command(python, bool(spec.files.setup))
        self.spec = spec.replace(command=command, close_after=CLOSE_AFTER)
        self.files: list[Source] = []
        self._snapshots: list[object] = []

    def prepare(self, packer: Packer, first: Callable[..., Any]) -> None:
        files = dict(_program())

        def item(function: Callable[..., object], *args: Any) -> str:
            """A worker has no way to ask for blobs before it is ready, so they are files."""
            packed = Function(packer, function, blobs=Blobs()).pack(args)
            files.update({f"blobs/{each.digest}": each.unsent[0] for each in packed.blobs})
            self._snapshots.append(packed.snapshot)  # Results may refer to its classes.
            return packed.item

        packer.modules.refresh()
        variables = LocalVariables(packer.modules)
        registrations = []
        for each in variables.registered:
            with contextlib.suppress(pickle.PicklingError, TypeError):  # No call may need it.
                registrations.append(item(register, *each))
        # A local pool, too, takes its environment when it is first used.
        inherits = not (self._inputs or self.spec.files.setup)
        env = preflight.environment(inherits, self._env)
        origin = None if self._inputs else same_folder.origin_of(preflight.folder(None))
        self.spec = self.spec.replace(env=env, inherits_env=inherits, origin=origin)
        self.spec = self.spec.replace(umask=preflight.umask(), rlimits=rlimits.soft_limits())
        start = wire.Start(
            format=wire.FORMAT,
            needs_folder=not self._inputs,
            env={name: env.get(name) for name in _CHANGED_AT_START.split()}
            | {name: text for name, text in env.items() if not name.isidentifier()},
            path=[
                each for each in map(_absolute, sys.path) if each and local_modules.is_local(each)
            ],
            argv=list(map(str, sys.argv)),
            script=_absolute(getattr(sys.modules["__main__"], "__file__", None)),
            settings=item(apply, settings.read(variables.changed)),
            registrations=registrations,
            initializer=self._initializer and item(self._initializer, *self._initargs),
            calls_per_process=self._calls_per_process,
            max_answer_bytes=limits.MAX_OUTPUT - (1 << 20),  # What the call prints needs room too.
        )
        files["start.json"] = Payload(json.dumps(start._asdict()).encode())
        entries = [
            manifest.Entry(
                f"{HOME}/{name}".encode(), "file", 0o644, len(payload.data), payload.digest
            )
            for name, payload in files.items()
        ]
        contents = Contents()
        if self._inputs:
            digest = self._inputs.hash(contents)
            with contents.sources.pop(digest).open() as file:
                entries += manifest.decode(file.read()).entries
        digest = contents.add(manifest.encode(entries))
        self.spec = self.spec.replace(inputs=digest, name=self.spec.policy.name or _name(first))
        self.files = [*(payload.source() for payload in files.values()), *contents.sources.values()]


def _command(python: str | None, has_setup: bool) -> tuple[str, ...]:
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    choices = ["setup:python3", "setup:python"] if has_setup else []
    choices += [each for each in (sys.executable, f"python{version}", "python3") if each]
    wanted = f"{platform.python_implementation()}-{version}"
    return "/bin/sh", "-c", _CHOOSE_PYTHON, "runrig", wanted, *([python] if python else choices)


def _program() -> Iterator[tuple[str, Payload]]:
    for package, name in ((wire.__package__, "_runrig_worker"), ("cloudpickle", "cloudpickle")):
        for file in resources.files(package).iterdir():
            if file.name.endswith(".py"):
                path = file.name if file.name == "boot.py" else f"{name}/{file.name}"
                yield path, Payload(file.read_bytes())


def _name(function: Any) -> str:
    while hasattr(function, "func") and not hasattr(function, "__name__"):  # It is a partial.
        function = function.func
    name = str(getattr(function, "__name__", type(function).__name__))
    if not name.isidentifier():
        name = os.path.basename(getattr(sys.modules["__main__"], "__file__", None) or "python")
    return name[: limits.MAX_NAME] if name.isprintable() else "python"


def _absolute(path: object) -> str | None:
    return os.path.abspath(path) if isinstance(path, str) else None

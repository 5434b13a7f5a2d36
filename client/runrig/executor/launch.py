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

from runrig.executor.durable.run import CallKeys
from runrig.executor.durable.surroundings import Start
from runrig.executor.link import notice
from runrig.executor.pickling import local_modules, settings
from runrig.executor.pickling.blobs import Blobs, Payload
from runrig.executor.pickling.installed import Installed
from runrig.executor.pickling.local_variables import LocalVariables
from runrig.executor.pickling.packing import Function, Packer
from runrig.executor.shipping import VERSION, Shipment
from runrig.executor.worker import wire
from runrig.executor.worker.settings import apply, register
from runrig.submit import preflight
from runrig.submit.options import JobOptions
from runrig_shared import limits
from runrig_shared.files import environment, manifest
from runrig_shared.files.trees import Contents, Source
from runrig_shared.job import conflicts, same_folder
from runrig_shared.job.process import rlimits
from runrig_shared.job.spec import JobSpec

HOME = environment.WORKER  # This is in the slot folder.
CLOSE_AFTER = 600.0  # The job of a client that was killed closes after this long.

# The shell or Python sets these for itself. Some shells also drop names that are no identifiers.
_CHANGED_AT_START = "_ IFS LC_CTYPE OLDPWD OPTIND PPID SHLVL advice found python version"

# Its arguments are the version that is wanted, how to get it, and the Pythons to try.
_CHOOSE_PYTHON = f"""
version=$1 advice=$2; shift 2
for python; do
  case $python in setup:*) python=${{RUNRIG_SETUP:-/nowhere}}/bin/${{python#setup:}};; esac
  found=$(command -v "$python") && [ -x "$found" ] &&
    exec "$found" -u {HOME}/boot.py "$version" "$advice"
done
echo "node $RUNRIG_NODE has no Python among: $*: $advice" >&2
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
        conflicts.check(
            conflicts.labels_of(options.for_request) | options.local_flags | {"--input"}
        )
        preflight.environment(False, options.local.env)
        self._initializer, self._initargs = initializer, initargs
        self._python = python
        self._calls_per_process, self._env = calls_per_process, options.local.env
        spec = JobSpec.build(**options.for_request, function=True, open=True)
        self._shipment = Shipment(spec, inputs, options.local.exclude, python)
        self.spec = spec.replace(command=_command(python, spec), close_after=CLOSE_AFTER)
        # The ledger limits what is sent. While a request waited for room, none could be cancelled.
        self.spec = self.spec.replace(backlog=limits.MAX_BACKLOG)
        self.files: list[Source] = []
        self._snapshots: list[object] = []

    def prepare(
        self, packer: Packer, first: Callable[..., Any], keys: CallKeys | None = None
    ) -> None:
        files = dict(_program())

        def item(function: Callable[..., object], *args: Any) -> str:
            """A worker has no way to ask for blobs before it is ready, so they are files."""
            packed = Function(packer, function, blobs=Blobs()).pack(args)
            files.update({f"blobs/{b.name}": b.unsent for b in packed.blobs if b.unsent})
            self._snapshots.append(packed.snapshot)  # Results may refer to its classes.
            return packed.item

        packer.modules.refresh()
        self._shipment.find_files()
        inputs, software = self._shipment.inputs, self._shipment.has_software
        for text in inputs.notices if inputs else ():
            notice(text)
        if software:
            installed = packer.modules.installed = packer.modules.installed or Installed()
            files |= {name: Payload(data) for name, data in self._shipment.files(installed).items()}
        variables = LocalVariables(packer.modules)
        registrations = []
        for each in variables.registered:
            with contextlib.suppress(pickle.PicklingError, TypeError):  # No call may need it.
                registrations.append(item(register, *each))
        # A local pool, too, takes its environment when it is first used.
        inherits = not (inputs or software or self.spec.files.setup)
        env = preflight.environment(inherits, self._env)
        origin = None if inputs else same_folder.origin_of(preflight.folder(None))
        self.spec = self.spec.replace(env=env, inherits_env=inherits, origin=origin)
        self.spec = self.spec.replace(umask=preflight.umask(), rlimits=rlimits.soft_limits())
        start = wire.Start(
            format=wire.FORMAT,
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
            max_answer_bytes=limits.MAX_OUTPUT - (1 << 20),  # A stream is cut a little short.
        )
        files["start.json"] = Payload(json.dumps(start._asdict()).encode())
        entries = [
            manifest.Entry(
                f"{HOME}/{name}".encode(), "file", 0o644, len(payload.data), payload.digest
            )
            for name, payload in files.items()
        ]
        contents, given = Contents(), list[manifest.Entry]()
        if inputs:
            digest = inputs.hash(contents)
            with contents.sources.pop(digest).open() as file:
                given += manifest.decode(file.read()).entries
        if keys:
            calls = [(self._initializer, self._initargs), *variables.registered]
            named = preflight.environment(False, self._env)
            keys.start(Start(self.spec, self._python, named, given, calls, variables.changed))
            self.spec = keys.run.in_spec(self.spec)
        digest = contents.add(manifest.encode(entries + given))
        self.spec = self.spec.replace(inputs=digest, name=self.spec.policy.name or _name(first))
        self.files = [*(payload.source() for payload in files.values()), *contents.sources.values()]


def _command(python: str | None, spec: JobSpec) -> tuple[str, ...]:
    choices = ["setup:python3", "setup:python"] if spec.files.setup else []
    if spec.execution.image:
        choices += [f"python{VERSION}", "python3", "python"]
        advice = f"choose an image that has Python {VERSION}, or name its path with python="
    elif spec.files.ship:  # The environment is made from `python`, and comes first on the PATH.
        choices, python = [*choices, "python3"], None
        advice = f"let the project, and any python= or setup=, use Python {VERSION}"
    else:
        choices += [each for each in (sys.executable, f"python{VERSION}", "python3") if each]
        advice = "let Executor(ship=True) get one, or choose one with Executor(python=...)"
    wanted = f"{platform.python_implementation()}-{VERSION}"
    pythons = [python] if python else choices
    return "/bin/sh", "-c", _CHOOSE_PYTHON, "runrig", wanted, advice, *pythons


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

"""Digests what decides a call's result besides its function and arguments: the job of workers."""

import contextlib
import locale
import platform
import secrets
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from runrig.executor.durable import code, imports
from runrig.executor.durable.code import Reach
from runrig.executor.durable.identity import Identities, Identity
from runrig.executor.pickling import settings
from runrig.executor.pickling.installed import Installed
from runrig.executor.worker import wire
from runrig_shared.files import manifest
from runrig_shared.job.option import Trait
from runrig_shared.job.spec import JobSpec, names_with

# The command and the inputs have paths and tokens of this process. As for --cache, a call can see
# its CPUs and GPUs, and its limits on time and memory cannot change a success.
_OPTIONS = set(names_with(Trait.KEYED)) - {"command", "inputs"} | {"millicpus", "gpus", "require"}
_LOCALE = (locale.LC_COLLATE, locale.LC_MONETARY, locale.LC_NUMERIC, locale.LC_TIME)
REMEMBERED = 1000


class Start(NamedTuple):
    """What the workers of a job begin with."""

    spec: JobSpec
    python: str | None
    env: Mapping[str, str]  # The variables that were given, and not merely inherited.
    inputs: Sequence[manifest.Entry]
    calls: Sequence[object]  # The initializer with its arguments, and the registrations.
    variables: Mapping[str, Mapping[str, Any]]  # Those of local modules that have been changed.


class Surroundings:
    """It must be made with the job's files, so that it describes what the workers get."""

    def __init__(self, identities: Identities, start: Start) -> None:
        spec, self._modules = start.spec, identities.modules
        self._installed = self._modules.installed or Installed()
        self._at_start = dict(self._installed.packages)
        self._replaced: dict[str, str] = {}  # Each has a token that no other run can match.
        self._env, self._argv = spec.execution.env, list(map(str, sys.argv[1:]))
        self._known: dict[tuple[int, Reach], bytes] = {}
        self._settings = {  # By module.
            module: _of_those_sent(identities, sorted(values.items()))
            for module, values in (_library_settings() | dict(start.variables)).items()
        }
        script = _script()
        common = [
            (
                wire.FORMAT,
                platform.python_implementation(),
                platform.python_version(),
                start.python,
            ),
            sorted((name, each) for name, each in spec.to_fields().items() if name in _OPTIONS),
            spec.execution.origin and spec.execution.origin.path,
            sorted(start.env.items()),
            [locale.setlocale(each) for each in _LOCALE],
            sorted(tuple(each) for each in start.inputs if not _is_sent_by_value(each, script)),
        ]
        digest, self._reach = _of_those_sent(identities, start.calls)
        self._common = digest, identities.walk(common).digest

    def of(self, reach: Reach) -> bytes:
        """Digest the part of them that a call with this reach can see."""
        key = self._modules.bundle()[0], reach
        if (digest := self._known.get(key)) is None:
            if len(self._known) >= REMEMBERED:
                self._known.clear()
            digest = self._known[key] = self._seen_by(self._reach.joined(reach))
        return digest

    def _seen_by(self, reach: Reach) -> bytes:
        found = imports.follow(self._modules, reach)
        # A module's changed variable may be a function or an object of yet another module.
        while (more := found.reach.joined(*self._reaches(found.reach.modules))) != found.reach:
            found = imports.follow(self._modules, more)
        self._installed.refresh()
        packages = imports.packages(self._installed, found.reach.modules)
        for name in packages.keys() & self._at_start.keys():
            if self._installed.packages[name] != self._at_start[name]:
                self._replaced.setdefault(name, secrets.token_hex())
        # A worker may have imported either version of such a package.
        packages = {name: self._replaced.get(name, each) for name, each in packages.items()}
        used = found.reach.modules.union(*(self._installed.packages[n].modules for n in packages))
        return code.digest_of(
            [
                self._common,
                sorted(found.local.items()),
                sorted(packages.items()),
                sorted(
                    (name, each.digest) for name, each in self._settings.items() if name in used
                ),
                sorted(
                    (name, self._env[name]) for name in found.reach.variables & self._env.keys()
                ),
                self._argv if found.reach.argv else None,
            ]
        )

    def _reaches(self, modules: frozenset[str]) -> list[Reach]:
        return [each.reach for name, each in self._settings.items() if name in modules]


def _of_those_sent(identities: Identities, values: Iterable[object]) -> Identity:
    """The workers do without a setting that cannot be pickled."""
    found = []
    for value in values:
        with contextlib.suppress(Exception):
            found.append(identities.of_value(value))
    digest = code.digest_of([each.digest for each in found])
    return Identity(digest, Reach().joined(*(each.reach for each in found)))


def _library_settings() -> dict[str, Mapping[str, Any]]:
    found: dict[str, Mapping[str, Any]] = {**settings.of_libraries()}
    if "decimal" in found:  # Its flags only record what this process has computed.
        (context := found["decimal"]["context"].copy()).clear_flags()
        found["decimal"] = {"context": repr(context)}
    return found


def _script() -> str | None:
    """Return the digest of the running script's file."""
    try:
        with open(vars(sys.modules["__main__"]).get("__file__", ""), "rb") as file:
            return manifest.digest_of(file.read())
    except (OSError, TypeError):
        return None


def _is_sent_by_value(entry: manifest.Entry, script: str | None) -> bool:
    """A shipped project has the script or notebook too, but a call has all that it uses of that."""
    return entry.digest == script or entry.path.endswith(b".ipynb")

"""Compares a worker's packages with the client's, and installs the client's as calls import them.

No look at a function can tell what it will import: a library has optional dependencies, and an
argument or an earlier call's result may name any module. So the import itself asks for a package.
"""

import contextlib
import hashlib
import importlib.metadata
import json
import os
import re
import shutil
import site
import subprocess
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from importlib.machinery import PathFinder
from typing import Any, NamedTuple

TRY_AGAIN_AFTER = 60.0  # A library may try an optional import in every call.

_VERSION = re.compile(r"(\d+!)?\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?(\+[a-zA-Z\d.]+)?")

Installing = Callable[[], contextlib.AbstractContextManager[None]]


class Package(NamedTuple):
    """A package that the client has installed."""

    version: str
    requirement: str  # It is empty if only the client has the package's files.
    origin: str  # Such as "with conda". It is empty for a package index.
    modules: list[str]  # At the top level.


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def pins(packages: Mapping[str, Package]) -> str:
    """Write constraints for an installer, which would refuse them all for one odd version."""
    usable = (e for _, e in sorted(packages.items()) if _VERSION.fullmatch(e.version))
    return "".join(f"{each.requirement}\n" for each in usable if "==" in each.requirement)


class Packages:
    """The client's packages, for a worker that has its own from a project or an image."""

    def __init__(self, listing: bytes, source: str) -> None:
        self._source = source
        self._listing = b""
        self.update(listing)

    def update(self, listing: bytes) -> None:
        if listing == self._listing:
            return
        self._listing, self._loaded = listing, 0
        self._clients = {name: Package(*each) for name, each in json.loads(listing).items()}
        self._compared = {"cloudpickle"}  # The worker runs the client's own copy.
        self._providers: dict[str, list[str]] = defaultdict(list)
        for name, package in self._clients.items():
            for module in package.modules:
                self._providers[module].append(name)

    def compare(self) -> None:
        """Warn of packages that have been imported in another version than the client's."""
        if self._loaded == (loaded := len(sys.modules)):
            return
        # A private module may have been loaded by a .pth file, as setuptools' is in every Python.
        modules = (m for m in self._providers.keys() & sys.modules.copy().keys() if m[0] != "_")
        names = {name for module in modules for name in self._providers[module]} - self._compared
        for name in sorted(names):
            ours, theirs = _version(name), self._clients[name]
            if ours and theirs.requirement and ours != theirs.version:
                words = (
                    f"the workers have {name} {ours}, from {self._source}, but the client has "
                    f"{theirs.version}. A pickle of one version may be misread by another: "
                    "install the same version in both"
                )
                warnings.warn_explicit(words, RuntimeWarning, "runrig", 0)
            self._compared.add(name)
        self._loaded = loaded

    def advice(self, module: str) -> str:
        """Say what to do about a module that cannot be imported."""
        names = self._providers.get(module.partition(".")[0])
        wanted = f"{names[0]}=={self._clients[names[0]].version}" if names else "its package"
        return f"add {wanted} to {self._source}, or install it with Executor(setup=...)"


class Installer(Packages):
    """A finder that installs what is about to be imported, and lets the usual finder load it.

    Each package goes with its dependencies into a folder that never changes once it is whole, so
    the workers of a node can share it.
    """

    def __init__(self, listing: bytes, installing: Installing) -> None:
        super().__init__(listing, "a setup or an earlier call")
        self._installing = installing
        self._folder = os.path.dirname(os.environ["UV_PROJECT_ENVIRONMENT"])
        self._env = dict(os.environ)  # Calls may change their own.
        self._failures: dict[str, tuple[float, str]] = {}  # By package.
        # Behind that finder, any folder with a package's name would pass for the package.
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if path is None and name in self._providers:
            found = PathFinder.find_spec(name)
            if not (found and found.origin):
                for package in self._providers[name]:
                    self._add(package)

    def find_distributions(self, context: Any) -> Iterator[importlib.metadata.Distribution]:
        """A program may ask for a package's version before it imports the package."""
        if (name := normalized(context.name or "")) in self._clients:
            package = self._clients[name]
            if package.requirement:
                self._add(name)
            elif not _version(name):  # Its modules may have been sent as source.
                yield _Described(f"Metadata-Version: 2.1\nName: {name}\nVersion: {package.version}")

    def advice(self, module: str) -> str:
        for name in self._providers.get(module.partition(".")[0], ()):
            version, requirement, origin, _ = self._clients[name]
            has = f"the client installed {name} {version} {origin or 'from a package index'}"
            if not requirement:
                return (
                    f"{has}, where no node can get it. Put it in a project. Without one, only the "
                    "Python source of a package that is installed as editable is sent"
                )
            if name in self._failures:
                return (
                    f"{has}, and the node could not. Name its source in a project's "
                    f"requirements.txt or environment.yml.\n{self._failures[name][1]}"
                )
        return "install it where the client runs, and the workers will get it too"

    def _add(self, name: str) -> None:
        requirement, failure = self._clients[name].requirement, self._failures.get(name)
        is_recent = failure and time.monotonic() < failure[0] + TRY_AGAIN_AFTER
        if not requirement or is_recent or _version(name):
            return
        key = hashlib.sha256(sys.executable.encode() + self._listing).hexdigest()[:16]
        folder = os.path.join(self._folder, "packages", f"{name}-{key}")
        try:
            if not os.path.isdir(folder):
                with self._installing():
                    self._install(requirement, folder)
        except OSError as error:  # The import then fails, and a library may do without it.
            self._failures[name] = time.monotonic(), str(error)
            warnings.warn_explicit(
                f"cannot install {requirement}: {error}", RuntimeWarning, "runrig", 0
            )
            return
        self._failures.pop(name, None)
        site.addsitedir(folder)
        # These are for the programs that a call starts.
        for variable, path in (("PYTHONPATH", folder), ("PATH", os.path.join(folder, "bin"))):
            os.environ[variable] = os.pathsep.join(filter(None, (os.environ.get(variable), path)))

    def _install(self, requirement: str, folder: str) -> None:
        with open(f"{folder}.lock", "w") as lock:
            os.lockf(lock.fileno(), os.F_LOCK, 0)
            if os.path.isdir(folder):
                return
            shutil.rmtree(part := f"{folder}.part", ignore_errors=True)
            lists = {f"{folder}.pins": pins(self._clients), f"{folder}.skip": self._not_indexed()}
            for path, text in lists.items():
                with open(path, "w") as file:
                    file.write(text)
            script = os.path.join(self._folder, "add_packages.sh")
            done = subprocess.run(
                ["/bin/sh", script, self._folder, sys.executable, part, *lists, requirement],
                env=self._env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
            )
            if done.returncode:
                raise OSError(done.stderr.decode(errors="replace").strip()[-2000:])
            os.rename(part, folder)

    def _not_indexed(self) -> str:
        """Write overrides, so that no package is replaced by a namesake in the index."""
        others = ((n, e.requirement) for n, e in self._clients.items() if "==" not in e.requirement)
        return "".join(
            f"{requirement}\n" if requirement else f"{name}; sys_platform == 'never'\n"
            for name, requirement in others
        )


class _Described(importlib.metadata.Distribution):
    def __init__(self, text: str) -> None:
        self._text = text

    def read_text(self, filename: str) -> str | None:
        return self._text if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return path


def _version(name: str) -> str | None:
    """Return the version that this worker has now."""
    context = importlib.metadata.DistributionFinder.Context(name=name)
    found = importlib.metadata.MetadataPathFinder().find_distributions(context)
    return next((each.version for each in found), None)

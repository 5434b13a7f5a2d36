"""Collects the source of modules from outside the standard library and site-packages."""

import contextlib
import importlib.util
import os
import pickle
import re
import sys
import sysconfig
import zlib
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING

from runrig.executor.interrupt_safety import uninterrupted
from runrig.executor.pickling import class_tokens
from runrig.executor.pickling.blobs import Payload
from runrig.executor.worker.importer import PACKAGES
from runrig.executor.worker.wire import PROTOCOL, Module

if TYPE_CHECKING:
    from runrig.executor.pickling.installed import Installed

MAX_BYTES = 64 << 20
MAX_NAMES = 20_000  # No more files and folders are looked at in one package.

_IMPORT = re.compile(rb"(?:^|[:;])[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)
NEVER_SENT = re.compile(r"__main__|__mp_main__|cloudpickle|runrig(_\w+)?")
_STANDARD = tuple(os.path.join(sysconfig.get_path(name), "") for name in ("stdlib", "platstdlib"))


def is_local(path: str) -> bool:
    installed = {"site-packages", "dist-packages"}.intersection(path.split(os.sep))
    return not (installed or os.path.join(path, "").startswith(_STANDARD))


class LocalModules:
    """A package is sent whole, with the local modules that it imports, loaded here or not."""

    def __init__(self) -> None:
        self.gone: set[str] = set()  # Loaded modules whose files cannot be read now.
        self.installed: Installed | None = None  # If the workers need to hear of changes.
        self.class_tokens = class_tokens.SHARED
        self.sources: dict[str, Module] = {}
        self._loaded: dict[str, object] = {}  # Each module's spec, which a reload replaces.
        self._patched: dict[str, float] = {}  # As `_autoreloaded` last gave them.
        self._seen: set[str] = set()
        self._sought: set[str] = set()
        self._state: object = None
        self._size = self._generation = 0
        self._bundle: Payload | None = None

    def refresh(self) -> None:
        """Add newly imported or reloaded modules. This is quick if there are none."""
        if self.installed and self.installed.refresh():
            self.sources[PACKAGES] = Module("", False, self.installed.listing())
            self._bundle = None
        modules = sys.modules
        for name, spec in self._loaded.items():
            if getattr(modules.get(name), "__spec__", spec) is not spec:
                self._seen.discard(name)
                self._state = None
        if (patched := _autoreloaded(self._loaded)) != self._patched:
            self._seen -= {name for name, _ in patched.items() - self._patched.items()}
            self._state, self._patched = None, patched
        if self._state == (len(modules), sys.path):
            return
        with uninterrupted:
            self._state = (len(modules), list(sys.path))
            self._sought.clear()
            for name, module in modules.copy().items():
                if name not in self._seen and issubclass(type(module), ModuleType):
                    self._seen.add(name)
                    # `getattr` would make a lazy module load itself.
                    self._add_loaded(name, object.__getattribute__(module, "__dict__"))

    def seek(self, names: Iterable[str]) -> None:
        """Add the local modules among these names, which some code imports."""
        for name in names:
            if name in self._sought or name in self.sources or NEVER_SENT.fullmatch(name):
                continue
            with uninterrupted, contextlib.suppress(ImportError, ValueError):
                self._sought.add(name)
                if name not in sys.stdlib_module_names and (spec := importlib.util.find_spec(name)):
                    self._add(name, spec.origin, spec)

    def loaded(self) -> list[tuple[str, bytes]]:
        """Return the name and source of each module that has been imported here."""
        names = (name for name in self._loaded if name in self.sources and name in sys.modules)
        return [(name, self.sources[name].source) for name in names]

    def holder(self, name: str, value: object) -> ModuleType | None:
        """Return the first local module that has this very object under this name."""
        modules = filter(None, map(sys.modules.get, self._loaded))
        return next((each for each in modules if vars(each).get(name) is value), None)

    def bundle(self) -> tuple[int, Payload]:
        if self._bundle is None:
            self._generation += 1
            data = pickle.dumps(
                {name: tuple(each) for name, each in sorted(self.sources.items())}, PROTOCOL
            )
            self._bundle = Payload(zlib.compress(data, 1))
        return self._generation, self._bundle

    def _add_loaded(self, name: str, namespace: dict[str, object]) -> None:
        file, spec = namespace.get("__file__"), namespace.get("__spec__")
        top = name.partition(".")[0]
        if NEVER_SENT.fullmatch(top) or not isinstance(spec, ModuleSpec) or spec.name != name:
            return
        if isinstance(file, str) and file.endswith(".py") and is_local(file):
            self._loaded[name] = spec
            self._add(name, file, spec)
            if name not in self.sources and not os.access(file, os.R_OK):
                self.gone.add(name)

    def _add(self, name: str, file: str | None, spec: ModuleSpec) -> None:
        folders = [each for each in spec.submodule_search_locations or () if is_local(each)]
        if file and not (file.endswith(".py") and is_local(file)):
            return
        is_new = name not in self.sources
        if file:
            self._read(name, file, bool(folders))
        for folder in folders if is_new else ():
            for inner, path, is_package in _walk(name, folder):
                if inner not in self.sources:
                    self._read(inner, path, is_package)

    def _read(self, name: str, file: str, is_package: bool) -> None:
        try:
            with open(file, "rb") as opened:
                source = opened.read(MAX_BYTES + 1)
        except OSError:
            return
        module, old = Module(os.path.abspath(file), is_package, source), self.sources.get(name)
        size = self._size + len(source) - len(old.source if old else b"")
        if module == old or size > MAX_BYTES:
            return
        self.sources[name], self._size, self._bundle = module, size, None
        above, folder = name, os.path.dirname(module.file) if is_package else module.file
        while above := above.rpartition(".")[0]:
            folder = os.path.dirname(folder)
            marker = os.path.join(folder, "__init__.py")
            if above not in self.sources and os.path.exists(marker):
                self._read(above, marker, True)
            self.sources.setdefault(above, Module(marker, True, b""))  # A namespace package.
        for first, several in _IMPORT.findall(source):
            words = (first or several).decode().replace(".", " ").split(",")
            self.seek(word.split()[0] for word in words if word.strip())


def _autoreloaded(names: Iterable[str]) -> dict[str, float]:
    """Return the time of each module's file, as of when IPython's %autoreload last took it in.

    It may patch a module's functions in place, which leaves the module its spec.
    """
    if "IPython.extensions.autoreload" not in sys.modules:
        return {}
    try:
        magics = sys.modules["IPython"].get_ipython().magics_manager.registry["AutoreloadMagics"]
        times = magics._reloader.modules_mtimes
    except (AttributeError, KeyError):  # No shell has loaded the extension.
        return {}
    return {name: times[name] for name in names if name in times}


def _walk(package: str, top: str) -> Iterator[tuple[str, str, bool]]:
    """Yield each module in a package: its name, its file, and whether it is a package too."""
    count = 0
    for folder, folders, files in os.walk(top):
        if (count := count + len(folders) + len(files)) > MAX_NAMES:
            return
        folders[:] = sorted(each for each in folders if each.isidentifier() and is_local(each))
        inside = [each for each in os.path.relpath(folder, top).split(os.sep) if each != "."]
        for file in sorted(files):
            stem, extension = os.path.splitext(file)
            if extension == ".py" and stem.isidentifier():
                is_package = stem == "__init__"
                names = [package, *inside] if is_package else [package, *inside, stem]
                yield ".".join(names), os.path.join(folder, file), is_package

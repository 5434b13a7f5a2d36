"""Imports the client's local modules from the sources that it sent."""

import linecache
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from types import CodeType
from typing import Any

from .wire import Module

# It lists the client's packages. It is among the job's inputs, and after a change, the modules.
PACKAGES = "packages.json"


class Importer:
    """It goes ahead of the node's own files, which may be older or newer than the client's."""

    def __init__(self) -> None:
        self.generation = -1
        self.on_packages: Callable[[bytes], None] | None = None  # The client's have changed.
        self.on_edit: Callable[[], None] | None = None  # A module that is loaded here has changed.
        self.locate: Callable[[str], str] = str  # It finds a client's file on this node.
        self._modules: dict[str, Module] = {}

    def update(self, generation: int, modules: dict[str, Module]) -> None:
        old, self._modules, self.generation = self._modules, modules, generation
        loaded = (name for name in old if name in sys.modules)
        if self.on_edit and any(modules.get(name, old[name]) != old[name] for name in loaded):
            self.on_edit()
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        if self.on_packages and PACKAGES in modules:
            self.on_packages(Module(*modules[PACKAGES]).source)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        shown, is_package, source = self._modules[name]
        file = self.locate(shown)
        inside = [os.path.dirname(file)] if is_package else None
        loader = _Loader(name, file, shown, source)
        return spec_from_file_location(name, file, loader=loader, submodule_search_locations=inside)


class _Loader(SourceFileLoader):
    """Data files are looked for beside `file`, and tracebacks name the client's own path."""

    def __init__(self, name: str, file: str, shown: str, source: bytes) -> None:
        super().__init__(name, file)
        self._shown, self._source = shown, source

    def get_source(self, fullname: str) -> str:
        return decode_source(self._source)

    def get_code(self, fullname: str | None) -> CodeType:
        code = compile(self._source, self._shown, "exec", dont_inherit=True)
        lines = [f"{line}\n" for line in self.get_source(self.name).split("\n")]
        linecache.cache[self._shown] = (0, None, lines, self._shown)
        return code

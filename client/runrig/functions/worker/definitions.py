"""The client's globals and classes, as a worker keeps them from call to call.

Each is set only when its version is not the one that was last set. So what an initializer or an
earlier call made of it stays, until the client itself changes it.
"""

import importlib
import linecache
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from . import pickling
from .wire import CLASS, LINES, Definition, Key, Piece

MOST = 10_000  # classes, and namespaces that are no module's


class Definitions:
    def __init__(self, read: Callable[[Piece], bytes]) -> None:
        self._read = read
        self.main = ModuleType("__main__")
        self._modules = {"__main__": self.main}
        self._classes: dict[str, type] = {}
        self.tokens: dict[int, str] = {}  # of those classes, by id
        self.left_out: dict[str, str] = {}  # globals that could not be pickled, and why
        self._versions: dict[str, dict[str, str]] = {}
        self._wanted: dict[Key, Definition] = {}
        self._entered: set[Key] = set()
        self._hooks: list[tuple[type, Any]] = []

    def apply(self, definitions: dict[Key, Definition]) -> None:
        self._forget_oldest()
        self._wanted, self._entered, self.left_out = definitions, set(), {}
        try:
            for key in definitions:
                if key not in self._entered:
                    self._define(key)
        finally:
            while self._hooks:
                kind, hook = self._hooks.pop()
                kind.__init_subclass__ = hook  # type: ignore[method-assign]

    def look_up(self, kind: str, name: str) -> Any:
        if kind == pickling.MODULE:
            return self._module(name)
        if kind == pickling.NAMESPACE:
            return vars(self._module(name))
        self._define((kind, name))
        if kind == CLASS:
            return self._classes[name]
        if name in self.left_out:
            raise NameError(name, name=name)
        return vars(self._module(kind))[name]

    def name_of(self, namespace: dict[str, Any]) -> str | None:
        """If the client can find the original by that name."""
        name = namespace.get("__name__")
        module = self._modules.get(name) if isinstance(name, str) else None
        return name if module and vars(module) is namespace else None

    def _module(self, name: str) -> ModuleType:
        """`=name` is imported. `name#number` is a namespace that was no module's."""
        if name.startswith("="):
            return importlib.import_module(name[1:])
        if name not in self._modules:
            self._modules[name] = module = ModuleType(name.partition("#")[0])
            if "#" not in name:
                sys.modules[name] = module
        return self._modules[name]

    def _define(self, key: Key) -> None:
        (kind, name), (version, piece, uses) = key, self._wanted[key]
        versions = self._versions.setdefault(kind, {})
        self._entered.add(key)
        is_global = kind not in (CLASS, LINES)
        if piece is None:
            self._leave_out(kind, name, version)
        elif is_global and name not in versions and self._is_set(kind, name):
            versions[name] = version  # the worker was first
        elif versions.get(name) != version:
            try:
                self._load(kind, name, version, piece)
            except BaseException:
                if versions.get(name) == version:
                    versions[name] = ""
                raise
            for each in uses:  # now, because unpickling an instance may run its methods
                if each not in self._entered:
                    self._define(each)

    def _is_set(self, kind: str, name: str) -> bool:
        return name in vars(self._module(kind)) and not name.startswith("__")

    def _leave_out(self, kind: str, name: str, why: str) -> None:
        """A value that a worker made for itself stays. An older one of the client's must not."""
        namespace = vars(self._module(kind))
        if self._versions[kind].get(f"{name} id") == str(id(namespace.get(name))):
            namespace.pop(name, None)
            self._versions[kind][name] = ""
        if name not in namespace:
            self.left_out[name] = why

    def _load(self, kind: str, name: str, version: str, piece: Piece) -> None:
        """Two pickles: the thing, and then what is in it, which may refer to it."""
        unpickler = pickling.Unpickler([self._read(piece)], self.look_up)
        value, versions = unpickler.load(), self._versions[kind]
        if versions.get(name) == version:  # by way of something that it refers to
            return
        versions[name] = version
        if kind == CLASS:
            self._classes[name], self.tokens[id(value)] = value, name
        elif kind == LINES:
            linecache.cache[name] = (0, None, value, name)
        else:
            vars(self._module(kind))[name] = value
            versions[f"{name} id"] = str(id(value))
        if rest := unpickler.load():
            fill, state = rest
            # What this hook did for the client's subclasses has travelled with them.
            if kind == CLASS and (hook := state[0].pop("__init_subclass__", None)):
                self._hooks.append((value, hook))
            fill(value, state)

    def _forget_oldest(self) -> None:
        while len(self._classes) > MOST:
            token = next(iter(self._classes))
            self.tokens.pop(id(self._classes.pop(token)), None)
            del self._versions[CLASS][token]
        if len(self._modules) > MOST:
            for name in [name for name in self._modules if "#" in name][: MOST // 2]:
                del self._modules[name]
                self._versions.pop(name, None)


class ResultPickler(pickling.Pickler):
    """What came from the client goes back as a reference, so that it keeps its identity."""

    def __init__(self, file: Any, definitions: Definitions) -> None:
        super().__init__(file)
        self._definitions = definitions

    def reducer_override(self, obj: Any) -> Any:
        if token := self._definitions.tokens.get(id(obj)):
            return pickling.look_up, (CLASS, token)
        if type(obj) is FunctionType and (name := self._definitions.name_of(obj.__globals__)):
            if obj.__globals__.get(own := obj.__qualname__) is obj:
                return pickling.look_up, (name, own)
            return pickling.reduce_function(obj, name)
        return super().reducer_override(obj)

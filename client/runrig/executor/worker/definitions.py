"""Keeps the client's globals and classes in a worker, from one call to the next.

Each is set only when its version differs from the one that was last set. So what an initializer or
an earlier call made of it stays, until the client itself changes it.
"""

import builtins
import importlib
import linecache
import sys
from collections import defaultdict
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from . import by_value, pickling
from .memory import Bytes, as_file
from .wire import CLASS, LINES, MODULE, NAMESPACE, Definition, Key, Piece

MAX_KEPT = 10_000  # Of classes, and of namespaces that belong to no module.


class Definitions:
    def __init__(self, read: Callable[[Piece], Bytes]) -> None:
        self._read = read
        self.modules: dict[str, ModuleType] = {"__main__": _empty_module("__main__")}
        self._classes: dict[str, type] = {}  # By the token that the client gave each.
        self.tokens: dict[int, str] = {}  # By the id of the class.
        self._versions: dict[str, dict[str, str]] = defaultdict(dict)  # By the parts of the key.
        self._ids: dict[str, dict[str, int]] = defaultdict(dict)  # Of globals that the client set.
        # These are about the latest context.
        self.left_out: dict[str, str] = {}  # Globals that could not be pickled, and why.
        self._wanted: dict[Key, Definition] = {}
        self._visited: set[Key] = set()
        self._joint: dict[Piece, list[Any]] = {}  # Globals that were pickled together.

    def apply(self, definitions: dict[Key, Definition], inherited: frozenset[Key]) -> None:
        self._forget_oldest()
        self._wanted, self._visited, self.left_out, self._joint = definitions, set(), {}, {}
        for key in definitions:
            if key not in self._visited and key not in inherited:
                self._define(key)
        self._joint = {}

    def look_up(self, kind: str, name: str) -> Any:
        if kind in (MODULE, NAMESPACE):
            return self._module(name) if kind == MODULE else vars(self._module(name))
        self._define((kind, name))
        if name in self.left_out:
            raise NameError(name, name=name)
        return self._classes[name] if kind == CLASS else vars(self._module(kind))[name]

    def look_up_inherited(self, kind: str, name: str) -> Any:
        """Find what a parent's value refers to, and first load all that it may use."""
        keys = [k for k in self._wanted if k == (kind, name) or (kind, name) == (NAMESPACE, k[0])]
        for key in keys:
            self._define(key)
            keys += [each for each in self._wanted[key][2] if each not in keys]
        return self.look_up(kind, name)

    def _module(self, name: str) -> ModuleType:
        """`=name` is imported. `name#number` is a namespace that belongs to no module."""
        if name.startswith("="):
            return importlib.import_module(name[1:])
        if name not in self.modules:
            self.modules[name] = _empty_module(name.partition("#")[0])
            if "#" not in name:
                sys.modules[name] = self.modules[name]
        return self.modules[name]

    def _define(self, key: Key) -> None:
        (kind, name), (version, piece, uses, position) = key, self._wanted[key]
        versions = self._versions[kind]
        self._visited.add(key)
        if piece is None:
            self._leave_out(kind, name, why=version)
        elif name not in versions and self._is_set(kind, name):
            versions[name] = version  # The worker set it first, so its value stays.
        elif versions.get(name) != version:
            try:
                self._load(key, version, piece, position)
            except BaseException:
                if versions.get(name) == version:
                    versions[name] = ""  # It is only half loaded, so the next call tries again.
                raise
            for each in uses:  # These cannot wait, as unpickling an instance may run its methods.
                if each not in self._visited:
                    self._define(each)

    def _is_set(self, kind: str, name: str) -> bool:
        is_global = kind not in (CLASS, LINES) and not name.startswith("__")
        return is_global and name in vars(self._module(kind))

    def _leave_out(self, kind: str, name: str, why: str) -> None:
        """A value that the worker made for itself stays. An older one from the client must not."""
        namespace = vars(self._module(kind))
        if self._ids[kind].get(name) == id(namespace.get(name)):
            namespace.pop(name, None)
            self._versions[kind][name] = ""
        if name not in namespace:
            self.left_out[name] = why

    def _load(self, key: Key, version: str, piece: Piece, position: int | None) -> None:
        """A piece has two pickles: one makes the value, and the other fills it."""
        kind, name = key
        if position is None:
            unpickler = pickling.Unpickler(as_file(self._read(piece)), self.look_up)
            value = unpickler.load()
        else:
            if piece not in self._joint:
                self._joint.setdefault(piece, pickling.loads(self._read(piece), self.look_up))
            value = self._joint[piece][position]
        if self._versions[kind].get(name) == version:  # Something that it uses has loaded it.
            return
        self._versions[kind][name] = version
        if kind == CLASS:  # A class that has changed is filled again, so its instances follow.
            self.tokens.setdefault(id(self._classes.setdefault(name, value)), name)
        elif kind == LINES:
            linecache.cache[name] = (0, None, value, name)
        else:
            vars(self._module(kind))[name] = value
            self._ids[kind][name] = id(value)
        if position is None:
            unpickler.load()

    def _forget_oldest(self) -> None:
        while len(self._classes) > MAX_KEPT:
            token = next(iter(self._classes))
            self.tokens.pop(id(self._classes.pop(token)), None)
            del self._versions[CLASS][token]
        if len(self.modules) > MAX_KEPT:
            for name in [name for name in self.modules if "#" in name][: MAX_KEPT // 2]:
                del self.modules[name]
                self._versions.pop(name, None)
                self._ids.pop(name, None)


def _empty_module(name: str) -> ModuleType:
    module = ModuleType(name)
    vars(module)["__builtins__"] = builtins  # C code that imports looks in its caller's globals.
    return module


class ResultPickler(pickling.Pickler):
    """What came from the client goes back as a reference, so that it keeps its identity."""

    def __init__(
        self, file: Any, definitions: Definitions, in_band: Callable[[Any], bool] | None = None
    ) -> None:
        super().__init__(file, in_band)
        self._tokens, self._modules = definitions.tokens, definitions.modules

    def reducer_override(self, obj: Any) -> Any:
        if token := self._tokens.get(id(obj)):
            return pickling.look_up, (CLASS, token)
        if type(obj) is FunctionType:
            name = obj.__globals__.get("__name__", "")
            if getattr(self._modules.get(name), "__dict__", None) is obj.__globals__:
                if obj.__globals__.get(obj.__qualname__) is obj:
                    return pickling.look_up, (name, obj.__qualname__)
                namespace = by_value.Deferred(pickling.look_up, NAMESPACE, name)
                return by_value.reduce_function(obj, namespace)
        return super().reducer_override(obj)

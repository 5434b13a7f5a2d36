"""Pickling for a worker: an object, and apart from it each global and class that it needs."""

import functools
import io
import linecache
import pickle
import secrets
import sys
import threading
import typing
import weakref
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from runrig.functions import bytecode
from runrig.functions.parcels import Blob
from runrig.functions.sources import Sources
from runrig.functions.worker import pickling
from runrig.functions.worker.wire import CLASS, LINES, Key

LARGE = 64 << 10  # such a global is not pickled again for every call

_CACHED = type(functools.cache(len))
_FRESH = (type(threading.Lock()), type(threading.RLock()), threading.local)

# For the whole process, so that a class from one executor's result can go to another's workers.
_tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


class Pickled(NamedTuple):
    value: object
    blob: Blob | None
    uses: dict[Key, Any]  # for each, the namespace or the class to take it from
    problem: str = ""


def look_up(kind: str, name: str) -> Any:
    """What a result refers to."""
    if kind == CLASS:
        return _classes[name]
    if kind == pickling.NAMESPACE:
        return vars(sys.modules[name])
    return getattr(sys.modules[kind], name)


class Snapshot:
    """Definitions as they were when each was first needed, for one `submit` or one `map`."""

    def __init__(self, sources: Sources, large: dict[Key, Pickled]) -> None:
        self.definitions: dict[Key, Pickled] = {}
        self.sources, self._large = sources, large

    def add(self, uses: dict[Key, Any]) -> None:
        """All or none."""
        found: dict[Key, Pickled] = {}
        wanted = list(uses.items())
        for key, origin in wanted:
            if key not in self.definitions and key not in found:
                found[key] = self._define(key, origin)
                wanted += found[key].uses.items()
        self.definitions |= found

    def _define(self, key: Key, origin: Any) -> Pickled:
        kind, name = key
        if kind == LINES:
            return Pickled(origin, _lines(name, origin), {})
        value = origin if kind == CLASS else origin.get(name)
        if (earlier := self._large.get(key)) and earlier.value is value:
            return earlier
        pickler = Pickler(file := io.BytesIO(), self.sources, defining=True)
        try:
            pickler.define(key, value)
            pickled = Pickled(value, Blob(file.getvalue()), pickler.uses)
        except Exception as error:
            if kind == CLASS:
                raise pickle.PicklingError(f"the class {origin.__qualname__}: {error}") from error
            return Pickled(value, None, {}, str(error))  # the worker may never use it
        if file.tell() > LARGE:
            self._large[key] = pickled
        return pickled


class Pickler(pickling.Pickler):
    def __init__(self, file: Any, sources: Sources, defining: bool = False) -> None:
        super().__init__(file)
        self.uses: dict[Key, Any] = {}
        self._sources, self._defining = sources, defining
        self._subject: object = None

    def define(self, key: Key, value: Any) -> None:
        """As the worker's `Definitions` loads it."""
        first, rest = value, None
        if key[0] == CLASS:
            make, parts, state, _, _, fill = super().reducer_override(value)
            state[0].pop("__slotnames__", None)  # pickling an instance leaves it there
            first, rest = pickling.Reduced(make, *parts), (fill, state)
            if value.__module__ == "__main__" and self._is_global(value, _main()):
                self.uses["__main__", value.__qualname__] = _main()
        elif type(value) is FunctionType and self._key_of(value) == key:
            make, parts, state, _, _, fill = self._by_value(value, key[0])
            first, rest = pickling.Reduced(make, *parts), (fill, state)
        else:
            self._subject = value if type(value) is object or self._key_of(value) == key else None
        self.dump(first)
        self.dump(rest)

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is FunctionType or kind is _CACHED:
            return self._function(obj)
        if issubclass(kind, type):
            return self._class(obj)
        if kind is CodeType:
            self._note(obj)
        elif kind is ModuleType and self._has_no_source(obj.__name__):
            return self._module(obj)
        elif kind is typing.NewType:
            return typing.NewType, (obj.__name__, obj.__supertype__)
        elif kind in _FRESH and self._defining:  # a local pool's workers have their own too
            return {_FRESH[0]: threading.Lock, _FRESH[1]: threading.RLock}.get(kind, kind), ()
        elif kind is object and (name := self._sentinel(obj)):
            return self._refer(("__main__", name), _main())
        return super().reducer_override(obj)

    def _function(self, function: Any) -> Any:
        if function is not self._subject and (key := self._key_of(function)):
            return self._refer(key, _globals_of(function))
        if type(function) is _CACHED:
            home = sys.modules.get(function.__module__)
            if function is not self._subject and home and self._is_global(function, vars(home)):
                return NotImplemented
            return pickling.make_cached, (function.__wrapped__, function.cache_parameters())
        if name := self._namespace(function.__globals__):
            return self._by_value(function, name)
        reduced = super().reducer_override(function)
        if reduced is NotImplemented:
            return reduced
        # A lambda or a closure. It shares its module's globals, unless it has no need of them.
        namespace, used = function.__globals__, bytecode.uses(function.__code__)
        values = (namespace[name] for name in used.names if name in namespace)
        if used.writes or not all(isinstance(value, ModuleType) for value in values):
            return pickling.reduce_function(function, f"={namespace['__name__']}")
        return reduced

    def _by_value(self, function: FunctionType, name: str) -> Any:
        namespace, used = function.__globals__, bytecode.uses(function.__code__)
        imports: list[str] = []
        for each in (*used.names, *(("__package__",) if used.imports else ())):
            if each in namespace:
                self.uses[name, each] = namespace
                if isinstance(namespace[each], ModuleType):
                    imports += bytecode.submodules(namespace[each], used.attributes)
        return pickling.reduce_function(function, name, imports)

    def _class(self, kind: type) -> Any:
        if kind not in _tokens:
            if getattr(kind, "__module__", None) in self._sources.gone:
                cloudpickle.register_pickle_by_value(sys.modules[kind.__module__])
            reduced = super().reducer_override(kind)
            if reduced is NotImplemented or len(reduced) == 2:
                return reduced
            _classes[_tokens.setdefault(kind, secrets.token_hex(8))] = kind
        return self._refer((CLASS, _tokens[kind]), kind)

    def _module(self, module: ModuleType) -> Any:
        namespace = vars(module)
        for name in [name for name in namespace if not name.startswith("__")]:
            self.uses[module.__name__, name] = namespace
        return pickling.look_up, (pickling.MODULE, module.__name__)

    def _note(self, code: CodeType) -> None:
        self._sources.seek(bytecode.uses(code).imports)
        if lines := linecache.getlines(code.co_filename):  # for tracebacks
            self.uses[LINES, code.co_filename] = lines

    def _refer(self, key: Key, origin: Any) -> Any:
        self.uses[key] = origin
        return pickling.look_up, key

    def _sentinel(self, value: object) -> str | None:
        """`MISSING = object()` must be one object, wherever a definition has it."""
        if not self._defining or value is self._subject:
            return None
        return next((name for name, each in _main().copy().items() if each is value), None)

    def _key_of(self, function: Any) -> Key | None:
        """If it is a global, under its own name, that no worker could import."""
        if type(function) not in (FunctionType, _CACHED):
            return None
        namespace = _globals_of(function)
        name = self._is_global(function, namespace) and self._namespace(namespace)
        return (name, function.__qualname__) if name else None

    def _namespace(self, namespace: dict[str, Any]) -> str | None:
        """What a worker calls it, or None if it is a module that a worker can import."""
        name = str(namespace.get("__name__"))
        if getattr(sys.modules.get(name), "__dict__", None) is not namespace:
            return f"{name}#{id(namespace)}"
        return name if self._has_no_source(name) else None

    def _has_no_source(self, name: str) -> bool:
        return (
            name == "__main__"
            or name in self._sources.gone
            or name in cloudpickle.list_registry_pickle_by_value()
        )

    @staticmethod
    def _is_global(value: Any, namespace: dict[str, Any]) -> bool:
        return namespace.get(getattr(value, "__qualname__", "")) is value


def _main() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def _globals_of(function: Any) -> dict[str, Any]:
    inner = function.__wrapped__ if type(function) is _CACHED else function
    return getattr(inner, "__globals__", {})


_pickled_lines: dict[str, tuple[list[str], Blob]] = {}


def _lines(file: str, lines: list[str]) -> Blob:
    if (known := _pickled_lines.get(file)) is None or known[0] is not lines:
        if len(_pickled_lines) > 1000:
            _pickled_lines.clear()
        known = _pickled_lines[file] = (lines, Blob(pickle.dumps(lines) + pickle.dumps(None)))
    return known[1]

"""Pickles an object for a worker, and separately each global and class that it needs."""

import enum
import functools
import io
import linecache
import pickle
import re
import sys
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from runrig.executor.pickling import bytecode, class_tokens, library_objects
from runrig.executor.pickling.blobs import Payload
from runrig.executor.pickling.local_modules import LocalModules
from runrig.executor.worker import by_value, manager_proxies, pickling
from runrig.executor.worker.by_value import Deferred
from runrig.executor.worker.pickling import look_up
from runrig.executor.worker.wire import CLASS, LINES, MODULE, NAMESPACE, Key

LARGE = 64 << 10  # A global past this size is not pickled again for every call.

_CACHED = type(functools.cache(len))
_STATELESS = (type, FunctionType, BuiltinFunctionType, ModuleType, enum.Enum, Deferred)
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8  # These are among a class's __flags__.

_lines: dict[str, "Pickled"] = {}


class Pickled(NamedTuple):
    value: object
    version: str  # If there is no payload, this says why it could not be pickled.
    payload: Payload | None
    uses: dict[Key, Any]  # Each has the namespace or the class to take it from.
    mutables: dict[int, object]  # The objects in a global that can be changed, by id.
    position: int | None = None  # In the payload, if several globals share one.


def find_original(kind: str, name: str) -> Any:
    """Return the client's own class, namespace or global that a result refers to."""
    if kind == CLASS:
        return class_tokens.classes[name]
    return vars(sys.modules[name]) if kind == NAMESPACE else getattr(sys.modules[kind], name)


class Snapshot:
    """Definitions as they were when each was first needed, for one `submit` or one `map`."""

    def __init__(self, modules: LocalModules, large: dict[Key, Pickled]) -> None:
        self.definitions: dict[Key, Pickled] = {}
        self.origins: dict[Key, Any] = {}  # The namespace or the class that each was taken from.
        self.proxies: list[object] = []  # A Manager deletes an object that has none left.
        self.modules, self._large = modules, large

    def copy(self) -> "Snapshot":
        other = Snapshot(self.modules, self._large)
        other.definitions, other.origins = self.definitions.copy(), self.origins.copy()
        return other

    def add(self, uses: dict[Key, Any]) -> None:
        """Pickle these definitions and all that they use. If that raises, none is added."""
        found: dict[Key, Pickled] = {}
        wanted = list(uses.items())
        for key, origin in wanted:
            if key not in self.definitions and key not in found:
                found[key] = self._define(key, origin)
                wanted += found[key].uses.items()
        # Globals that share an object, as a model and its optimizer do, must go in one pickle.
        for keys in _overlapping(found):
            joint_key = ("", " ".join(found[key].version for key in keys))
            values = [found[key].value for key in keys]
            joint = self._large.get(joint_key) or self._pickle(joint_key, values)
            for position, key in enumerate(keys if joint.payload else ()):
                found[key] = found[key]._replace(payload=joint.payload, position=position)
        self.definitions |= found
        self.origins.update(wanted)

    def _define(self, key: Key, origin: Any) -> Pickled:
        kind, name = key
        if kind == LINES:
            return _pickle_lines(name, origin)
        value = origin if kind == CLASS else origin.get(name)
        earlier = self._large.get(key)
        return earlier if earlier and earlier.value is value else self._pickle(key, value)

    def _pickle(self, key: Key, value: Any) -> Pickled:
        make = _CodePickler if callable(value) else Pickler
        pickler = make(file := io.BytesIO(), self.modules, defining=True)
        try:
            mutables = pickler.define(key, value)
            payload = Payload(file.getvalue())
        except Exception as error:
            if key[0] == CLASS:
                raise pickle.PicklingError(f"the class {value.__qualname__}: {error}") from error
            return Pickled(value, str(error), None, {}, {})  # The worker may never use it.
        # Sent twice, an enum would have two sets of members that are not equal.
        version = key[1] if pickler.enum else payload.digest[:24]
        pickled = Pickled(value, version, payload, pickler.uses, mutables)
        if len(payload.data) > LARGE:
            self._large[key] = pickled
        return pickled


def _overlapping(found: dict[Key, Pickled]) -> list[list[Key]]:
    """Return the groups of globals that share a mutable object."""
    groups: list[list[Key]] = []
    for key in (key for key, each in found.items() if each.mutables):
        ids = found[key].mutables.keys()
        near = [g for g in groups if not all(ids.isdisjoint(found[k].mutables.keys()) for k in g)]
        groups = [*(g for g in groups if g not in near), [*(k for g in near for k in g), key]]
    return [group for group in groups if len(group) > 1]


class Pickler(pickling.Pickler):
    """`defining` is for a global or a class, as opposed to a call's function or arguments."""

    def __init__(self, file: Any, modules: LocalModules, defining: bool = False) -> None:
        super().__init__(file)
        self.uses: dict[Key, Any] = {}
        self.proxies: list[object] = []
        self._modules, self._defining = modules, defining
        self._subject: object = None  # It is being defined, so it must not become a reference.
        self.enum: type | None = None  # It is being defined, with its members.

    def define(self, key: Key, value: Any) -> dict[int, object]:
        """Write the two pickles that the worker's `Definitions` loads. Return their mutables."""
        # Another executor's token for a class is defined as a reference to this one's.
        if key[0] == CLASS and key[1] == self._modules.class_tokens.of(value):
            bases = [base for base in value.__mro__[1:] if self._is_copied(base)]
            make, fill = by_value.split_class(value, bases)
            self.enum = value if isinstance(value, enum.EnumType) else None
            self._use_globals_of_class(value)
        elif type(value) is FunctionType and self._key_of(value) == key:
            maker, parts, state = self._copy_function(value)[:3]
            make, fill = Deferred(maker, *parts), [Deferred(by_value.fill_function, value, state)]
        elif _is_empty(value) and (module := self._modules.holder(key[1], value)):
            make, fill = Deferred(getattr, module, key[1]), []  # As by `from module import CACHE`.
        else:
            self._subject = value if type(value) is object or self._key_of(value) == key else None
            self.dump(value)
            self.dump(None)
            return {
                number: obj for number, (_, obj) in self.memo.copy().items() if _is_mutable(obj)
            }
        self.dump(make)
        self.dump(fill)
        return {}

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is FunctionType or kind is _CACHED:
            return self._function(obj)
        if issubclass(kind, type) and self._is_copied(obj):
            return self._refer((CLASS, self._modules.class_tokens.of(obj)), obj)
        if kind is CodeType:
            self._modules.seek(bytecode.uses(obj).imports)
            if lines := linecache.getlines(obj.co_filename):  # They are for tracebacks.
                self.uses[LINES, obj.co_filename] = lines
        elif kind is ModuleType and has_no_source(obj.__name__, self._modules):
            self.uses |= {(obj.__name__, n): vars(obj) for n in vars(obj) if not n.startswith("__")}
            return look_up, (MODULE, obj.__name__)
        elif kind is self.enum:
            return by_value.reduce_member(obj)
        elif (
            kind is object
            and self._defining
            and obj is not self._subject
            and (name := _name_of(obj))
        ):
            return self._refer(("__main__", name), _main())
        elif not issubclass(kind, type | Deferred) and (
            reduced := library_objects.reduce(obj, self._defining)
        ):
            if reduced[0] is manager_proxies.connect:
                self.proxies.append(obj)
            return reduced
        return super().reducer_override(obj)

    def _function(self, function: Any) -> Any:
        if function is not self._subject and (key := self._key_of(function)):
            return self._refer(key, vars(sys.modules[key[0]]))
        if is_in_its_module(function) and not has_no_source(function.__module__, self._modules):
            return NotImplemented
        if type(function) is _CACHED:
            return by_value.make_cached, (function.__wrapped__, function.cache_parameters())
        return self._copy_function(function)

    def _copy_function(self, function: FunctionType) -> Any:
        """Its globals are sent separately, so that all functions of a namespace share them."""
        namespace, used = function.__globals__, bytecode.uses(function.__code__)
        name, names = str(namespace.get("__name__")), bytecode.global_names(used, namespace)
        imported = [namespace[each] for each in names if isinstance(namespace[each], ModuleType)]
        is_module = getattr(sys.modules.get(name), "__dict__", None) is namespace
        if not (is_module and has_no_source(name, self._modules)):
            # A lambda or a closure makes the worker import its module only if it needs to.
            if is_module and (used.writes_globals or len(imported) < len(names)):
                return by_value.reduce_function(function, Deferred(look_up, NAMESPACE, f"={name}"))
            name = f"{name}#{id(namespace)}"
        self.uses |= {(name, each): namespace for each in names}
        imports = [each for m in imported for each in bytecode.submodules(m, used.attributes)]
        return by_value.reduce_function(function, Deferred(look_up, NAMESPACE, name), imports)

    def _use_globals_of_class(self, kind: type) -> None:
        """Plain `pickle` finds a class by its name, and `get_type_hints` evaluates strings."""
        if kind.__module__ == "__main__":
            hints = (h for h in vars(kind).get("__annotations__", {}).values() if type(h) is str)
            names = re.findall(r"\w+", " ".join(hints))
            names += [kind.__qualname__.partition(".")[0]] if is_in_its_module(kind) else []
            self.uses |= {("__main__", name): _main() for name in names if name in _main()}

    def _refer(self, key: Key, origin: Any) -> Any:
        self.uses[key] = origin
        return look_up, key

    def _key_of(self, function: Any) -> Key | None:
        """Return its key if it is a global, under its own name, that no worker could import."""
        if type(function) in (FunctionType, _CACHED) and is_in_its_module(function):
            key = (function.__module__, function.__qualname__)
            return key if "." not in key[1] and has_no_source(key[0], self._modules) else None
        return None

    def _is_copied(self, kind: type) -> bool:
        if kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE:  # It is written in C.
            return False
        return not is_in_its_module(kind) or has_no_source(kind.__module__, self._modules)


class _CodePickler(Pickler):
    """A decorator may keep the script's namespace. Looking for that would be slow in large data."""

    def persistent_id(self, obj: object) -> str | None:
        return "__main__" if type(obj) is dict and obj is _main() else None


def _main() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def _name_of(sentinel: object) -> str | None:
    """`MISSING = object()` must be one object, wherever a definition has it."""
    return next((name for name, each in _main().copy().items() if each is sentinel), None)


def has_no_source(name: str, modules: LocalModules) -> bool:
    """Whether no worker could import this module, so that what is in it must be copied."""
    if name == "__main__" or name in modules.gone:
        return True
    registered = cloudpickle.list_registry_pickle_by_value()
    return any(f"{name}.".startswith(f"{each}.") for each in registered)


def is_in_its_module(value: Any) -> bool:
    found = sys.modules.get(getattr(value, "__module__", ""))
    for name in getattr(value, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is value


def _is_empty(value: Any) -> bool:
    return type(value) in (dict, list, set) and not value


def _is_mutable(obj: object) -> bool:
    kind = type(obj)
    return (kind.__hash__ is None or kind.__dictoffset__ != 0) and not issubclass(kind, _STATELESS)


def _pickle_lines(file: str, lines: list[str]) -> Pickled:
    if file not in _lines or _lines[file].value is not lines:
        if len(_lines) > 1000:
            _lines.clear()
        payload = Payload(pickle.dumps(lines) + pickle.dumps(None))
        _lines[file] = Pickled(lines, payload.digest[:24], payload, {}, {})
    return _lines[file]

"""Digests what a pickle would hold, in a form that is the same in every process.

A pickle's bytes also show the order of its sets, which equal strings are one object, and where its
code was written. This walks the same objects, taken apart by the same `Pickler`, and leaves those
out. It keeps the order of a dict, and which mutable objects are shared, since a call can see both.
"""

import dataclasses
import hashlib
import io
import marshal
import pickle
import secrets
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar

from runrig.executor.durable import arrays, code
from runrig.executor.durable.code import MARSHAL_VERSION, Reach
from runrig.executor.pickling.futures import Parent
from runrig.executor.pickling.local_modules import LocalModules
from runrig.executor.pickling.snapshot import Pickler
from runrig.executor.worker import by_value
from runrig.executor.worker.pickling import look_up
from runrig.executor.worker.wire import LINES, PLAIN, PROTOCOL, Key

SORTING_DEPTH = 6  # The members of a set are sorted by what lies this near to them.
REWALKED = 10_000  # A value with more objects than this is walked once, however often it appears.

# No call can change the hashable objects of these, so it cannot matter whether two are one.
_VALUE_PACKAGES = {
    *("builtins", "datetime", "decimal", "fractions", "pathlib", "re", "uuid", "zoneinfo"),
    *("numpy", "pandas", "types", "typing"),
}
_INCIDENTAL = {
    *("__firstlineno__", "__static_attributes__"),
    *("__pydantic_core_schema__", "__pydantic_serializer__", "__pydantic_validator__"),
}
_END = object()


class Fingerprint(NamedTuple):
    digest: bytes
    uses: tuple[Key, ...]  # The globals and classes that it refers to, in the order met.
    namespaces: tuple[str, ...]  # Those of its functions. Their ids are not in the digest.
    reach: Reach


def of_values(modules: LocalModules, values: Iterable[object]) -> Fingerprint:
    walker = _Walker(modules)
    for value in values:
        walker.dump(value)
    return walker.fingerprint()


def of_definition(modules: LocalModules, key: Key, value: object) -> Fingerprint:
    walker = _Walker(modules, defining=True)
    if callable(value):  # A decorator's reference to the script's namespace is sent as such.
        walker.script = vars(sys.modules["__main__"])
    walker.define(key, value)
    return walker.fingerprint()


def without_id(namespace: str) -> str:
    return namespace.partition("#")[0]


class _Walker(Pickler):
    def __init__(self, modules: LocalModules, defining: bool = False) -> None:
        super().__init__(io.BytesIO(), modules, defining)
        self.script: object = _END
        self._hash = hashlib.sha256()
        self._seen: dict[int, tuple[int, object]] = {}  # It keeps each alive, so no id is reused.
        self._count = 0
        self._depth = sys.maxsize
        self._namespaces: list[str] = []
        self._imported: set[str] = set()
        self._reaches: list[Reach] = []

    def fingerprint(self) -> Fingerprint:
        uses = tuple(key for key in self.uses if key[0] != LINES)
        reach = Reach(frozenset(self._imported)).joined(*self._reaches)
        return Fingerprint(self._hash.digest(), uses, tuple(self._namespaces), reach)

    def dump(self, obj: object) -> None:
        """It keeps a stack of its own, so that it can go as deep as a pickler does."""
        stack: list[tuple[object, Iterator[object]]] = [(None, iter((obj,)))]
        while stack:
            each = next(stack[-1][1], _END)
            if each is _END:
                self._leave(stack.pop()[0])
            elif type(each) in PLAIN:
                self._write(each)
            elif seen := self._seen.get(id(each)):
                self._write(["seen", seen[0]])
            elif len(stack) <= self._depth:
                self._count += 1
                self._seen[id(each)] = self._count, each
                stack.append((each, iter(self._open(each))))

    def _write(self, plain: Any) -> None:
        self._hash.update(marshal.dumps(plain, MARSHAL_VERSION))

    def _leave(self, obj: object) -> None:
        self._hash.update(b"\xff")  # No marshalled value begins with this.
        if obj is not None and _is_value(obj) and self._count - self._seen[id(obj)][0] < REWALKED:
            del self._seen[id(obj)]

    def _open(self, obj: Any) -> Iterable[object]:
        """Write what kind of object it is, and return its parts."""
        kind = type(obj)
        if obj is self.script:
            self._write(["script"])
        elif kind is list or kind is tuple:
            return self._sequence(kind.__name__, obj)
        elif kind is dict:
            return self._sequence("dict", [*obj, *obj.values()])
        elif kind is set or kind is frozenset:
            return self._sequence(kind.__name__, self._sorted(obj))
        elif kind is CodeType:
            self.reducer_override(obj)  # This finds the local modules that it imports.
            digest, reach = code.describe(obj)
            self._reaches.append(reach)
            self._write(["code", digest])
        elif kind in (bytearray, memoryview, pickle.PickleBuffer):
            view = memoryview(obj)
            digest = hashlib.sha256(view if view.c_contiguous else view.tobytes()).digest()
            self._write([kind.__name__, digest])
        else:
            return self._object(obj)
        return ()

    def _sequence(self, name: str, parts: Any) -> Iterable[object]:
        if PLAIN.issuperset(map(type, parts)):
            self._write([name, parts])
            return ()
        self._write([name])
        return parts  # type: ignore[no-any-return]

    def _sorted(self, members: Iterable[object]) -> list[object]:
        """Members that look alike stay in hash order, which at worst makes a call run again."""
        return sorted(members, key=self._sorting_key)

    def _sorting_key(self, member: Any) -> bytes:
        if type(member) in PLAIN:
            return marshal.dumps(member, MARSHAL_VERSION)
        if self._depth <= 1:
            return b""
        walker = _Walker(self._modules, self._defining)
        walker.enum, walker.script = self.enum, self.script
        walker._depth = min(SORTING_DEPTH, self._depth // 3)  # Sets of sets must not cost a power.
        walker.dump(member)
        return walker._hash.digest()

    def _object(self, obj: Any) -> Iterable[object]:
        kind = type(obj)
        if issubclass(kind, Parent):  # One whose executor has no key is like no other.
            obj.key = obj.key or secrets.token_bytes(32)
            self._write(["future", obj.key])
            return ()
        if kind is ModuleType:
            self._imported.add(obj.__name__)
        if kind is TypeVar:  # cloudpickle gives each a random id.
            self._write(["TypeVar", obj.__name__, obj.__covariant__, obj.__contravariant__])
            return obj.__bound__, obj.__constraints__
        if (reduced := self.reducer_override(obj)) is NotImplemented:
            if (parts := arrays.contents(obj)) is not None:
                self._write(["contents"])
                return kind, *parts
            reduced = self._reduce(obj)
        if isinstance(reduced, str):
            module = pickle.whichmodule(obj, reduced)  # type: ignore[attr-defined]
            self._imported.add(module)
            self._write(["global", module, reduced])
            return ()
        return self._call(obj, *reduced)

    def _reduce(self, obj: Any) -> Any:
        """Do as `pickle` does with what `reducer_override` leaves to it."""
        kind = type(obj)
        if reducer := self.dispatch_table.get(kind):
            return reducer(obj)
        if kind is FunctionType or issubclass(kind, type):
            return obj.__qualname__
        return obj.__reduce_ex__(PROTOCOL)

    def _call(self, obj: object, function: Any, args: Any, *rest: Any) -> Iterable[object]:
        state, items, pairs, setter = (*rest, None, None, None, None)[:4]
        if function is look_up:
            self._namespaces += [args[1]] if "#" in args[1] else []
            self._imported.update([args[1][1:]] if args[1].startswith("=") else ())
            args = args[0], without_id(args[1])
        elif function is by_value.make_function and state:
            state = self._without_imports(state)
        elif function is by_value.fill_function:
            args = args[0], self._without_imports(args[1])
        elif function is by_value.set_attribute and _is_incidental(*args):
            args = args[:2]
        elif type(obj).__reduce__ in (set.__reduce__, frozenset.__reduce__) and len(args) == 1:
            args = (self._sorted(args[0]),)
        self._write(["call"])
        flat = pairs and list(chain.from_iterable(pairs))
        return function, args, state, items and list(items), flat, setter

    def _without_imports(self, state: Any) -> Any:
        """Which submodules a function is sent with depends on what else the script has imported."""
        *rest, imports = state
        self._imported.update(imports)
        return tuple(rest)


def _is_incidental(kind: type, name: str, value: object) -> bool:
    """Say whether a class's attribute only repeats the others, in a form that is not stable."""
    if name == "__hash__":  # attrs writes the hash of a string into the one that it generates.
        return type(value) is FunctionType and value.__code__.co_filename.startswith("<attrs")
    if name == "__doc__":  # A dataclass's own has the `repr` of its defaults.
        return dataclasses.is_dataclass(kind) and str(value).startswith(f"{kind.__name__}(")
    return name in _INCIDENTAL


def _is_value(obj: object) -> bool:
    kind = type(obj)
    if kind is tuple:
        return True
    package = kind.__module__.partition(".")[0]
    if package == "pandas" and kind.__name__.endswith("Index"):
        return True
    is_hashed_by_value = kind.__hash__ not in (None, object.__hash__)
    return is_hashed_by_value and (package in _VALUE_PACKAGES or isinstance(obj, tuple))

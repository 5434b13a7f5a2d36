"""Packs a function and its arguments into an item, and the blobs that the item refers to."""

import contextlib
import inspect
import io
import operator
import pickle
import sys
import threading
from binascii import b2a_base64
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote

from runrig.executor.pickling import constant_functions
from runrig.executor.pickling.arrays import Arrays
from runrig.executor.pickling.blobs import Blob, Blobs, Payload
from runrig.executor.pickling.futures import ArgumentPickler, Parent
from runrig.executor.pickling.local_modules import LocalModules
from runrig.executor.pickling.snapshot import Pickled, Pickler, Snapshot
from runrig.executor.worker.memory import Bytes, Collector
from runrig.executor.worker.wire import (
    AHEAD,
    BLOB,
    NAME,
    PLAIN,
    PROTOCOL,
    Context,
    Definition,
    Key,
    Piece,
)
from runrig_shared import limits
from runrig_shared.home import Login

# These are bytes. An item holds 64K, and base64 adds a third.
INLINE_ARGUMENTS = 32 << 10
INLINE_CONTEXT = 12 << 10
INLINE_DEFINITION = 2 << 10
REPEATED = 32 << 10  # Once this much of a context has been sent inline, it becomes a blob.
MAX_PIECES, MAX_AHEAD = 32, 16
REMEMBERED_FUNCTIONS = 64
LONGEST_NAME = 40  # Every item has it.

_NOTE = "Runrig could not pickle {} of this call."


class Packed(NamedTuple):
    item: str
    blobs: tuple[Blob, ...]
    snapshot: Snapshot  # It keeps alive the classes that the result may refer to.
    parents: tuple[Parent[Any], ...] = ()  # The futures among its arguments.
    key: bytes = b""  # Only if its executor has one.


# It takes a call's arguments, its keywords and the futures among them.
KeyOfCall = Callable[[tuple[Any, ...], Mapping[str, Any], tuple[Parent[Any], ...]], bytes]


class KeyMaker(Protocol):
    def take_in(self, snapshot: Snapshot) -> None:
        """Look at its new definitions, while their objects are still as they were pickled."""

    def for_function(self, snapshot: Snapshot, function: object, chunked: bool) -> KeyOfCall: ...


class Packer:
    """The state of pickling that an executor keeps from one call to the next."""

    def __init__(self, login: Login) -> None:
        self.login, self.blobs, self.modules = login, Blobs(), LocalModules()
        self.keys: KeyMaker | None = None
        self.large: dict[Key, Pickled] = {}
        self.inlined: dict[str, int] = {}  # Bytes sent inline, by the context's digest.
        self.lock = threading.RLock()  # Pickling runs the user's code, which may submit.
        self.modules.refresh()  # Read the files before they can be edited.
        self._constant: dict[int, tuple[list[object], object, Function]] = {}  # By their ids.

    def pack(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Packed:
        """Pack a single call. Its function is pickled again unless it cannot have changed."""
        with self.lock:
            pickled = self._pickled(function, is_shared=_are_plain(args, kwargs))
        return pickled.pack(args, kwargs)

    def forget_blobs(self) -> None:
        self._constant.clear()
        self.blobs.clear()

    def _pickled(self, function: Callable[..., Any], is_shared: bool) -> "Function":
        self.modules.refresh()
        parts = None if self.keys else constant_functions.parts_of(function, self.modules)
        earlier, imports, pickled = self._constant.pop(id(function), ((), None, None))
        if parts is None:
            return Function(self, function)
        if not (pickled and _are_same(parts, earlier) and imports == self._imports()):
            pickled, imports = Function(self, function), self._imports()
            if not _are_same(parts, constant_functions.parts_of(function, self.modules) or ()):
                return pickled  # Another thread has changed it meanwhile.
        if len(self._constant) >= REMEMBERED_FUNCTIONS:
            self._constant.clear()
        self._constant[id(function)] = parts, imports, pickled
        return pickled if is_shared else pickled.copy()

    def _imports(self) -> object:
        return self.modules.bundle()[0], len(sys.modules), list(sys.path)


class Function:
    """A function, with its globals as they are now, to be called once or many times."""

    def __init__(
        self,
        packer: Packer,
        function: Callable[..., Any],
        chunked: bool = False,
        blobs: Blobs | None = None,
    ) -> None:
        self._packer, self.chunked = packer, chunked
        self._blobs = blobs or packer.blobs
        self._snapshot = Snapshot(packer.modules, packer.large)
        self._inherited, self._name = frozenset[Key](), _name_word(function)
        with packer.lock, _explaining("the function"):
            packer.modules.refresh()
            pickler = Pickler(file := io.BytesIO(), packer.modules)
            pickler.dump(function)
            self._function = Payload(file.getvalue())
            self._snapshot.proxies += pickler.proxies
            self._snapshot.add(pickler.uses)
            self._build_context()
            keys = None if blobs else packer.keys  # A worker's first calls are not looked up.
            self._keys = keys.for_function(self._snapshot, function, chunked) if keys else None

    def copy(self) -> "Function":
        """A call's arguments add to the snapshot, and a later call must not find those there."""
        other = object.__new__(Function)
        vars(other).update(vars(self), _snapshot=self._snapshot.copy())
        return other

    def pack(self, args: tuple[Any, ...], kwargs: Mapping[str, Any] | None = None) -> Packed:
        packed = self._pack(args, kwargs)
        if self._keys is None:
            return packed
        with self._packer.lock:
            return packed._replace(key=self._keys(args, kwargs or {}, packed.parents))

    def _pack(self, args: tuple[Any, ...], kwargs: Mapping[str, Any] | None) -> Packed:
        if _are_plain(args, kwargs):
            data = pickle.dumps(args, PROTOCOL)
            if len(data) <= INLINE_ARGUMENTS:
                word = self._blob_word or self._context_word()
                item = f"{word} {self._name} {_base64(data)}"
                return Packed(item, self._context_blobs, self._snapshot)
        with self._packer.lock:
            pickles, parents = self._dump(args, kwargs or {}, arrays := Arrays(self._blobs))
            with _explaining("an argument"):
                self._inherit(parents)
                pieces = _inline_or_blob(pickles)
            blobs = [self._blobs.wrap(each) for each in pieces if isinstance(each, Payload)]
            names = (BLOB + blob.name for blob in blobs)
            words = [next(names) if isinstance(each, Payload) else _base64(each) for each in pieces]
            words += [AHEAD + blob.name for blob in arrays.blobs.values()][:MAX_AHEAD]
            item = " ".join([self._blob_word or self._context_word(), self._name, *words])
            blobs += arrays.blobs.values()
            packed = Packed(item, (*self._context_blobs, *blobs), self._snapshot, tuple(parents))
        for parent in parents:
            parent.pass_on()
        return packed

    def _dump(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any], arrays: Arrays
    ) -> tuple[list[bytes], list[Parent[Any]]]:
        """Pickle each argument apart, so that a large one is the same blob in every call.

        The pickles have one memo, so what two arguments share is still shared.
        """
        packer, pieces = self._packer, []
        pickler = ArgumentPickler(file := Collector(), packer.modules, packer.login, arrays)
        for name, value in (*enumerate(([len(args), *kwargs], *args)), *kwargs.items()):
            try:
                pickler.dump(value)
            except Exception as error:
                which = "an argument" if self.chunked else f"argument {name!r}"
                error.add_note(_NOTE.format(which))
                raise
            pieces.append(b"".join(file))
            file.clear()
        self._snapshot.proxies += pickler.proxies
        self._packer.modules.refresh()
        known = pickler.uses.keys() <= self._snapshot.definitions.keys() - self._inherited
        if not known or self._packer.modules.bundle()[0] != self._generation:
            with _explaining("an argument"):
                self._snapshot.add(pickler.uses)
                self._inherited = frozenset()  # The arguments may use any of them.
                self._build_context()
        return pieces, pickler.parents

    def _inherit(self, parents: list[Parent[Any]]) -> None:
        """A parent's value may refer to classes and functions that this call does not name."""
        known = self._snapshot.definitions
        uses = {k: v for each in parents for k, v in each.origins.items() if k not in known}
        if uses:
            own = known.keys() - self._inherited
            self._snapshot.add(uses)
            self._inherited = frozenset(known.keys() - own)
            self._build_context()

    def _build_context(self) -> None:
        if self._packer.keys:
            self._packer.keys.take_in(self._snapshot)
        blobs: list[Blob] = []

        def piece(payload: Payload, inline_bytes: int = INLINE_DEFINITION) -> Piece:
            if len(payload.data) <= inline_bytes:
                return bytes(payload.data)
            blobs.append(self._blobs.wrap(payload))
            return blobs[-1].name

        # A request can name only so many blobs, so those go to the largest definitions.
        found = self._snapshot.definitions
        sizes = sorted(
            (len(each.payload.data) for each in found.values() if each.payload), reverse=True
        )
        threshold = max([INLINE_DEFINITION, *sizes[limits.MAX_BLOBS // 2 :][:1]])
        definitions: dict[Key, Any] = {}
        for key, each in found.items():
            data = piece(each.payload, threshold) if each.payload else None
            definitions[key] = tuple(Definition(each.version, data, (*each.uses,), each.position))
        self._generation, modules = self._packer.modules.bundle()
        function, bundle = piece(self._function), piece(modules, 256)
        context = Context(
            function, definitions, bundle, self._generation, self.chunked, self._inherited
        )
        self._context = Payload(pickle.dumps(tuple(context), PROTOCOL))
        self._context_blobs, self._blob_word = tuple(blobs), ""

    def _context_word(self) -> str:
        """Return the context itself, or its blob once it has proved large or frequent."""
        inlined, context = self._packer.inlined, self._context
        if len(inlined) > 10_000:
            inlined.clear()
        total = inlined[context.digest] = inlined.get(context.digest, 0) + len(context.data)
        if total <= REPEATED and len(context.data) <= INLINE_CONTEXT:
            return _base64(context.data)
        blob = self._blobs.wrap(context)
        self._context_blobs, self._blob_word = (*self._context_blobs, blob), BLOB + blob.name
        return self._blob_word


def _name_word(function: object) -> str:
    while isinstance(function, partial):
        function = function.func
    named = function if inspect.isroutine(function) or inspect.isclass(function) else type(function)
    name = str(getattr(named, "__qualname__", "")).rpartition("<locals>.")[2]
    return NAME + quote(name[:LONGEST_NAME], safe="<>", errors="replace")


def _are_same(parts: Sequence[object], others: Sequence[object]) -> bool:
    return len(parts) == len(others) and all(map(operator.is_, parts, others))


def _are_plain(args: tuple[Any, ...], kwargs: Mapping[str, Any] | None) -> bool:
    return not kwargs and PLAIN.issuperset(map(type, args))


def _inline_or_blob(pieces: list[bytes]) -> list[bytes | Payload]:
    """Keep the pieces that fit in the item, and make a payload for a blob of each other one."""
    arranged: list[bytes | Payload] = []
    room = INLINE_ARGUMENTS
    if len(pieces) > MAX_PIECES or sum(map(len, pieces)) <= room:
        pieces = [b"".join(pieces)]
    for piece in pieces:
        if len(piece) <= room:
            arranged.append(piece)
            room -= len(piece)
        else:
            arranged.append(Payload(piece))
    return arranged


def _base64(data: Bytes) -> str:
    return b2a_base64(data, newline=False).decode()


@contextlib.contextmanager
def _explaining(what: str) -> Iterator[None]:
    """Add a note to an error, which keeps the type that it has with a local pool."""
    try:
        yield
    except Exception as error:
        error.add_note(_NOTE.format(what))
        raise

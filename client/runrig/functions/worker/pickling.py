"""What pickling has in common in both directions.

A function that cannot be imported travels as its code and the name of its namespace. Unlike with
cloudpickle alone, its globals do not travel inside it, so that all functions can share them.
"""

import contextlib
import functools
import io
import marshal
import pickle
import sys
from collections.abc import Callable, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any

import cloudpickle

from .wire import PROTOCOL

_OWN_NAMES = ("runrig.functions.worker.pickling", "_runrig_worker.pickling")
_ATTRIBUTES = (
    "__name__",
    "__qualname__",
    "__module__",
    "__doc__",
    "__defaults__",
    "__kwdefaults__",
)


def look_up(kind: str, name: str) -> Any:
    """In a pickle, this stands for the `look_up` that is given to its `Unpickler`."""
    raise pickle.UnpicklingError(f"only an executor can find {name} in {kind}")


NAMESPACE, MODULE = "<namespace>", "<module>"  # kinds, beside those of definitions


class Reduced:
    """Unpickled, it is the result of the call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = (function, arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any) -> None:
        super().__init__(file, PROTOCOL)

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is CodeType:
            return marshal.loads, (_marshalled(obj, obj.co_filename),)
        if kind is CellType:  # the functions that share it fill it
            return make_cell, ()
        if issubclass(kind, BaseException) and _has_own_init(kind):
            return make_exception, (kind, obj.args), vars(obj)
        return super().reducer_override(obj)


class Unpickler(pickle.Unpickler):
    def __init__(self, pieces: Sequence[bytes], finder: Callable[[str, str], Any], at: int = 0):
        file: Any = io.BytesIO(pieces[0]) if len(pieces) == 1 else _Pieces(pieces)
        if at:
            file.seek(at)
        super().__init__(file)
        self._finder = finder

    def find_class(self, module: str, name: str) -> Any:
        if module in _OWN_NAMES:
            return self._finder if name == "look_up" else globals()[name]
        return super().find_class(module, name)


def loads(data: bytes, finder: Callable[[str, str], Any], at: int) -> Any:
    """Most small pickles do not name this module, and an `Unpickler` costs more than they do."""
    if len(data) < 1024 and b"worker.pickling" not in data:
        return pickle.loads(data[at:])
    return Unpickler([data], finder, at).load()


class _Pieces:
    """One file, without the copy that joining large pieces would make. No read spans two."""

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self._rest = [(io.BytesIO(piece), len(piece)) for piece in reversed(pieces)]

    def _file(self) -> io.BytesIO:
        while len(self._rest) > 1 and self._rest[-1][0].tell() == self._rest[-1][1]:
            self._rest.pop()
        return self._rest[-1][0]

    def read(self, size: int) -> bytes:
        return self._file().read(size)

    def readinto(self, buffer: Any) -> int:
        return self._file().readinto(buffer)

    def readline(self) -> bytes:
        return self._file().readline()


def reduce_function(function: FunctionType, namespace: str, imports: Sequence[str] = ()) -> Any:
    contents = {}
    for place, cell in enumerate(function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # it is empty
            contents[place] = cell.cell_contents
    attributes = {name: getattr(function, name) for name in _ATTRIBUTES} | vars(function)
    with contextlib.suppress(NameError):  # they may be evaluated only now
        attributes["__annotations__"] = function.__annotations__
    parts = (function.__code__, Reduced(look_up, NAMESPACE, namespace), function.__closure__)
    return make_function, parts, (attributes, contents, imports), None, None, fill_function


def make_function(code: CodeType, namespace: dict[str, Any], cells: Any) -> FunctionType:
    return FunctionType(code, namespace, closure=cells)


def fill_function(function: FunctionType, state: Any) -> None:
    attributes, contents, imports = state
    for name, value in attributes.items():
        setattr(function, name, value)
    for place, cell in enumerate(function.__closure__ or ()):
        if place in contents:
            cell.cell_contents = contents[place]
    for name in imports:
        if name not in sys.modules:
            with contextlib.suppress(ImportError):  # if it matters, using it will say so
                __import__(name)


def make_cell() -> CellType:
    return CellType()


def make_cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def make_exception(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    """Without its own `__init__`, which seldom takes what it left in `args`."""
    error = kind.__new__(kind, *arguments)
    inits = (vars(each).get("__init__") for each in kind.__mro__)
    next(each for each in inits if each and not isinstance(each, FunctionType))(error, *arguments)
    return error


def _has_own_init(kind: Any) -> bool:
    return (
        isinstance(kind.__init__, FunctionType)
        and kind.__reduce__ is BaseException.__reduce__
        and kind.__reduce_ex__ is object.__reduce_ex__
        and kind not in Pickler.dispatch_table
        and not getattr(kind, "__slots__", None)
    )


@functools.lru_cache(maxsize=4096)
def _marshalled(code: CodeType, file: str) -> bytes:
    """`file` is for the cache: equal code may come from two."""
    return marshal.dumps(code, 2)  # later versions vary with reference counts

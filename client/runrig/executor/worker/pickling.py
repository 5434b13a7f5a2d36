"""The pickler and unpickler for both calls and results. cloudpickle does what they leave out."""

import functools
import marshal
import pickle
import weakref
from collections.abc import Callable, Sequence
from importlib import import_module
from types import CellType, CodeType, FunctionType
from typing import Any

import cloudpickle

from . import by_value
from .memory import Bytes, as_file
from .wire import NAMESPACE, PROTOCOL

_PACKAGES = ("runrig.executor.worker", "_runrig_worker")  # This one, in the client and on a node.


def look_up(kind: str, name: str) -> Any:
    """In a pickle, this stands for the `look_up` that is given to its `Unpickler`."""
    raise pickle.UnpicklingError(f"only an executor can find {name} in {kind}")


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any, in_band: Callable[[Any], bool] | None = None) -> None:
        super().__init__(file, PROTOCOL, in_band)

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is CodeType:  # cloudpickle drops the name of its file, which tracebacks need.
            return load_code, (_dump_code(obj, obj.co_filename),)
        if kind is CellType:  # The functions that share it fill it.
            return by_value.make_cell, ()
        if kind is weakref.WeakKeyDictionary or kind is weakref.WeakValueDictionary:
            return kind, (), None, None, obj.items()
        if issubclass(kind, BaseException) and _has_own_init(kind):
            return by_value.make_natively, (kind, obj.args), vars(obj)
        return super().reducer_override(obj)


class Unpickler(pickle.Unpickler):
    """It finds this package under either of its names, and asks `finder` for definitions."""

    def __init__(
        self, file: Any, finder: Callable[[str, str], Any], buffers: Sequence[Bytes] = ()
    ) -> None:
        super().__init__(file, buffers=buffers)
        self._finder = finder

    def persistent_load(self, name: str) -> Any:
        return self._finder(NAMESPACE, name)

    def find_class(self, module: str, name: str) -> Any:
        package, _, submodule = module.rpartition(".")
        if package not in _PACKAGES:
            return super().find_class(module, name)
        if name == "look_up":
            return self._finder
        return getattr(import_module(f"{__package__}.{submodule}"), name)


def loads(data: Bytes, finder: Callable[[str, str], Any], buffers: Sequence[Bytes] = ()) -> Any:
    """Most small pickles do not name this package, and an `Unpickler` costs more than they do."""
    if len(data) < 1024 and b"worker." not in bytes(data):
        return pickle.loads(data, buffers=buffers)
    return Unpickler(as_file(data), finder, buffers).load()


def _has_own_init(kind: Any) -> bool:
    """Pickle would call this exception's `__init__` with its `args`, which seldom fit."""
    return (
        isinstance(kind.__init__, FunctionType)
        and kind.__reduce__ is BaseException.__reduce__
        and kind.__reduce_ex__ is object.__reduce_ex__
        and kind not in Pickler.dispatch_table
        and not getattr(kind, "__slots__", None)
    )


@functools.lru_cache(maxsize=4096)
def _dump_code(code: CodeType, file: str) -> bytes:
    """The cache keeps the bytes the same. Code from two files can be equal, so `file` is a key."""
    return marshal.dumps(code)


@functools.lru_cache(maxsize=4096)
def load_code(data: bytes) -> Any:
    return marshal.loads(data)

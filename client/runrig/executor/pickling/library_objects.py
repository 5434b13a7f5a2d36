"""Pickles those objects of libraries whose own pickling would fail, or change their meaning."""

import contextlib
import contextvars
import functools
import io
import mmap
import operator
import pickle
import struct
import sys
import threading
import typing
from types import FunctionType, ModuleType
from typing import Any

from runrig.executor.pickling.local_modules import is_local
from runrig.executor.worker import manager_proxies
from runrig.executor.worker.by_value import Deferred, make_instance, make_natively, set_state
from runrig.executor.worker.pickling import Pickler
from runrig.executor.worker.wire import PLAIN, PROTOCOL

# The workers of a local pool have their own of these too.
_FRESH: dict[type, Any] = {
    type(threading.Lock()): threading.Lock,
    type(threading.RLock()): threading.RLock,
    threading.local: threading.local,
}
_METHODS = ("method", "builtin_function_or_method")
_SHARED_BY_FORK = {
    f"multiprocessing.{name}"
    for name in ("connection", "heap", "queues", "sharedctypes", "synchronize")
}


def reduce(obj: Any, defining: bool) -> Any:
    """Return None to leave it to cloudpickle. `defining` says it is in a global or a class."""
    kind = type(obj)
    if (module_name := kind.__module__) in _SHARED_BY_FORK:
        raise pickle.PicklingError(
            f"a multiprocessing {kind.__name__} cannot be shared with a cluster's workers, which "
            "may be on other machines: return what you need from the call"
        )
    if module_name == "multiprocessing.managers" and issubclass(
        kind, sys.modules[module_name].BaseProxy
    ):
        key = bytes(sys.modules["multiprocessing"].current_process().authkey)
        return manager_proxies.connect, (key, *obj.__reduce__())
    if obj is sys.stdout or obj is sys.stderr:
        return getattr, (sys, "stdout" if obj is sys.stdout else "stderr")
    if kind is io.TextIOWrapper and not obj.closed and obj.writable():
        raise pickle.PicklingError("a file that is open for writing cannot be sent to a worker")
    if kind.__name__ in _METHODS:
        # `random.random` is a method of a hidden generator. Copies would draw the same numbers.
        module = _installed_module(type(obj.__self__))
        name = getattr(obj, "__name__", "")
        return (getattr, (module, name)) if module and getattr(module, name, None) == obj else None
    if module_name == "typing":
        return _remake_typing(obj)
    return (_refer_to_constant(obj) or _remake(obj)) if defining else None


def _remake(obj: Any) -> Any:
    """Rebuild an object that a local pool never pickles, because its workers inherit it."""
    kind: Any = type(obj)
    if kind in _FRESH:
        return _FRESH[kind], ()
    if kind is struct.Struct:
        return kind, (obj.format,)
    if kind is contextvars.ContextVar:
        with contextlib.suppress(LookupError):
            return functools.partial(kind, default=obj.get()), (obj.name,)
        return kind, (obj.name,)
    if kind.__module__ == "contextlib" and hasattr(obj, "func"):  # It is used as a decorator.
        return kind, (obj.func, obj.args, obj.kwds)
    if (numpy := sys.modules.get("numpy")) and issubclass(kind, numpy.ndarray) and is_shared(obj):
        # This makes the copy read-only, as the client would never see what was written to it.
        return numpy.broadcast_to, (numpy.array(obj), obj.shape)
    if issubclass(kind, property) and kind is not property:
        return make_natively, (kind, (obj.fget, obj.fset, obj.fdel)), getattr(obj, "__dict__", None)
    if (_needs_its_state(kind) or _needs_arguments(kind)) and _pickles_by_default(kind):
        _, (_, *arguments), *rest = obj.__reduce_ex__(PROTOCOL)
        early = {
            name: each for name, each in getattr(obj, "__dict__", {}).items() if _is_plain(each)
        }
        return make_instance, (kind, _needs_arguments(kind), arguments, early), *rest, set_state
    return None


def _needs_its_state(kind: type) -> bool:
    """Pickle makes an empty instance first, and these methods often fail on one."""
    names = ("__getattr__", "__hash__")
    return any(type(vars(b).get(name)) is FunctionType for b in kind.__mro__ for name in names)


def _needs_arguments(kind: Any) -> bool:
    """Pickle would not give its `__new__` those that it requires."""
    new = kind.__new__
    return type(new) is FunctionType and new.__code__.co_argcount > 1 + len(new.__defaults__ or ())


def _pickles_by_default(kind: Any) -> bool:
    hooks = (getattr(kind, name, None) for name in ("__getnewargs__", "__getstate__"))
    return (
        (kind.__reduce__, kind.__reduce_ex__) == (object.__reduce__, object.__reduce_ex__)
        and not (hasattr(kind, "__setstate__") or hasattr(kind, "__getnewargs_ex__"))
        and not any(type(each) is FunctionType for each in hooks)
        and kind not in Pickler.dispatch_table
    )


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if type(value) is tuple else type(value) in PLAIN


def is_shared(array: Any) -> bool:
    """Return whether an array's memory is a mapped file, or comes from multiprocessing."""
    owner = array
    while (
        base := getattr(owner, "obj" if type(owner) is memoryview else "base", None)
    ) is not None:
        owner = base
    # multiprocessing makes a ctypes object over memory that the object does not own.
    is_borrowed = not getattr(owner, "_b_needsfree_", True) and owner._b_base_ is None
    return isinstance(owner, mmap.mmap) or is_borrowed


def _remake_typing(obj: Any) -> Any:
    """Rebuild the objects of `typing` that pickle by name, which a worker could not find."""
    kind = type(obj)
    if kind is typing.NewType:
        return kind, (obj.__name__, obj.__supertype__)
    if kind.__name__ == "TypeAliasType":
        return kind, (obj.__name__, obj.__value__)
    if kind is typing.ParamSpec or kind is typing.TypeVarTuple:
        return kind, (obj.__name__,)
    return None


def _refer_to_constant(obj: object) -> Any:
    """Refer to the worker's own copy of an object such as `dataclasses.MISSING` or `os.environ`."""
    if type(obj) is object:
        module, path = _find_sentinel(obj)
    elif module := _installed_module(type(obj)):
        path = _constants(module, len(vars(module))).get(id(obj), "")
    if module and path and operator.attrgetter(path)(module) is obj:
        return operator.call, (Deferred(operator.attrgetter, path), module)
    return None


@functools.lru_cache(maxsize=1024)
def _find_sentinel(sentinel: object) -> tuple[ModuleType | None, str]:
    for module in sys.modules.copy().values():
        if type(module) is ModuleType and module.__name__ not in ("__main__", "builtins"):
            for name, value in vars(module).copy().items():
                if value is sentinel:
                    return module, name
    return None, ""


@functools.lru_cache(maxsize=1024)
def _constants(module: ModuleType, size: int) -> dict[int, str]:
    """Return the path to each of a module's objects, by id. `size` only keys the cache."""
    found = {}
    for name, value in vars(module).copy().items():
        # A private name may hold something of the user's, unless that has no state at all.
        if not name.startswith("_") or (
            type(value).__base__ is object and getattr(value, "__dict__", None) == {}
        ):
            found[id(value)] = name
            if type(value).__name__ in _METHODS:
                found.setdefault(id(value.__self__), f"{name}.__self__")
    return found


def _installed_module(kind: type) -> ModuleType | None:
    module = sys.modules.get(kind.__module__) if kind.__module__ != "__main__" else None
    file = getattr(module, "__file__", None)
    return module if file and not is_local(file) else None

"""Tells whether a function would be pickled as it was before, at far less cost than pickling it.

That is known only if all that goes into the pickle is immutable, or is sent by name.
"""

import sys
from types import BuiltinFunctionType, FunctionType, GenericAlias, ModuleType, UnionType
from typing import Any

from runrig.executor.pickling import bytecode
from runrig.executor.pickling.local_modules import LocalModules
from runrig.executor.pickling.snapshot import has_no_source, is_in_its_module
from runrig.executor.worker.wire import PLAIN

MAX_PARTS, MAX_BYTES = 2000, 64 << 10  # The list keeps its parts alive.


def parts_of(function: object, modules: LocalModules) -> list[object] | None:
    """List the objects that decide its pickle. Return None if any of them can change in place."""
    parts: list[object] = []
    pending: list[Any] = [function]
    seen, size = set[int](), 0
    for each in pending:
        if (kind := type(each)) in (str, bytes):
            size += len(each)
        if kind in PLAIN or id(each) in seen:
            continue
        seen.add(id(each))
        if kind is tuple or kind is frozenset:
            pending += each
        elif kind is GenericAlias or kind is UnionType:
            pending += (getattr(each, "__origin__", None), each.__args__)
        elif _goes_by_name(each, modules):
            parts.append(None)
        elif kind is FunctionType and _add_function(each, parts, pending):
            parts.append(has_no_source(str(each.__globals__.get("__name__")), modules))
        else:
            return None
        if len(pending) > MAX_PARTS:
            return None
    return parts + pending if size <= MAX_BYTES else None


def _goes_by_name(value: Any, modules: LocalModules) -> bool:
    kind = type(value)
    if kind is ModuleType:
        name = value.__name__
        return sys.modules.get(name) is value and not has_no_source(name, modules)
    if kind is FunctionType or kind is BuiltinFunctionType or issubclass(kind, type):
        return is_in_its_module(value) and not has_no_source(value.__module__, modules)
    return False


def _add_function(function: FunctionType, parts: list[object], pending: list[Any]) -> bool:
    code, namespace = function.__code__, function.__globals__
    try:
        pending += [cell.cell_contents for cell in function.__closure__ or ()]
        mappings = (function.__annotations__, function.__kwdefaults__ or {}, vars(function))
    except Exception:  # A cell is empty, or an annotation cannot be evaluated.
        return False
    parts += (code, is_in_its_module(function))
    pending += (function.__name__, function.__qualname__, function.__module__, function.__doc__)
    pending += (function.__defaults__, namespace.get("__name__"))
    for mapping in mappings:
        pending += (len(mapping), *mapping, *mapping.values())
    for name in bytecode.global_names(bytecode.uses(code), namespace):
        pending += (name, namespace.get(name))
    return True

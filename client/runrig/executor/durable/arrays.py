"""Reduces arrays and tables to their contents, since their pickles show how they were built."""

import sys
from collections.abc import Callable
from typing import Any


def contents(obj: Any) -> tuple[Any, ...] | None:
    """Return the parts that decide an object's value, or None if its pickle has just those."""
    kind = type(obj)
    reduce = _REDUCERS.get((kind.__module__.partition(".")[0], kind.__name__))
    return reduce(obj) if reduce else None


def _array(array: Any) -> tuple[Any, ...]:
    """A slice and its copy are equal. A worker can tell only whether it is in Fortran's order."""
    if array.dtype.hasobject or not array.nbytes:
        cells = array.ravel().tolist()
    else:
        flat = sys.modules["numpy"].ascontiguousarray(array).reshape(-1)
        cells = memoryview(flat.view("u1"))
    return array.dtype, array.shape, array.flags.fnc, cells


def _frame(frame: Any) -> tuple[Any, ...]:
    """pandas groups columns into blocks, by the order in which they were added."""
    columns = [_cells(column) for _, column in frame.items()]
    return frame.columns, frame.index, columns, frame.attrs, frame.flags.allows_duplicate_labels


def _cells(column: Any) -> Any:
    is_numpy = isinstance(column.dtype, sys.modules["numpy"].dtype)
    return column.to_numpy() if is_numpy else column.array


def _strings(array: Any) -> tuple[Any, ...]:
    """Arrow keeps them in chunks, as they were read or joined."""
    return array.dtype, array.to_numpy(dtype=object, na_value=None).tolist()


def _storage(storage: Any) -> tuple[Any, ...]:
    """The pickle of a tensor's storage has its address in memory."""
    torch, untyped = sys.modules["torch"], getattr(storage, "_untyped_storage", storage)
    cells = torch.empty(0, dtype=torch.uint8).set_(untyped.cpu()).numpy()
    return str(getattr(storage, "dtype", "")), str(untyped.device), cells


def _callback_context(context: Any) -> tuple[Any, ...] | None:
    """A search gives one to each fit. Only callbacks read it, and it has a random id."""
    return None if getattr(context, "_callbacks", True) else ()


_REDUCERS: dict[tuple[str, str], Callable[[Any], tuple[Any, ...] | None]] = {
    ("numpy", "ndarray"): _array,
    ("pandas", "DataFrame"): _frame,
    ("pandas", "ArrowStringArray"): _strings,
    ("sklearn", "CallbackContext"): _callback_context,
    ("torch", "TypedStorage"): _storage,
    ("torch", "UntypedStorage"): _storage,
}

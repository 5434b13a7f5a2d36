"""Keeps most of a runner's memory shared with the guardian that forked it.

Using an object writes its count of references, and so copies its whole page. The objects that a
runner uses should therefore lie together, and not in the gaps between those that it never does.
"""

import ctypes
import gc
import importlib
import sys

_LIBRARIES = "contextlib dataclasses datetime ipaddress json pathlib re shlex signal socket typing"
_SIZES = range(48, 513, 16)  # Python keeps small objects of each of these sizes apart.
_FILLING = 64 << 10  # For each size.

_filling: list[list[bytes]] = []
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # Only glibc has it.


def import_libraries() -> None:
    """Call this before importing a runner's own modules. Little of these libraries ever runs."""
    gc.disable()  # Imports leave little garbage, and collecting it takes a twelfth of the start.
    for name in _LIBRARIES.split():
        importlib.import_module(name)
    _fill_gaps()


def prepare_to_fork() -> None:
    # Each entry that a runner replaced in the cache of methods would touch the old one's name.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    release_free_pages()
    _fill_gaps()
    gc.freeze()  # A collection would write to every object.
    gc.enable()


def release_free_pages() -> None:
    if _malloc_trim:
        _malloc_trim(0)


def _fill_gaps() -> None:
    empty = sys.getsizeof(b"")
    _filling.append([bytes(size - empty) for size in _SIZES for _ in range(_FILLING // size)])

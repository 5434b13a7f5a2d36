"""Gives a worker's log records and warnings to this process's `logging` and `warnings`."""

import contextlib
import functools
import json
import logging
import sys
import warnings
from typing import Any

from runrig.executor.worker.wire import LOG_RECORD

MOST_REMEMBERED = 10_000  # Warnings, and files that have given some.

_registries: dict[str, dict[Any, Any]] = {}  # By file, the warnings that have been shown.


def deliver(prefix: bytes, text: bytes) -> bool:
    """Return False if it is damaged, as when another of the worker's processes wrote into it."""
    try:
        fields = json.loads(text)
        (_log if prefix == LOG_RECORD else _warn)(*fields)
    except Exception:  # A filter of the user's may raise too, and must not stop the executor.
        return False
    return True


def _log(name: str, handled_there: list[str], fields: dict[str, Any]) -> None:
    record = logging.makeLogRecord(fields)
    if logging.getLogger(record.name).filter(record):
        for handler in logging.getLogger(name).handlers:
            if record.levelno >= handler.level and type(handler).__name__ not in handled_there:
                handler.handle(record)


def _warn(name: str, text: str, where: dict[str, Any]) -> None:
    file, line = where["file"], where["line"]
    warning = _warning(name, text, where["kinds"])
    if max(len(_registries), len(_registries.get(file, ()))) > MOST_REMEMBERED:
        _registries.clear()
    module, registry = where["module"] or file, _registries.setdefault(file, {})
    try:
        warnings.warn_explicit(warning, type(warning), file, line, module, registry)
    except Warning:  # A filter has made it an error since the workers began, but the call went on.
        warnings.showwarning(warning, type(warning), file, line)


def _warning(name: str, text: str, kinds: list[list[str]]) -> Warning:
    """Make it of its own class if that is loaded here and takes a text, or else of a subclass."""
    loaded = [_find(*each) for each in kinds]
    if own := loaded[0]:
        with contextlib.suppress(Exception):
            if str(warning := own(text)) == text:
                return warning
    base: Any = next(filter(None, loaded), Warning)
    return _subclass(name, base)(text)


def _find(module: str, name: str) -> type[Warning] | None:
    found = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found if isinstance(found, type) and issubclass(found, Warning) else None


@functools.lru_cache(MOST_REMEMBERED)
def _subclass(name: str, base: type[Warning]) -> type[Warning]:
    return type(name, (base,), {"__init__": Warning.__init__, "__str__": Warning.__str__})

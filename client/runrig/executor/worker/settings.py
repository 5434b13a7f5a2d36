"""Gives a worker the client's settings, as a fork would. A library gets its own when imported."""

import builtins
import contextlib
import functools
import importlib.util
import locale
import logging
import pickle
import sys
import warnings
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any, NamedTuple

from .reporting import LogForwarder


class LoggerSettings(NamedTuple):
    level: int
    propagates: bool
    disabled: bool
    has_handlers: bool


class Settings(NamedTuple):
    recursion_limit: int
    int_digits: int
    locale: str
    warning_filters: list[tuple[Any, ...]]  # Each has its category's module and name.
    loggers: dict[str, LoggerSettings]
    logging_disabled: int
    libraries: dict[str, dict[str, bytes]]  # Pickles, by module and name.
    variables: dict[str, dict[str, bytes]]  # The same, for local modules.


def apply(settings: Settings) -> None:
    sys.setrecursionlimit(settings.recursion_limit)
    sys.set_int_max_str_digits(settings.int_digits)
    with contextlib.suppress(locale.Error):  # The node does not have it.
        locale.setlocale(locale.LC_ALL, settings.locale)
    warnings.resetwarnings()
    warnings.filters.extend(  # type: ignore[attr-defined]
        (action, text, _category(*kind), module, line)
        for action, text, kind, module, line in settings.warning_filters
    )
    logging.disable(settings.logging_disabled)
    imports = _AfterImport()
    for name, (level, propagates, disabled, has_handlers) in settings.loggers.items():
        logger = logging.getLogger(name)
        logger.propagate, logger.disabled = propagates, disabled
        logger.setLevel(level)
        if has_handlers:
            logger.addHandler(LogForwarder(logger))
        if name:  # A library may set its own level as it is imported.
            imports.add(name.partition(".")[0], functools.partial(logger.setLevel, level))
    for name, pickles in settings.libraries.items():
        imports.add(name, functools.partial(_configure, name, pickles))
    for name, pickles in settings.variables.items():
        imports.add(name, functools.partial(_set_variables, name, pickles))
    sys.meta_path.insert(0, imports)


def register(module: str, registry: str, entries: dict[Any, Any]) -> None:
    """Add the script's functions and classes to a dict of a local module's."""
    getattr(importlib.import_module(module), registry).update(entries)


def _set_variables(module: str, pickles: dict[str, bytes]) -> None:
    for name, data in pickles.items():
        setattr(sys.modules[module], name, pickle.loads(data))


def _configure(library: str, pickles: dict[str, bytes]) -> None:
    module = sys.modules[library]
    for name, data in pickles.items():
        # The node may have another version of the library, which lacks this option.
        with contextlib.suppress(KeyError, TypeError), warnings.catch_warnings(action="ignore"):
            value = pickle.loads(data)
            match library, name:
                case "csv", _:
                    module.field_size_limit(value)
                case "decimal", _:
                    module.setcontext(value)
                case "matplotlib", _:
                    module.rcParams[name] = value
                case "numpy", "errors":
                    module.seterr(**value)
                case "numpy", "printing":
                    module.set_printoptions(**value)
                case "pandas", _ if module.get_option(name) != value:
                    module.set_option(name, value)
                case "sklearn", _:
                    module.set_config(**{name: value})


class _ByName(type):
    """A filter's category, so that the worker need not import a library to know its warnings."""

    def __subclasscheck__(cls, other: type) -> bool:
        wanted = (cls.__module__, cls.__qualname__)
        return any((each.__module__, each.__qualname__) == wanted for each in other.__mro__)


def _category(module: str, name: str) -> Any:
    if module == "builtins":
        return getattr(builtins, name)
    return _ByName(name, (Warning,), {"__module__": module})


class _AfterImport:
    """A finder that lets the others find a module, and acts once the module has run."""

    def __init__(self) -> None:
        self._actions: dict[str, list[Callable[[], None]]] = {}
        self._finding: set[str] = set()

    def add(self, module: str, action: Callable[[], None]) -> None:
        if module in sys.modules:
            action()
        else:
            self._actions.setdefault(module, []).append(action)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._actions or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._finding.discard(name)
        if spec is None or not isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            return None
        run = spec.loader.exec_module

        def run_and_act(module: Any) -> None:
            run(module)
            for action in self._actions.pop(name, ()):
                action()

        spec.loader.exec_module = run_and_act  # type: ignore[method-assign]
        return spec  # type: ignore[no-any-return]

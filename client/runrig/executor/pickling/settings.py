"""Reads the settings of this process that a forked worker would inherit."""

import contextlib
import locale
import logging
import sys
import warnings
from collections.abc import Callable
from typing import Any

import cloudpickle

from runrig.executor.worker.settings import LoggerSettings, Settings


def read(variables: dict[str, dict[str, Any]]) -> Settings:
    """`variables` are the globals of local modules that have changed, by module and name."""
    return Settings(
        recursion_limit=sys.getrecursionlimit(),
        int_digits=sys.get_int_max_str_digits(),
        locale=locale.setlocale(locale.LC_ALL),
        warning_filters=[
            (action, text, (kind.__module__, kind.__qualname__), module, line)
            for action, text, kind, module, line in warnings.filters
            if isinstance(kind, type)
        ],
        loggers=_loggers(),
        logging_disabled=logging.root.manager.disable,
        libraries={name: _pickled(values) for name, values in of_libraries().items()},
        variables={name: _pickled(values) for name, values in variables.items()},
    )


def of_libraries() -> dict[str, dict[str, Any]]:
    """Return the settings of those that have been imported, by module and name."""
    loaded = {name: module for name in _LIBRARIES if (module := sys.modules.get(name))}
    return {name: _LIBRARIES[name](module) for name, module in loaded.items()}


def _loggers() -> dict[str, LoggerSettings]:
    found = {}
    for name, logger in {"": logging.root, **logging.root.manager.loggerDict}.items():
        if isinstance(logger, logging.Logger):
            handled = any(type(each) is not logging.NullHandler for each in logger.handlers)
            if handled or logger.level or logger.disabled or not (name and logger.propagate):
                found[name] = LoggerSettings(
                    logger.level, logger.propagate, logger.disabled, handled
                )
    return found


def _pandas_options(group: Any, prefix: str = "") -> dict[str, Any]:
    options: dict[str, Any] = {}
    with warnings.catch_warnings(action="ignore"):  # Some are deprecated.
        for name in dir(group):
            if type(value := getattr(group, name)) is type(group):
                options |= _pandas_options(value, f"{prefix}{name}.")
            else:
                options[prefix + name] = value
    return options


def _matplotlib_parameters(matplotlib: Any) -> dict[str, Any]:
    """The backend is left out, as it may need the client's screen or notebook."""
    now, at_start = matplotlib.rcParams, matplotlib.rcParamsOrig
    names = (name for name in now if name not in ("backend", "interactive"))
    return {name: now[name] for name in names if now[name] != at_start[name]}


_LIBRARIES: dict[str, Callable[[Any], dict[str, Any]]] = {
    "csv": lambda csv: {"field_size_limit": csv.field_size_limit()},
    "decimal": lambda decimal: {"context": decimal.getcontext()},
    "matplotlib": _matplotlib_parameters,
    "numpy": lambda numpy: {"errors": numpy.geterr(), "printing": numpy.get_printoptions()},
    "pandas": lambda pandas: _pandas_options(pandas.options),
    "sklearn": lambda sklearn: sklearn.get_config(),
}


def _pickled(values: dict[str, Any]) -> dict[str, bytes]:
    """Pickle each value apart, to be loaded on import. One that cannot be pickled is left out."""
    pickles = {}
    for name, value in values.items():
        with contextlib.suppress(Exception):
            pickles[name] = cloudpickle.dumps(value)
    return pickles

"""Chooses the executor for a `Parallel` call, and keeps it for later calls."""

import contextlib
import copy
import inspect
import os
import threading
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from runrig.errors import BadInput, Refused
from runrig.executor.executor import Executor
from runrig.executor.link import Link

KEYWORDS = frozenset({"pool", *inspect.signature(Executor).parameters})
KEPT = 4  # An executor that is pushed out shuts down once no call uses it.

_kept: deque[tuple[object, Executor]] = deque(maxlen=KEPT)
_lock = threading.Lock()


class Choice(NamedTuple):
    """Either the user's own pool, or the options to make one with."""

    pool: Executor | None
    options: dict[str, Any]

    def updated(self, given: Mapping[str, Any]) -> "Choice":
        options = dict(given)
        if (pool := options.pop("pool", None)) is None:
            pool, options = self.pool, self.options | options
        check(pool, options)
        return Choice(pool, options)

    def executor(self) -> Executor:
        return self.pool or _find_or_make(self.options)


def check(pool: object, options: Mapping[str, Any]) -> None:
    if unknown := sorted(options.keys() - KEYWORDS):
        raise TypeError(f"the runrig back end has no option {unknown[0]!r}: it takes an Executor's")
    if pool is not None and not isinstance(pool, Executor):
        raise TypeError(f"pool must be a runrig.Executor, and not {type(pool).__name__}")
    if pool is not None and options:
        raise BadInput(f"{min(options)} cannot go with a pool: give it to that pool's Executor")


def _find_or_make(options: dict[str, Any]) -> Executor:
    # Workers stay in the folder of their first call, and a forked process cannot use them.
    wanted = (os.getpid(), os.getcwd(), {name: _as_of_now(v) for name, v in options.items()})
    with _lock:
        executor = None
        for place, (made_for, each) in enumerate(_kept):
            if _is_same(made_for, wanted):
                del _kept[place]
                executor = each
                break
        if not (executor and _takes_calls(executor)):
            named: dict[str, Any] = {"name": "joblib"} | options
            executor = Executor(**named)
        _kept.append((wanted, executor))
    return executor


def _takes_calls(executor: Executor) -> bool:
    """An idle executor does not hear that its job was cancelled, so ask."""
    pool = executor._session.pool
    if (job := pool.job) and not pool.stopped.is_set():
        with contextlib.suppress(Refused), Link(pool.login) as link:
            return link.summary(job.id).open
        return False
    return not pool.stopped.is_set()


def _as_of_now(value: object) -> object:
    return copy.copy(value) if type(value) in (dict, list, set) else value


def _is_same(one: object, other: object) -> bool:
    try:
        return one == other
    except ValueError:  # `initargs` has arrays that are not the same objects.
        return False

"""Computes a Dask graph on an executor. Dask's own loop, in this process, decides what is next."""

import sys
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from runrig.executor.call_group import CallGroup

SPARE = 16  # Calls under way beyond two for each worker, so that short ones need not wait for more.


def compute(calls: CallGroup, workers: int, graph: Any, keys: Any, **options: Any) -> Any:
    from dask.local import get_async, synchronous_executor

    def submit(function: Callable[..., Any], tasks: list[Any]) -> Future[Any]:
        here = any(_shuffles_on_disk(key, inputs) for key, (_, inputs), *_ in tasks)
        return (synchronous_executor if here else calls).submit(function, tasks)

    width = options.pop("num_workers", None) or 2 * workers + SPARE
    try:
        return get_async(submit, width, graph, keys, **options)  # type: ignore[no-untyped-call]
    finally:
        calls.stop()


def _shuffles_on_disk(key: object, inputs: dict[object, object]) -> bool:
    """Such tasks must run in this process, as they share a temporary folder.

    On several nodes each would have a folder of its own, and rows would be lost with no error.
    """
    if isinstance(key, tuple) and len(key) == 1 and str(key[0]).startswith(("partd-", "zpartd-")):
        return True
    partd = sys.modules.get("partd.core")
    return bool(partd and any(isinstance(each, partd.Interface) for each in inputs.values()))

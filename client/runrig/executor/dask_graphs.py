"""Computes a Dask graph on an executor. Dask's own loop, in this process, decides what is next."""

import sys
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from runrig.errors import BadInput
from runrig.executor.call_group import CallGroup

SPARE = 16  # Calls under way beyond two for each worker, so that short ones need not wait for more.

_FOLDERS = ("partd-", "zpartd-")  # The keys of the tasks that make a shuffle's folder.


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


def check_call(function: object, args: tuple[Any, ...]) -> None:
    """Refuse a shuffle on disk that Dask submits itself, as it does when it is given `pool=`."""
    batch = getattr(sys.modules.get("dask.local"), "batch_execute_tasks", None)
    if batch and function is batch and any(_starts_a_shuffle(key) for key, *_ in args[0]):
        raise BadInput(
            "Dask would shuffle through a folder that the nodes do not share, and lose rows: "
            "give it the executor as scheduler=, and not as pool="
        )


def _starts_a_shuffle(key: object) -> bool:
    return isinstance(key, tuple) and len(key) == 1 and str(key[0]).startswith(_FOLDERS)


def _shuffles_on_disk(key: object, inputs: dict[object, object]) -> bool:
    """Such tasks must run in this process, as they share a temporary folder.

    On several nodes each would have a folder of its own, and rows would be lost with no error.
    """
    if _starts_a_shuffle(key):
        return True
    partd = sys.modules.get("partd.core")
    return bool(partd and any(isinstance(each, partd.Interface) for each in inputs.values()))

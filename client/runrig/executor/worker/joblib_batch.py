"""Runs a batch of joblib's tasks."""

import os
import time
from collections.abc import Callable
from typing import Any


def run_batch(batch: Callable[[], list[Any]]) -> tuple[list[Any], float]:
    """Return the results, and the seconds that they took."""
    import joblib.parallel

    # A nested call stays in this worker, even if it names the back end, and -1 means its CPUs.
    joblib.register_parallel_backend("runrig", _threads)
    cpus = max(1, int(float(os.environ.get("RUNRIG_CPUS", 1))))
    os.environ["LOKY_MAX_CPU_COUNT"] = str(cpus)
    began = time.perf_counter()
    return batch(), time.perf_counter() - began


def _threads(nesting_level: int | None = None, **executor_options: object) -> object:
    from joblib.parallel import ThreadingBackend

    return ThreadingBackend(nesting_level=nesting_level)

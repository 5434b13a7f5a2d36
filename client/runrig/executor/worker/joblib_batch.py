"""Runs a batch of joblib's tasks."""

import os
import time
from typing import Any


def run_batch(*arguments: Any) -> tuple[list[Any], float]:
    """Return the results of the last argument, and their seconds. It has the others inside it."""
    import joblib.parallel

    # A nested call stays in this worker, even if it names the back end, and -1 means its CPUs.
    joblib.register_parallel_backend("runrig", _threads)
    cpus = max(1, int(float(os.environ.get("RUNRIG_CPUS", 1))))
    os.environ["LOKY_MAX_CPU_COUNT"] = str(cpus)
    began = time.perf_counter()
    return arguments[-1](), time.perf_counter() - began


def _threads(nesting_level: int | None = None, **executor_options: object) -> object:
    from joblib.parallel import ThreadingBackend

    return ThreadingBackend(nesting_level=nesting_level)

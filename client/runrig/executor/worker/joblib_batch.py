"""Runs a batch of joblib's tasks."""

import os
from typing import Any


def run_batch(*arguments: Any) -> Any:
    """The last argument is the batch, which has the others inside it."""
    import joblib.parallel

    # A nested call stays in this worker, even if it names the back end, and -1 means its CPUs.
    joblib.register_parallel_backend("runrig", _threads)
    cpus = max(1, int(float(os.environ.get("RUNRIG_CPUS", 1))))
    os.environ["LOKY_MAX_CPU_COUNT"] = str(cpus)
    return arguments[-1]()


def _threads(nesting_level: int | None = None, **executor_options: object) -> object:
    from joblib.parallel import ThreadingBackend

    return ThreadingBackend(nesting_level=nesting_level)

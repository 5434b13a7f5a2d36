"""`runrig.register_joblib`. It is apart from the back end, because joblib may not be installed."""

import sys
from typing import Any

from runrig.executor.executor import Executor
from runrig.executor.joblib_backend import pools


def register_joblib(pool: Executor | None = None, **options: Any) -> None:
    """Add a back end named `runrig`, to choose with `joblib.parallel_config(backend="runrig")`.

    Its calls run in `pool`, or else in an `Executor` that is made with `options` when it is first
    needed, and kept. `parallel_config` takes the same keywords, which then replace these.
    """
    pools.check(pool, options)
    if "_runrig_worker" in sys.modules:  # A worker that waited for other workers could deadlock.
        return
    try:
        import joblib
    except ModuleNotFoundError as error:
        error.add_note("Runrig's back end needs it: pip install 'joblib>=1.5'")
        raise
    if not hasattr(getattr(joblib, "ParallelBackendBase", None), "submit"):
        raise ImportError(f"Runrig needs joblib 1.5 or later, and this is {joblib.__version__}")
    from runrig.executor.joblib_backend.backend import RunrigBackend

    def make(nesting_level: int | None = None, **given: Any) -> RunrigBackend:
        return RunrigBackend(pools.Choice(pool, options).updated(given), nesting_level)

    joblib.register_parallel_backend("runrig", make)

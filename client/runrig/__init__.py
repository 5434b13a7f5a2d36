"""Runrig, a batch scheduler. Only the names in `__all__` are public.

Each is loaded when it is first used, so that the command line pays for none of them.
"""

from typing import TYPE_CHECKING

__version__ = "0.1.0"

__all__ = [
    "BadInput",
    "Client",
    "Error",
    "Executor",
    "Failed",
    "Forward",
    "Job",
    "Pipeline",
    "Refused",
    "Unreachable",
    "WorkerFailed",
    "WorkerTimedOut",
    "__version__",
    "answers",
    "register_joblib",
    "report",
]

if TYPE_CHECKING:
    from runrig import answers
    from runrig.api.forwarding import Forward
    from runrig.client import Client, Job, Pipeline
    from runrig.errors import BadInput, Error, Failed, Refused, Unreachable
    from runrig.executor.executor import Executor
    from runrig.executor.joblib_backend.registration import register_joblib
    from runrig.executor.task_results import WorkerFailed, WorkerTimedOut
    from runrig.iteration_report import report
else:  # Type checkers must not see this, or they would accept any name.
    _MODULES = {
        **dict.fromkeys(("BadInput", "Error", "Failed", "Refused", "Unreachable"), "errors"),
        **dict.fromkeys(("Client", "Job", "Pipeline"), "client"),
        **dict.fromkeys(("WorkerFailed", "WorkerTimedOut"), "executor.task_results"),
        "Executor": "executor.executor",
        "Forward": "api.forwarding",
        "answers": "answers",
        "register_joblib": "executor.joblib_backend.registration",
        "report": "iteration_report",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'runrig' has no attribute {name!r}")
        import importlib

        module = importlib.import_module(f"runrig.{_MODULES[name]}")
        globals()[name] = module if name == _MODULES[name] else getattr(module, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

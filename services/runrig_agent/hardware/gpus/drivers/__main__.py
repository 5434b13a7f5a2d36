"""`python FOLDER MODULE SECONDS` prints, as JSON, what the module's `ask` returns."""

import ctypes
import importlib
import json
import os
import resource
import signal
import sys


def main(module: str, seconds: str) -> None:
    signal.setitimer(signal.ITIMER_REAL, float(seconds))  # A hang ends even if the agent is gone.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with open(os.dup(1), "w") as answer:
        os.dup2(2, 1)  # Drivers print things.
        try:
            found = _ask(module)
        except Exception as error:
            found = {"error": str(error) or type(error).__name__}
        json.dump(found, answer)
    os._exit(0)  # Some drivers hang or crash as they unload.


def _ask(module: str) -> object:
    if module == "nvml":
        try:
            ctypes.CDLL("libnvidia-ml.so.1")  # The bindings take longer to load than all the rest.
        except OSError:
            return {}
    return importlib.import_module(module).ask()


if __name__ == "__main__":
    main(*sys.argv[1:])

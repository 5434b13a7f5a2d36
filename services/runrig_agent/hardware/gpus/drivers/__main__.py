"""`python FOLDER MODULE SECONDS [ARGUMENT]` prints, as a line of JSON, what the module's `ask`
returns. It answers again for each line that it reads."""

import ctypes
import importlib
import json
import os
import resource
import signal
import sys


def main(module: str, seconds: str, *arguments: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with open(os.dup(1), "w") as answers:
        os.dup2(2, 1)  # Drivers print things.
        is_asked = True
        while is_asked:
            # A hang ends even if the agent is gone.
            signal.setitimer(signal.ITIMER_REAL, float(seconds))
            try:
                found = _ask(module, arguments)
            except Exception as error:
                found = {"error": str(error) or type(error).__name__}
            print(json.dumps(found), file=answers, flush=True)
            signal.setitimer(signal.ITIMER_REAL, 0)
            is_asked = bool(sys.stdin.readline())
    os._exit(0)  # Some drivers hang or crash as they unload.


def _ask(module: str, arguments: tuple[str, ...]) -> object:
    if module == "nvml":
        try:
            ctypes.CDLL("libnvidia-ml.so.1")  # The bindings take longer to load than all the rest.
        except OSError:
            return {}
    return importlib.import_module(module).ask(*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])

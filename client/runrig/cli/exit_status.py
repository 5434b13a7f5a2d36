"""Turns a command's errors into a message and an exit status."""

import os
import sys
from collections.abc import Callable

from runrig import interrupts
from runrig.cli.output.printing import notice
from runrig_shared.errors import Error, Refused, StoreError
from runrig_shared.net.http import Unreachable


def with_exit_statuses(command: Callable[[], object]) -> object:
    try:
        result = command()
        sys.stdout.flush()
    except BrokenPipeError:  # As under `| head`. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except KeyboardInterrupt:
        interrupts.clear()
        sys.exit(130)
    except (Error, StoreError, OSError) as error:
        notice(f"runrig: {error}")
        if isinstance(error, Unreachable | StoreError):
            sys.exit(3)
        sys.exit(2 if isinstance(error, Refused | OSError) else 1)
    return result

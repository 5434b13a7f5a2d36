"""The limits of `ulimit` that follow a job from its submitter to its tasks.

The others stay the node's, since they count all of an account's processes or suit its hardware.
"""

import sys
from typing import Literal, get_args

Name = Literal["as", "core", "cpu", "data", "fsize", "nofile", "stack"]
UNLIMITED = -1

if sys.platform == "linux":
    import resource

    NUMBERS: dict[str, int] = {n: getattr(resource, f"RLIMIT_{n.upper()}") for n in get_args(Name)}


def soft_limits() -> dict[str, int]:
    """Another system's defaults, such as macOS's 256 files, would not suit a Linux node."""
    if sys.platform != "linux":
        return {}
    found = {name: resource.getrlimit(number)[0] for name, number in NUMBERS.items()}
    return {name: UNLIMITED if n == resource.RLIM_INFINITY else n for name, n in found.items()}

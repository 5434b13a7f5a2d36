"""The causes that code must tell apart, where a task's state and outcome do not say enough.

An attempt's `detail` is for people, and its wording may change. Code looks at its cause instead.
"""

import re
from enum import StrEnum


class Cause(StrEnum):
    EVICTED = "evicted"  # It was stopped to make room for another job.
    MOVED = "moved"  # It was stopped, to resume from its checkpoint on faster nodes.
    DISK_FULL = "disk-full"  # Its stdout was cut, since its node had no room for it.
    GPU_MEMORY = "gpu-memory"  # The memory that it ran out of was its part of a shared GPU.
    SETTING_UP = "setting-up"  # It has started, but its command waits for the job's setup.
    STAGING = "staging"  # It has started, but its node is still getting its files.
    BUILDING = "building"  # It has started, but waits for its project's environment.
    PULLING = "pulling"  # It has started, but its node is still getting its image.
    QUEUED = "queued"  # Its replica has been sent to a node, where another attempt is ahead of it.


# The steps that a node reports before a command starts. Any other is the job's setup.
INSTALLING = "installing"  # Its own allocation runs the build, so its stderr has the output.
CAUSE_OF_STEP = {
    "pulling": Cause.PULLING,
    "staging": Cause.STAGING,
    "building": Cause.BUILDING,
    INSTALLING: Cause.BUILDING,
}
BEFORE_THE_COMMAND = (Cause.PULLING, Cause.STAGING, Cause.BUILDING, Cause.SETTING_UP)

_CAUSE_WORDS = {
    Cause.EVICTED: "it was evicted",
    Cause.QUEUED: "it is queued on its node",
    Cause.GPU_MEMORY: "it passed its --gpu-memory",
    Cause.SETTING_UP: "it is setting up",
    Cause.PULLING: "it is pulling its image",
    Cause.STAGING: "it is staging its files",
    Cause.BUILDING: "it is building its environment",
}
_OUTCOME_WORDS = {
    "timeout": "it passed its time limit",
    "out-of-memory": "it passed its memory limit",
}
_ERROR_TYPE = re.compile(r"[^\W\d][\w.]{0,99}(?=:|$)")


def error_type(outcome: str | None, exit_code: int | None, detail: str) -> str:
    """Name the error that a worker answered with, such as KeyError. Otherwise it is empty."""
    found = _ERROR_TYPE.match(detail) if outcome == "exit" and exit_code is None else None
    return found[0] if found else ""


def public_detail(
    outcome: str | None, exit_code: int | None, signal: str | None, cause: Cause | None
) -> str:
    """Describe an attempt for other users, who may not see its `detail`. It may be empty."""
    if cause in _CAUSE_WORDS:
        return _CAUSE_WORDS[cause]
    if outcome == "exit" and exit_code:
        return f"it exited with status {exit_code}"
    if outcome == "signal" and signal:
        return f"it was killed by {signal}"
    return _OUTCOME_WORDS.get(outcome or "", "")

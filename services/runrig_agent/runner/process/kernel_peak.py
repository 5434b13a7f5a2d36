"""The kernel's figure for a process's peak memory, where it is that process's own.

A child starts with its parent's peak, and keeps it across exec. So a figure that is no more than
the runner's says nothing of the task.
"""

import resource

from runrig_agent.system import process_tree

SLACK = 1.05  # The kernel counts pages for each CPU, and adds them up only roughly.

_inherited = 0.0  # It only grows, so most tasks need no new look at it.


def of(usage: resource.struct_rusage) -> int:
    """Return the bytes, or 0 if they may be the runner's."""
    global _inherited
    if (peak := usage.ru_maxrss << 10) > _inherited:
        _inherited = SLACK * process_tree.own_peak()
    return peak if peak > _inherited else 0

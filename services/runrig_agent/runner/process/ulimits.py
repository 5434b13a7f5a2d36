"""Giving a task its submitter's soft limits, as far as the node's hard limits allow."""

import resource
from collections.abc import Mapping

from runrig_shared.job.process import rlimits

# The runner can bear these itself for the moment of a spawn. Any other calls for a fork.
_SET_IN_RUNNER = {resource.RLIMIT_CORE, resource.RLIMIT_NOFILE, resource.RLIMIT_STACK}


class Ulimits:
    def __init__(self, wanted: Mapping[str, int]) -> None:
        self._changes: list[tuple[int, int, int, int]] = []
        for name, soft in wanted.items():
            own, hard = resource.getrlimit(number := rlimits.NUMBERS[name])
            if soft == rlimits.UNLIMITED or (hard != resource.RLIM_INFINITY and soft > hard):
                soft = hard
            if soft != own:
                self._changes.append((number, own, soft, hard))
        self.need_fork = any(number not in _SET_IN_RUNNER for number, *_ in self._changes)

    def apply(self) -> None:
        for number, _, soft, hard in self._changes:
            resource.setrlimit(number, (soft, hard))

    def undo(self) -> None:
        for number, own, _, hard in self._changes:
            resource.setrlimit(number, (own, hard))

"""What a job with `--after-each` knows of one of its parents' tasks. None of it is stored."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol

from runrig_shared.job.index_ranges import IndexSet

if TYPE_CHECKING:
    from runrig_orchestrator.state.job import Job


class Follower(Protocol):
    """Hears of each of a job's tasks that ends, for as long as that is wanted."""

    @property
    def wanted(self) -> bool: ...

    def hear(self, succeeded: Iterable[int], failed: IndexSet | None) -> None: ...


class Counterparts:
    """News is only collected as it comes, and is applied once for each batch."""

    def __init__(self, child: "Job", unfinished: IndexSet, failed: IndexSet) -> None:
        self._child, self.unfinished = child, unfinished
        self._succeeded: list[int] = []
        self._failed = [failed]

    @property
    def wanted(self) -> bool:
        return bool(self._child.fresh.blocked)

    def hear(self, succeeded: Iterable[int], failed: IndexSet | None) -> None:
        self._succeeded += succeeded
        if failed:
            self._failed.append(failed)
        self._child.demand_changed()

    def catch_up(self) -> IndexSet:
        """Bring `unfinished` up to date, and return the tasks that have newly failed."""
        failed = IndexSet().joined(*self._failed)
        if failed or self._succeeded:
            self.unfinished = self.unfinished.without(failed.joined(IndexSet.of(self._succeeded)))
        self._succeeded, self._failed = [], []
        return failed

"""A job's tasks that have never been sent."""

from collections.abc import Iterable
from itertools import islice

from runrig_shared.job.index_ranges import NO_TASKS, IndexSet

MAX_PLACED = 10_000  # For more ready tasks than this, it is not remembered where their inputs are.


class FreshTasks:
    """A task is blocked while it waits for other jobs' tasks, or to be looked up in the cache."""

    __slots__ = ("_by_node", "_node_of", "_ready", "_start", "blocked", "ready")

    def __init__(self, tasks: IndexSet, blocked: bool) -> None:
        self.blocked, self._ready = (tasks, NO_TASKS) if blocked else (NO_TASKS, tasks)
        self._start = 0  # What is below this has been taken. It saves rewriting the set each time.
        self.ready = len(self._ready)
        self._node_of: dict[int, str] = {}  # Where a ready task's inputs are.
        self._by_node: dict[str, dict[int, None]] = {}

    @property
    def all(self) -> IndexSet:
        return self._ready.since(self._start).joined(self.blocked)

    @property
    def nodes(self) -> list[str]:
        """The nodes that have inputs of ready tasks, with those that have the most first."""
        return sorted(self._by_node, key=lambda node: -len(self._by_node[node]))

    @property
    def room_for_places(self) -> int:
        return MAX_PLACED - len(self._node_of)

    def add(self, tasks: IndexSet, places: Iterable[tuple[int, str]] = ()) -> None:
        """Make tasks ready. `places` gives the node that has the inputs of each of some."""
        self.blocked = self.blocked.without(tasks)
        self._set_ready(self._ready.since(self._start).joined(tasks))
        for task, node in places:
            self._node_of[task] = node
            self._by_node.setdefault(node, {})[task] = None

    def take(self, count: int, node: str = "") -> list[int]:
        """Take the tasks whose inputs are on this node, or else the first."""
        if count > 0 and node in self._by_node:
            tasks = list(islice(self._by_node[node], count))
            self._set_ready(self._ready.since(self._start).without(IndexSet.of(tasks)))
        elif tasks := self._ready.head(count, self._start):
            self._start, self.ready = tasks[-1] + 1, self.ready - len(tasks)
        self._forget_places(tasks if self._node_of else ())
        return tasks

    def remove(self, spans: IndexSet) -> IndexSet:
        removed = self.all.within(spans)
        self.blocked = self.blocked.without(spans)
        self._set_ready(self._ready.since(self._start).without(spans))
        self._forget_places([task for task in self._node_of if task in removed])
        return removed

    def _set_ready(self, tasks: IndexSet) -> None:
        self._ready, self._start, self.ready = tasks, 0, len(tasks)

    def _forget_places(self, tasks: Iterable[int]) -> None:
        for task in tasks:
            if node := self._node_of.pop(task, None):
                del self._by_node[node][task]
                if not self._by_node[node]:
                    del self._by_node[node]

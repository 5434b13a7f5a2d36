"""A job's tasks that have been sent before, and wait to be sent again."""

import heapq

from runrig_orchestrator.state.tasks.attempts import Tries
from runrig_shared.job.index_ranges import IndexSet


class Requeued:
    """Only the tries are stored. After a restart, every task is due, and may go anywhere."""

    def __init__(self, tries: dict[int, Tries], memory: int | None) -> None:
        self.tries = tries
        self.backing_off: dict[int, str] = {}  # The node on which each one failed.
        self.outgrown: set[int] = set()  # These need more memory than the job's tasks now get.
        self._due: dict[str | None, list[int]] = {}  # Heaps of tasks, by the node that they avoid.
        self.offer_memory(memory)

    @property
    def due(self) -> int:
        return len(self.tries) - len(self.backing_off) - len(self.outgrown)

    def all_avoid(self) -> set[str]:
        """The node, if there is one, that none of the due tasks may go to."""
        return {node for node in self._due if node} if len(self._due) == 1 else set()

    def avoided(self) -> list[str]:
        return [node for node in self._due if node]

    def add(self, task: int, tries: Tries, failed_on: str | None = None) -> None:
        self.tries[task] = tries
        if tries.memory > self._memory:
            self.outgrown.add(task)
        elif failed_on:
            self.backing_off[task] = failed_on
        else:
            heapq.heappush(self._due.setdefault(None, []), task)

    def offer_memory(self, memory: int | None) -> None:
        """Make due the tasks for which this is enough. No task may be backing off."""
        self._memory = memory or 0
        self.outgrown = {task for task, tries in self.tries.items() if tries.memory > self._memory}
        due = sorted(self.tries.keys() - self.outgrown)
        self._due = {None: due} if due else {}

    def end_back_off(self, task: int, avoid: bool) -> None:
        node = self.backing_off.pop(task)
        heapq.heappush(self._due.setdefault(node if avoid else None, []), task)

    def stop_avoiding(self, node: str) -> None:
        if tasks := self._due.pop(node, None):
            self._due[None] = sorted(self._due.get(None, []) + tasks)

    def next_for(self, node: str) -> Tries | None:
        heap = self._heap_for(node)
        return self.tries[heap[1][0]] if heap else None

    def take_for(self, node: str) -> tuple[int, Tries]:
        heap = self._heap_for(node)
        assert heap
        task = heapq.heappop(heap[1])
        if not heap[1]:
            del self._due[heap[0]]
        return task, self.tries.pop(task)

    def remove(self, unwanted: IndexSet) -> list[int]:
        if not (removed := unwanted.among(self.tries)):
            return []
        for task in removed:
            del self.tries[task]
            self.backing_off.pop(task, None)
            self.outgrown.discard(task)
        heaps = ((n, sorted(t for t in heap if t in self.tries)) for n, heap in self._due.items())
        self._due = {node: heap for node, heap in heaps if heap}
        return removed

    def _heap_for(self, node: str) -> tuple[str | None, list[int]] | None:
        return next((each for each in self._due.items() if each[0] != node), None)

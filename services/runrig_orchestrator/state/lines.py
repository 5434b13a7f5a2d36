"""The jobs that want more room, in lines of like jobs.

Jobs of one line could take turns in the same allocation. Any other job has a line to itself.
"""

import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Hashable
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from runrig_shared.job.grant import OwnOptions
from runrig_shared.job.options import CHANGED
from runrig_shared.job.spec import JobSpec, changed_fields

if TYPE_CHECKING:
    from runrig_orchestrator.state.job import Job

Rank = tuple[int, int, float]  # Two priorities and an id. Of a user's jobs, the least goes first.

_PLAIN = JobSpec()
_COMMON = [name for name in vars(_PLAIN.execution) if name not in (*OwnOptions._fields, "rlimits")]
_PLAIN_FILES = {"inputs", "large_inputs", "outputs"}


class Line:
    __slots__ = ("__weakref__", "account", "allocations", "hidden", "priorities", "waiting")

    def __init__(self, job: "Job") -> None:
        self.account = (job.user, job.spec.policy.project)
        self.priorities = (job.job_class.priority, -job.spec.policy.priority)
        self.waiting: list[int] = []  # These two lists are sorted.
        self.hidden: list[int] = []  # The feeder has not been told of these.
        self.allocations = 0  # How many may take more of its jobs.

    def position(self, job: int) -> int:
        return bisect_left(self.waiting, job)

    def hides(self, job: int) -> bool:
        at = bisect_left(self.hidden, job)
        return at < len(self.hidden) and self.hidden[at] == job


class Lines:
    def __init__(self) -> None:
        # A line lasts for as long as a job waits in it, or an allocation serves it.
        self._by_key = WeakValueDictionary[Hashable, Line]()
        self._by_user: dict[str, dict[Line, None]] = {}  # Those in which a job waits.
        self.hiding: dict[Line, None] = {}
        self.hidden = Counter[tuple[str, str]]()  # How many jobs, by user and project.
        self.changed: dict[Line, None] = {}  # Their hidden jobs need another look.

    def __bool__(self) -> bool:
        return bool(self._by_user)

    def waiting(self) -> list[Line]:
        return [line for own in self._by_user.values() for line in own]

    def follow(self, job: "Job") -> None:
        """Have a job join or leave its line, as it has come to want room or has ceased to."""
        if job.wanted <= job.held:
            self.leave(job)
        elif job.line is None:
            self._join(job)

    def _join(self, job: "Job") -> None:
        key = _key(job)
        line = job.line = self._by_key.get(key) or Line(job)
        insort(line.waiting, job.id)
        self._by_user.setdefault(job.user, {})[line] = None
        if key is not None:
            if len(line.waiting) == 1:
                self._by_key[key] = line
            insort(line.hidden, job.id)
            self._count_hidden(line, 1)

    def leave(self, job: "Job") -> None:
        if (line := job.line) is None:
            return
        job.line = None
        del line.waiting[line.position(job.id)]
        if line.hides(job.id):
            del line.hidden[bisect_left(line.hidden, job.id)]
            self._count_hidden(line, -1)
        elif line.hidden:
            self.changed[line] = None
        if not line.waiting:
            del self._by_user[job.user][line]
            if not self._by_user[job.user]:
                del self._by_user[job.user]

    def reveal(self, line: Line, count: int) -> None:
        """Stop hiding so many of its first hidden jobs."""
        del line.hidden[:count]
        self._count_hidden(line, -count)

    def _count_hidden(self, line: Line, more: int) -> None:
        self.hidden[line.account] += more
        self.changed[line] = self.hiding[line] = None
        if not line.hidden:
            del self.hiding[line]
            if not self.hidden[line.account]:
                del self.hidden[line.account]

    def has_rival(self, line: Line) -> bool:
        """Whether any job waits outside this line."""
        own = self._by_user.get(line.account[0], {})
        return len(self._by_user) > bool(own) or len(own) > bool(line.waiting)

    def first_outside(self, line: Line) -> Rank:
        """Give the rank of the user's first job that waits in another line."""
        others = (each for each in self._by_user.get(line.account[0], ()) if each is not line)
        ranks = ((*each.priorities, each.waiting[0]) for each in others)
        return min(ranks, default=(*line.priorities, math.inf))


def _key(job: "Job") -> Hashable:
    """Give what the jobs of its line have in common, or None if it must wait alone."""
    spec, needs, progress = job.spec, job.needs, job.progress
    execution, policy, files = spec.execution, spec.policy, spec.files
    if (spec.tasks, spec.ranks, spec.role) != (_PLAIN.tasks, _PLAIN.ranks, _PLAIN.role):
        return None
    if files is not _PLAIN.files and changed_fields(files).keys() - _PLAIN_FILES:
        return None
    if files.outputs == (CHANGED,):
        return None
    if progress.placed or progress.time_changed or not spec.retry.requeue or policy.after_each:
        return None
    if (
        not needs.is_plain
        or needs.takes_node
        or job.counted
        or spec.has_replicas
        or policy.only_reserved
    ):
        return None
    if execution.image or execution.secret_names or execution.pty:
        return None
    if execution.origin and not execution.folder:  # A runner looks for that only as it opens.
        return None
    return (
        *(job.definition.identity, needs, spec.resources, tuple(execution.rlimits.items())),
        *(job.job_class.name, job.job_class.priority, policy.project, policy.priority),
        *(getattr(execution, name) for name in _COMMON),
        *(bool(files.inputs), bool(files.outputs), files.large_inputs),
    )

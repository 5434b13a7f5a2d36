"""The nodes, with the room that is used and earmarked on each."""

import math
from collections.abc import Iterable, Iterator

from runrig_orchestrator.state.allocation import Allocation
from runrig_orchestrator.state.batch import Batch
from runrig_orchestrator.state.job import Job
from runrig_shared import routing_keys
from runrig_shared.config.pools import reserved_pool
from runrig_shared.events.orchestrator import Earmark
from runrig_shared.events.values import Needs, NodeInfo
from runrig_shared.scheduling import device_choices, eligibility
from runrig_shared.scheduling.resources import Resources, total

LOOK_AGAIN = 30.0  # A missing folder may be made or mounted.


class Node:
    def __init__(self, batch: Batch, ident: str) -> None:
        self._batch, self.id, self.shard = batch, ident, routing_keys.shard_of(ident)
        self.info: NodeInfo | None = None  # It is None until the census has spoken.
        self.allocations: dict[int, Allocation] = {}
        self.used = Resources()
        self.slices = 0  # The memory that drivers hold.
        self.earmarks: dict[int, Earmark] = {}  # By job.
        self.reserved_for: str | None = None
        self.booked_from = math.inf  # Tasks must end by then, by the wall clock.
        self.free_for: float | None = None  # These two are as the schedulers have been told.
        self.lives_for: float | None = None
        self.has_worked = False
        self.missing_folders: dict[str, float] = {}  # With when to look again.
        self.owed: set[int] = set()  # Jobs with a task that waits for this node alone.
        self.sent, self.day_ends = 0, 0.0  # Attempts sent to an untrusted node in its present day.

    @property
    def name(self) -> str:
        """After a restart, its allocations know it before the census has spoken."""
        if self.info:
            return self.info.name
        return next((each.node_name for each in self.allocations.values()), "")

    @property
    def up(self) -> bool:
        return self.info is not None and self.info.state == "up"

    @property
    def free(self) -> Resources:
        return (self.info.capacity if self.info else Resources()).minus(self.used)

    @property
    def quota_left(self) -> int | None:
        quota = self.info.volunteer.quota if self.info and self.info.volunteer else None
        return None if quota is None else max(0, quota - self.sent)

    @property
    def offer(self) -> NodeInfo:
        """Its info as a scheduler has it, with the drivers' slices."""
        assert self.info
        return self.info.model_copy(update={"slices": self.slices}) if self.slices else self.info

    @property
    def pool(self) -> str:
        if self.reserved_for:
            return reserved_pool(self.reserved_for)
        return self.info.pool if self.info and self.up else ""

    @property
    def retires_at(self) -> float:
        return (self.info and not self.info.left and self.info.retires_at) or math.inf

    def is_booked_within(self, job: Job) -> bool:
        """Whether a task that started now could still be running when a booking begins."""
        is_booked = self.booked_from < math.inf and job.longest
        return bool(is_booked) and self._batch.now.wall + job.longest > self.booked_from

    def lacks_time_for(self, job: Job) -> bool:
        if (
            self.info
            and self.info.retires_at
            and self._batch.now.wall + job.limit > self.retires_at
        ):
            return True
        return self.is_booked_within(job)

    def refusal_of(self, job: Job, needs: Needs) -> str | None:
        """Why it could not run a task even if it were empty, in the order of a scheduler's filters.

        Only a scheduler knows of apps' versions, deadlines and quotas.
        """
        info = self.info
        assert info
        if not job.may_use(reserved_pool(self.reserved_for) if self.reserved_for else info.pool):
            return "reserved" if self.reserved_for else "pool"
        if code := eligibility.refusal(info, needs):
            return code
        if not self.up:
            return info.state
        if code := device_choices.refusal(info, needs):
            return code
        if not info.capacity.holds(needs.room_on(info.capacity)):
            return "size"
        if info.only_for not in (None, job.user):
            return "account"
        if needs.folder_key in self.missing_folders:
            return "folder"
        if self._batch.now.wall + job.limit > self.retires_at:
            return "lifetime"
        return "booked" if self.is_booked_within(job) else None

    def tell_time_left(self, until: float) -> None:
        """What the schedulers are told must hold `until` then. It errs a little, to last longer."""
        before = self.free_for, self.lives_for
        self.free_for = _told(self.free_for, self.booked_from - until)
        self.lives_for = _told(self.lives_for, self.retires_at - until)
        if before != (self.free_for, self.lives_for):
            self.load_changed()

    def is_short_for(self, allocation: Allocation) -> bool:
        """Whether it has come to have less of a counted resource than its tasks hold."""
        if self.info is None or not allocation.room.parts:
            return False
        return any(self.free.counted.get(name, 0) < 0 for name in allocation.occupies.counted)

    def has_lost_gpu_of(self, allocation: Allocation) -> bool:
        if self.info is None or not allocation.room.parts or allocation.reserves:
            return False
        return not {gpu.uuid for gpu in self.info.gpus}.issuperset(allocation.gpus)

    def load_changed(self) -> None:
        self._batch.events.nodes[self.id] = None

    def lacks_folder(self, key: str) -> None:
        self.missing_folders[key] = self._batch.now.mono + LOOK_AGAIN
        self.load_changed()

    def set_owed(self, job: int, owed: bool) -> None:
        (self.owed.add if owed else self.owed.discard)(job)
        self.load_changed()

    def count_sent(self, attempts: int) -> None:
        if not self.sent:
            self.day_ends = eligibility.end_of_day(self.id, self._batch.now.wall)
        self.sent += attempts
        self._batch.writes.sent[self.id] = (self.sent, self.day_ends)

    def tidy(self) -> None:
        """Renew its quota when its day ends, and forget folders that have been missing a while."""
        mono, wall = self._batch.now
        if self.sent and self.day_ends <= wall:
            self.sent, self._batch.writes.sent[self.id] = 0, None
            self.load_changed()
        for folder in [folder for folder, until in self.missing_folders.items() if until <= mono]:
            del self.missing_folders[folder]
            self.load_changed()


class Nodes(dict[str, Node]):
    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self.earmarked: dict[int, dict[str, None]] = {}  # The nodes with an earmark, by job.
        self.timed: dict[str, Node] = {}  # These are booked, or have a lifetime.
        self.reliable: dict[str, str] = {}  # The owner of each reliable volunteer that is up.
        self._capacities: dict[tuple[str, ...], Resources] = {}  # Kept until a node changes.

    def ensure(self, ident: str) -> Node:
        if ident not in self:
            self[ident] = Node(self._batch, ident)
        return self[ident]

    def set_info(self, node: Node, info: NodeInfo) -> None:
        node.info = info
        self._capacities.clear()
        self.reliable.pop(node.id, None)
        if node.up and info.volunteer and any(t.reliable for t in info.volunteer.trust.values()):
            self.reliable[node.id] = info.owner

    def remove(self, node: Node) -> None:
        del self[node.id]
        self.timed.pop(node.id, None)
        if node.sent:
            self._batch.writes.sent[node.id] = None

    def capacity_of(self, pools: tuple[str, ...]) -> Resources:
        if pools not in self._capacities:
            up = (node.info for node in self.values() if node.info and node.up)
            self._capacities[pools] = total(i.capacity.amounts for i in up if i.pool in pools)
        return self._capacities[pools]

    def usable_by(self, job: Job, among: Iterable[Node] | None = None) -> Iterator[NodeInfo]:
        """List the nodes that could run one of a job's tasks if they were empty."""
        needs = job.needs
        for node in self.values() if among is None else among:
            if node.info and node.up and not node.refusal_of(job, needs):
                yield node.info

    def set_earmark(self, node: Node, earmark: Earmark) -> None:
        """An earmark for no tasks removes the job's earmark on this node."""
        job = earmark.job
        if earmark.tasks:
            node.earmarks[job] = earmark
            self.earmarked.setdefault(job, {})[node.id] = None
        elif node.earmarks.pop(job, None):
            del self.earmarked[job][node.id]
            if not self.earmarked[job]:
                del self.earmarked[job]
        self._batch.writes.earmarks[node.id, job] = node.earmarks.get(job)
        node.load_changed()

    def clear_earmarks_of(self, job: int) -> None:
        for node in list(self.earmarked.get(job, ())):
            self.set_earmark(self[node], Earmark(job, Resources(), 0))

    def clear_earmarks_on(self, node: Node) -> None:
        for job in list(node.earmarks):
            self.set_earmark(node, Earmark(job, Resources(), 0))


def refusal(info: NodeInfo, needs: Needs) -> str | None:
    """Give the code of the rule that keeps such tasks off a node, if one does."""
    return eligibility.refusal(info, needs) or device_choices.refusal(info, needs)


def _told(before: float | None, left: float) -> float | None:
    if left == math.inf:
        return None
    left = max(0.0, left)
    return before if before is not None and 0.98 * left <= before <= left else 0.99 * left

"""The live jobs, with the indexes by which one job finds others."""

import heapq
from collections import defaultdict, deque
from dataclasses import replace

from runrig_orchestrator.state.job import BEGIN, SINGLETON, Job
from runrig_orchestrator.state.progress import Definition


class Jobs(dict[int, Job]):
    """The live jobs. One that has ended stays until its last allocation is released."""

    def __init__(self, next_id: int) -> None:
        self.next_id = next_id
        self.dependents: dict[int, set[int]] = defaultdict(set)
        self.open: set[int] = set()  # Some of these may have closed since.
        self.drivers: dict[int, Job] = {}  # Live drivers, by the job that each serves.
        self.ticking: dict[int, Job] = {}  # Their modes have asked for `Mode.tick`.
        self.reservations: dict[int, Job] = {}
        self.bookings: dict[int, Job] = {}  # Those reservations that are for a set time.
        self.bookings_changed = False
        self.recurring: dict[int, Job] = {}  # The live run of each, by its first job.
        self.unwatched: deque[Job] = deque()  # Their conditions have yet to be looked up.
        # The jobs of a user and a name, oldest first, if a singleton has been among them.
        self.namesakes: dict[tuple[str, str], dict[int, Job]] = {}
        self._beginning: list[tuple[float, int]] = []  # A heap, by the wall clock.
        self._latest: dict[str, int] = {}  # By user.

    def compacted(self, definition: Definition) -> Definition:
        """Have a new job share what it can, such as its environment, with its user's latest."""
        if (latest := self.get(self._latest.get(definition.identity.user, 0))) is None:
            return definition
        had = latest.definition
        identity = had.identity if had.identity == definition.identity else definition.identity
        return replace(definition, identity=identity, spec=definition.spec.sharing(had.spec))

    def is_live(self, job: int) -> bool:
        return job in self and self[job].progress.ended is None

    def add(self, job: Job, wall: float) -> None:
        self[job.id], self.next_id = job, max(self.next_id, job.id + 1)
        self._latest[job.user] = job.id
        if whole := job.spec.must_succeed.union(job.spec.policy.after_any):
            job.waits_for = frozenset(filter(self.is_live, whole))
        for parent in job.waits_for:
            self.dependents[parent].add(job.id)
        for parent, _ in job.spec.files.input_from:
            if parent in self:
                self[parent].outputs_wanted = True
        if job.progress.open:
            self.open.add(job.id)
        if job.progress.ended is None:
            self._index(job)
            self._raise_barriers(job, wall)

    def _index(self, job: Job) -> None:
        spec, key = job.spec, (job.user, job.spec.policy.name)
        if spec.role.reservation:
            self.reservations[job.id] = job
        if spec.is_booking:
            self.bookings[job.id], self.bookings_changed = job, True
        if spec.policy.every:
            self.recurring[spec.role.recurs or job.id] = job
        if key in self.namesakes:
            self.namesakes[key][job.id] = job
        elif spec.policy.singleton:
            alike = (each for each in self.values() if (each.user, each.spec.policy.name) == key)
            self.namesakes[key] = {each.id: each for each in alike if self.is_live(each.id)}

    def _raise_barriers(self, job: Job, wall: float) -> None:
        """A job that has started has passed them all, which is why none is stored."""
        policy = job.spec.policy
        if job.progress.started:
            return
        if policy.begin and policy.begin > wall:
            job.barriers |= {BEGIN}
            heapq.heappush(self._beginning, (policy.begin, job.id))
        if policy.singleton and len(self.namesakes[job.user, policy.name]) > 1:
            job.barriers |= {SINGLETON}
        if conditions := job.spec.conditions:
            job.barriers = job.barriers.union(conditions)
            self.unwatched.append(job)

    @property
    def next_begin(self) -> float | None:
        return self._beginning[0][0] if self._beginning else None

    def begin_due(self, wall: float) -> None:
        while self._beginning and self._beginning[0][0] <= wall:
            if self.is_live(ident := heapq.heappop(self._beginning)[1]):
                self[ident].clear(BEGIN)

    def end(self, job: Job) -> None:
        job.end()
        self.reservations.pop(job.id, None)
        self.bookings_changed |= self.bookings.pop(job.id, None) is not None
        if job.spec.policy.every:
            del self.recurring[job.spec.role.recurs or job.id]
        if alike := self.namesakes.get(key := (job.user, job.spec.policy.name)):
            del alike[job.id]
            if not alike:
                del self.namesakes[key]
            elif SINGLETON in (first := next(iter(alike.values()))).barriers:
                first.clear(SINGLETON)

    def remove(self, job: Job) -> None:
        del self[job.id]
        del job.mode  # The two refer to each other, and the garbage collector seldom runs.
        self.open.discard(job.id)
        self.ticking.pop(job.id, None)

"""Equal shares among users, then among each user's jobs."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from runrig_shared.events.orchestrator import Demand
from runrig_shared.events.values import Needs
from runrig_shared.room import Room

K = TypeVar("K")


class Turns(Generic[K]):
    """How long each of some rivals has been served. The least served gets what will not divide.

    That is how three users share two CPUs. A newcomer joins level with the most served, so
    neither a past on an idle cluster nor a stream of new jobs can starve anyone.
    """

    def __init__(self) -> None:
        self.served: dict[K, float] = {}
        self._owed: dict[K, float] = defaultdict(float)
        self._most = 0.0

    def join(self, rival: K) -> None:
        self.served.setdefault(rival, self._most)

    def leave(self, rival: K) -> None:
        del self.served[rival]
        self._owed.pop(rival, None)

    def charge(self, rival: K, amount: float) -> None:
        self._owed[rival] += amount

    def advance(self) -> None:
        """Let the charges count. Between calls the order stands still, so turns have a length."""
        for rival, amount in self._owed.items():
            self.served[rival] += amount
        self._owed.clear()
        self._most = max(self.served.values(), default=0.0)


@dataclass
class Deal:
    targets: Counter[int] = field(default_factory=Counter)  # allocations, by job
    due: list[int] = field(default_factory=list)  # jobs under target, in the order to serve them
    shares: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # by user


def deal(
    demands: Iterable[Demand],
    capacity: Room,
    possible: Callable[[Needs], int],
    users: Mapping[str, float],
    jobs: Mapping[str, Turns[int]],
) -> Deal:
    """Deal the cluster out, one allocation at a time, always to whoever has least."""
    dealt, left = Deal(), capacity
    rivals: dict[str, list[tuple[float, float, int, Demand]]] = defaultdict(list)
    for demand in demands:
        user = demand.needs.user
        if demand.finishing:
            room = demand.needs.room_on(capacity)
            left = left.minus(room, demand.held)
            dealt.targets[demand.job] = demand.held
            dealt.shares[user] += room.share_of(capacity) * demand.held
        else:
            rivals[user].append((0.0, jobs[user].served[demand.job], demand.job, demand))
    for queue in rivals.values():
        heapq.heapify(queue)

    taken: Counter[Needs] = Counter()
    line = sorted((_level(dealt.shares[user]), users[user], user) for user in rivals)
    while line and left.millicpus > 0 and left.memory > 0:
        _, served, user = heapq.heappop(line)
        share, job_served, job, demand = heapq.heappop(rivals[user])
        needs, room = demand.needs, demand.needs.room_on(capacity)
        # A job's first allocation is dealt even if what is left is too small for it. Otherwise
        # small tasks would always be there first, and a big one would never be due.
        if taken[needs] < possible(needs) and (left.holds(room) or not dealt.targets[job]):
            left = left.minus(room)
            taken[needs] += 1
            dealt.targets[job] += 1
            dealt.shares[user] += room.share_of(capacity)
            if dealt.targets[job] == demand.held + 1:
                dealt.due.append(job)
            if dealt.targets[job] < demand.wanted:
                share = _level(share + room.share_of(capacity))
                heapq.heappush(rivals[user], (share, job_served, job, demand))
        if rivals[user]:
            heapq.heappush(line, (_level(dealt.shares[user]), served, user))
    return dealt


def in_line(
    demands: Iterable[Demand],
    dealt: Deal,
    users: Mapping[str, float],
    jobs: Mapping[str, Turns[int]],
) -> Iterator[Demand]:
    """Jobs in their order for room that nobody is due: one of each user's at a time."""
    queues: dict[str, list[tuple[int, float, int, Demand]]] = defaultdict(list)
    for demand in demands:
        user = demand.needs.user
        queues[user].append((demand.held, jobs[user].served[demand.job], demand.job, demand))
    line = [
        sorted(queues[user], reverse=True)
        for user in sorted(queues, key=lambda user: (_level(dealt.shares[user]), users[user], user))
    ]
    while line:
        yield from (queue.pop()[-1] for queue in line)
        line = [queue for queue in line if queue]


def _level(share: float) -> float:
    return round(share, 9)  # so that rounding errors do not break ties that turns should

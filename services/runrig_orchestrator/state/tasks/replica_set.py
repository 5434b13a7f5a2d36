"""One task's replicas, and what they add up to."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations, count
from typing import Literal

from runrig_orchestrator.state.tasks.result import Result
from runrig_orchestrator.state.transitions import REPLICA, ReplicaState, ReplicaStep, after
from runrig_shared.events.orchestrator import Effort
from runrig_shared.events.untrusted import ReplicaConstraint
from runrig_shared.job.options import Replication

ORIGINAL = 0  # In a recheck, the number of the result that is doubted.

Pair = tuple[int, int]  # Two replicas' numbers, the lower first.


@dataclass(slots=True)
class Replica:
    number: int  # Its number as an attempt.
    voter: str
    node_name: str
    effort: Effort
    allocation: int = 0
    sent: float = 0.0  # By the wall clock, as is the next.
    due: float = 0.0  # It is 0 on a trusted node.
    kind: str = ""  # Its node's class of machine.
    spare: bool = False  # It was sent only because the others were slow.
    state: ReplicaState = ReplicaState.OUT
    missed: bool = False  # Its deadline has passed, though it may yet report.
    result: Result | None = None  # Kept until its row is written, or for good if it is accepted.
    written: bool = False
    read: bool = False  # Its output is known to be whole.
    over_cap: str = ""  # It says why its user has no room for its files.

    def step(self, step: ReplicaStep) -> None:
        self.state = after(REPLICA, self.state, step)

    @property
    def is_trusted(self) -> bool:
        return self.voter.startswith("@")

    @property
    def is_out(self) -> bool:
        return self.state is ReplicaState.OUT

    @property
    def is_success(self) -> bool:
        return self.state is ReplicaState.SUCCESS

    @property
    def is_awaited(self) -> bool:
        return self.is_out and not self.missed


@dataclass(slots=True)
class ReplicaSet:
    task: int
    quorum: int
    target: int
    pinned: str = ""  # The one node that it is for.
    floor: int = 0  # Attempts up to this number are spoken for.
    kind: str = ""  # The class of machine that its replicas must run on.
    replicas: dict[int, Replica] = field(default_factory=dict)
    compared: dict[Pair, bool] = field(default_factory=dict)
    at_validator: dict[Pair, tuple[int, int]] = field(default_factory=dict)  # Its job and item.
    retry: bool = False
    wants: Literal["", "reliable", "fast"] = ""
    excludes_failed: bool = True  # Voters that have failed it get no other replica.
    since: float = 0.0  # When it last came to want a replica.
    closed: bool = False  # Its task is final. Replicas that are still out may earn credit.
    accepted: int | None = None
    claims: tuple[Effort, ...] = ()

    @property
    def out(self) -> list[Replica]:
        return [each for each in self.replicas.values() if each.is_out]

    @property
    def successes(self) -> list[Replica]:
        return [each for each in self.replicas.values() if each.is_success]

    @property
    def is_awaited(self) -> bool:
        return any(each.is_awaited for each in self.replicas.values())

    @property
    def is_being_compared(self) -> bool:
        return len(self.successes) >= self.target

    @property
    def errors(self) -> int:
        """Spares do not count, since they must never leave a task worse off."""
        return sum(r.state is ReplicaState.ERROR and not r.spare for r in self.replicas.values())

    def next_number(self) -> int:
        return next(n for n in count(self.floor + 1) if n not in self.replicas)

    def raise_to(self, rules: Replication) -> None:
        """Raise the quorum and the target, which adaptive replication starts at 1."""
        self.quorum, self.target = rules.quorum, max(self.target, rules.target)

    def shortfall(self, rules: Replication) -> int:
        """Count the replicas that it still needs, within its total."""
        if self.closed or self.errors >= rules.max_errors:
            return 0
        if any(self.pinned or not each.due for each in self.out):
            return 0  # That one result will settle it.
        live = sum(each.is_awaited or each.is_success for each in self.replicas.values())
        total = sum(not each.spare for each in self.replicas.values())
        return max(0, min(self.target - live, rules.max_total - total))

    def constraint(self) -> ReplicaConstraint:
        """Say which nodes may take its next replica."""
        everyone = self.excludes_failed or self.wants == "fast"
        voters = {r.voter for r in self.replicas.values() if everyone or r.is_out or r.is_success}
        return ReplicaConstraint(self.kind, self.wants, tuple(sorted(voters)))

    def uncompared(self, validated: bool) -> list[Pair]:
        """List the comparisons that it waits for. Only a validator can judge one result alone."""
        successes = sorted(each.number for each in self.successes)
        pairs: Iterator[Pair]
        if self.accepted is not None:
            pairs = (_pair(self.accepted, number) for number in successes)
        elif self.closed or len(successes) < self.quorum:
            return []
        elif self.quorum > 1:
            pairs = combinations(successes, 2)
        else:
            pairs = ((number, number) for number in successes if validated)
        return [pair for pair in pairs if pair not in self.compared]

    def agree(self, one: int, other: int) -> bool:
        return one == other or self.compared[_pair(one, other)]

    def winner(self) -> Replica | None:
        """Find the first result that most of a quorum match, once all have been compared."""
        successes = self.successes
        for each in successes if len(successes) >= self.quorum else ():
            if self.quorum == 1:
                return each
            voters = {other.voter for other in successes if self.agree(each.number, other.number)}
            if len(voters) > self.quorum // 2 and each.number != ORIGINAL:
                return each
        return None


def _pair(one: int, other: int) -> Pair:
    return (one, other) if one <= other else (other, one)
